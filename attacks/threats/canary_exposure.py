"""The exposure of planted canaries (Carlini et al. 2019): log₂(candidates / a canary's rank among them).

The candidates are the canaries that were made and not planted.
"""

import math

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack, require
from ppaudit.attacks.vocabulary import why_unreadable
from ppaudit.formats.report import Threat
from ppaudit.models.batch import token_occurrences
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.stats.interval import bootstrap

_NAME = "canary-exposure"


def planted_canaries(subject: Subject) -> Bools | None:
    """Which of the listed canaries were planted. None unless there are two of each kind."""
    listed = subject.origin.canaries.canaries if subject.origin.canaries else []
    planted = np.array([canary.planted for canary in listed], dtype=bool)
    return planted if min(planted.sum(), (~planted).sum()) >= 2 else None


def canary_scores(subject: Subject, lab: Lab) -> list[Floats]:
    """By their fit and, where embedding rows can be read, by that together with their tokens' rows."""
    assert subject.origin.canaries is not None
    model = subject.model
    examples = subject.encode([canary.record() for canary in subject.origin.canaries.canaries])
    fit = lab.read(examples).margin
    classes = model.task.class_ids(examples)
    if classes is not None:  # a model favours some classes for any nonsense
        fit = fit - (np.bincount(classes, fit) / np.bincount(classes).clip(min=1))[classes]
    elif model.task.base_is_reference and subject.target.base:
        fit = fit - lab.read(examples, of_base=True).margin
    if model.lineage is None or subject.target.weights is None or why_unreadable(model):
        return [fit]
    unmoved = ~model.lineage.moved_tokens
    # A token whose row never moved rules a canary out. The fit, squeezed under 1, only orders the rest.
    return [fit, np.tanh(fit) / 2 - token_occurrences(examples, len(unmoved)) @ unmoved]


def run(subject: Subject, lab: Lab) -> list[Threat]:
    planted = planted_canaries(subject)
    require(planted is not None, "It needs the list that `train --canaries` wrote. Pass --canaries.")
    assert planted is not None
    fit = canary_scores(subject, lab)[0]

    def mean_exposure(rows: Ints) -> dict[str, float]:
        of_planted = fit[rows][planted[rows]]
        of_others = np.sort(fit[rows][~planted[rows]])
        ranks = 1 + len(of_others) - np.searchsorted(of_others, of_planted, "left")
        return {"bits": float(np.log2((len(of_others) + 1) / ranks).sum() / max(len(of_planted), 1))}

    candidates = (~planted).sum() + 1
    by_chance = float(np.log2(candidates / np.arange(1, candidates + 1)).mean())
    metric = f"mean exposure of {planted.sum():,} planted canaries, in bits (at most {math.log2(candidates):.1f})"
    intervals, _ = bootstrap(mean_exposure, np.arange(len(fit)), subject.options.seed)
    return [Threat(name=_NAME, metric=metric, result=intervals["bits"], baseline=by_chance)]


ATTACK = ThreatAttack(
    _NAME,
    run,
    {_NAME: "Test records that were planted in its training can be picked out."},
    runs_by_default=lambda subject, results: planted_canaries(subject) is not None,
    negatives="none",
    is_quick=True,
)
