"""Loss threshold (Yeom et al. 2018). The attacker sees the model's probabilities and knows the record's label."""

import numpy as np

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Bools, Floats


def scores_if_unseen(evidence: Evidence, is_member: Bools) -> Floats | None:
    if not evidence.references:
        return None
    first, second = (reference.outputs.loss for reference in evidence.references[:2])
    return -np.where(evidence.trained_on[1], first, second)


_SUMMARY = "Flags records that the model fits unusually well."
ATTACK = Attack("loss", _SUMMARY, lambda evidence: -evidence.target.outputs.loss, scores_if_unseen=scores_if_unseen)
