"""Min-k% (Shi et al. 2024). The attacker sees token probabilities. An unseen text has a few very unlikely tokens."""

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats


def score(evidence: Evidence) -> Floats:
    assert evidence.target.outputs.least_likely is not None
    return evidence.target.outputs.least_likely


ATTACK = Attack("min-k", "Flags texts whose least likely fifth of tokens is still likely.", score, ("least_likely",))
