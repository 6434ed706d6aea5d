"""Auditing several models on the same records, and setting them side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppaudit.audit.outcome import Outcome
from ppaudit.audit.preflight import preflight
from ppaudit.checks.utility import USELESS
from ppaudit.commands.scan import checked_places, scan_with
from ppaudit.commands.study import StudyModel
from ppaudit.commands.study_models import train_missing
from ppaudit.defenses.preparation import canary_file
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import Comparison, Difference, Report, Verdict
from ppaudit.release.own_files import write_pages
from ppaudit.release.report_folder import save_outcome
from ppaudit.release.stale_reports import check_out, drop_set_aside, set_aside
from ppaudit.reports import renderings
from ppaudit.reports.page import metric_name
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.stats.interval import difference, from_draws
from ppaudit.stats.roc import Roc

_BEST_FIRST: tuple[Verdict, ...] = ("pass", "inconclusive", "fail")


def existing_models(models: Sequence[str], options: ScanOptions) -> list[StudyModel]:
    if len(models) < 2 or options.members is None:
        raise InputError("compare needs a study file, or two or more models and --members.")
    names = [Path(model).resolve().name for model in models]
    distinct = [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names, 1)]
    return [StudyModel(name, model, options) for name, model in zip(distinct, models, strict=True)]


def compare(entries: Sequence[StudyModel], out: Path) -> Comparison:
    problems = Problems()
    for folder in (out, *(out / "reports" / entry.name for entry in entries)):
        set_aside(folder)
        with problems.gathered():
            check_out(folder)
    for entry in entries:
        with problems.gathered():
            cache = checked_places(entry.model, entry.scanning.replace(out=out))
            if entry.provider is None:
                preflight(entry.model, entry.scanning)
        for name, path in entry.scanning.input_files().items():
            if not path.exists():
                problems.add(f"{name} {path.name}: no such file. Check the path, or --data.")
    problems.raise_any()
    train_missing(entries, entries[0].scanning.workers)
    teachers = {entry.teacher for entry in entries}
    outcomes = []
    for entry in entries:
        options = _scan_options(entry, entries)
        outcome = scan_with(entry.model, options, side_by_side=True, share_teachers=entry.name in teachers)
        outcomes.append(outcome.amended(name=entry.name))
        save_outcome(outcomes[-1], out / "reports" / entry.name, cache)
    comparison = side_by_side(outcomes)
    write_pages(out, renderings(comparison), confidential=comparison.confidential)
    drop_set_aside(out)
    return comparison


def _scan_options(entry: StudyModel, entries: Sequence[StudyModel]) -> ScanOptions:
    """A student is audited for its teacher's canaries."""
    planter = next((other for other in entries if other.name == entry.teacher), entry).training
    canaries = canary_file(planter) if planter and planter.canaries else entry.scanning.canaries
    return entry.scanning.replace(out=None, canaries=canaries)


def side_by_side(outcomes: Sequence[Outcome]) -> Comparison:
    reports = [outcome.report for outcome in outcomes]
    shared = [name for name in reports[0].utility if all(name in report.utility for report in reports)]
    if not shared and all(report.utility for report in reports):
        raise InputError("These models are of different kinds, so their usefulness can't be compared.")
    metric = "macro_f1" if "macro_f1" in shared else next(iter(shared), "")  # none, without unseen records
    sign = -1 if "perplexity" in metric else 1
    points = {report.name: (sign * report.utility.get(metric, 0), -_risk(report)) for report in reports}
    front = [name for name, point in points.items() if not any(_beats(other, point) for other in points.values())]
    passing = [r for r in reports if r.verdict == "pass" and all(finding.id != USELESS for finding in r.findings)]
    best = max(passing, key=lambda report: points[report.name], default=None)
    return Comparison(
        verdict=min((report.verdict for report in reports), key=_BEST_FIRST.index),
        recommended=best and best.name,
        recommendation=_recommendation(reports, best, metric),
        metric=metric,
        pareto_front=front,
        differences=[_difference(outcome, outcomes[0], metric) for outcome in outcomes[1:] if metric],
        models=reports,
    )


def _beats(ours: tuple[float, float], theirs: tuple[float, float]) -> bool:
    return ours[0] >= theirs[0] and ours[1] >= theirs[1] and ours != theirs


def _risk(report: Report) -> float:
    best = report.attack(report.strongest)
    if best:
        return best.judged.auc.value
    return report.proof.auc if report.proof else 1.0


def _recommendation(reports: Sequence[Report], best: Report | None, metric: str) -> str:
    first = reports[0]
    if best and not metric:
        return (
            f"Share {best.name}: it passes with the least risk. Usefulness takes records of people who aren't members."
        )
    if best:
        cost = "" if best is first else f", against {first.utility[metric]:.3f} for {first.name}"
        figure = f"{metric_name(metric)} {best.utility[metric]:.3f}{cost}"
        return f"Share {best.name}: it is the most useful model that passes ({figure})."
    useless = ", ".join(report.name for report in reports if report.verdict == "pass")
    if useless:
        return f"No useful model passes. What does pass ({useless}) is no better than giving the commonest answer."
    unsettled = [report.name for report in reports if report.verdict == "inconclusive"]
    return "None of these models passes." + (f" Still unsettled: {', '.join(unsettled)}." if unsettled else "")


def _strongest_curve(outcome: Outcome) -> Roc:
    return Roc(outcome.scores[str(outcome.report.strongest)], outcome.columns["is_member"], outcome.columns["cluster"])


def _difference(outcome: Outcome, first: Outcome, metric: str) -> Difference:
    ours, theirs = (report.attack(report.strongest) for report in (outcome.report, first.report))
    utility = difference(outcome.report.utility_intervals[metric], first.report.utility_intervals[metric])
    if ours is None or theirs is None:  # a proof was checked without non-members
        return Difference(name=outcome.report.name, utility=utility, auc=None)
    auc = difference(ours.judged.auc, theirs.judged.auc)
    if all(np.array_equal(values, first.columns[name]) for name, values in outcome.columns.items()):
        utility = from_draws(utility.value, outcome.utility_draws[metric] - first.utility_draws[metric])
        if not (ours.adjusted or theirs.adjusted):
            auc = _strongest_curve(outcome).auc_over(_strongest_curve(first))
    return Difference(name=outcome.report.name, utility=utility, auc=auc)
