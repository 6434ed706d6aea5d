"""Shadow models (Shokri et al. 2017). The attacker sees the probabilities, and can train models like the target.

A classifier learns from the references what an answer to a training record looks like. The paper fits one for each
class; here the class is a feature, so that rare classes borrow from the rest.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from ppaudit.api.attack import Attack, Evidence
from ppaudit.runtime.arrays import Floats
from ppaudit.tasks.outputs import Outputs


def score(evidence: Evidence) -> Floats:
    typical = evidence.reference_margins().mean(axis=0)
    if evidence.classes is None:
        kind = evidence.lengths.astype(float)
    else:  # classes in order of difficulty, which trees can split on
        kind = (np.bincount(evidence.classes, typical) / np.bincount(evidence.classes).clip(min=1))[evidence.classes]

    def answer(outputs: Outputs) -> Floats:
        return np.column_stack([outputs.margin, kind, *([] if outputs.outputs is None else [outputs.outputs])])

    answers = np.concatenate([answer(reference.outputs) for reference in evidence.references])
    learner = HistGradientBoostingClassifier(max_iter=60, max_depth=4, early_stopping=False, random_state=evidence.seed)
    learner.fit(answers, evidence.trained_on.ravel())
    return np.asarray(learner.decision_function(answer(evidence.target.outputs)))


ATTACK = Attack("shadow", "Learns from reference models how answers to members differ.", score, ("references",))
