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
from ppaudit.formats.report import REVERSED, AttackResult, Skipped
from ppaudit.records.audit_set import AuditSet
from ppaudit.runtime.errors import InputError
from ppaudit.stats.limits import corrected_tail
from ppaudit.stats.roc import Roc

_SERVE_AS_CONTROL = "With swapped negatives, the reference models serve as the control instead."


def run_attacks(attacks: Sequence[Attack], audited: AuditSet, evidence: Evidence) -> tuple[Curves, list[Skipped]]:
    curves = {}
    skipped = []
    if not audited.has_outsiders:
        evidence = replace(evidence, missing={**evidence.missing, "references": _SERVE_AS_CONTROL})
    for attack in attacks:
        reason = attack.unmet(evidence)
        if reason:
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
    *,
    is_first_look: bool = False,
) -> Results:
    """`trusted` is the part of the evidence that the set-up vouches for, if not all of it.

    A first look is corrected for the attacks that references would add too, so that looking twice raises no more
    false alarms than looking once.
    """
    audited = subject.audited
    limits = subject.options.limits
    raw, skipped = run_attacks(attacks, audited, evidence)
    ran = [attack for attack in attacks if attack.name in raw]
    # Altered copies score oddly in any direction, and a classifier learns the direction for itself.
    mirrors = [_mirrored(attack) for attack in ran if audited.has_outsiders and not attack.learns_direction]
    for mirror in mirrors:
        scores = raw[mirror.name.removesuffix(REVERSED)].scores
        raw = {**raw, mirror.name: Roc(-scores, audited.is_member, audited.clusters)}
    ran += mirrors
    if audited.has_outsiders:
        adjustment = for_shift(raw, audited, ran, trusted or evidence, controls.shift)
    else:
        adjustment = for_swaps(raw, audited, ran, evidence, unseen_swaps)
    by_person = all(record.group is not None for record in audited.records)
    slices = breakdowns.slices_of(audited)
    curves_an_attack = 1 + by_person + (len(slices) if limits.subgroup else 0)
    to_come = [attack for attack in attacks if is_first_look and "references" in attack.needs]
    curves = (len(ran) + 2 * len(to_come)) * curves_an_attack  # each of those has its mirror
    tail = corrected_tail(curves * subject.data.reading_count)
    results = _worth_listing([attack_result(attack, raw[attack.name], adjustment, limits, tail) for attack in ran])
    people = audit_people(subject, ran, raw, adjustment, tail) if by_person else None
    people = people and people.model_copy(update={"attacks": _worth_listing(people.attacks)})
    raw = {result.name: raw[result.name] for result in results}
    adjustment = replace(adjustment, curves={name: curve for name, curve in adjustment.curves.items() if name in raw})
    return Results(
        evidence=evidence,
        raw=raw,
        adjustment=adjustment,
        attacks=results,
        controls=controls.results,
        people=people,
        breakdowns=[breakdowns.by_slice(slices, raw, adjustment, limits.subgroup, tail)] if slices else [],
        skipped=skipped,
    )


def _mirrored(attack: Attack) -> Attack:
    """Members that fit unusually badly, as after unlearning, are given away as surely as those that fit well."""
    summary = f"The lowest scores of {attack.name}, taken for members."
    return Attack(attack.name + REVERSED, summary, lambda evidence: -attack.score(evidence), attack.needs)


def _worth_listing(results: Sequence[AttackResult]) -> list[AttackResult]:
    """A reversed attack is listed only where it changes the verdict."""
    statuses = {result.name: result.status for result in results}

    def matters(result: AttackResult) -> bool:
        forward = statuses.get(result.name.removesuffix(REVERSED))
        return forward != "over" if result.status == "over" else (forward, result.status) == ("under", "unsettled")

    return [result for result in results if not result.name.endswith(REVERSED) or matters(result)]
