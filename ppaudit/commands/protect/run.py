"""The whole road: plan, train, choose, audit, hand over.

Only a proof is accepted, so more candidates add no chance of a lucky pass. The choice is made before any audit and
never revised, since an audit reads the members without noise.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppaudit.audit.outcome import Outcome
from ppaudit.audit.provenance import TRAINING_OPTIONS
from ppaudit.audit.verdict import decided
from ppaudit.checks import utility
from ppaudit.checks.utility import USELESS
from ppaudit.commands.own_files import write_pages
from ppaudit.commands.protect import bookkeeping, candidates
from ppaudit.commands.protect.candidates import Candidate
from ppaudit.commands.protect.plan import Plan, plan
from ppaudit.commands.protect.usefulness import Usefulness, Yardstick, shortfalls
from ppaudit.commands.protect.workspace import Workspace
from ppaudit.commands.report_folder import save_outcome
from ppaudit.commands.scan import checked_places, scan_with
from ppaudit.commands.withdrawal import check_out, drop_withdrawn, withdraw
from ppaudit.formats.digests import shipped_digests
from ppaudit.formats.ledger import ledger_path
from ppaudit.formats.options import ProtectOptions
from ppaudit.formats.report import CheckResult, Comparison, Finding, Protection, Report, Skipped, Way
from ppaudit.reports import renderings
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import check_outside_models, check_writable, display_path, is_inside, new_folder, path_error
from ppaudit.runtime.progress import log
from ppaudit.tasks.length import find_length

_SHARE_FOR_A_SCAN = 0.2  # of the time
_STAGES = 5


def protect(name: str | None, options: ProtectOptions) -> Report:
    out = options.out
    assert out is not None
    cache = _checked_places(name, options, out)
    _stage(1, "Reading the records and the models")
    planned = plan(name, options, cache)
    yardstick, workspace = Yardstick.of(planned), Workspace(out)
    workspace.check_inputs(planned)
    bookkeeping.check_before_training(planned, bookkeeping.weights_at(workspace.models / planned.name))
    with workspace.claimed(planned):
        for folder in (out, workspace.candidates):  # only now: what a refused run finds is still true of its model
            withdraw(folder)
            check_out(folder)
        return _make(name, planned, yardstick, workspace, cache)


def _make(name: str | None, planned: Plan, yardstick: Yardstick, workspace: Workspace, cache: Cache) -> Report:
    out = workspace.out
    _stage(2, f"Training, to protect {_unit(planned)}")
    first = candidates.private_model(planned, workspace.models)
    second = candidates.student(planned, first, workspace.models)
    built = [first, second] if isinstance(second, Candidate) else [first]
    if bookkeeping.is_entered(planned, first):  # or a student that is new would count as a further release
        bookkeeping.enter(planned, built, out)

    _stage(3, "Measuring usefulness")
    useful = {each.name: each.measured(yardstick, cache) for each in built}
    if "chosen" not in workspace.state():
        chosen, choice = candidates.choose(planned, built)
        workspace.remember(chosen=chosen, choice=choice)
    chosen, choice = workspace.state()["chosen"], workspace.state().get("choice", "An earlier run chose it.")
    baselines = dict(filter(None, [yardstick.baseline()]))
    looser = candidates.looser(planned, yardstick, first, cache)

    _stage(4, "Auditing")
    outcomes = {each.name: _audit(planned, each) for each in built}
    original = _audit_original(name, planned) if name and planned.options.non_members else None

    _stage(5, "Writing the model and the reports")
    ways = [_original_way(planned, yardstick, original)] if planned.original and planned.unseen else []
    ways += [_candidate_way(each, useful[each], outcome.report) for each, outcome in outcomes.items()]
    ways += [Way(name=each, kind="baseline", utility=b.figure, auc=0.5, tpr=0.01) for each, b in baselines.items()]
    protection = Protection(
        chosen=chosen,
        choice=choice,
        metric=planned.task.headline_metric,
        measured_on=yardstick.measured_on,
        ways=ways + [each for each in looser if isinstance(each, Way)],
        left_out=[each for each in (second, *looser) if isinstance(each, Skipped)],
    )
    findings = shortfalls(planned, useful[chosen], baselines, len(built))
    final = _as_handed_over(
        _with_usefulness(outcomes[chosen], useful[chosen], yardstick), protection, findings, planned.options
    )
    bookkeeping.enter(planned, built, out)
    _copy(workspace.models / chosen, out / "model")
    _write_comparison(
        final.report, outcomes | ({"original": original} if original else {}), workspace.candidates, cache
    )
    save_outcome(final, out, cache)
    return final.report


def _unit(planned: Plan) -> str:
    column = planned.private.inputs.person_column
    return f"each person, as '{column}' names them" if column else "each record, since no column names people"


def _stage(number: int, what: str) -> None:
    log.info("[%s] %d of %d: %s.", f"{'#' * number:.<{_STAGES}}", number, _STAGES, what)


def _checked_places(name: str | None, options: ProtectOptions, out: Path) -> Cache:
    cache = checked_places(name or out / "-", options)
    Workspace(out).check_is_ours()
    ledger = ledger_path(options.ledger)
    for role, path in (("--cache", cache.folder), ("--ledger", ledger)):
        if is_inside(path, out):
            raise path_error(path, "is inside --out, which gets shared. Name another.", role)
    check_outside_models(ledger.parent, "--ledger", Path(name or out / "-"))
    check_writable(ledger.parent, "--ledger")
    if name and is_inside(Path(name), out):
        raise path_error(out, "holds the model that is to be protected. Name another.", "--out")
    return cache


def _audit(planned: Plan, candidate: Candidate) -> Outcome:
    model, budget = candidate.model, planned.options.time_budget
    own: dict[str, Any] = {"base": model.base and model.base.address, "out": None}
    own |= dict.fromkeys(TRAINING_OPTIONS) | {"time_budget": budget and budget * _SHARE_FOR_A_SCAN}
    return scan_with(model.folder.root, planned.options.for_scan(**own))


def _audit_original(name: str, planned: Plan) -> Outcome:
    """Only for the comparison. Without references it can't pass, so it is never handed over."""
    brief = {"references": 0, "fail_fast": True, "time_budget": planned.seconds / 60 * _SHARE_FOR_A_SCAN}
    return scan_with(name, planned.options.for_scan(out=None, **brief))


