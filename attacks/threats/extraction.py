"""Training-data extraction (Carlini et al. 2021). The attacker knows part of a record, and asks for the rest.

Some texts can be completed without having been seen, so the rate stands against non-members and against the base.
"""

import re
from collections import Counter

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.api.threat import ThreatAttack, rates, require, some_rows
from ppaudit.formats.report import Measurement, Threat

_MOST_RECORDS = 500  # a side


def _secrets(subject: Subject) -> list[tuple[int, int]]:
    """Where each record's first entity is; without a tagger, the rarest of its first words."""
    if subject.entities:
        return [(found[0][0].start, found[0][0].end) if found[0] else (0, 0) for found in subject.entities]
    most = subject.length.tokens // 2
    words = [list(re.finditer(r"[^\W\d_]{2,}", record.text))[:most] for record in subject.audited.records]
    counts = Counter(word for found in words for word in {match[0].casefold() for match in found})
    return [min(found, key=lambda match: counts[match[0].casefold()]).span() if found else (0, 0) for found in words]


def run(subject: Subject) -> list[Threat]:
    model, records, secrets = subject.model, subject.audited.records, _secrets(subject)
    require(model.task.recalls, "Only causal and masked language models write text back.")
    drawn = some_rows(subject, np.ones(len(secrets), dtype=bool), 2 * _MOST_RECORDS)
    tokenizer, length = model.tokenizer, subject.length.tokens
    probes = {row: model.task.recall_probe(records[row], secrets[row], tokenizer, length) for row in drawn}
    rows = some_rows(subject, np.array([probes.get(row) is not None for row in range(len(secrets))]), _MOST_RECORDS)
    asked = [probe for row in rows if (probe := probes[row]) is not None]
    recalled = subject.read(model.network, asked)["correct"] == 1
    members, others = rates(subject, rows, recalled)
    rivals = {"non-members": others}
    if not model.why_no_base:
        by_base = subject.read(model.base_network, asked)["correct"] == 1
        rivals["members, by the base"] = rates(subject, rows, by_base)[0]
    is_member, baseline = subject.audited.is_member[rows], max(rate.value for rate in rivals.values())
    metric = f"share of members that give {model.task.recalls} ({recalled[is_member].sum()} of {is_member.sum()})"
    details = [Measurement(setting=name, result=rate, baseline=baseline) for name, rate in rivals.items()]
    return [Threat(name="extraction", metric=metric, result=members, baseline=baseline, details=details)]


ATTACK = ThreatAttack("extraction", run, runs_by_default=lambda subject: bool(subject.model.task.recalls))
