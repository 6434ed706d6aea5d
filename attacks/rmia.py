"""Robust membership inference (Zarifzadeh et al. 2024). The attacker sees the probabilities and trains references.

With ratio(x) = P(x | target) / P(x), the score is the share of population records z with ratio(x) > ratio(z).
That share is a rank, so sorting replaces the records-by-population table. Without a population the audited records
stand in for it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import rankdata

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.signal import Signal
from ppaudit.runtime.arrays import Floats

POPULATION = Signal(
    "population",
    lambda given: replace(given.read(given.queries.population), by_token=None).arrays(),
    lambda subject: None if subject.queries.population else "Pass --population.",
    is_for_a_pass=True,
)


def _probability(loss: Floats) -> Floats:
    return np.asarray(np.exp(-loss.clip(max=600)))


def _slope(inside: Floats, outside: Floats) -> float:
    """The paper's a, in P_in = a P_out + 1 - a, by least squares on the references."""
    return float(np.clip(((1 - inside) * (1 - outside)).sum() / max(((1 - outside) ** 2).sum(), 1e-300), 0, 1))


def _score(evidence: Evidence, *, online: bool) -> Floats:
    inside, outside = evidence.means(np.stack([_probability(other.outputs.loss) for other in evidence.references]))
    a = _slope(inside, outside)

    def from_outside(probability: Floats) -> Floats:
        return ((1 + a) * probability + 1 - a) / 2

    ratio = _probability(evidence.target.outputs.loss) / ((inside + outside) / 2 if online else from_outside(outside))
    own_rank = rankdata(ratio) / len(ratio)
    if POPULATION in evidence.missing:
        return np.asarray(own_rank)
    unseen = np.mean([_probability(other[POPULATION]["loss"]) for other in evidence.references], axis=0)
    population = np.sort(_probability(evidence.target[POPULATION]["loss"]) / from_outside(unseen))
    # The fraction orders the records between two of the population, above all those past its top.
    return np.asarray((np.searchsorted(population, ratio) + own_rank) / (len(population) + 1))


_SUMMARY = "Ranks each record's gain in likelihood over the references against other records'."
ONLINE = Attack("rmia", _SUMMARY, partial(_score, online=True), ("references",), uses=(POPULATION,))
OFFLINE = Attack(
    "rmia-offline",
    "As rmia, against references that never saw the record.",
    partial(_score, online=False),
    ("references",),
)
