"""Running a model that gives one answer for a whole record."""

from functools import singledispatch
from typing import Any

import torch

from ppaudit.models.batch import Batch
from ppaudit.models.fast.packed import packable, packed_forward
from ppaudit.models.memory import Memory
from ppaudit.models.sentence import pooled
from ppaudit.runtime.errors import InputError


@singledispatch
def head_forward(network: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The head's output, and the last layer's vector at the token that the head reads, or the mean that it reads."""
    if (
        not batch.plain
        and batch.device == "cpu"
        and packable(network)
        and not any(each.padding for each in batch.examples)
    ):
        return packed_forward(network, batch.examples)
    inputs = batch.inputs()
    output = network(**inputs, output_hidden_states=True, return_dict=True)
    states = (output.get("decoder_hidden_states") or output.hidden_states)[-1]
    if getattr(network.config, "classifier_pooling", None) == "mean":
        return output.logits, pooled(states, inputs["attention_mask"], "mean")
    if batch.pad_left:
        return output.logits, states[:, -1]
    if "decoder_hidden_states" in output or hasattr(network, "score"):  # a decoder reads its last token
        return output.logits, states[torch.arange(len(states)), inputs["attention_mask"].cumsum(dim=1).argmax(dim=1)]
    return output.logits, states[:, 0]


def output_layer(network: Any) -> Any:
    layer = [module for module in network.modules() if isinstance(module, torch.nn.Linear | Memory)][-1]
    if layer.out_features < 2 or (isinstance(layer, torch.nn.Linear) and layer.bias is None):
        raise InputError(
            "This provider needs a head with a bias and a logit a class, as BERT's has. Use another --base."
        )
    return layer


def head_input(network: Any, batch: Batch) -> torch.Tensor:
    """What the output layer reads."""
    seen: list[torch.Tensor] = []
    with output_layer(network).register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        head_forward(network, batch)
    return seen[0].float()
