"""Controls: can the two sets be told apart without the model?"""

import math
from dataclasses import dataclass

import numpy as np

from ppaudit.api.attack import Evidence
from ppaudit.formats.report import Control
from ppaudit.records.audit_set import AuditSet
from ppaudit.runtime.arrays import Floats
from ppaudit.stats.blind import SHIFT_AUC, blind_scores
from ppaudit.stats.roc import Roc

_DEVIATIONS = 4.2  # of a random AUC. Folds learn from each other, so on few records theirs strays further.
_BLIND = "A classifier of the text, its length and its label, with no model."


@dataclass(frozen=True)
class Controls:
    results: list[Control]
    shift: Floats | None  # the score of those that found one


def run_controls(audited: AuditSet, evidence: Evidence, base_vectors: Floats | None) -> Controls:
    texts = [record.whole_text for record in audited.records]
    scores = {("blind", _BLIND): blind_scores(texts, evidence.classes, evidence.out_of_fold)}
    if base_vectors is not None:
        scores["base-probe", "The probe on the untouched base model."] = evidence.out_of_fold(base_vectors)
    results = []
    shifted = []
    for (name, summary), values in scores.items():
        auc = Roc(values, audited.is_member, audited.clusters).auc()
        differ = auc.low > SHIFT_AUC and auc.value > 0.5 + _DEVIATIONS / math.sqrt(3 * len(values))
        results.append(Control(name=name, summary=summary, auc=auc, shifted=differ))
        if differ:
            shifted.append((values - values.mean()) / values.std() * (auc.value - 0.5))
    return Controls(results, np.sum(shifted, axis=0) if shifted else None)
