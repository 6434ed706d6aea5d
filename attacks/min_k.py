"""Min-k% (Shi et al. 2024) and Min-k%++ (Zhang et al. 2025). The attacker sees token probabilities.

An unseen text has a few very unlikely tokens. The second attack measures each in standard deviations of the
log-probability that the model expects at its place.
"""

import numpy as np

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats
from ppaudit.tasks.outputs import STANDARD_SCORE


def standardised(evidence: Evidence) -> Floats:
    ordered = (np.sort(tokens[:, STANDARD_SCORE]) for tokens in evidence.target.outputs["by_token"])
    scores = np.array([row[: max(len(row) // 5, 1)].mean(dtype=float) if len(row) else np.inf for row in ordered])
    return np.where(np.isinf(scores), min(scores.min(), 0), scores)  # with no token, a record mustn't look fitted


_SUMMARY = "Flags texts whose least likely fifth of tokens is still likely."
ATTACK = Attack("min-k", _SUMMARY, lambda evidence: evidence.target.outputs["least_likely"], ("least_likely",))
PLUS = Attack("min-k++", "As min-k, with each token set against what the model expects.", standardised, ("by_token",))
