"""One score for a person from the scores of their records."""

import numpy as np
from scipy import special

from ppaudit.runtime.arrays import Floats, Ints


def by_person(scores: Floats, people: Ints) -> Floats:
    """The sum of normal scores over its own standard deviation, so that having many records earns nothing.

    `people` numbers them from 0. One person's records resemble each other, which the deviation allows for.
    """
    # Ties are broken at random. Equal scores would otherwise add up to a figure that only tells a person's count.
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), scores))
    normal = special.ndtri((np.argsort(order) + 1) / (len(scores) + 1))
    normal = (normal - normal.mean()) / max(normal.std(), 1e-12)
    counts = np.bincount(people)
    sums = np.bincount(people, normal)
    pairs = (counts * (counts - 1)).sum()
    likeness = np.clip(((sums**2).sum() - (normal**2).sum()) / pairs, 0, 1) if pairs else 0.0
    return np.asarray(sums / np.sqrt(counts * (1 + (counts - 1) * likeness)))
