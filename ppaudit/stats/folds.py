"""Classifiers whose score for a record never depends on that record's own membership."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ppaudit.runtime.arrays import Bools, Floats, Ints

FOLDS = 4


def assign_folds(is_member: Bools, clusters: Ints, seed: int) -> Ints:
    """Whole clusters are dealt to the folds in turn, by side and size, so that the folds come out even."""
    _, numbers = np.unique(clusters, return_inverse=True)
    sizes = np.bincount(numbers)
    member_share = np.bincount(numbers, is_member) / sizes
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), sizes, member_share))
    folds = np.empty(len(sizes), dtype=int)
    folds[order] = np.arange(len(sizes)) % FOLDS
    return folds[numbers]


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
