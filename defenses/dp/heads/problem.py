"""What a head is fitted on, and the directions in which its public texts vary."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ppaudit.defenses.dp.heads.sums import Head, NoisySums, blocks_of
from ppaudit.defenses.dp.units import Units

FEWEST_PUBLIC = 500  # vectors
_MOST_SAMPLED = 10_000
_ALIKE = 0.05  # squared distance between the means of the public and the private vectors


@dataclass(frozen=True, repr=False)
class Public:
    """What anyone may know. All vectors are about 1 long."""

    names: Tensor  # a row for each class; zeros where they say nothing
    vectors: Tensor  # of the proxy's texts, or of its words
    worked_out: dict[object, tuple[Tensor, ...]] = field(default_factory=dict)  # an audit fits many heads

    @property
    def has_texts(self) -> bool:
        return len(self.vectors) >= FEWEST_PUBLIC

    @cached_property
    def centre(self) -> Tensor:
        return self.vectors.mean(dim=0)

    @cached_property
    def covariance(self) -> Tensor:
        return self.vectors.T.cov()

    @cached_property
    def sample(self) -> Tensor:
        return self.vectors[:: math.ceil(len(self.vectors) / _MOST_SAMPLED)]

    def is_like(self, mean: Tensor, noise: float) -> bool:
        """Texts on another subject would spend the budget on the wrong directions.

        `mean` is that of the private vectors, with noise of this variance in each value.
        """
        if not self.has_texts:
            return False
        width = len(mean)
        apart = (mean - self.centre).square().sum() - width * noise
        return bool(apart < _ALIKE + 3 * noise * math.sqrt(2 * width))


@dataclass(frozen=True, repr=False)
class Problem:
    """A row is a record or, for a tagger, a word."""

    vectors: Tensor
    targets: Tensor  # for classes and tags, a row of 0s and 1s
    units: Units
    public: Public
    several_labels: bool = False
    worked_out: dict[object, list[Tensor]] = field(default_factory=dict, init=False)  # as in `Public`

    @cached_property
    def blocks(self) -> list[Tensor]:
        return list(blocks_of(self.units))

    def without_texts(self) -> "Problem":
        return replace(self, public=Public(self.public.names, self.public.vectors[:0]))


class Fit(NamedTuple):
    head: Head
    by_texts: bool  # the public texts served. A noisy sum decided that, so it may be published.


def noisy_mean(problem: Problem, sums: NoisySums, share: float) -> tuple[Tensor, float]:
    """Of the vectors, and the variance of the noise in each of its values."""
    return sums.of_means(problem.vectors, share) / sums.count, (sums.deviation(share) / sums.count) ** 2


def principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The variances as shares of their sum, and the axes as columns. The largest comes first."""
    variances, axes = torch.linalg.eigh(covariance)
    variances = variances.clamp(min=1e-6 * float(variances[-1]) + 1e-12)
    return (variances / variances.sum()).flip(0), axes.flip(1)
