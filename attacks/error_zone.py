"""EZ-MIA (arXiv 2601.12104). The attacker sees token probabilities, and has the base.

Training pushes up most the tokens that the model gets wrong. With d a token's log-probability less the base's, the
score is Σ max(d, 0) / Σ |d| over the tokens that the model doesn't rank first.
"""

import numpy as np

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats
from ppaudit.tasks.outputs import LOG_PROBABILITY, RANKED_FIRST

_SMOOTHING = 0.1  # nats. A record with no wrong token is the most memorised, so it counts as a rise.


def _share_risen(ours: Floats, base: Floats) -> float:
    gains = (ours - base)[ours[:, RANKED_FIRST] == 0, LOG_PROBABILITY]
    if not len(ours):
        return 0.5
    return float((gains.clip(min=0).sum() + _SMOOTHING) / (np.abs(gains).sum() + _SMOOTHING))


def score(evidence: Evidence) -> Floats:
    assert evidence.base is not None
    return np.array(list(map(_share_risen, evidence.target.outputs["by_token"], evidence.base["by_token"])))


ATTACK = Attack(
    "error-zone",
    "Flags texts whose wrong tokens still rose over the base.",
    score,
    ("base", "by_token"),
    features=lambda evidence: [score(evidence)],
)
