"""The whole road: plan, train, choose, audit, hand over.

Among the candidates with a proof, the choice is made before any audit and never revised, since an audit reads the
members without noise. Only if that one is of too little use is one other tried, which must then pass by attacks.
"""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ppaudit.audit.outcome import Outcome
from ppaudit.audit.preflight import preflight
from ppaudit.commands.scan import checked_places, scan_with
from ppaudit.defenses.protect import candidates
from ppaudit.defenses.protect.candidates import Candidate, Choice
from ppaudit.defenses.protect.plan import Plan, make_plan
from ppaudit.defenses.protect.trials import Trials, stand_in_stats
from ppaudit.defenses.protect.usefulness import Evaluation
from ppaudit.formats.digests import shipped_digests
from ppaudit.formats.ledger import ledger_path
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ProtectOptions, ScanOptions, Tag
from ppaudit.formats.report import Protection, Report, Skipped, Way
from ppaudit.models.folder import locate
from ppaudit.release import fallback, handover, ledger
from ppaudit.release.fallback import Loose
from ppaudit.release.report_folder import save_outcome
from ppaudit.release.stale_reports import check_out, set_aside
from ppaudit.release.workspace import Workspace
from ppaudit.reports.protection import expected_usefulness, worst_classes
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import check_outside_models, check_writable, display_path, is_inside, new_folder, path_error
from ppaudit.runtime.progress import log
from ppaudit.targets.description import describe
from ppaudit.targets.model import Model, open_model
from ppaudit.training.inputs import read_members

_SHARE_FOR_A_SCAN = 0.2  # of the time
_AUDITED_WEIGHTS = 2.5e10  # a model's weights times the records a side, in an audit that only tests a proof
_FEWEST_AUDITED = 200
_STAGES = 5


def protect(name: str | None, options: ProtectOptions) -> Report:
    """`name` is the user's own model, if any."""
    out = options.out
    assert out is not None
    cache = _checked_places(name, options, out)
    _stage(1, "Reading the records and the models")
    workspace = Workspace(out)
    plan = _plan(name, options, cache, workspace.manifests())
    evaluation = Evaluation.of(plan)
    workspace.check_inputs(plan)
    ledger.check_before_training(plan, _entered_weights(plan, workspace))
    with workspace.claimed(plan):
        for folder in (out, workspace.candidates):  # only now: what a refused run finds is still true of its model
            set_aside(folder)
            check_out(folder)
        return _make(name, evaluation, workspace, cache)


def forecast(name: str | None, options: ProtectOptions) -> list[str]:
    """The usefulness to expect, from a model that is dropped. Nothing is written, and no budget is spent."""
    plan = _plan(name, options, checked_places(name or "-", options.replace(out=None)))
    evaluation = Evaluation.of(plan)
    expected = evaluation.summed_up(stand_in_stats(evaluation, plan.mu, "Training a stand-in"), plan.task)
    baselines = evaluation.baselines()
    original = handover.usefulness_of_original(evaluation)
    ways = [handover.original_way(original, None)] if original else []
    ways += [handover.baseline_way(each, figures) for each, figures in baselines.items()]
    lines = [f"Train {plan.name} on {plan.noisy_training.inputs.factory.base.name}, to protect {_unit(plan)}."]
    lines += expected_usefulness(expected.figures, evaluation.measured_on, plan.task.headline_metric, ways)
    lines += worst_classes(handover.recalls(plan, expected, original))
    lines += [finding.message for finding in handover.shortfalls(plan, expected, baselines, 1)]
    return lines if options.replaces else lines + ledger.objections(plan)


def _plan(name: str | None, options: ProtectOptions, cache: Cache, resumed: Sequence[Manifest] = ()) -> Plan:
    if options.members is None:
        raise InputError("--members is missing. Name the file of private records to learn from.")
    return make_plan(_open_original(name, options) if name else None, options, cache, resumed)


def _entered_weights(plan: Plan, workspace: Workspace) -> str | None:
    """Those under which an earlier run into this folder stands in the ledger."""
    is_loose = workspace.state().get("is_loose")
    return ledger.weights_at(workspace.models / (candidates.loose_name(plan) if is_loose else plan.name))


