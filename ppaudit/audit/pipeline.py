"""One audit from end to end: subject, signals, references, attacks, checks, verdict."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ppaudit.api.subject import Subject
from ppaudit.audit.controls import run_controls
from ppaudit.audit.measurement import base_outputs, gather_evidence, signals_for
from ppaudit.audit.outcome import Outcome
from ppaudit.audit.preflight import preflight
from ppaudit.audit.report import outcome_of
from ppaudit.audit.results import measure
from ppaudit.audit.sample import with_sample
from ppaudit.formats.options import ScanOptions
from ppaudit.references.pace import scoring_seconds
from ppaudit.references.plan import Plan, ReferenceSet, why_no_references
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.progress import duration, log

_FEWEST_UNDER_BUDGET = 100  # records a side


def run_audit(
    name: str | Path,
    options: ScanOptions,
    cache: Cache,
    *,
    provisional: Callable[[Outcome], None] | None = None,
    share_teachers: bool = False,
    started: float | None = None,
) -> Outcome:
    deadline = options.time_budget and (started or time.monotonic()) + 60 * options.time_budget
    subject, tagger = preflight(name, options)
    if not subject.members:
        return outcome_of(subject, None)
    subject = with_sample(subject, tagger, _records_that_fit(subject, deadline))
    no_references = why_no_references(subject) or ""
    plan = None if no_references else Plan(subject, signals_for(subject), cache, deadline, share_teachers)
    if options.dry_run:
        return _plan_only(subject, plan.describe() if plan else no_references)
    log.info("Auditing %s on %s records a side.", subject.model.folder.name, f"{subject.audited.size:,}")
    if plan:
        log.info("%s", log.isEnabledFor(logging.INFO) and plan.describe())  # its estimate takes a measurement
        plan.warm_up()
    base = base_outputs(subject, cache)
    evidence = gather_evidence(subject, cache, base)
    controls = run_controls(subject.audited, evidence, base.embedding if base else None)

    def outcome(trained: ReferenceSet) -> Outcome:
        results = measure(subject, evidence, controls, trained, cache, deadline)
        return outcome_of(subject, results, provisional=trained.pending)

    if plan and provisional and not plan.is_cached:
        provisional(outcome(ReferenceSet(why_missing="They are still training.", pending=True)))
    return outcome(plan.train(evidence.target.outputs.margin) if plan else ReferenceSet(why_missing=no_references))


def _records_that_fit(subject: Subject, deadline: float | None) -> int:
    """Under a time budget, scoring with the model and its base gets at most half of what is left."""
    if not deadline:
        return subject.options.max_records
    some = subject.encode(subject.members[:: len(subject.members) // 100 + 1])
    each = 4 * scoring_seconds(subject.model.network, subject.model.task, some, subject.device)
    return min(subject.options.max_records, max(int((deadline - time.monotonic()) / 2 / each), _FEWEST_UNDER_BUDGET))


def _plan_only(subject: Subject, references: str) -> Outcome:
    model, outcome = subject.model, outcome_of(subject, None)
    texts = len(subject.queries) + (0 if model.why_no_base else len(subject.examples))
    seconds = texts * scoring_seconds(model.network, model.task, subject.examples, subject.device)
    lines = [f"Audit {subject.audited.size:,} records a side, at {subject.length.tokens} tokens, on {subject.device}."]
    lines += [f"Scoring {texts:,} texts: about {duration(seconds)}.", references]
    plan = {"verdict": "inconclusive", "headline": "This is the plan; nothing was audited.", "reasons": lines}
    return replace(outcome, report=outcome.report.model_copy(update=plan))
