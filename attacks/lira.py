"""The likelihood-ratio attack (Carlini et al. 2022). The attacker sees the probabilities and trains references.

A record's margin is taken as normal among the references that trained on it, and among those that didn't. With few
references a record's own estimates are mostly noise, so each is shrunk towards the one for all records. A language
model's margin is a mean over tokens, so that common variance is scaled by the record's length.
"""

import numpy as np
from sklearn.linear_model import GammaRegressor

from ppaudit.api.attack import Attack, Evidence, Need
from ppaudit.runtime.arrays import Bools, Floats

_PRIOR_REFERENCES = 16  # a record's own variance counts for half once it rests on this many


def _by_length(evidence: Evidence) -> Floats:
    """Each record's variance over the usual one, as a power of its scored tokens that the references show."""
    by_token = evidence.target.outputs.by_token
    margins = evidence.reference_margins()
    if by_token is None:
        return np.ones(margins.shape[1])
    inside, outside = evidence.means(margins)
    without_the_usual_gap = margins - evidence.trained_on * (inside - outside).mean()
    log_lengths = np.log([[max(len(tokens), 1)] for tokens in by_token])
    variances = without_the_usual_gap.var(axis=0) + 1e-12
    fitted = GammaRegressor(alpha=1e-3).fit(log_lengths, variances / variances.mean()).predict(log_lengths)
    return np.asarray(fitted / fitted.mean())


def _variance(evidence: Evidence, mean: Floats, among: Bools) -> Floats:
    margins = evidence.reference_margins()
    squares = ((margins - mean) ** 2 * among).sum(axis=0)
    freedom = among.sum(axis=0) - 1
    overall = max(squares.sum() / freedom.sum(), 1e-12) if freedom.any() else 1.0
    return np.asarray((squares + _PRIOR_REFERENCES * overall * _by_length(evidence)) / (freedom + _PRIOR_REFERENCES))


def online(evidence: Evidence) -> Floats:
    """log N(margin; in) - log N(margin; out). Each tail is cut, so a closer fit never counts against a record."""
    margins = evidence.reference_margins()
    margin = evidence.target.outputs.margin
    inside, outside = evidence.means(margins)
    spread_in = _variance(evidence, inside, evidence.trained_on)
    spread_out = _variance(evidence, outside, ~evidence.trained_on)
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
    return (evidence.target.outputs.margin - outside) / np.sqrt(_variance(evidence, outside, ~evidence.trained_on))


_NEEDS: tuple[Need] = ("references",)
ONLINE = Attack("lira", "Compares each record's fit with references trained with and without it.", online, _NEEDS)
OFFLINE = Attack("lira-offline", "Compares each record's fit with references that never saw it.", offline, _NEEDS)
