"""The whole road: plan, train, choose, audit, hand over.

Only a proof is accepted, so more candidates add no chance of a lucky pass. The choice is made before any audit and
never revised, since an audit reads the members without noise.
"""

import shutil
from pathlib import Path

from ppaudit.audit.outcome import Outcome
from ppaudit.audit.preflight import preflight
from ppaudit.commands.scan import checked_places, scan_with
from ppaudit.defenses.protect import candidates
from ppaudit.defenses.protect.candidates import Candidate, Choice
from ppaudit.defenses.protect.plan import Plan, make_plan
from ppaudit.defenses.protect.trials import Trials
from ppaudit.defenses.protect.usefulness import Evaluation
from ppaudit.formats.digests import shipped_digests
from ppaudit.formats.ledger import ledger_path
from ppaudit.formats.options import ProtectOptions, Tag
from ppaudit.formats.report import Protection, Report, Skipped, Way
from ppaudit.models.folder import locate
from ppaudit.release import handover, ledger
from ppaudit.release.report_folder import save_outcome
from ppaudit.release.stale_reports import check_out, set_aside
from ppaudit.release.workspace import Workspace
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import check_outside_models, check_writable, display_path, is_inside, new_folder, path_error
from ppaudit.runtime.progress import log
from ppaudit.targets.description import describe
from ppaudit.targets.model import Model, open_model
from ppaudit.training.inputs import read_members

_SHARE_FOR_A_SCAN = 0.2  # of the time
_STAGES = 5


def protect(name: str | None, options: ProtectOptions) -> Report:
    """`name` is the user's own model, if any."""
    out = options.out
    assert out is not None
    cache = _checked_places(name, options, out)
    _stage(1, "Reading the records and the models")
    if options.members is None:
        raise InputError("--members is missing. Name the file of private records to learn from.")
    plan = make_plan(_open_original(name, options) if name else None, options, cache)
    evaluation = Evaluation.of(plan)
    workspace = Workspace(out)
    workspace.check_inputs(plan)
    ledger.check_before_training(plan, ledger.weights_at(workspace.models / plan.name))
    with workspace.claimed(plan):
        for folder in (out, workspace.candidates):  # only now: what a refused run finds is still true of its model
            set_aside(folder)
            check_out(folder)
        return _make(name, evaluation, workspace, cache)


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

    _stage(4, "Auditing")
    audits = {candidate.name: _audit(plan, candidate) for candidate in built}
    original = _audit_original(name, plan) if name and plan.options.non_members else None

    _stage(5, "Writing the model and the reports")
    ways = [handover.original_way(evaluation, original)] if plan.original and plan.strangers else []
    ways += [handover.candidate_way(each, useful[each], audit.report) for each, audit in audits.items()]
    ways += [handover.baseline_way(each, figures) for each, figures in baselines.items()]
    ways += [each for each in looser if isinstance(each, Way)]
    protection = Protection(
        chosen=chosen,
        choice=how,
        metric=plan.task.headline_metric,
        measured_on=evaluation.measured_on,
        ways=ways,
        left_out=[each for each in (student, *looser) if isinstance(each, Skipped)],
    )
    shortfalls = list(handover.shortfalls(plan, useful[chosen], baselines, len(built)))
    final = handover.with_usefulness(audits[chosen], useful[chosen], evaluation)
    final = handover.as_handed_over(final, protection, shortfalls, plan.options)
    ledger.enter(plan, built, out)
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
    base = model.base.address if model.base else None
    options = plan.options.for_scan(without=Tag.ONE_TRAINING, base=base, out=None, time_budget=minutes)
    outcome = scan_with(model.folder.root, options)
    if outcome.report.basis != "proof":
        raise InputError(f"{candidate.name}: its guarantee doesn't prove these limits. Name a new --out.")
    return outcome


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
