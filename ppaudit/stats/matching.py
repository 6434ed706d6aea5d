"""A subsample in which a control can no longer tell members from non-members."""

import numpy as np
from scipy.stats import rankdata

from ppaudit.runtime.arrays import Bools, Floats

_STRATA = 20


def matched_subsample(control: Floats, is_member: Bools, seed: int) -> Bools:
    """Within each narrow band of the control's score, equally many of both sides, drawn at random."""
    strata = ((rankdata(control) - 1) * _STRATA / len(control)).astype(int)
    generator = np.random.default_rng(seed)
    keep = np.zeros(len(control), dtype=bool)
    for stratum in np.unique(strata):
        sides = [np.flatnonzero((strata == stratum) & (is_member == side)) for side in (True, False)]
        for side in sides:
            keep[generator.permutation(side)[: min(map(len, sides))]] = True
    return keep
