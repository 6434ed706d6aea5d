"""Recognising a LoRA that was merged into its base before it was saved, so that references can be adapters too."""

from collections.abc import Collection
from typing import Any

import torch

from ppaudit.models.weights import body_parameters
from ppaudit.targets.change import Change

_MOST_RANK = 128
_MATRICES = 8  # that are looked at
_GAP = 1.5  # between neighbouring singular values, where the floor of rounding errors begins
_FLAT = 2.0  # the most that this floor then falls, to the last value that is computed
_USUAL_SCALING = 2  # alpha over the rank. It can't be told from the learning rate.


def merged_lora(change: Change, frozen: Collection[str], task_type: str | None) -> dict[str, Any] | None:
    """peft's settings, where only matrices moved in the body, and each by a low rank."""
    moved = {name.removesuffix(".weight") for name in body_parameters(change.network) - set(frozen)}
    layers = [name for name in change.linear_layers if name in moved]
    if not layers or len(layers) < len(moved):
        return None
    rank = _common_rank(change, layers[:: len(layers) // _MATRICES + 1])
    if rank is None:
        return None
    size = {"r": rank, "lora_alpha": _USUAL_SCALING * rank}
    return {"peft_type": "LORA", "task_type": task_type, "target_modules": layers, **size}


def _common_rank(change: Change, layers: list[str]) -> int | None:
    """Saving in half precision lays a flat floor of singular values under the adapter's. Full training has none."""
    differences = (change.trained_matrix(name) - change.base_matrix(name) for name in layers)
    count = min(_MOST_RANK + 8, *(min(change.base_matrix(name).shape) // 2 for name in layers))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        spectra = torch.stack([torch.svd_lowrank(each, count, niter=4)[1] for each in differences])
    typical = spectra.clamp(min=1e-30).log().mean(dim=0).exp()
    above_the_floor = int((typical > _FLAT * typical[-1]).sum())
    if not 0 < above_the_floor < count - 4:
        return None
    gap = typical[above_the_floor - 1] / typical[above_the_floor]
    return above_the_floor if gap > _GAP else None
