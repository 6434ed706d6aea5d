"""Running a model that gives one answer for a whole record."""

from typing import Any

import torch

from ppaudit.models.batch import Batch
from ppaudit.models.ensemble import Ensemble
from ppaudit.models.fast.packed import packable, packed_forward


def head_forward(network: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The head's output, and the last layer's vector at the token that the head reads."""
    if isinstance(network, Ensemble):
        logits, vectors = zip(*(head_forward(part, batch) for part in network.parts), strict=True)
        return network.combine(torch.stack(logits, dim=1)), torch.stack(vectors).mean(dim=0)
    if not batch.plain and batch.device == "cpu" and packable(network):
        return packed_forward(network, batch.examples)
    inputs = batch.inputs()
    output = network(**inputs, output_hidden_states=True, return_dict=True)
    states = (output.get("decoder_hidden_states") or output.hidden_states)[-1]
    if batch.pad_left:
        return output.logits, states[:, -1]
    if "decoder_hidden_states" in output or hasattr(network, "score"):  # a decoder reads its last token
        return output.logits, states[torch.arange(len(states)), inputs["attention_mask"].sum(dim=1) - 1]
    return output.logits, states[:, 0]
