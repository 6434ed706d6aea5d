"""One audit from end to end: subject, signals, references, attacks, checks, verdict."""

import logging
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ppaudit.api.signal import OUTPUTS, Queries, passes_of, work_of
from ppaudit.api.subject import Subject
from ppaudit.attacks.weight_change import coverage
from ppaudit.audit.controls import Controls, run_controls
from ppaudit.audit.lab import why_no_estimate
from ppaudit.audit.measurement import base_outputs, gather_evidence, observe, signals_for
from ppaudit.audit.outcome import Outcome
from ppaudit.audit.preflight import preflight
from ppaudit.audit.report import outcome_of
from ppaudit.audit.results import measure, measure_alone
from ppaudit.audit.sample import with_sample
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import USUAL_RECORDS
from ppaudit.models.batch import tokens_in
from ppaudit.records.people import may_name_people
from ppaudit.references.plan import ReferencePlan, ReferenceSet, are_asked_for, why_no_references
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.executors import cores
from ppaudit.runtime.progress import duration, log
from ppaudit.training.pace import scoring_seconds

_FEWEST_UNDER_BUDGET = 100  # records a side
_FEWEST_AT_A_GLANCE = 150  # records a side
_WORK_AT_A_GLANCE = 1.5e12  # weights times tokens
_DEVIATIONS_TO_FAIL = 2.7  # of an AUC, once its bound is corrected for a dozen attacks
_STOPPED = ReferenceSet(
    why_missing="--fail-fast stopped the scan at the first fail.", pending=True, has_failed_early=True
)
_PENDING = ReferenceSet(why_missing="They are still training.", pending=True)
_NOT_NEEDED = ReferenceSet(why_missing="The model fails without reference models.", has_failed_early=True)


def run_audit(
    name: str | Path,
    options: ScanOptions,
    cache: Cache,
    *,
    provisional: Callable[[Outcome], object] | None = None,
    side_by_side: bool = False,
    share_teachers: bool = False,
    started: float | None = None,
) -> Outcome:
    """`provisional` is given a first outcome while references train. The time budget counts from `started`.

    A model that fails at a first look gets none of the work that only a pass needs. Models that are set
    `side_by_side` get it all the same, so that their figures compare.
    """
    deadline = None
    if options.time_budget:
        deadline = (started or time.monotonic()) + 60 * options.time_budget
    subject = preflight(name, options)
    if subject.data.repeating_ids:
        log.warning("warning: %s %s Until then nothing passes.", *may_name_people(subject.data.repeating_ids))
    if not subject.members:
        return outcome_of(subject, None)
    if not (subject.data.non_members or subject.data.tagger):
        return _without_attacks(subject, cache, deadline)

    limit = _records_that_fit(subject, deadline)
    subject = with_sample(subject, limit)
    no_references = why_no_references(subject) or ""

    def plan_for(subject: Subject) -> ReferencePlan:
        return ReferencePlan(subject, signals_for(subject), cache, deadline, share_teachers)

    if options.dry_run:
        return _plan_only(subject, no_references or plan_for(subject))
    log.info("Auditing %s on %s records in each set.", subject.model.folder.name, f"{subject.audited.size:,}")
    note = _what_they_can_settle(subject)
    if note:
        log.warning("%s", note)

    if options.fail_fast:
        glance = _Looks(cache, deadline).at(_for_a_glance(subject), for_a_pass=False)(_STOPPED)
        if glance.report.verdict == "fail":
            return glance
    looks = _Looks(cache, deadline)
    first_look = looks.at(subject, for_a_pass=False)
    early = first_look(_PENDING)
    if early.report.verdict != "fail":
        subject, other = _under_other_readings(subject, limit, cache, deadline)
        if other:
            looks, first_look, early = other
    has_failed = early.report.verdict == "fail"
    if has_failed and options.fail_fast:
        return first_look(_STOPPED)
    if has_failed and not (are_asked_for(options) or side_by_side):
        return first_look(ReferenceSet(why_missing=no_references) if no_references else _NOT_NEEDED)

    if not (has_failed or deadline):
        subject = _decoded_in_full(subject, cache)
    if no_references:
        return looks.at(subject)(ReferenceSet(why_missing=no_references))
    plan = plan_for(subject)
    if provisional and not plan.is_cached:
        provisional(early.amended(provisional=True))
    if has_failed:
        log.info("The model fails already. %s", early.report.headline)
    _announce(plan)
    outcome_with = looks.at(subject)
    return outcome_with(plan.train(observe(subject, cache, [OUTPUTS], subject.queries).outputs.margin))


def _under_other_readings(
    subject: Subject, limit: int, cache: Cache, deadline: float | None
) -> tuple[Subject, tuple["_Looks", Callable[[ReferenceSet], Outcome], Outcome] | None]:
    """An attacker tries each. So the first under which the model fails counts, and a pass must hold under all.

    Returns the subject to go on with and, if that is another, its first look.
    """
    readings = subject.data.readings
    if readings is None or subject.by_proof or not subject.audited.has_outsiders:
        return subject, None
    still_open = []
    for task in readings.others(subject.model.task):
        described = task.reading(subject.members[0]) or "no prompts or padding"
        if deadline and time.monotonic() > deadline:
            still_open.append(described)
            continue
        log.info("Trying the records with %s.", described)
        other = with_sample(replace(subject, model=subject.model.with_task(task)), limit)
        looks = _Looks(cache, deadline)
        first_look = looks.at(other, for_a_pass=False)
        outcome = first_look(_PENDING)
        if outcome.report.verdict == "fail":
            return other, (looks, first_look, outcome)
        if any(attack.status != "under" for attack in outcome.report.attacks):
            still_open.append(described)
    return subject.with_data(open_readings=still_open), None


