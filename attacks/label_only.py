"""The gap attack (Yeom et al. 2018). The attacker sees only the model's answer, and knows the right one."""

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats


def score(evidence: Evidence) -> Floats:
    assert evidence.target.outputs.correct is not None
    return evidence.target.outputs.correct


ATTACK = Attack("label-only", "Flags records that the model answers correctly.", score, ("correct",))
