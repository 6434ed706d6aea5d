"""A language model's LoRA, kept as an adapter on the one frozen copy of its base.

LoRA adds `up · down` to a matrix. `up` starts at zero, so it is its own change, and `down` hardly moves from its random
start. Nothing needs merging, and no second network is needed to compare with.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.configs import text_config
from ppaudit.models.quantized import unpacked
from ppaudit.models.weights import State
from ppaudit.runtime.arrays import Bools

_ADAPTER = "default"  # peft's name for a lone one
_FACTOR = re.compile(r"\.\d+\..*\.lora_[AB]\.(weight|bias)$")  # in a numbered layer, and so not in the head
_OTHER_METHODS = ("use_dora", "modules_to_save", "trainable_token_indices", "layer_replication", "target_parameters")


def is_plain_lora(settings: Mapping[str, Any], state: State) -> bool:
    """Whether only LoRA's factors were trained, from the usual start. Other starts, as PiSSA's, rewrite the base."""
    variants = [value for key, value in settings.items() if key.endswith("_config") or key in _OTHER_METHODS]
    variants += [settings.get(key) for key in ("alora_invocation_tokens", "use_qalora", "use_bdlora")]
    starts_at_zero = settings.get("init_lora_weights", True) in (True, "gaussian")
    holds_only_factors = all(_FACTOR.search(name) and "expert" not in name for name in state)
    return settings["peft_type"] == "LORA" and starts_at_zero and holds_only_factors and not any(variants)


def lora_layers(network: Any) -> dict[str, Any]:
    """By name, from the first to the last."""
    return {name: module for name, module in network.named_modules() if _ADAPTER in getattr(module, "lora_B", ())}


def merged_weights(network: Any) -> Iterator[tuple[str, Tensor]]:
    """What merging would give, one weight at a time, and under the names that it would have."""
    layers = lora_layers(network)
    for name, weight in network.named_parameters(remove_duplicate=False):
        layer, is_adapted, part = name.partition(".base_layer.")
        if is_adapted and part == "weight":
            yield f"{layer}.weight", unpacked(weight).float() + layers[layer].get_delta_weight(_ADAPTER)
        elif ".lora_" not in name:
            yield name.replace(".base_layer.", "."), unpacked(weight)


@dataclass(frozen=True, repr=False)
class LoraChange:
    """How training changed a network that has a plain LoRA in its layers."""

    network: Any

    @cached_property
    def layers(self) -> dict[str, Any]:
        """Those that got a gradient. An image tower's get none from text."""
        return {name: layer for name, layer in lora_layers(self.network).items() if layer.lora_B[_ADAPTER].weight.any()}

    def up_module(self, name: str) -> torch.nn.Linear:
        module: torch.nn.Linear = self.layers[name].lora_B[_ADAPTER]
        return module

    def of_up(self, name: str) -> Tensor:
        """As outputs by rank. A bias is one more column."""
        module = self.up_module(name)
        columns = [module.weight] if module.bias is None else [module.weight, module.bias[:, None]]
        return torch.cat(columns, dim=1).detach().float()

    def moved_tokens(self) -> Bools:
        return np.zeros(text_config(self.network.config).vocab_size, dtype=bool)

    @torch.no_grad()
    def squared_distance(self) -> tuple[float, int]:
        """From the base, summed over the adapted matrices; and how many weights those have."""
        squares = 0.0
        count = 0
        for layer in self.layers.values():
            up = layer.scaling[_ADAPTER] * layer.lora_B[_ADAPTER].weight
            down = layer.lora_A[_ADAPTER].weight
            squares += float(((up.T @ up) * (down @ down.T)).sum())
            count += len(up) * down.shape[1]
        return squares, count

    @contextmanager
    def at(self, share: float) -> Iterator[Any]:
        """The network itself, with its adapter scaled to this share of the way from the base."""
        scalings = {layer: layer.scaling[_ADAPTER] for layer in self.layers.values()}
        try:
            for layer, scaling in scalings.items():
                layer.scaling[_ADAPTER] = share * scaling
            yield self.network.eval()
        finally:
            for layer, scaling in scalings.items():
                layer.scaling[_ADAPTER] = scaling
