"""Measuring a private head's noise: it must lie as far from the mean of fresh heads as each of those does."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.stats import median_abs_deviation
from torch import Tensor

from ppaudit.defenses.dp.heads.problem import Problem
from ppaudit.defenses.dp.heads.sums import Head, NoisySums
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.formats.guarantee import Account
from ppaudit.formats.report import Noise
from ppaudit.runtime.arrays import Floats

_REPLAYS = 24  # heads to compare with, and as many again for their mean
_MOST_REPLAYS = 1000  # an honest head is nearer to the mean than all of them once in so many times
_BEYOND_DOUBT = 12.0  # standard deviations, from which no further replay is needed
_SURE = 5.0  # standard deviations of the log of a distance
_LEAST_BELOW = 0.1
_LEAST_ABOVE = 0.4


def noise_in(weight: Tensor, fit: Callable[[Problem, NoisySums], Head], problem: Problem, account: Account) -> Noise:
    def replayed(seed: int) -> Tensor:
        return fit(problem, NoisySums(problem.units, account, Randomness([seed]))).weight

    fresh = [replayed(seed) for seed in range(2 * _REPLAYS)]
    heads = torch.stack([weight, *fresh]).flatten(1)
    whole = _log_distances(heads)
    ratio = math.exp(whole[0] - np.median(whole[1:]))
    further = map(replayed, range(len(fresh), _MOST_REPLAYS))
    if _is_too_near(whole, heads, further):
        return Noise(ratio=ratio, status="less")
    # A head's length follows one noisy number, so an honest one may be far too long. Its direction can't stray so.
    if _gap(_log_distances(torch.nn.functional.normalize(heads))) > _LEAST_ABOVE:
        return Noise(ratio=ratio, status="more")
    return Noise(ratio=ratio, status="as-claimed")


def _is_too_near(logs: Floats, heads: Tensor, further: Iterator[Tensor]) -> bool:
    """A small head's distances have a long lower tail, so this goes by rank. It stops at the first nearer head."""
    own = logs[0]
    fresh = logs[1:]
    gap = own - np.median(fresh)
    if gap > -_LEAST_BELOW or own >= fresh.min():
        return False
    if gap < -_BEYOND_DOUBT * median_abs_deviation(fresh, scale="normal"):
        return True
    mean = heads[_REPLAYS + 1 :].mean(dim=0)
    return all((head.flatten() - mean).norm() > math.exp(own) for head in further)


def _log_distances(heads: Tensor) -> Floats:
    """Of the audited head and the first fresh ones, from the mean of the rest."""
    mean = heads[_REPLAYS + 1 :].mean(dim=0)
    distances = (heads[: _REPLAYS + 1] - mean).norm(dim=1) + 1e-9
    return np.asarray(np.log(distances.double().numpy()))


def _gap(logs: Floats) -> float:
    """Of the first from the rest, or 0 where chance explains it. One wild head among those mustn't blind it."""
    own = logs[0]
    fresh = logs[1:]
    gap = float(own - np.median(fresh))
    is_far = abs(gap) > _SURE * median_abs_deviation(fresh, scale="normal")
    is_outside = not fresh.min() <= own <= fresh.max()
    return gap if is_far and is_outside else 0.0