def _original_way(planned: Plan, yardstick: Yardstick, audit: Outcome | None) -> Way:
    model = planned.original
    assert model is not None
    # Perplexities compare only on the same tokens.
    length = planned.private.inputs.max_length if model.task.base_is_reference else planned.options.max_length
    useful = yardstick.measure(model.network, model.task, model.tokenizer, find_length(model, length).tokens)
    attacks, verdict = (audit.report.attacks, audit.report.verdict) if audit else ([], None)
    auc = max((attack.judged.auc.value for attack in attacks), default=None)
    tpr = max((attack.judged.tpr.value for attack in attacks if attack.judged.tpr), default=None)
    return Way(name="original", kind="original", utility=useful.figure, auc=auc, tpr=tpr, verdict=verdict)


def _candidate_way(name: str, useful: Usefulness, report: Report) -> Way:
    auc, tpr = (report.proof.auc, report.proof.tpr) if report.proof else (None, None)
    return Way(name=name, kind="candidate", utility=useful.figure, auc=auc, tpr=tpr, verdict=report.verdict)


def _with_usefulness(outcome: Outcome, useful: Usefulness, yardstick: Yardstick) -> Outcome:
    """The stand-ins' figures, where the audit had no records to measure on."""
    report = outcome.report
    if report.utility:
        return outcome
    answer = utility.judged(yardstick.plan.task, useful.figures, useful.commonest)
    check = CheckResult(
        id=utility.CHECK.name, status="ok" if answer.applies else "not-applicable", message=answer.message
    )
    changes = {
        "utility": {metric: figure.value for metric, figure in useful.figures.items()},
        "utility_intervals": useful.figures,
        "utility_baseline": useful.commonest,
        "utility_on": yardstick.measured_on,
        "checks": [check if each.id == check.id else each for each in report.checks],
        "findings": [*report.findings, *answer.findings],
    }
    return replace(outcome, report=report.model_copy(update=changes))


def _as_handed_over(
    outcome: Outcome, protection: Protection, findings: list[Finding], options: ProtectOptions
) -> Outcome:
    report = outcome.report
    kept = [f.model_copy(update={"blocks_pass": True}) if f.id == USELESS else f for f in report.findings]
    declared = {"replaces": display_path(options.replaces)} if options.replaces else {}
    model = f"{display_path(options.out or '')}/model"
    run = report.run.model_copy(update={"model": model, "options": report.run.options | declared})
    changes = {"name": "model", "run": run, "protection": protection, "findings": findings + kept}
    return replace(outcome, report=decided(report.model_copy(update=changes)))


def _copy(source: Path, target: Path) -> None:
    if not target.exists():
        with new_folder(target) as draft:
            shutil.copytree(source, draft, dirs_exist_ok=True)
    elif shipped_digests(source) != shipped_digests(target):
        raise InputError(f"{display_path(target)}: changed since it was written. Scan it, or move it away and rerun.")


def _write_comparison(final: Report, outcomes: dict[str, Outcome], folder: Path, cache: Cache) -> None:
    assert final.protection is not None
    reports, chosen = [], final.protection.chosen
    for name, outcome in outcomes.items():
        reports.append(outcome.report.model_copy(update={"name": name}))
        save_outcome(replace(outcome, report=reports[-1]), folder / "reports" / name, cache)
    passes = final.verdict == "pass"
    comparison = Comparison(
        verdict=final.verdict,
        recommended=chosen if passes else None,
        recommendation=f"Share {chosen}. {final.headline}" if passes else " ".join(final.reasons),
        metric=final.protection.metric,
        pareto_front=[],
        differences=[],
        models=reports,
        protection=final.protection,
    )
    write_pages(folder, renderings(comparison), confidential=True)
    drop_withdrawn(folder)
