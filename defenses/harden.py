"""How rare a token must be for hardening to put its embedding row back to the base's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppaudit.api.attack import Tokens
from ppaudit.formats.policy import POLICY_FPR
from ppaudit.records.audit_set import AuditSet
from ppaudit.runtime.arrays import Bools, Floats
from ppaudit.stats.roc import Roc

_SPLITS = 40
_SURE_SHARE = 0.95  # of the splits, in which the attack must stay under the limit
RowAttack = Callable[[Tokens, Bools], Floats]  # from the rows that moved to a score for each record


def choose_min_records(attack: RowAttack, tokens: Tokens, audited: AuditSet, limit: float, seed: int) -> int:
    """The smallest k at which the informed attack stays under the limit.

    Which rows move follows from token counts alone, so training can be simulated on random halves of the audit set. The
    true split plays no part, which leaves the audit that follows an honest test.
    """
    halves = [audited.reference_half(index, seed + 1) for index in range(_SPLITS)]
    counts = [tokens.occurs[half].sum(axis=0) + tokens.expected_elsewhere for half in halves]
    candidate = 1
    while candidate <= max(count.max() for count in counts):
        informed = replace(tokens, kept_from=candidate)
        scores = (attack(informed, count >= candidate) for count in counts)
        curves = (Roc(values, half, audited.clusters) for values, half in zip(scores, halves, strict=True))
        if np.quantile([curve.tpr_at(np.array([POLICY_FPR]))[0] for curve in curves], _SURE_SHARE) <= limit:
            break
        candidate += 1 + candidate // 10
    return candidate
