"""One score for a person from the scores of their records."""

import numpy as np
from scipy import special
from scipy.stats import rankdata

from ppaudit.runtime.arrays import Floats, Ints


def by_person(scores: Floats, people: Ints) -> Floats:
    """The sum of normal scores over its own standard deviation, so that having many records earns nothing.

    `people` numbers them from 0. One person's records resemble each other, which the deviation allows for.
    """
    normal = special.ndtri(rankdata(scores) / (len(scores) + 1))
    normal = (normal - normal.mean()) / max(normal.std(), 1e-12)
    counts, sums = np.bincount(people), np.bincount(people, normal)
    pairs = (counts * (counts - 1)).sum()
    likeness = np.clip(((sums**2).sum() - (normal**2).sum()) / pairs, 0, 1) if pairs else 0.0
    return np.asarray(sums / np.sqrt(counts * (1 + (counts - 1) * likeness)))