def _make(name: str | None, evaluation: Evaluation, workspace: Workspace, cache: Cache) -> Report:
    plan = evaluation.plan
    out = workspace.out
    _stage(2, f"Training, to protect {_unit(plan)}")
    private = candidates.private_model(plan, workspace.models)
    student = candidates.distil_student(plan, private, workspace.models)
    built = [private, student] if isinstance(student, Candidate) else [private]
    if ledger.is_entered(plan, private):
        # A resumed run adds a new student to its entry now, or the student's audit would see a further release.
        ledger.enter(plan, built, out)

    _stage(3, "Measuring usefulness")
    trials = Trials(evaluation, private, cache)
    useful = {candidate.name: trials.usefulness_of(candidate) for candidate in built}
    chosen, how = _choice(plan, built, workspace)
    baselines = evaluation.baselines()
    looser = list(trials.looser())
    of_original = handover.usefulness_of_original(evaluation)
    shortfalls = {each: list(handover.shortfalls(plan, useful[each], baselines, len(built))) for each in useful}

    _stage(4, "Auditing")
    loose = None
    if shortfalls[chosen] or workspace.state().get("is_loose"):
        loose = fallback.tried(evaluation, private, baselines, workspace, partial(_audit_in_full, plan))
    shipped = built
    if isinstance(loose, Loose) and loose.ships:
        shipped = [loose.candidate]
        chosen, how = loose.candidate.name, fallback.HOW_CHOSEN
        ledger.enter(plan, shipped, out)  # first, so that no other candidate's audit clears it beside this one
    audits = {candidate.name: _audit(plan, candidate) for candidate in built}
    original = _audit_original(name, plan) if name and plan.options.non_members else None

    _stage(5, "Writing the model and the reports")
    ways = [handover.original_way(of_original, original)] if of_original else []
    for each, audit in audits.items():
        judged = handover.as_handed_over(audit, shortfalls[each], plan.options)
        ways.append(handover.candidate_way(each, useful[each], judged.report))
    if isinstance(loose, Loose):
        ways.append(loose.way)
        useful[loose.candidate.name] = loose.usefulness
        shortfalls[loose.candidate.name] = loose.shortfalls
        audits |= {loose.candidate.name: loose.audit} if loose.audit else {}
    ways += [handover.baseline_way(each, figures) for each, figures in baselines.items()]
    ways += [each for each in looser if isinstance(each, Way)]
    ledger.enter(plan, shipped, out)
    proxy = candidates.ignored_proxy(plan, private)
    protection = Protection(
        chosen=chosen,
        choice=how,
        metric=plan.task.headline_metric,
        measured_on=evaluation.measured_on,
        ways=ways,
        left_out=[each for each in (proxy, student, loose, *looser) if isinstance(each, Skipped)],
        recalls=handover.recalls(plan, useful[chosen], of_original),
        releases=ledger.what_is_left(plan, shipped[0]),
    )
    final = handover.with_usefulness(audits[chosen], useful[chosen], evaluation)
    final = handover.as_handed_over(final, shortfalls[chosen], plan.options).amended(protection=protection)
    _copy(workspace.models / chosen, out / "model")
    if original:
        audits["original"] = original
    handover.write_comparison(final.report, audits, workspace.candidates, cache)
    save_outcome(final, out, cache)
    return final.report


def _open_original(name: str, options: ProtectOptions) -> Model:
    if options.non_members:  # it will be scanned, so what a scan would refuse is refused now
        return preflight(name, options.for_scan()).model
    described = describe(locate(name), options)
    return open_model(described, options, read_members(options, described.kind()))


def _choice(plan: Plan, built: list[Candidate], workspace: Workspace) -> Choice:
    """A run that resumes keeps it, since it was drawn with noise."""
    if "chosen" not in workspace.state():
        chosen, how = candidates.choose(plan, built)
        workspace.remember(chosen=chosen, choice=how)
    state = workspace.state()
    return Choice(state["chosen"], state.get("choice", "An earlier run chose it."))


def _unit(plan: Plan) -> str:
    column = plan.noisy_training.inputs.person_column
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


def _audit(plan: Plan, candidate: Candidate) -> Outcome:
    model = candidate.model
    minutes = plan.options.time_budget and plan.options.time_budget * _SHARE_FOR_A_SCAN
    options = _for_own_model(plan, model).replace(time_budget=minutes)
    if "max_records" not in options.model_fields_set:
        affordable = max(round(_AUDITED_WEIGHTS / model.weight_count), _FEWEST_AUDITED)
        options = options.replace(max_records=min(affordable, options.max_records))
    outcome = scan_with(model.folder.root, options)
    if outcome.report.basis != "proof":
        raise InputError(f"{candidate.name}: its guarantee doesn't prove these limits. Name a new --out.")
    return outcome


def _audit_in_full(plan: Plan, candidate: Candidate) -> Outcome:
    return scan_with(candidate.model.folder.root, _for_own_model(plan, candidate.model))


def _for_own_model(plan: Plan, model: Model) -> ScanOptions:
    base = model.base.address if model.base else None
    return plan.options.for_scan(without=Tag.ONE_TRAINING, base=base, out=None)


def _audit_original(name: str, plan: Plan) -> Outcome:
    """Only for the comparison. Without references it can't pass, so it is never handed over."""
    minutes = plan.budget_seconds / 60 * _SHARE_FOR_A_SCAN
    return scan_with(name, plan.options.for_scan(out=None, references=0, fail_fast=True, time_budget=minutes))


def _copy(source: Path, target: Path) -> None:
    if not target.exists():
        with new_folder(target) as draft:
            shutil.copytree(source, draft, dirs_exist_ok=True)
    elif shipped_digests(source) != shipped_digests(target):
        raise InputError(f"{display_path(target)}: changed since it was written. Scan it, or move it away and rerun.")
