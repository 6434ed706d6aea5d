"""Modified entropy (Song and Mittal 2021). The attacker sees the probabilities and knows the record's label."""

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats


def score(evidence: Evidence) -> Floats:
    assert evidence.target.outputs.entropy is not None
    return -evidence.target.outputs.entropy


ATTACK = Attack("entropy", "Flags records on which the model is both sure and right.", score, ("entropy",))
