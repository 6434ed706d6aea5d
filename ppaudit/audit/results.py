"""Everything that is measured on the subject, once its references are there."""

from contextlib import suppress
from dataclasses import replace
from typing import cast

from ppaudit.api.attack import Evidence
from ppaudit.api.check import Measured, Results
from ppaudit.api.signal import OUTPUTS, Queries
from ppaudit.api.subject import Subject
from ppaudit.api.threat import NotApplicable, ThreatAttack
from ppaudit.attacks import membership_attacks
from ppaudit.audit import breakdowns, few_records, privacy
from ppaudit.audit.controls import Controls
from ppaudit.audit.measurement import base_outputs, gather_evidence, observe, with_references
from ppaudit.audit.scores import judge_attacks, run_attacks
from ppaudit.audit.threats import with_threats
from ppaudit.checks.members import untouched_share
from ppaudit.formats.report import Breakdown, Threat, strongest
from ppaudit.records.audit_set import MIN_RECORDS, clusters_of, sample_by_person, strangers
from ppaudit.references import canaries
from ppaudit.references.plan import ReferenceSet
from ppaudit.runtime.cache import Cache
from ppaudit.stats.interval import bootstrap
from ppaudit.tasks.model import describe, open_model


def measure(
    subject: Subject, evidence: Evidence, controls: Controls, refs: ReferenceSet, cache: Cache, deadline: float | None
) -> Results:
    evidence, attacks = with_references(subject, evidence, refs), membership_attacks()
    summary, unseen = refs.summary, None
    if control := subject.swap_control:
        of_control = gather_evidence(control, cache, base_outputs(control, cache))
        unseen = run_attacks(attacks, control.audited, of_control)[0]
    # What the members would score had they been left out rests on their having been trained on, and on like references.
    trusted = evidence if summary and summary.member_distance <= summary.tolerance else replace(evidence, references=())
    if controls.shift is not None and untouched_share(subject, evidence):
        trusted = replace(evidence, references=(), tokens=None)
    results = judge_attacks(subject, attacks, evidence, controls, unseen, trusted)
    parts = results.breakdowns + breakdowns.for_information(subject, results, strongest(results.attacks).name)
    parts += [_by_round(subject, cache)] if subject.rounds and not refs.pending else []
    results = replace(results, breakdowns=parts, references=summary, why_few_references=refs.why_missing)
    results = _with_utility(subject, replace(results, out_of_time=refs.out_of_time), cache, refs.pending)
    more = (_worst_off(results, refs), few_records.every_member(results, cache), few_records.estimate(cache, deadline))
    results = results if refs.pending else with_threats(subject, results, deadline, *more)
    return privacy.with_privacy(subject, results, cache)


def measure_alone(subject: Subject, cache: Cache, deadline: float | None) -> Measured:
    """With no non-members. Usefulness is measured only on a population, if there is one."""
    task, options = subject.model.task, subject.options
    measured = Measured()
    records = sample_by_person(strangers(subject.population, subject.members), options.max_records, options.seed)
    if len(records) >= MIN_RECORDS:
        stats = observe(subject, cache, [OUTPUTS], Queries(subject.encode(records))).outputs.utility_stats
        utility, draws = bootstrap(lambda at: task.utility(stats[at]), clusters_of(records), options.seed)
        measured = Measured(utility=utility, utility_draws=draws, utility_baseline=task.baseline(stats, stats))
    if not subject.by_proof:
        with suppress(NotApplicable):
            measured = replace(measured, threats=cast(list[Threat], few_records.estimate(cache, deadline).run(subject)))
    return privacy.with_privacy(subject, measured, cache)


def _worst_off(results: Results, refs: ReferenceSet) -> ThreatAttack:
    """It costs two more references, which by default are spent only where the average finds nothing."""

    def run(subject: Subject) -> list[Threat]:
        if refs.made_by is None:
            raise NotApplicable("It needs reference models.")
        return [canaries.worst_off(subject, *refs.made_by, strongest(results.attacks))]

    looks_safe = bool(refs.summary and refs.summary.matched) and all(each.status == "under" for each in results.attacks)
    return ThreatAttack(canaries.WORST_OFF, run, runs_by_default=lambda subject: looks_safe)


def _with_utility(subject: Subject, results: Results, cache: Cache, quick: bool) -> Results:
    """On records of people who aren't members, since a model does better on those whom it knows."""
    task, audited, stats = subject.model.task, subject.audited, results.evidence.target.outputs.utility_stats
    members = stats[audited.is_member]
    rows = ~audited.is_member & (not audited.swapped)
    if control := subject.swap_control:
        audited, rows = control.audited, control.audited.is_member
        stats = observe(control, cache, [OUTPUTS], control.queries).outputs.utility_stats
    rows = rows & [record.group not in subject.people for record in audited.records]
    if rows.sum() < MIN_RECORDS:
        return results
    evaluated, provider = stats[rows], subject.provider
    utility, draws = bootstrap(lambda at: task.utility(evaluated[at]), audited.clusters[rows], subject.options.seed)
    if provider and provider.has_own_utility and subject.training and not (quick or audited.swapped):
        utility |= provider.own_utility(subject.training, subject.model.network, subject.examples[audited.size :])
    return replace(results, utility=utility, utility_draws=draws, utility_baseline=task.baseline(members, evaluated))


def _by_round(subject: Subject, cache: Cache) -> Breakdown:
    """By the strongest attack that needs no reference, since references imitate only the last round."""
    groups, base = [], subject.model.base
    options = subject.options.replace(base=base and base.address, task=subject.model.task.name)
    for folder in subject.rounds:
        at_round = replace(subject, model=open_model(describe(folder, options), options))
        curves, _ = run_attacks(membership_attacks(), subject.audited, gather_evidence(at_round, cache, None))
        worst, number = max(curves, key=lambda name: curves[name].area), folder.name.removeprefix("round-").lstrip("0")
        groups.append(breakdowns.subgroup(f"round {number}", worst, curves[worst]))
    return Breakdown(by="round", groups=groups)