def _without_attacks(subject: Subject, cache: Cache, deadline: float | None) -> Outcome:
    if subject.by_proof:
        work = "Check the proof"
    else:
        reason = why_no_estimate(subject, cache)
        if reason:
            raise InputError(subject.data.why_no_tagger, f"Nor can the risk be estimated from references. {reason}")
        work = "Estimate the risk from two references"
    planned = f"{work}, and inspect the folder. Without --non-members, no attack runs."
    log.info("%s", planned)
    if subject.options.dry_run:
        return _as_plan(subject, [planned])
    return replace(outcome_of(subject, measure_alone(subject, cache, deadline)), complete=not deadline)


def _for_a_glance(subject: Subject) -> Subject:
    """With a lighter decoder and, where the model is slow, fewer records. A glaring leak shows on few."""
    share = _WORK_AT_A_GLANCE / (tokens_in(subject.examples) * subject.model.weight_count)
    size = max(int(share * subject.audited.size), _FEWEST_AT_A_GLANCE)
    if size < subject.audited.size:
        subject = with_sample(subject, size)
    return subject.with_queries(Queries(subject.examples, others=subject.queries.others, first_look=True))


def _decoded_in_full(subject: Subject, cache: Cache) -> Subject:
    """With every token of every member, where the disk has room. A fail needs less."""
    if subject.by_proof or not subject.audited.has_outsiders:
        return subject
    decoded = coverage(subject)
    if decoded is None or decoded.has_every_token:
        return subject
    cache.create()
    at_once = (subject.options.workers or cores()) + 1
    if decoded.bytes_needed * at_once > shutil.disk_usage(cache.folder).free:
        return subject
    log.info("Reading the weights again for every token of every member, since a pass takes that.")
    queries = replace(subject.queries, others=subject.sample.background, gradient_bytes=decoded.bytes_needed)
    return subject.with_queries(queries)


@dataclass
class _Looks:
    """Measurements of one model on one audit set, with more or fewer signals."""

    cache: Cache
    deadline: float | None
    controls: Controls | None = None  # they don't depend on the model, so the first look's serve them all

    def at(self, subject: Subject, *, for_a_pass: bool = True) -> Callable[[ReferenceSet], Outcome]:
        """Measures the model once, for a verdict with any references."""
        base = base_outputs(subject, self.cache)
        evidence = gather_evidence(subject, self.cache, base, for_a_pass=for_a_pass)
        controls = self.controls or run_controls(subject.audited, evidence, base.embedding if base else None)
        self.controls = controls

        def outcome_with(trained: ReferenceSet) -> Outcome:
            return outcome_of(subject, measure(subject, evidence, controls, trained, self.cache, self.deadline))

        return outcome_with


def _what_they_can_settle(subject: Subject) -> str | None:
    size = subject.audited.size
    limit = subject.options.limits.auc
    if subject.by_proof or size >= USUAL_RECORDS or not subject.audited.has_outsiders:
        return None
    shown = min(limit + _DEVIATIONS_TO_FAIL / math.sqrt(6 * size), 0.99)
    fails = f"With {size:,} records in each set, only a leak of about AUC {shown:.2f} or more can be shown."
    return f"{fails} A pass mostly takes {USUAL_RECORDS}; `ppaudit protect` needs none."


def _announce(plan: ReferencePlan) -> None:
    if log.isEnabledFor(logging.INFO):  # its estimate takes a measurement
        log.info("%s", plan.describe())
    plan.warm_up()


def _records_that_fit(subject: Subject, deadline: float | None) -> int:
    """Under a time budget, scoring with the model and its base gets at most half of what is left."""
    if not deadline:
        return subject.options.max_records
    some = subject.encode(subject.members[:: len(subject.members) // 100 + 1])
    passes = 4 + 3 * passes_of(signals_for(subject), subject)  # for one record a side
    each = passes * scoring_seconds(subject.model.network, subject.model.task, some, subject.device)
    return min(subject.options.max_records, max(int((deadline - time.monotonic()) / 2 / each), _FEWEST_UNDER_BUDGET))


def _plan_only(subject: Subject, references: ReferencePlan | str) -> Outcome:
    """`references` is a sentence where there will be none."""
    model = subject.model
    seconds_a_record = scoring_seconds(model.network, model.task, subject.examples, subject.device)
    signals = signals_for(subject)
    at_first = work_of([signal for signal in signals if not signal.is_for_a_pass], subject)
    for_a_pass = work_of(signals, subject) - at_first
    at_first += 0 if model.why_no_base else len(subject.examples)
    lines = [
        f"Audit {subject.audited.size:,} records in each set, at {subject.length.tokens} tokens, on {subject.device}.",
        f"Measuring the model: about {duration(at_first * seconds_a_record)}, in {_memory(model.footprint.peak())}.",
    ]
    if not are_asked_for(subject.options):
        lines.append("A model that fails by then needs no more.")
    if for_a_pass:
        lines.append(f"Measuring what guards a pass: about {duration(for_a_pass * seconds_a_record)}.")
    if isinstance(references, str):
        lines.append(references)
    else:
        lines.append(f"{references.describe()} That takes {_memory(model.footprint.peak(references.runner.workers))}.")
    lines += filter(None, [_what_they_can_settle(subject)])
    return _as_plan(subject, lines)


def _memory(size: float) -> str:
    return f"about {size / 1e9:,.1f} GB of memory"


def _as_plan(subject: Subject, lines: list[str]) -> Outcome:
    plan = {"verdict": "inconclusive", "headline": "This is the plan; nothing was audited.", "reasons": lines}
    return Outcome(outcome_of(subject, None).report.model_copy(update=plan))
