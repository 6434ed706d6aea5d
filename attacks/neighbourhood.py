"""The neighbourhood attack (Mattern et al. 2023). The attacker sees the probabilities, and can swap entities.

Copies of a record with other entities are about as hard as it is, so they stand in for reference models.
"""

import numpy as np

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.signal import Signal, SignalInput
from ppaudit.runtime.arrays import Floats


def _mean_margin(given: SignalInput) -> Floats:
    """Over each record's altered copies; NaN where it has none."""
    variants = given.queries.variants
    size = len(given.examples)
    counts = np.bincount(variants.rows, minlength=size)
    return np.bincount(variants.rows, given.read(variants.examples).margin, size) / np.where(counts, counts, np.nan)


VARIANTS = Signal("variants", _mean_margin, lambda subject: None if subject.queries.variants.examples else "No swaps.")


def score(evidence: Evidence) -> Floats:
    return np.asarray(np.nan_to_num(evidence.target.outputs.margin - evidence.target[VARIANTS]))


_SUMMARY = "Flags records that fit better than their own altered copies."
ATTACK = Attack("neighbourhood", _SUMMARY, score, ("variants", VARIANTS), features=lambda evidence: [score(evidence)])
