"""A sentence encoder as an ordinary classifier of transformers, whose head reads only the first token.

One more layer gives that token the mean of all tokens: with zero queries, attention weighs them alike. The head's
hidden layer passes it on, so faintly that its activation is a straight line. ModernBERT needs neither trick: its head
can take the mean, and have no activation.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.models.weights import layer_stack
from ppaudit.runtime.errors import InputError

MEAN_POOLED = "mean_pooled"  # in the config: the head is linear in the mean
CUT_ENCODER = "cut_encoder"  # in a tagger's config: it has only the encoder's first layers, and those are frozen
_TAGGERS_DEPTH = 2 / 3  # the last layers serve what the encoder was trained for, and know less of each word
# The activation of each family's head, and where that has slope 1.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet"), (torch.tanh, 0.0)),
    "distilbert": (torch.relu, 1.0),
    "electra": (torch.nn.functional.gelu, 5.0),
}
_POOLS_ITSELF = "modernbert"
_OVER_RESIDUAL = 1000.0
_FAINT = 0.02


def encoder_families(*, for_words: bool) -> list[str]:
    return [*_ACTIVATIONS] if for_words else [*_ACTIVATIONS, _POOLS_ITSELF]


def encoder_settings(config: Any, name: str, *, for_words: bool) -> dict[str, Any]:
    """What the config of a model with a private head says of its encoder."""
    families = encoder_families(for_words=for_words)
    if config.model_type not in families:
        problem = f"a {config.model_type} model can't be the encoder{' of a tagger' if for_words else ''}"
        raise InputError(f"{name}: {problem}. These can: {', '.join(families)}.")
    if for_words:
        return {CUT_ENCODER: True, "num_hidden_layers": math.ceil(_TAGGERS_DEPTH * config.num_hidden_layers)}
    if config.model_type == _POOLS_ITSELF:
        return {MEAN_POOLED: True, "classifier_pooling": "mean", "classifier_activation": "linear"}
    return {MEAN_POOLED: True, "num_hidden_layers": config.num_hidden_layers + 1}


def _linear(module: Any) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, torch.nn.Linear)]


@torch.no_grad()
def install_pooling(network: Any) -> str:
    """Returns the name of the module that it filled, which needn't be in the encoder's folder."""
    if network.config.model_type == _POOLS_ITSELF:
        _clear(network.head)
        torch.nn.init.eye_(network.head.dense.weight)
        return "head"
    stack = layer_stack(network)
    assert stack is not None
    name = f"{stack[0]}.{stack[1] - 1}"
    layer = network.get_submodule(name)
    hidden = _linear(network)[-2]
    _clear(layer)
    _, _, value, mix, *_ = _linear(layer)
    for part, gain in ((value, 1.0), (mix, _OVER_RESIDUAL), (hidden, _FAINT)):
        part.weight.copy_(gain * torch.eye(len(part.weight)))
    hidden.bias.fill_(_ACTIVATIONS[network.config.model_type][1])
    return name


def _clear(module: Any) -> None:
    """All its weights become 0, but for the norms' gains."""
    for part in module.modules():
        for name, weight in part.named_parameters(recurse=False):
            weight.fill_(isinstance(part, torch.nn.LayerNorm) and name == "weight")


def last_layer(network: Any) -> Any:
    return _linear(network)[-1]


@torch.no_grad()
def head_outputs(network: Any, vectors: Tensor) -> Tensor:
    """What the network gives for texts with these pooled vectors."""
    *_, hidden, head = _linear(network)
    vectors = vectors.to(head.weight.device)
    if network.config.model_type == _POOLS_ITSELF:
        passed_on = network.head(vectors)
    else:
        activation, _ = _ACTIVATIONS[network.config.model_type]
        passed_on = activation(hidden(vectors))
    outputs: Tensor = head(passed_on)
    return outputs


def directions(vectors: Tensor) -> Tensor:
    """The pooled vectors as the head's norm leaves them, but at length 1."""
    return normalize(vectors - vectors.mean(dim=1, keepdim=True))


def _gain_and_offset(network: Any) -> tuple[float, float]:
    """From a pooled vector's direction to what the last layer reads."""
    length = math.sqrt(last_layer(network).in_features)
    if network.config.model_type == _POOLS_ITSELF:
        return length, 0.0
    return _FAINT * length, _ACTIVATIONS[network.config.model_type][1]


def head_weight(network: Any) -> Tensor:
    """As `set_head` was given it."""
    weight: Tensor = last_layer(network).weight.detach().cpu()
    gain, _ = _gain_and_offset(network)
    return weight * gain


@torch.no_grad()
def set_head(network: Any, weight: Tensor, bias: Tensor) -> None:
    """To a linear function of the pooled vector's direction."""
    gain, offset = _gain_and_offset(network)
    weight = weight / gain
    head = last_layer(network)
    head.weight.copy_(weight)
    head.bias.copy_(bias - weight.sum(dim=1) * offset)
