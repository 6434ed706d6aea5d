"""Training only the embedding rows in use. Most of a small model is rows that its records never touch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ppaudit.models.batch import Example
from ppaudit.models.weights import is_tied


class _RowsInUse(torch.nn.Module):
    places: torch.Tensor

    def __init__(self, table: torch.nn.Embedding, used: torch.Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(table.weight.detach()[used])
        places = torch.full((table.num_embeddings,), -1, device=used.device)  # a stray token is an error
        places[used] = torch.arange(len(used), device=used.device)
        self.register_buffer("places", places, persistent=False)
        padded = table.padding_idx is not None and places[table.padding_idx] >= 0
        self.padding_row = int(places[table.padding_idx]) if padded else None

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(self.places[ids], self.weight, self.padding_row)


@contextmanager
def only_rows_in_use(network: Any, examples: Sequence[Example], pad_id: int, decay: float) -> Iterator[None]:
    """Afterwards the other rows are scaled by `decay`, which is all that AdamW would have done to them."""
    table = network.get_input_embeddings()
    plain = type(table) is torch.nn.Embedding and not network.config.is_encoder_decoder
    # A model with a vocabulary-sized head may be fed tokens, such as masks, that no example holds.
    if not plain or not table.weight.requires_grad or is_tied(network) or network.get_output_embeddings() is not None:
        yield
        return
    used = torch.from_numpy(np.unique(np.concatenate([[pad_id], *(example.ids for example in examples)])))
    used = used.to(table.weight.device, torch.long)
    in_use = _RowsInUse(table, used)
    network.set_input_embeddings(in_use)
    try:
        yield
    finally:
        with torch.no_grad():
            table.weight.mul_(decay)[used] = in_use.weight
        network.set_input_embeddings(table)
