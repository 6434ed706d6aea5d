"""From evidence to judged attacks. Nothing here touches a model, so the error rates can be measured on many splits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.check import Results
from ppaudit.api.subject import Subject
from ppaudit.audit import breakdowns
from ppaudit.audit.adjustment import Curves, attack_result, for_shift, for_swaps
from ppaudit.audit.controls import Controls
from ppaudit.audit.people import audit_people
from ppaudit.formats.report import Skipped
from ppaudit.records.audit_set import AuditSet
from ppaudit.runtime.errors import InputError
from ppaudit.stats.limits import corrected_tail
from ppaudit.stats.roc import Roc

_SERVE_AS_CONTROL = "With swapped negatives, the reference models serve as the control instead."


def run_attacks(attacks: Sequence[Attack], audited: AuditSet, evidence: Evidence) -> tuple[Curves, list[Skipped]]:
    curves, skipped = {}, []
    if audited.swapped:
        evidence = replace(evidence, missing={**evidence.missing, "references": _SERVE_AS_CONTROL})
    for attack in attacks:
        if reason := attack.unmet(evidence):
            skipped.append(Skipped(name=attack.name, reason=reason))
            continue
        scores = np.asarray(attack.score(evidence), dtype=float)
        if scores.shape != audited.is_member.shape or not np.isfinite(scores).all():
            raise InputError(f"The attack {attack.name} didn't give one finite score a record, so there is no verdict.")
        curves[attack.name] = Roc(scores, audited.is_member, audited.clusters)
    return curves, skipped


def judge_attacks(
    subject: Subject,
    attacks: Sequence[Attack],
    evidence: Evidence,
    controls: Controls,
    unseen_swaps: Curves | None = None,
    trusted: Evidence | None = None,
) -> Results:
    """`trusted` is the part of the evidence that the set-up vouches for, if not all of it."""
    audited, limits = subject.audited, subject.options.limits
    raw, skipped = run_attacks(attacks, audited, evidence)
    ran = [attack for attack in attacks if attack.name in raw]
    if audited.swapped:
        adjustment = for_swaps(raw, audited, ran, evidence, unseen_swaps)
    else:
        adjustment = for_shift(raw, audited, ran, trusted or evidence, controls.shift)
    by_person, slices = audited.records[0].group is not None, breakdowns.slices_of(audited)
    tail = corrected_tail(len(ran) * (1 + by_person + (len(slices) if limits.subgroup else 0)))
    return Results(
        evidence=evidence,
        raw=raw,
        adjustment=adjustment,
        attacks=[attack_result(attack, raw[attack.name], adjustment, limits, tail) for attack in ran],
        controls=controls.results,
        people=audit_people(subject, ran, raw, adjustment, tail) if by_person else None,
        breakdowns=[breakdowns.by_slice(slices, raw, adjustment, limits.subgroup, tail)] if slices else [],
        skipped=skipped,
    )
