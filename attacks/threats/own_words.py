"""Recovering words that only one person's records hold, such as names. The attacker has a dictionary with them.

Model inversion (Fredrikson et al. 2015) asks the model about each word alone, for how strongly it ties it to a class.
Word recovery reads the weights: the word's embedding rows, or its trace in how the layers moved. Each result is the
share of members whose word is recovered when that of 1 in 100 non-members is.
"""

import re
from collections import defaultdict

import numpy as np

from ppaudit.api.provider import CLASSIFIERS
from ppaudit.api.subject import Subject
from ppaudit.api.threat import NO_OUTSIDERS, Lab, ThreatAttack, require, some_rows
from ppaudit.attacks.read_back.dictionary import REPEATS, traces_of
from ppaudit.formats.policy import POLICY_FPR
from ppaudit.formats.report import Interval, Measurement, Threat
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.interval import TAIL
from ppaudit.stats.roc import Roc

_MOST_RECORDS = 2000  # of each set
_MOST_WORDS = 3  # of each record
_WORD = re.compile(r"\w{2,}")


def dictionary(subject: Subject) -> tuple[Ints, Ints, list[str]]:
    """The records that have words of their own, and each word with the position of its record among those."""
    audited = subject.audited
    holders = defaultdict[str, set[int]](set)
    require(audited.has_outsiders, NO_OUTSIDERS)
    words = [_WORD.findall(record.whole_text)[: subject.length.tokens // 2] for record in audited.records]
    for cluster, found in zip(audited.clusters, words, strict=True):
        for word in found:
            holders[word.casefold()].add(cluster)
    own = [[word for word in dict.fromkeys(found) if len(holders[word.casefold()]) == 1] for found in words]
    rows = some_rows(subject, np.array([bool(found) for found in own]), _MOST_RECORDS)
    listed = [(at, word) for at, row in enumerate(rows) for word in own[row][:_MOST_WORDS]]
    return rows, np.array([at for at, _ in listed]), [word for _, word in listed]


def _threat(subject: Subject, name: str, how: str, rows: Ints, owners: Ints, scores: dict[str, Floats]) -> Threat:
    curves = {}
    audited = subject.audited
    for way, values in scores.items():
        best = np.full(len(rows), -np.inf)
        np.maximum.at(best, owners, values)
        curves[way] = Roc(best, audited.is_member[rows], audited.clusters[rows])
    rates = list(filter(None, (curve.tpr(POLICY_FPR, TAIL / len(curves)) for curve in curves.values())))
    require(rates, f"Fewer than {1 / POLICY_FPR:.0f} non-members have a word of their own.")
    # The attacker takes the best way, so each bound is the highest of any.
    rate = Interval(**{name: max(getattr(each, name) for each in rates) for name in Interval.model_fields})
    details = [Measurement(setting=f"AUC, by {way}", result=each.auc(), baseline=0.5) for way, each in curves.items()]
    metric = f"share of the members with words of their own who have one recovered from {how}"
    return Threat(name=name, metric=metric, result=rate, baseline=POLICY_FPR, details=details)


def inversion(subject: Subject, lab: Lab) -> list[Threat]:
    model = subject.model
    (rows, owners, words) = dictionary(subject)
    require(model.task.name in CLASSIFIERS, "It inverts models that give one class a record.")
    asked = subject.encode([Record(" ".join([word] * REPEATS)) for word in words])
    logits = subject.target.logits(asked)
    logits -= logits.mean(axis=1, keepdims=True)
    labels = np.array([subject.examples[row].target for row in rows[owners]])
    ties = ((logits - np.median(logits, axis=0)) / (logits.std(axis=0) + 1e-12))[np.arange(len(words)), labels]
    return [_threat(subject, "model-inversion", "the answers", rows, owners, {"its tie to the record's class": ties})]


def word_recovery(subject: Subject) -> Threat:
    (rows, owners, words) = dictionary(subject)
    has_classes = subject.model.task.class_ids(subject.examples[:1]) is not None
    scores = traces_of(subject, words, [subject.examples[row].target for row in rows[owners]] if has_classes else None)
    return _threat(subject, "word-recovery", "the weights", rows, owners, scores)


ATTACK = ThreatAttack(
    "model-inversion",
    inversion,
    {"model-inversion": "Some people's own words, such as names, can be recovered from its answers."},
)
