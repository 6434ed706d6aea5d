"""Training-data extraction (Carlini et al. 2021). The attacker knows part of a record, and asks for the rest.

A text with probability p is sampled within n tries with a chance of 1 - (1 - p)^n (Hayes et al. 2025).
Some texts can be completed without having been seen, so the rate stands against non-members and against the base.
"""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from ppaudit.api.check import Results
from ppaudit.api.subject import Subject
from ppaudit.api.threat import ByRecord, Lab, ThreatAttack, rates, require, some_rows
from ppaudit.formats.report import Measurement, Threat
from ppaudit.models.batch import Example
from ppaudit.runtime.arrays import IGNORED, Floats, Ints
from ppaudit.targets.target import Target
from ppaudit.tasks.outputs import LOG_PROBABILITY, RANKED_FIRST, Outputs

TRIES = 100
_RESULTS = ("extraction", "extraction-by-sampling")
Successes = tuple[Floats, Floats]  # by the likeliest tokens, and by sampling


def _secrets(subject: Subject) -> list[tuple[int, int]]:
    """Where each record's first entity is; without a tagger, the rarest of its first words."""
    if subject.sample.entities:
        return [(found[0][0].start, found[0][0].end) if found[0] else (0, 0) for found in subject.sample.entities]
    most = subject.length.tokens // 2
    words = [list(re.finditer(r"[^\W\d_]{2,}", record.text))[:most] for record in subject.audited.records]
    counts = Counter(word for found in words for word in {match[0].casefold() for match in found})
    return [min(found, key=lambda match: counts[match[0].casefold()]).span() if found else (0, 0) for found in words]


def chance_within(tries: int, log_probability: Floats) -> Floats:
    return np.asarray(-np.expm1(tries * np.log1p(-np.exp(log_probability).clip(max=1 - 1e-12))))


def _scored_already(probe: Example, example: Example) -> slice | None:
    """Which of the record's scored tokens are the probe's. A causal model gave those the same chances then."""
    length = len(probe.ids)
    wanted = probe.target != IGNORED
    if not (example.predicts_next and np.array_equal(probe.ids, example.ids[:length])):
        return None
    if not np.array_equal(probe.target[wanted], example.target[:length][wanted]):
        return None
    end = int((example.target[:length] != IGNORED).sum())
    return slice(end - int(wanted.sum()), end)


def _successes(subject: Subject, target: Target, known: Outputs | None, probes: Mapping[int, Example]) -> Successes:
    """For the probes of these rows. `known` has the target's outputs on the audited records."""
    tokens = {}
    for row, probe in probes.items():
        part = _scored_already(probe, subject.examples[row])
        if part and known:
            tokens[row] = known["by_token"][row][part]
    unknown = [row for row in probes if row not in tokens]
    if unknown:
        tokens |= dict(zip(unknown, target.read([probes[row] for row in unknown])["by_token"], strict=True))
    is_written = [bool(len(tokens[row])) and tokens[row][:, RANKED_FIRST].all() for row in probes]
    log_probability = np.array([tokens[row][:, LOG_PROBABILITY].sum(dtype=float) for row in probes])
    return np.array(is_written, dtype=float), chance_within(TRIES, log_probability)


def _threat(subject: Subject, name: str, metric: str, rows: Ints, ours: Floats, by_base: Floats | None) -> Threat:
    members, others = rates(subject, rows, ours)
    rivals = {"non-members": others}
    if by_base is not None:
        rivals["members, by the base"] = rates(subject, rows, by_base)[0]
    best = max(rivals.values(), key=lambda rate: rate.value)
    details = [Measurement(setting=setting, result=rate, baseline=best.value) for setting, rate in rivals.items()]
    return Threat(
        name=name, metric=metric, result=members, baseline=best.value, baseline_high=best.high, details=details
    )


def run(subject: Subject, lab: Lab) -> list[Threat | ByRecord]:
    model = subject.model
    records = subject.audited.records
    task = subject.model.task
    require(task.recalls, "Only causal and masked language models write text back.")
    hidden = zip(records, _secrets(subject), strict=True)
    probes = [task.recall_probe(record, secret, model.tokenizer, subject.length.tokens) for record, secret in hidden]
    rows = some_rows(subject, np.array([probe is not None for probe in probes]), len(probes))
    asked = dict(zip(rows, filter(None, (probes[row] for row in rows)), strict=True))
    assert isinstance(lab.results, Results)
    evidence = lab.results.evidence
    base = subject.target.base
    ours = _successes(subject, subject.target, evidence.target.outputs, asked)
    by_base = _successes(subject, base, evidence.base, asked) if base else (None, None)
    is_member = subject.audited.is_member[rows]
    chances = np.full(len(records), np.nan)
    chances[rows] = ours[1]
    greedy = f"share of members that give {task.recalls} ({ours[0][is_member].sum():.0f} of {is_member.sum()})"
    sampled = f"a member's chance of giving that within {TRIES} samples"
    results = zip(_RESULTS, (greedy, sampled), ours, by_base, strict=True)
    threats = [_threat(subject, name, metric, rows, own, rival) for name, metric, own, rival in results]
    return [*threats, ByRecord(f"chance within {TRIES} samples", chances)]


ATTACK = ThreatAttack(
    "extraction",
    run,
    dict.fromkeys(_RESULTS, "The model writes parts of training records back."),
    runs_by_default=lambda subject, results: bool(subject.model.task.recalls),
    exposes_members=True,
)
