"""The only way from the records to a head: sums in which each person's part is cut to length 1, with noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.units import Units
from ppaudit.formats.guarantee import Account

_ROWS_AT_ONCE = 4096


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor

    def outputs(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight.T + self.bias


def blocks_of(units: Units) -> Iterator[Tensor]:
    """Tables with a line of rows for each unit. Those in one table have equally many."""
    for size, alike in groupby(sorted(filter(len, units), key=len), key=len):
        yield from torch.tensor(list(alike)).split(max(_ROWS_AT_ONCE // size, 1))


def clipped_block(left: Tensor, right: Tensor) -> Tensor:
    """The sum of the rows' outer products, with each unit's part cut to a norm of at most 1.

    Both are shaped as units, rows and values.
    """
    rows = left.shape[1]
    if rows > left.shape[2]:
        parts = left.mT @ right
        return (parts * parts.square().sum(dim=(1, 2), keepdim=True).clamp(min=1).rsqrt()).sum(dim=0)
    # The rows' inner products give the same norm, and here take less room than each unit's part.
    squares = ((left @ left.mT) * (right @ right.mT)).sum(dim=(1, 2))
    factors = squares.clamp(min=1).rsqrt()[:, None, None]
    return (left * factors).flatten(0, 1).T @ right.flatten(0, 1)


def anchored_block(left: Tensor, right: Tensor, anchors: Tensor) -> Tensor:
    """As `clipped_block`, but each line of the sum takes the right rows less its own anchor."""
    # The terms of a norm nearly cancel for a row at its anchor, and rounding mustn't let a part grow past 1.
    left, right, anchors = left.double(), right.double(), anchors.double()
    totals = left.sum(dim=1)
    if left.shape[1] > left.shape[2]:
        squares = (left.mT @ right - totals[..., None] * anchors).square().sum(dim=(1, 2))
    else:
        plain = ((left @ left.mT) * (right @ right.mT)).sum(dim=(1, 2))
        crossed = (totals * (left * (right @ anchors.T)).sum(dim=1)).sum(dim=1)
        squares = plain - 2 * crossed + totals.square() @ anchors.square().sum(dim=1)
    clipped = (left * squares.clamp(min=1).rsqrt()[:, None, None]).flatten(0, 1)
    return (clipped.T @ right.flatten(0, 1) - clipped.sum(dim=0)[:, None] * anchors).float()


def clipped_sum(left: Tensor, right: Tensor, units: Units, anchors: Tensor | None = None) -> Tensor:
    """As `clipped_block` or `anchored_block`, from a row for each record or word."""
    of_block = clipped_block if anchors is None else partial(anchored_block, anchors=anchors)
    total = torch.zeros(left.shape[1], right.shape[1])
    for rows in blocks_of(units):
        total += of_block(left[rows], right[rows])
    return total


@dataclass
class NoisySums:
    """Each sum takes a `share` of μ², and together they take no more than all."""

    units: Units
    account: Account
    randomness: Randomness
    spent: float = 0.0

    @property
    def count(self) -> int:
        """Of the units, with the noise that the account paid for."""
        return self.account.count or 1

    @property
    def strength(self) -> float:
        """The units for each unit of noise. Settings follow this, and never the exact count."""
        return self.count / max(self.account.noise_multiplier, 1e-3)

    def deviation(self, share: float) -> float:
        return self.account.noise_multiplier / math.sqrt(share)

    def noised(self, clipped: Tensor, share: float) -> Tensor:
        self.spent += share
        assert self.spent < 1 + 1e-9
        return self.randomness.noised(clipped, self.deviation(share))

    def of(self, left: Tensor, right: Tensor, share: float, anchors: Tensor | None = None) -> Tensor:
        return self.noised(clipped_sum(left, right, self.units, anchors), share)

    def of_means(self, values: Tensor, share: float) -> Tensor:
        """The sum of each unit's mean."""
        total = torch.zeros(values.shape[1])
        for rows in blocks_of(self.units):
            total += clipped_block(torch.ones(len(rows), 1, 1), values[rows].mean(dim=1, keepdim=True))[0]
        return self.noised(total, share)
