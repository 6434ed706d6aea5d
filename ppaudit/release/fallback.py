"""Where no model with a proof is useful: one with a looser guarantee, which must pass a full audit by attacks.

There is one try. Its noise is never drawn again in the same folder, so there is no second chance of a lucky pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ppaudit.audit.outcome import Outcome
from ppaudit.defenses.protect.candidates import LOOSE_EPSILON, Candidate, loose_model, loose_name
from ppaudit.defenses.protect.plan import Plan
from ppaudit.defenses.protect.usefulness import Evaluation, Usefulness
from ppaudit.formats.report import Finding, Skipped, Way
from ppaudit.release import handover, ledger
from ppaudit.release.workspace import Workspace
from ppaudit.runtime.progress import log

HOW_CHOSEN = (
    f"No model with a proof was useful enough, so one was trained at ε = {LOOSE_EPSILON:g}. That proves none of the"
    " limits, and the verdict rests on attacks."
)


@dataclass(frozen=True, repr=False)
class Loose:
    candidate: Candidate
    usefulness: Usefulness
    shortfalls: list[Finding]
    audit: Outcome | None  # None where it isn't useful either
    ships: bool

    @property
    def way(self) -> Way:
        way = handover.loose_way(self.candidate.name, self.usefulness, self.audit)
        return way.model_copy(update={"verdict": "inconclusive"}) if self.shortfalls and way.verdict != "fail" else way


def tried(
    evaluation: Evaluation,
    proved: Candidate,
    baselines: Mapping[str, Usefulness],
    workspace: Workspace,
    audit: Callable[[Candidate], Outcome],
) -> Loose | Skipped:
    plan = evaluation.plan
    has_shipped = bool(workspace.state().get("is_loose"))
    reason = _why_not(plan, proved, workspace)
    if reason and not has_shipped:
        return Skipped(name=loose_name(plan), reason=reason)
    log.info("No model with a proof is useful enough. Trying one at ε = %g, which needs a full audit.", LOOSE_EPSILON)
    candidate = loose_model(plan, workspace.models)
    useful = evaluation.of_network(candidate.model.network)
    shortfalls = list(handover.shortfalls(plan, useful, baselines, choices=2))
    if shortfalls and not has_shipped:
        return Loose(candidate, useful, shortfalls, None, ships=False)
    outcome = audit(candidate)
    ships = has_shipped or outcome.report.verdict == "pass"
    workspace.remember(is_loose=ships)
    return Loose(candidate, useful, shortfalls, outcome, ships)


def _why_not(plan: Plan, proved: Candidate, workspace: Workspace) -> str | None:
    if not (plan.options.non_members and plan.strangers):
        return "A model without a proof needs --non-members who are other people, to be audited."
    if plan.options.releases > 1 or ledger.has_earlier(plan, proved.weights_digest):
        return "Attacks see one model at a time, so they can't clear one of several releases."
    if ledger.is_entered(plan, proved) or (workspace.out / "model").exists():
        return "An earlier run into this folder wrote the model with the proof."
    return None
