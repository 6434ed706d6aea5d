"""Rules that turn clients' updates into one. Updates arrive one at a time, and memory doesn't grow with them."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.runtime.arrays import Floats, Ints

_CHUNK_FLOATS = 2**24
TRIMMED_SHARE = 0.25  # from each end


def flat_weights(network: Any) -> Tensor:
    return torch.cat([weight.detach().flatten().cpu() for weight in network.parameters() if weight.requires_grad])


@torch.no_grad()
def set_flat_weights(network: Any, flat: Tensor) -> None:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    for weight, values in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
        weight.copy_(values.view_as(weight))


@dataclass
class RunningMean:
    total: Any = 0  # a tensor from the first update on
    weight: float = 0.0

    def add(self, update: Tensor, weight: float) -> None:
        self.total = self.total.add_(update, alpha=weight) if torch.is_tensor(self.total) else update * weight
        self.weight += weight

    def value(self) -> Tensor:
        return torch.div(self.total, self.weight or 1.0)


def aggregate(rule: str, updates: Iterable[tuple[Tensor, int]]) -> Tensor:
    """`mean` weighs by record count (McMahan et al. 2017). Median and trimming go by coordinate (Yin et al. 2018)."""
    if rule == "mean":
        mean = RunningMean()
        for update, records in updates:
            mean.add(update, records)
        return mean.value()
    with tempfile.TemporaryFile() as spill:
        sizes = [spill.write(update.numpy().tobytes()) // 4 for update, _ in updates]
        count = len(sizes)
        size = sizes[0]

        def blocks() -> Iterator[Floats]:
            """Clients by a stretch of the coordinates."""
            width = max(1, _CHUNK_FLOATS // count)
            for start in range(0, size, width):
                block = np.empty((count, min(width, size - start)), dtype=np.float32)
                for client, row in enumerate(block):
                    spill.seek(4 * (client * size + start))
                    spill.readinto(row.data)
                yield block

        if rule == "krum":
            kept = _nearest_together(np.sum([(block @ block.T).astype(float) for block in blocks()], axis=0))
            return torch.from_numpy(np.concatenate([block[kept].mean(axis=0) for block in blocks()]))
        cut = (count - 1) // 2 if rule == "median" else int(count * TRIMMED_SHARE)
        return torch.from_numpy(np.concatenate([_middle(block, cut) for block in blocks()]))


def _middle(block: Floats, cut: int) -> Floats:
    result = np.zeros_like(block[0])
    moved = np.flatnonzero(block.any(axis=0))
    result[moved] = np.sort(block[:, moved], axis=0)[cut : len(block) - cut].mean(axis=0)
    return np.asarray(result)


def _nearest_together(products: Floats) -> Ints:
    """Multi-Krum (Blanchard et al. 2017): all updates but the quarter that lie farthest from their neighbours."""
    count = len(products)
    lengths = products.diagonal()
    bad = int(count * TRIMMED_SHARE)
    distances = np.sort(lengths[:, None] + lengths - 2 * products, axis=1)
    return np.argsort(distances[:, 1 : max(count - bad - 1, 2)].sum(axis=1), kind="stable")[: count - bad]
