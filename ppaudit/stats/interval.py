"""A figure with its confidence interval."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

from ppaudit.formats.report import Interval
from ppaudit.runtime.arrays import Array, Floats, Ints

TAIL = 0.025  # each end of a 95% interval
_RESAMPLES = 300


def bounded(value: float, low: float, high: float) -> Interval:
    """An interval that is sure to hold its own estimate."""
    return Interval(value=float(value), low=float(min(low, value)), high=float(max(high, value)))


def difference(first: Interval, second: Interval) -> Interval:
    """Of independent estimates, from their own intervals (Newcombe 1998). For paired ones it errs on the wide side."""
    value = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    return bounded(value, value - below, value + np.hypot(first.high - first.value, second.value - second.low))


def variance_of_sum(influence: Floats, clusters: Ints) -> float:
    """The variance of an estimate from each record's share of its error, when whole clusters are sampled."""
    count = len(np.unique(clusters))
    return float((np.bincount(clusters, influence) ** 2).sum() * count / max(count - 1, 1))


def design_effect(values: Array, clusters: Ints) -> float:
    """How many records are worth one independent record, for the mean of `values`."""
    centred = values - values.mean()
    if len(np.unique(clusters)) == len(values):
        return 1.0
    if not centred.any():  # nothing to estimate it from, so assume the worst
        return float((np.bincount(clusters) ** 2).sum() / len(values))
    return max(1.0, variance_of_sum(centred, clusters) / float((centred**2).sum()))


def mean_interval(values: Array, clusters: Ints | None = None, tail: float = TAIL) -> Interval:
    """The mean of values between 0 and 1: Wilson's interval, on the effective number of records."""
    values = values.astype(float)
    count = len(values) / (1.0 if clusters is None else design_effect(values, clusters))
    mean = values.mean()
    z = special.ndtri(1 - tail)
    if 0 < values.var() < mean * (1 - mean):  # fractions vary less than coin flips
        count *= mean * (1 - mean) / values.var()
    centre = mean + z**2 / (2 * count)
    spread = z * np.sqrt(mean * (1 - mean) / count + (z / (2 * count)) ** 2)
    scale = 1 + z**2 / count
    return bounded(mean, max((centre - spread) / scale, 0), min((centre + spread) / scale, 1))


def bootstrap(
    figures: Callable[[Ints], Mapping[str, float]], clusters: Ints, seed: int
) -> tuple[dict[str, Interval], dict[str, Floats]]:
    """Intervals for figures of the records at given positions, and their values over the resampled clusters."""
    generator = np.random.default_rng(seed)
    _, numbers = np.unique(clusters, return_inverse=True)
    positions = np.arange(len(clusters))
    count = int(numbers.max()) + 1
    picks = (np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    draws = [figures(np.repeat(positions, times[numbers])) for times in picks]
    values = figures(positions)
    spread = {name: np.array([draw[name] for draw in draws]) for name in values}
    return {name: from_draws(value, spread[name]) for name, value in values.items()}, spread


def from_draws(value: float, draws: Floats) -> Interval:
    return bounded(value, *np.quantile(draws, [TAIL, 1 - TAIL]))


def widening(tests: int) -> float:
    """How much wider than a 95% interval's a bound gets when it is one of so many."""
    return float(special.ndtri(TAIL / max(tests, 1)) / special.ndtri(TAIL))
