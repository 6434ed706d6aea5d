"""Measuring a private head's noise: it must lie as far from heads without noise as fresh ones do."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.stats import median_abs_deviation
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.defenses.dp.heads.problem import Fit, Problem
from ppaudit.defenses.dp.heads.sums import NoisySums
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.formats.guarantee import Account
from ppaudit.formats.report import Noise
from ppaudit.runtime.arrays import Floats

_REPLAYS = 24  # heads to compare with, and as many again for their mean
_MOST_REPLAYS = 2000  # an honest head is the nearest of all, by either of two distances, once in half so many times
_BEYOND_DOUBT = 12.0  # standard deviations, from which no further replay is needed
_SURE = 5.0  # standard deviations of the log of a distance
_LEAST_BELOW = 0.03
_LEAST_ABOVE = 0.4
_MOST_ROWS = 2000  # on which heads' outputs are compared

Distance = Callable[[Tensor], float]  # its log, from a head's weight


class _Silent(Randomness):
    def noised(self, total: Tensor, deviation: float) -> Tensor:
        return total


def noise_in(weight: Tensor, fit: Callable[[Problem, NoisySums], Fit], problem: Problem, account: Account) -> Noise:
    def fitted(account: Account, randomness: Randomness) -> Tensor:
        return fit(problem, NoisySums(problem.units, account, randomness)).head.weight

    def replayed(seed: int) -> Tensor:
        return fitted(account, Randomness([seed]))

    fresh = [replayed(seed) for seed in range(2 * _REPLAYS)]
    # The first shows noise that was left out. The second shows a larger budget, with which a head trusts its sums more.
    distances = (
        _of_weights(fitted(account, _Silent())),
        _of_outputs(fitted(account.replace(noise_multiplier=0), _Silent()), problem.vectors),
    )
    ratios = []
    for distance in distances:
        own = distance(weight)
        others = np.array([distance(head) for head in fresh])
        ratios.append(math.exp(own - np.median(others)))
        further = (distance(replayed(seed)) for seed in range(len(fresh), _MOST_REPLAYS))
        if _is_too_near(own, others, further):
            return Noise(ratio=ratios[-1], status="less")
    # A head's length follows one noisy number, so an honest one may be far too long. Its direction can't stray so.
    distance = _of_directions(fresh[_REPLAYS:])
    own = distance(weight)
    is_too_far = _gap(own, np.array([distance(head) for head in fresh[:_REPLAYS]])) > _LEAST_ABOVE
    return Noise(ratio=ratios[0], status="more" if is_too_far else "as-claimed")


def _of_weights(reference: Tensor) -> Distance:
    return lambda weight: math.log(float((weight - reference).norm()) + 1e-9)


def _of_outputs(reference: Tensor, vectors: Tensor) -> Distance:
    """On the records, and whatever each output's scale."""
    rows = vectors[:: math.ceil(len(vectors) / _MOST_ROWS)]
    centred = (rows - rows.mean(dim=0)).T
    distance = _of_weights(normalize(reference @ centred))
    return lambda weight: distance(normalize(weight @ centred))


def _is_too_near(own: float, others: Floats, further: Iterator[float]) -> bool:
    """A small head's distances have a long lower tail, so this goes by rank. It stops at the first nearer head."""
    gap = own - np.median(others)
    if gap > -_LEAST_BELOW or own >= others.min():
        return False
    if gap < -_BEYOND_DOUBT * median_abs_deviation(others, scale="normal"):
        return True
    return all(other > own for other in further)


def _of_directions(heads: list[Tensor]) -> Distance:
    """From the mean of these."""
    distance = _of_weights(normalize(torch.stack(heads).flatten(1)).mean(dim=0))
    return lambda weight: distance(normalize(weight.flatten(), dim=0))


def _gap(own: float, fresh: Floats) -> float:
    """Of a distance's log from the fresh heads', or 0 where chance explains it. One wild head mustn't blind it."""
    gap = float(own - np.median(fresh))
    is_far = abs(gap) > _SURE * median_abs_deviation(fresh, scale="normal")
    is_outside = not fresh.min() <= own <= fresh.max()
    return gap if is_far and is_outside else 0.0
