"""Everything that is measured on the subject, once its references are there."""

from dataclasses import replace

from ppaudit.api.attack import Evidence
from ppaudit.api.check import Measured, Results
from ppaudit.api.signal import OUTPUTS, Queries
from ppaudit.api.subject import Subject
from ppaudit.attacks import membership_attacks
from ppaudit.audit import breakdowns
from ppaudit.audit.adjustment import Curves
from ppaudit.audit.controls import Controls
from ppaudit.audit.lab import ScanLab
from ppaudit.audit.measurement import base_outputs, gather_evidence, observe, with_references
from ppaudit.audit.privacy import privacy_of
from ppaudit.audit.scores import judge_attacks, run_attacks
from ppaudit.audit.threats import with_threats
from ppaudit.checks.members import untouched_share
from ppaudit.formats.report import Breakdown, Skipped, strongest
from ppaudit.models.batch import at_rows
from ppaudit.records.audit_set import MIN_RECORDS, clusters_of, sample_by_person, strangers
from ppaudit.references.plan import ReferenceSet
from ppaudit.runtime.cache import Cache
from ppaudit.stats.interval import bootstrap
from ppaudit.targets.description import describe
from ppaudit.targets.model import open_model


def measure(
    subject: Subject,
    evidence: Evidence,
    controls: Controls,
    trained: ReferenceSet,
    cache: Cache,
    deadline: float | None,
) -> Results:
    evidence = with_references(subject, evidence, trained)
    unseen_swaps = _unseen_swaps(subject, cache)
    trusted = _trusted(subject, evidence, controls, trained)
    results = judge_attacks(
        subject,
        membership_attacks(),
        evidence,
        controls,
        unseen_swaps,
        trusted,
        is_first_look=trained.pending or trained.has_failed_early,
    )

    parts = results.breakdowns + breakdowns.for_information(subject, results, strongest(results.attacks).name)
    if subject.origin.rounds and not trained.pending:
        parts.append(_by_round(subject, cache))
    results = replace(
        results,
        breakdowns=parts,
        references=trained.summary,
        why_few_references=trained.why_missing,
        has_failed_early=trained.has_failed_early,
        out_of_time=trained.out_of_time,
    )
    results = _with_utility(subject, results, cache, quick=trained.pending)
    lab = ScanLab(subject, results, cache, deadline, trained.trainer)
    return replace(
        with_threats(results, lab, only_quick=trained.pending), privacy=privacy_of(lab, quick=trained.pending)
    )


def measure_alone(subject: Subject, cache: Cache, deadline: float | None) -> Measured:
    """With no non-members. Usefulness is measured only on a population, if there is one."""
    task = subject.model.task
    options = subject.options
    skipped = [Skipped(name=attack.name, reason="It needs --non-members.") for attack in membership_attacks()]
    measured = Measured(skipped=skipped)
    records = sample_by_person(strangers(subject.data.population, subject.members), options.max_records, options.seed)
    if len(records) >= MIN_RECORDS:
        stats = observe(subject, cache, [OUTPUTS], Queries(subject.encode(records))).outputs.utility_stats
        utility, draws = bootstrap(lambda rows: task.utility(stats[rows]), clusters_of(records), options.seed)
        measured = replace(measured, utility=utility, utility_draws=draws, utility_baseline=task.baseline(stats, stats))
    lab = ScanLab(subject, measured, cache, deadline)
    return replace(with_threats(measured, lab), privacy=privacy_of(lab))


def _unseen_swaps(subject: Subject, cache: Cache) -> Curves | None:
    """How well each attack tells records that the model never saw from their own swapped copies."""
    if subject.sample.swap_control is None:
        return None
    control = replace(subject, sample=subject.sample.swap_control)
    evidence = gather_evidence(control, cache, base_outputs(control, cache))
    curves, _ = run_attacks(membership_attacks(), control.audited, evidence)
    return curves


def _trusted(subject: Subject, evidence: Evidence, controls: Controls, trained: ReferenceSet) -> Evidence:
    """The evidence for what the members would score had they been left out.

    That rests on their having been trained on, and on references that fit their members as the model does.
    """
    if controls.shift is not None and untouched_share(subject, evidence):
        return replace(evidence, references=(), tokens=None)
    if trained.summary and trained.summary.member_distance <= trained.summary.tolerance:
        return evidence
    return replace(evidence, references=())


def _with_utility(subject: Subject, results: Results, cache: Cache, *, quick: bool) -> Results:
    """On records of people who aren't members, since a model does better on those whom it knows."""
    task = subject.model.task
    audited = subject.audited
    stats = results.evidence.target.outputs.utility_stats
    of_members = stats[audited.member_rows]
    control = subject.sample.swap_control
    if audited.has_outsiders:
        rows = audited.other_rows
    elif control:
        audited = control.audited
        rows = audited.member_rows  # the unseen records themselves, and not their copies
        stats = observe(subject, cache, [OUTPUTS], control.queries).outputs.utility_stats
    else:
        return results
    rows = rows[[audited.records[row].group not in subject.people for row in rows]]
    if len(rows) < MIN_RECORDS:
        return results

    evaluated = stats[rows]
    utility, draws = bootstrap(lambda at: task.utility(evaluated[at]), audited.clusters[rows], subject.options.seed)
    provider = subject.provider
    if provider and provider.has_own_utility and subject.training and audited.has_outsiders and not quick:
        unseen = at_rows(subject.examples, audited.other_rows)
        utility |= provider.own_utility(subject.training, subject.target.network, unseen)
    return replace(results, utility=utility, utility_draws=draws, utility_baseline=task.baseline(of_members, evaluated))


def _by_round(subject: Subject, cache: Cache) -> Breakdown:
    """By the strongest attack that needs no reference, since references imitate only the last round."""
    base = subject.model.base
    options = subject.options.replace(base=base and base.address, task=subject.model.task.name)
    groups = []
    for folder in subject.origin.rounds:
        at_round = replace(subject, model=open_model(describe(folder, options), options))
        curves, _ = run_attacks(membership_attacks(), subject.audited, gather_evidence(at_round, cache, None))
        worst = max(curves, key=lambda name: curves[name].area)
        number = folder.name.removeprefix("round-").lstrip("0")
        groups.append(breakdowns.subgroup(f"round {number}", worst, curves[worst]))
    return Breakdown(by="round", groups=groups)
