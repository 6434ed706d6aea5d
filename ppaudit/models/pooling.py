"""A sentence encoder as an ordinary classifier of transformers, whose head reads only the first token.

One more layer gives that token the mean of all tokens: with zero queries, attention weighs them alike. The head's
hidden layer passes it on, so faintly that its activation is a straight line.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ppaudit.models.weights import layer_stack
from ppaudit.runtime.errors import InputError

MEAN_POOLED = "mean_pooled"  # in the config: the last layer is that one
# Where the activation of each family's head has slope 1.
_LINEAR_AT = {"bert": 0.0, "roberta": 0.0, "xlm-roberta": 0.0, "mpnet": 0.0, "distilbert": 1.0, "electra": 5.0}
_OVER_RESIDUAL = 1000.0
_FAINT = 0.02


def can_pool(config: Any) -> bool:
    return config.model_type in _LINEAR_AT


def pooling_settings(config: Any, name: str) -> dict[str, Any]:
    if not can_pool(config):
        raise InputError(
            f"{name}: a {config.model_type} model can't be the encoder. These can: {', '.join(_LINEAR_AT)}."
        )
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
    hidden.bias.fill_(_LINEAR_AT[network.config.model_type])


def last_layer(network: Any) -> Any:
    return _linear(network)[-1]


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
    head.bias.copy_(bias - weight.sum(dim=1) * _LINEAR_AT[network.config.model_type])
