"""Loss against compressed size (Carlini et al. 2021). The attacker sees token probabilities."""

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats


def score(evidence: Evidence) -> Floats:
    assert evidence.compressed_sizes is not None
    return -evidence.target.outputs.loss / evidence.compressed_sizes


ATTACK = Attack("zlib", "Flags texts that are easy for the model but hard to compress.", score, ("least_likely",))
