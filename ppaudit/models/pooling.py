"""A sentence encoder as an ordinary classifier of transformers, whose head reads only the first token.

One more layer gives that token the mean of all tokens: with zero queries, attention weighs them alike. The head's
hidden layer passes it on, so faintly that its activation is a straight line.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ppaudit.models.weights import layer_stack
from ppaudit.runtime.errors import InputError

MEAN_POOLED = "mean_pooled"  # in the config: the last layer is that one
CUT_ENCODER = "cut_encoder"  # in a tagger's config: it has only the encoder's first layers, and those are frozen
_TAGGERS_DEPTH = 2 / 3  # the last layers serve what the encoder was trained for, and know less of each word
# The activation of each family's head, and where that has slope 1.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet"), (torch.tanh, 0.0)),
    "distilbert": (torch.relu, 1.0),
    "electra": (torch.nn.functional.gelu, 5.0),
}
_OVER_RESIDUAL = 1000.0
_FAINT = 0.02


def can_pool(config: Any) -> bool:
    return config.model_type in _ACTIVATIONS


def encoder_settings(config: Any, name: str, *, for_words: bool) -> dict[str, Any]:
    """What the config of a model with a private head says of its encoder."""
    if not can_pool(config):
        raise InputError(
            f"{name}: a {config.model_type} model can't be the encoder. These can: {', '.join(_ACTIVATIONS)}."
        )
    if for_words:
        return {CUT_ENCODER: True, "num_hidden_layers": math.ceil(_TAGGERS_DEPTH * config.num_hidden_layers)}
    return {MEAN_POOLED: True, "num_hidden_layers": config.num_hidden_layers + 1}


def pooling_layer(network: Any) -> str:
    stack = layer_stack(network)
    assert stack is not None
    return f"{stack[0]}.{stack[1] - 1}"


def _linear(module: Any) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, torch.nn.Linear)]


@torch.no_grad()
def install_pooling(network: Any) -> None:
    layer = network.get_submodule(pooling_layer(network))
    hidden = _linear(network)[-2]
    for part in layer.modules():
        for name, weight in part.named_parameters(recurse=False):
            weight.fill_(isinstance(part, torch.nn.LayerNorm) and name == "weight")
    _, _, value, mix, *_ = _linear(layer)
    for part, gain in ((value, 1.0), (mix, _OVER_RESIDUAL), (hidden, _FAINT)):
        part.weight.copy_(gain * torch.eye(len(part.weight)))
    hidden.bias.fill_(_ACTIVATIONS[network.config.model_type][1])


def last_layer(network: Any) -> Any:
    return _linear(network)[-1]


@torch.no_grad()
def head_outputs(network: Any, vectors: Tensor) -> Tensor:
    """What the network gives for texts with these last vectors of their first token."""
    *_, hidden, head = _linear(network)
    activation, _ = _ACTIVATIONS[network.config.model_type]
    outputs: Tensor = head(activation(hidden(vectors.to(head.weight.device))))
    return outputs


def head_weight(network: Any) -> Tensor:
    """As `set_head` was given it."""
    weight: Tensor = last_layer(network).weight.detach().cpu()
    return weight * _FAINT * math.sqrt(weight.shape[1])


@torch.no_grad()
def set_head(network: Any, weight: Tensor, bias: Tensor) -> None:
    """To a linear function of the pooled vector at length 1."""
    weight = weight / (_FAINT * math.sqrt(weight.shape[1]))
    head = last_layer(network)
    head.weight.copy_(weight)
    head.bias.copy_(bias - weight.sum(dim=1) * _ACTIVATIONS[network.config.model_type][1])
