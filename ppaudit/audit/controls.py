"""Controls: can the two sets be told apart without the model?"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

from ppaudit.api.attack import Evidence
from ppaudit.formats.report import Control
from ppaudit.records.audit_set import AuditSet
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.roc import Roc

SHIFT_AUC = 0.55
_DEVIATIONS = 4.2  # of a random AUC. Folds learn from each other, so on few records theirs strays further.
_BLIND = "A classifier of the text, its length and its label, with no model."
_MOST_CHARACTERS = 20_000


@dataclass(frozen=True)
class Controls:
    results: list[Control]
    shift: Floats | None  # the score of those that found one


def run_controls(audited: AuditSet, evidence: Evidence, base_vectors: Floats | None) -> Controls:
    scores = {("blind", _BLIND): blind_scores(audited.records, evidence.classes, evidence.out_of_fold)}
    if base_vectors is not None:
        scores["base-probe", "The probe on the untouched base model."] = evidence.out_of_fold(base_vectors)
    results, shifted = [], []
    for (name, summary), values in scores.items():
        auc = Roc(values, audited.is_member, audited.clusters).auc()
        differ = auc.low > SHIFT_AUC and auc.value > 0.5 + _DEVIATIONS / math.sqrt(3 * len(values))
        results.append(Control(name=name, summary=summary, auc=auc, shifted=differ))
        if differ:
            shifted.append((values - values.mean()) / values.std() * (auc.value - 0.5))
    return Controls(results, np.sum(shifted, axis=0) if shifted else None)


def blind_scores(records: Sequence[Record], classes: Ints | None, out_of_fold: Callable[[Any], Floats]) -> Floats:
    texts = [record.whole_text[:_MOST_CHARACTERS] for record in records]
    hasher = HashingVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), alternate_sign=False, norm=None)
    counts = hasher.transform(texts)
    shared = np.flatnonzero(np.bincount(counts.indices) > 1)
    words = [TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, shared])] if len(shared) else []
    length_rank = rankdata([len(record.whole_text) for record in records]) / len(texts)
    kinds = [(length_rank * 9.999).astype(int), *([] if classes is None else [classes])]
    described = OneHotEncoder().fit_transform(np.column_stack(kinds)) / 2
    return out_of_fold(sparse.hstack([*words, described, length_rank[:, None]], format="csr"))
