"""Putting the embedding rows of rare tokens back to the base's."""

from typing import Any

import torch

from ppaudit.models.batch import Examples, token_counts
from ppaudit.models.ensemble import parts_of
from ppaudit.models.weights import token_table


@torch.no_grad()
def reset_rare_rows(network: Any, base: Any, examples: Examples, min_records: int) -> None:
    """Rows that were never used go back too: their weight decay would set them apart from the reset ones."""
    origin = token_table(base).cpu()
    rare = torch.from_numpy(token_counts(examples, len(origin)) < min_records)
    for table in map(token_table, parts_of(network)):
        table[rare.to(table.device)] = origin[rare].to(table.device)
