"""What the threats share that measure membership on other records or other models than the audit's own."""

import numpy as np

from ppaudit.api.signal import Observation
from ppaudit.api.threat import ReferencePair
from ppaudit.attacks import weight_change
from ppaudit.formats.policy import POLICY_FPR
from ppaudit.formats.report import Measurement, Threat
from ppaudit.runtime.arrays import Floats
from ppaudit.stats.roc import Roc


def from_curve(name: str, metric: str, curve: Roc) -> Threat:
    found = curve.tpr(POLICY_FPR)
    details = [Measurement(setting="found at 1% false alarms", result=found, baseline=POLICY_FPR)] if found else []
    return Threat(name=name, metric=metric, result=curve.auc(), baseline=0.5, details=details)


def best_attack_on(pair: ReferencePair) -> tuple[str, Roc]:
    """Its name, and its curve over both references."""
    first, second = (_scores(reference, pair.model_margins) for reference in pair.observations)
    curves = {}
    for name in sorted(first.keys() & second.keys()):
        scores = np.concatenate([first[name], second[name]])
        curves[name] = Roc(scores, pair.trained_on.ravel(), np.tile(pair.clusters, 2))
    return max(curves.items(), key=lambda item: item[1].area)


def _scores(reference: Observation, model_margins: Floats) -> dict[str, Floats]:
    scores: dict[str, Floats] = {"fit": reference.outputs.margin - model_margins}
    decoded = reference.get(weight_change.SIGNAL)
    if decoded:
        scores["weight change"] = weight_change.log_odds(decoded, "listed")
    return scores
