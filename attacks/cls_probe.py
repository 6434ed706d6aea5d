"""A probe on the last layer (Youssef et al. 2023). The attacker has the weights, and knows some members already."""

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats


def score(evidence: Evidence) -> Floats:
    return evidence.out_of_fold(evidence.target.outputs.embedding)


ATTACK = Attack("cls-probe", "Learns from known members how they look inside the model.", score, ("weights", "pooled"))
