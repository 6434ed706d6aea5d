"""One attack learned from every signal. The attacker trains references, and uses the weights if they are shared.

Each reference in turn plays the target, and since its members are known, a classifier can learn to weigh the
signals. The real target's membership plays no part. Any attack adds to it by its `features`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.signal import Observation
from ppaudit.attacks import membership_attacks, vocabulary
from ppaudit.runtime.arrays import Floats, Ints

_CLASS_PRIOR = 5  # records' worth of belief that a class has no bias of its own
_TREES = {"max_iter": 150, "learning_rate": 0.05, "max_depth": 4, "min_samples_leaf": 40, "early_stopping": False}


@dataclass(frozen=True, repr=False)
class _Feature:
    """One that another attack adds."""

    by_model: Mapping[Observation, Floats]
    is_calibrated: bool


def _features_of_attacks(evidence: Evidence) -> list[_Feature]:
    models = [evidence.target, *evidence.references]
    features = []
    for attack in membership_attacks():
        if attack.features is None or attack.unmet(evidence):
            continue
        of_models = [attack.features(replace(evidence, target=model)) for model in models]
        for values in zip(*of_models, strict=True):
            features.append(_Feature(dict(zip(models, values, strict=True)), attack.calibrates_features))
    return features


def _on_scale(values: Floats, scale: Floats) -> Floats:
    """The same order with the references' spread, so that a target trained a little more or less still compares."""
    return np.asarray(np.interp(rankdata(values) - 1, np.arange(len(scale)), scale))


def _reference_means(evidence: Evidence, scale: Floats) -> tuple[Floats, Floats]:
    return evidence.means(np.stack([_on_scale(margins, scale) for margins in evidence.reference_margins()]))


def _less_class_bias(surplus: Floats, classes: Ints | None) -> Floats:
    """Each training run happens to favour some classes, which says nothing about any one record."""
    if classes is None:
        return np.asarray(surplus - surplus.mean())
    of_classmates = np.bincount(classes, surplus)[classes] - surplus
    return np.asarray(surplus - of_classmates / (np.bincount(classes)[classes] - 1 + _CLASS_PRIOR))


def _table(evidence: Evidence, scale: Floats, features: Sequence[_Feature], *, calibrated: bool) -> tuple[Floats, int]:
    """Records by columns, and how many of the first columns rise with membership.

    The others are context, which says how much the first are worth for a record.
    """
    outputs = evidence.target.outputs
    margin = _on_scale(outputs.margin, scale)
    rising = [margin]
    context = [np.log(evidence.lengths)]
    if calibrated:
        inside, outside = _reference_means(evidence, scale)
        gap = inside - outside
        surplus = _less_class_bias(margin - (inside + outside) / 2, evidence.classes)
        rising += [surplus, surplus * gap.clip(min=0), _less_class_bias(margin - outside, evidence.classes)]
        context += [gap, outside]
    if evidence.base is not None:
        rising.append(margin - evidence.base.margin)
    rising += [feature.by_model[evidence.target] for feature in features]
    for feature in features:
        if calibrated and feature.is_calibrated:
            inside, outside = evidence.means(np.stack([feature.by_model[other] for other in evidence.references]))
            surplus = feature.by_model[evidence.target] - (inside + outside) / 2
            rising += [surplus, surplus * (inside - outside).clip(min=0)]
    if calibrated and outputs.entity_margin is not None:
        on_references = np.array([reference.outputs.entity_margin for reference in evidence.references])
        rising.append(_less_class_bias(outputs.entity_margin - on_references.mean(axis=0), None))
    if outputs.least_likely is not None:
        context.append(rankdata(outputs.least_likely) / len(margin))
    return np.column_stack([*rising, *context]), len(rising)


def score(evidence: Evidence) -> Floats:
    scale = np.sort(evidence.reference_margins(), axis=1).mean(axis=0)
    calibrated = len(evidence.references) > 2  # a lone pair leaves no reference for the one that plays the target
    features = _features_of_attacks(evidence)
    stand_ins = [evidence.as_target(index) for index in range(len(evidence.references))]
    known = np.concatenate([_table(stand_in, scale, features, calibrated=calibrated)[0] for stand_in in stand_ins])
    asked, rising = _table(evidence, scale, features, calibrated=calibrated)

    directions = [1] * rising + [0] * (asked.shape[1] - rising)
    trees = HistGradientBoostingClassifier(**_TREES, monotonic_cst=directions, random_state=evidence.seed)
    # Trees are flat at the far end, where the low false-positive rates are decided; a line isn't.
    line = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    learners = [learner.fit(known, evidence.trained_on.ravel()) for learner in (trees, line)]
    odds = np.mean([learner.decision_function(asked) for learner in learners], axis=0)
    if not calibrated:
        odds += _pair_log_odds(evidence, scale)
    return np.asarray(odds + vocabulary.beyond_even_odds(evidence, expit(odds)))


def _pair_log_odds(evidence: Evidence, scale: Floats) -> Floats:
    """What a lone pair adds to the learned odds: the likelihood ratio of two normals with the pair's mean gap."""
    inside, outside = _reference_means(evidence, scale)
    margin = _on_scale(evidence.target.outputs.margin, scale)
    surplus = _less_class_bias(margin - (inside + outside) / 2, evidence.classes)
    return np.asarray(surplus * max((inside - outside).mean(), 0) / max(surplus.var(), 1e-12))


ATTACK = Attack("combined", "Weighs all signals, as learned on the reference models.", score, ("references",))
