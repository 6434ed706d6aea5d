"""Window-based comparison (arXiv 2601.02751). The attacker sees token probabilities, and has the base.

A few tokens that fine-tuning favours in any text dominate a mean. So each sliding window only votes on whether the
model fits it better than the base does, and the score is the share of votes, averaged over window sizes.
"""

import numpy as np

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats
from ppaudit.tasks.outputs import LOG_PROBABILITY

SIZES = np.geomspace(2, 40, 10).round().astype(int)


def _share_of_votes(ours: Floats, base: Floats) -> float:
    if not len(ours):
        return 0.5
    sums = np.append(0, np.cumsum((ours - base)[:, LOG_PROBABILITY], dtype=float))
    return float(np.mean([(sums[size:] > sums[:-size]).mean() for size in SIZES.clip(max=len(ours))]))


def score(evidence: Evidence) -> Floats:
    assert evidence.base is not None
    return np.array(list(map(_share_of_votes, evidence.target.outputs["by_token"], evidence.base["by_token"])))


ATTACK = Attack(
    "windows",
    "Flags texts that beat the base in most stretches of tokens.",
    score,
    ("base", "by_token"),
    features=lambda evidence: [score(evidence)],
)
