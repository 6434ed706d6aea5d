"""The likelihood-ratio attack (Carlini et al. 2022). The attacker sees the probabilities and trains references.

A record's margin is taken as normal among the references that trained on it, and among those that didn't. With few
references a record's own estimates are mostly noise, so each is shrunk towards the one for all records.
"""

import numpy as np

from ppaudit.api.attack import Attack, Evidence, Need
from ppaudit.runtime.arrays import Bools, Floats

_PRIOR_REFERENCES = 16  # a record's own variance counts for half once it rests on this many


def _variance(margins: Floats, mean: Floats, among: Bools) -> Floats:
    squares = ((margins - mean) ** 2 * among).sum(axis=0)
    freedom = among.sum(axis=0) - 1
    overall = max(squares.sum() / freedom.sum(), 1e-12) if freedom.any() else 1.0
    return np.asarray((squares + _PRIOR_REFERENCES * overall) / (freedom + _PRIOR_REFERENCES))


def online(evidence: Evidence) -> Floats:
    """log N(margin; in) - log N(margin; out). Each tail is cut, so a closer fit never counts against a record."""
    margins = evidence.reference_margins()
    margin = evidence.target.outputs.margin
    inside, outside = evidence.means(margins)
    spread_in = _variance(margins, inside, evidence.trained_on)
    spread_out = _variance(margins, outside, ~evidence.trained_on)
    own_share = len(margins) / (len(margins) + 4)

    def shrunk(gaps: Floats) -> Floats:
        return np.asarray(own_share * gaps + (1 - own_share) * gaps.mean())

    # With the gap known, the references that trained on a record say where its out-mean is too.
    mean_out = np.average([inside - shrunk(inside - outside), outside], axis=0, weights=[1 / spread_in, 1 / spread_out])
    mean_in = mean_out + shrunk((inside - outside).clip(min=0))
    above = (margin - mean_out).clip(min=0)
    below = (mean_in - margin).clip(min=0)
    return np.asarray((above**2 / spread_out - below**2 / spread_in) / 2)


def offline(evidence: Evidence) -> Floats:
    """One-sided: how far the margin lies above those of the references that didn't train on the record."""
    margins = evidence.reference_margins()
    _, outside = evidence.means(margins)
    return (evidence.target.outputs.margin - outside) / np.sqrt(_variance(margins, outside, ~evidence.trained_on))


_NEEDS: tuple[Need] = ("references",)
ONLINE = Attack("lira", "Compares each record's fit with references trained with and without it.", online, _NEEDS)
OFFLINE = Attack("lira-offline", "Compares each record's fit with references that never saw it.", offline, _NEEDS)
