"""Attribute inference (Yeom et al. 2018). The attacker knows a record but for one value.

Much can be inferred about anyone, so the privacy figure is what the attacker gains on members over non-members.
"""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack, rates, require, some_rows
from ppaudit.attacks.swap.corpus import Corpus
from ppaudit.formats.report import Measurement, Threat
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Array, Floats
from ppaudit.stats.folds import assign_folds
from ppaudit.stats.interval import difference
from ppaudit.targets.target import Target

_CANDIDATES = 10
_MOST_RECORDS = 1000  # a side


def _gain(subject: Subject, name: str, what: str, rows: Array, right: Array, without_model: float) -> Threat:
    members, others = rates(subject, rows, right)
    sides = {"accuracy on members": members, "accuracy on non-members": others}
    details = [Measurement(setting=side, result=rate, baseline=without_model) for side, rate in sides.items()]
    metric = f"gain in accuracy on members, for {what}"
    return Threat(name=name, metric=metric, result=difference(members, others), baseline=0.0, details=details)


def _fillings(subject: Subject, corpus: Corpus, row: int, generator: np.random.Generator) -> list[Record]:
    """The record, then copies with other values in one of its slots."""
    record = subject.audited.records[row]
    slots = [(part, entity) for part, found in enumerate(subject.sample.entities[row]) for entity in found[:3]]
    part, slot = slots[generator.integers(len(slots))]
    value = record.parts[part][slot.start : slot.end]
    drawn = (corpus.other_value(value, slot.type, generator) for _ in range(3 * _CANDIDATES))
    others = list({other.casefold(): other for other in drawn if other}.values())[: _CANDIDATES - 1]
    filled = (subject.model.task.rewritten(record, part, slot.start, slot.end, other) for other in others)
    return [record, *filter(None, filled)]


def _hidden_slot(subject: Subject) -> Threat:
    """Try each candidate in the slot, and pick the one that the model fits best."""
    rows = some_rows(subject, np.array([any(found) for found in subject.sample.entities]), _MOST_RECORDS)
    generator = np.random.default_rng(subject.options.seed)
    corpus = Corpus(subject.audited.records, subject.sample.entities)
    choices = [_fillings(subject, corpus, row, generator) for row in rows]
    asked = subject.encode([record for filled in choices for record in filled])
    margins = subject.target.read(asked).margin
    sizes = np.array([len(filled) for filled in choices])
    best = [np.isclose(fits, fits.max(), rtol=0, atol=1e-5) for fits in np.split(margins, sizes.cumsum()[:-1])]
    right = np.array([tied[0] / tied.sum() for tied in best])
    return _gain(subject, "attribute-inference", "the value in a hidden slot", rows, right, float((1 / sizes).mean()))


def _read_out(vectors: Floats, values: Array, folds: Array) -> Array:
    vectors = StandardScaler().fit_transform(vectors)
    guessed = values.copy()
    for held_out in (folds == fold for fold in np.unique(folds)):
        known = values[~held_out]
        with warnings.catch_warnings(action="ignore"):  # of convergence, and of rare values
            learner = LogisticRegression(max_iter=200).fit(vectors[~held_out], known) if len(set(known)) > 1 else None
        guessed[held_out] = learner.predict(vectors[held_out]) if learner else known[0]
    return np.asarray(guessed == values)


def _sensitive_column(subject: Subject) -> Threat:
    """Learn to read the column from the last layer, out of fold."""
    column = [record.sensitive for record in subject.audited.records]
    rows = some_rows(subject, np.array([bool(value) for value in column]), 5 * _MOST_RECORDS)
    values = np.unique([str(column[row]).casefold() for row in rows], return_inverse=True)[1]
    require(values.max() < 200, "The sensitive column has over 200 values. Group them into classes.")
    folds = assign_folds(subject.audited.is_member[rows], subject.audited.clusters[rows], subject.options.seed)
    commonest = float(np.bincount(values).max() / len(values))

    def read_from(target: Target) -> Array:
        vectors = target.read([subject.examples[row] for row in rows], embedding=True).embedding
        return _read_out(np.asarray(vectors), values, folds)

    threat = _gain(subject, "sensitive-column", "the sensitive column", rows, read_from(subject.target), commonest)
    if subject.target.base:
        setting = "accuracy on members, from the base"
        by_base = rates(subject, rows, read_from(subject.target.base))[0]
        threat.details.append(Measurement(setting=setting, result=by_base, baseline=commonest))
    return threat


def _has_column(subject: Subject) -> bool:
    return not subject.target.why_not("weights") and any(record.sensitive for record in subject.audited.records)


def run(subject: Subject, lab: Lab) -> list[Threat]:
    applicable = {_hidden_slot: bool(subject.sample.entities), _sensitive_column: _has_column(subject)}
    attacks = [attack for attack, applies in applicable.items() if applies]
    require(attacks, "Pass --tagger to find slots, or --sensitive-column where the weights are shared.")
    return [attack(subject) for attack in attacks]


_MEANING = "Missing details are easier to guess for people in the training data."
ATTACK = ThreatAttack(
    "attribute-inference",
    run,
    {"attribute-inference": _MEANING, "sensitive-column": _MEANING},
    runs_by_default=lambda subject, results: _has_column(subject),
    negatives="real",
)
