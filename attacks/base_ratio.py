"""The likelihood ratio to the untouched base (Carlini et al. 2021), which the attacker can download."""

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats


def score(evidence: Evidence) -> Floats:
    assert evidence.base is not None
    return evidence.base.loss - evidence.target.outputs.loss


ATTACK = Attack("base-ratio", "Flags texts that fine-tuning made much more likely.", score, ("base",))
