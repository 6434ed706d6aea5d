"""Telling whether a folder holds the weights that a training ended with, under any names and in any precision."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

_VALUES = 4096  # of each tensor
_PRECISIONS = (torch.float32, torch.bfloat16, torch.float16)
_MERGED_LAYERS = 8
_MOST_UNEXPLAINED = 0.3  # of what merging adds


def _sample(tensor: Tensor) -> Tensor:
    flat = tensor.detach().flatten()
    return flat[:: len(flat) // _VALUES + 1].cpu().float()


def _digest(values: Tensor) -> str:
    return hashlib.sha256(values.numpy().tobytes()).hexdigest()[:16]


def fingerprints(tensors: Iterable[Tensor]) -> list[list[str]]:
    """Of each, as it would be saved in each precision."""
    return [[_digest(values.to(dtype).float()) for dtype in _PRECISIONS] for values in map(_sample, tensors)]


def count_missing(recorded: Sequence[Sequence[str]], tensors: Iterable[Tensor]) -> int:
    present = {_digest(_sample(tensor)) for tensor in tensors}
    return sum(present.isdisjoint(each) for each in recorded)


@torch.no_grad()
def merged_rows(network: Any) -> dict[str, list[float]]:
    """Of a peft model: what merging would add to the first row of a few matrices, by their names after that."""
    layers = [(name, module) for name, module in network.named_modules() if getattr(module, "lora_B", None)]
    rows = {}
    for name, layer in layers[:: len(layers) // _MERGED_LAYERS + 1]:
        added = sum(layer.get_delta_weight(adapter) for adapter in layer.active_adapters if adapter in layer.lora_B)
        if isinstance(added, Tensor):
            rows[f"{name.removeprefix('base_model.model.')}.weight"] = added[0].float().tolist()
    return rows


def is_merged_from(rows: Mapping[str, Sequence[float]], network: Any, base: Any) -> bool:
    after = dict(network.named_parameters())
    before = dict(base.named_parameters())
    if not rows or any(name not in after or len(after[name][0]) != len(row) for name, row in rows.items()):
        return False
    added = torch.tensor([value for row in rows.values() for value in row])
    start = torch.cat([before[name][0].detach().cpu() for name in rows])
    found = torch.cat([after[name][0].detach().cpu() for name in rows])
    errors = [((start + added).to(dtype).float() - found).norm() for dtype in _PRECISIONS]
    rounding = torch.finfo(torch.bfloat16).eps / 4 * found.norm() if found.equal(found.bfloat16().float()) else 0
    follows = torch.cosine_similarity(found - start, added, dim=0) > _MOST_UNEXPLAINED
    return bool(follows and min(errors) < _MOST_UNEXPLAINED * added.norm() + rounding)
