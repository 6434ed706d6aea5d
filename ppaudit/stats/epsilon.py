"""Lower bounds on ε and μ from an attack's success, corrected for every threshold tried."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import optimize, special, stats

from ppaudit.runtime.arrays import Bools, Floats
from ppaudit.stats.roc import Roc

_ERROR_RATES = np.array([0.001, 0.01, 0.05, 0.2, 0.5])
_GUESS_SHARES = (0.02, 0.05, 0.1, 0.25, 0.5)  # of the canaries, at each end
_LEVEL = 0.05


def epsilon_from_curves(curves: Sequence[Roc], delta: float) -> list[float]:
    """For each attack, log((TPR - δ) / FPR) at Clopper-Pearson bounds, and the same with the sides exchanged."""
    tail = _LEVEL / (len(curves) * len(_ERROR_RATES) * 4)

    def one_way(hits: Floats, misses: Floats) -> float:
        ranks = np.minimum((_ERROR_RATES * len(misses)).astype(int), len(misses) - 1)
        found = (hits[:, None] > np.sort(misses)[::-1][ranks]).sum(axis=0)
        low = np.where(found > 0, special.betaincinv(found.clip(min=1), len(hits) - found + 1, tail), 0)
        high = special.betaincinv(ranks + 1, len(misses) - ranks, 1 - tail)
        return float(np.log(np.maximum((low - delta) / high, 1)).max())

    sides = [(curve.scores[curve.is_member], curve.scores[~curve.is_member]) for curve in curves]
    return [max(one_way(members, others), one_way(-others, -members)) for members, others in sides]


def one_run_p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """Steinke et al. 2023, corollary 5.4: how likely so many right guesses are under (ε, δ)-DP."""
    tails = stats.binom.sf(right - 1 - np.arange(right + 1), guesses, special.expit(epsilon))
    slack = ((tails[1:] - tails[0]) / np.arange(1, right + 1)).max(initial=0)
    return float(min(1, tails[0] + 2 * canaries * delta * slack))


def _guesses(scores: Sequence[Floats], planted: Bools) -> Iterator[tuple[int, int]]:
    """How many were made, and were right: "planted" for the top scores, "not" for the bottom ones, none in between."""
    for ranked in (planted[np.argsort(values, kind="stable")] for values in scores):
        for size in {max(1, int(share * len(planted))) for share in _GUESS_SHARES if len(planted) > 1}:
            yield 2 * size, int(ranked[-size:].sum() + (~ranked[:size]).sum())


def one_run_refutes(canaries: int, guesses: int, right: int, mu: float, level: float) -> bool:
    """Mahloujifar et al. 2024, algorithm 3: under μ-Gaussian DP, were so many right guesses to have a chance of
    `level`, the chances of each smaller number would add up to over 1."""
    hits = level * right / canaries
    misses = level * (guesses - right) / canaries
    for count in range(right - 1, -1, -1):
        more = special.ndtr(special.ndtri(min(hits, 1)) - mu) - misses
        if more <= 0:
            break
        hits = hits + count / (guesses - count) * more
        misses = misses + more
    return bool(hits + misses > guesses / canaries)


def mu_from_canaries(scores: Sequence[Floats], planted: Bools) -> float:
    level = _LEVEL / (len(scores) * len(_GUESS_SHARES))
    best = 0.0
    for guesses, right in _guesses(scores, planted):
        for step in (1, 0.1, 0.01, 0.001):
            while one_run_refutes(len(planted), guesses, right, best + step, level):
                best += step
    return best


def epsilon_from_canaries(scores: Sequence[Floats], planted: Bools, delta: float) -> float:
    level = _LEVEL / (len(scores) * len(_GUESS_SHARES))
    best = 0.0

    def excess(epsilon: float, guesses: int, right: int) -> float:
        return one_run_p_value(len(planted), guesses, right, epsilon, delta) - level

    for made in _guesses(scores, planted):
        if excess(best, *made) < 0:
            best = float(optimize.brentq(excess, best, 30, args=made, xtol=1e-4))
    return best
