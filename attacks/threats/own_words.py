"""Recovering words that only one person's records hold, such as names. The attacker has a dictionary with them.

Model inversion (Fredrikson et al. 2015) asks the model about each word alone, for how strongly it ties it to a class.
Word recovery reads the weights: the word's embedding rows, or its trace in how the layers moved. Each result is the
share of members whose word is recovered when that of 1 in 100 non-members is.
"""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ppaudit.api.provider import CLASSIFIERS
from ppaudit.api.subject import Subject
from ppaudit.api.threat import NO_OUTSIDERS, Lab, NotApplicable, ThreatAttack, require, some_rows
from ppaudit.attacks.decoding.decode import decoders_of
from ppaudit.attacks.decoding.settings import QUICK
from ppaudit.attacks.vocabulary import why_unreadable
from ppaudit.formats.policy import POLICY_FPR
from ppaudit.formats.report import Interval, Measurement, Threat
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.interval import TAIL
from ppaudit.stats.roc import Roc

_MOST_RECORDS = 2000  # of each set
_MOST_WORDS = 3  # of each record
_WORD = re.compile(r"\w{2,}")
_WAYS = {"layers/listed": "the layers' change", "row-space": "the layers' inputs", "head/listed": "the head's change"}
_REPEATS = 3  # of a word in a text, so that every kind of model has something to score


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
    asked = subject.encode([Record(" ".join([word] * _REPEATS)) for word in words])
    logits = subject.target.logits(asked)
    logits -= logits.mean(axis=1, keepdims=True)
    labels = np.array([subject.examples[row].target for row in rows[owners]])
    ties = ((logits - np.median(logits, axis=0)) / (logits.std(axis=0) + 1e-12))[np.arange(len(words)), labels]
    return [_threat(subject, "model-inversion", "the answers", rows, owners, {"its tie to the record's class": ties})]


def word_recovery(subject: Subject) -> Threat:
    model = subject.model
    (rows, owners, words) = dictionary(subject)
    scores = dict[str, Floats]()
    weights = subject.target.weights
    if weights is None:
        raise NotApplicable(subject.target.why_not("weights", "base"))
    generator = np.random.default_rng(subject.options.seed)
    asked = subject.encode([model.task.canary([word] * _REPEATS, generator) for word in words])
    if model.task.class_ids(subject.examples[:1]) is not None:
        asked = [
            replace(each, target=subject.examples[row].target) for each, row in zip(asked, rows[owners], strict=True)
        ]
    if model.lineage and not why_unreadable(model):
        moved = model.lineage.moved_tokens
        pieces = model.tokenizer(words, add_special_tokens=False)["input_ids"]
        # The rarest piece says most, and later ids are rarer.
        whole = [max(ids) if ids and moved[np.minimum(ids, len(moved) - 1)].all() else -1 for ids in pieces]
        scores["its embedding rows"] = np.array(whole, dtype=float)
    found = [decoder.decode(model.task, asked, subject.device) for decoder in decoders_of(weights, QUICK)]
    for figure, way in _WAYS.items():
        values = [each[figure] for each in found if figure in each]
        if values:
            scores[way] = np.max(values, axis=0)
    require(scores, "No weight that can be decoded has changed.")
    return _threat(subject, "word-recovery", "the weights", rows, owners, scores)


ATTACK = ThreatAttack(
    "model-inversion",
    inversion,
    {"model-inversion": "Some people's own words, such as names, can be recovered from its answers."},
)
