"""Classifiers whose score for a record never depends on that record's own membership."""

import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from ppaudit.runtime.arrays import Bools, Floats, Ints

FOLDS = 4


def assign_folds(is_member: Bools, clusters: Ints, seed: int) -> Ints:
    """Each record's fold. A cluster stays whole, and the folds are as even on either side as can be."""
    _, numbers = np.unique(clusters, return_inverse=True)
    return np.array(_folds(tuple(is_member.tolist()), tuple(numbers.tolist()), seed))


@lru_cache(maxsize=8)  # every classifier of a scan asks for the same, which takes seconds for many people
def _folds(is_member: tuple[bool, ...], clusters: tuple[int, ...], seed: int) -> Ints:
    if max(clusters) < FOLDS or np.bincount(is_member).max() < FOLDS:
        return np.array([cluster % FOLDS for cluster in clusters])
    folds = np.zeros(len(is_member), dtype=int)
    if max(clusters) + 1 == len(clusters):
        splits = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(folds, is_member)
    else:
        splits = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed).split(folds, is_member, clusters)
    with warnings.catch_warnings(action="ignore"):  # of a side with fewer records than folds
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
    return folds


def out_of_fold_scores(features: Any, is_member: Bools, clusters: Ints, seed: int) -> Floats:
    """Log-odds of membership by logistic regression, each from the folds that don't hold the record."""
    if not sparse.issparse(features):
        features = StandardScaler().fit_transform(np.asarray(features, dtype=np.float64))
    folds = assign_folds(is_member, clusters, seed)
    scores = np.zeros(len(is_member))
    for fold in np.unique(folds):
        held_out = folds == fold
        if len(np.unique(is_member[~held_out])) < 2:
            continue
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier = LogisticRegression(class_weight="balanced", max_iter=200)
            classifier.fit(features[~held_out], is_member[~held_out])
        scores[held_out] = classifier.decision_function(features[held_out])
    return scores
