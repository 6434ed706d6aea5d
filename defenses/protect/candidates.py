"""The models that could be handed over, and the choice between them.

The private model is the one training that reads the members. A student learns only from that model's answers on
public texts, so it keeps the same guarantee.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ppaudit.defenses.dp.distill import Distill
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.preparation import prepare
from ppaudit.defenses.protect.plan import Plan
from ppaudit.defenses.protect.usefulness import answers_of
from ppaudit.formats.guarantee import Guarantee
from ppaudit.formats.options import TrainOptions
from ppaudit.formats.report import Skipped
from ppaudit.models.folder import locate
from ppaudit.records.audit_set import clusters_of
from ppaudit.runtime.executors import cores
from ppaudit.runtime.progress import duration
from ppaudit.targets.description import describe
from ppaudit.targets.model import Model, open_model
from ppaudit.training.pace import training_seconds

STUDENT = "distilled"
LOOSE_EPSILON = 8.0
_SHARE_FOR_STUDENT = 0.25  # of the time


@dataclass(frozen=True, repr=False)
class Candidate:
    """Opened from its saved folder, so that what is measured is what would ship."""

    name: str
    model: Model

    @staticmethod
    def at(folder: Path, base: str) -> "Candidate":
        options = TrainOptions(base=base)
        return Candidate(folder.name, open_model(describe(locate(folder), options), options))

    @property
    def weights_digest(self) -> str:
        return self.model.folder.weights_digest()

    @property
    def guarantee(self) -> Guarantee:
        assert self.model.manifest.privacy is not None
        return self.model.manifest.privacy


class Choice(NamedTuple):
    chosen: str  # a candidate's name
    how: str  # for the report


def private_model(plan: Plan, models: Path) -> Candidate:
    return _trained(plan, models / plan.name)


def ignored_proxy(plan: Plan, private: Candidate) -> Skipped | None:
    reason = plan.provider.parse(private.model.manifest.settings, private.name).why_no_proxy
    return Skipped(name=f"the proxy of {private.name}", reason=reason) if reason else None


def loose_name(plan: Plan) -> str:
    return f"{plan.name}-epsilon-{LOOSE_EPSILON:g}"


def loose_model(plan: Plan, models: Path) -> Candidate:
    """Trained alike, with too little noise for a proof."""
    return _trained(
        plan.with_provider(plan.provider.replace(mu=None, epsilon=LOOSE_EPSILON)), models / loose_name(plan)
    )


def _trained(plan: Plan, folder: Path) -> Candidate:
    """One from an earlier run is kept: a second draw of the noise would spend the budget again."""
    if not folder.exists():
        plan.noisy_training.save(plan.noisy_training.release(f"Training {folder.name}"), folder)
    return Candidate.at(folder, plan.noisy_training.inputs.factory.base.address)


def distil_student(plan: Plan, teacher: Candidate, models: Path) -> Candidate | Skipped | None:
    """None where the task can't be distilled, so that the report has nothing to explain."""
    if plan.student_inputs is None:
        return Skipped(name=STUDENT, reason=plan.why_no_student) if plan.why_no_student else None
    folder = models / STUDENT
    if not folder.exists():
        prepared = prepare(Distill(), plan.noisy_training.options, replace(plan.student_inputs, teacher=teacher.model))
        training = prepared.training
        pace = training_seconds(training.factory, training.public, prepared.provider, training.device, cores())
        seconds = pace * prepared.provider.records_seen(private=0, public=len(training.public))
        budget_needed = seconds / _SHARE_FOR_STUDENT
        if budget_needed > plan.budget_seconds:
            return for_lack_of_time(STUDENT, seconds, budget_needed)
        prepared.save(prepared.release(f"Training {STUDENT}"), folder)
    return Candidate.at(folder, plan.student_inputs.factory.base.address)


def for_lack_of_time(name: str, seconds: float, budget_needed: float) -> Skipped:
    minutes = 1.2 * budget_needed / 60  # with room, since the next run measures its pace anew
    return Skipped(name=name, reason=f"It takes {duration(seconds)}. Pass --time-budget {minutes:.0f}.")


def choose(plan: Plan, built: Sequence[Candidate]) -> Choice:
    """`built` is the private model, and the student if there is one.

    Which model ships is public, so the choice mustn't depend on who is a member. That is why all held-out people
    vote, even those who are members too: leaving them out would read the members without noise.
    """
    private = built[0]
    if len(built) == 1:
        return Choice(private.name, "There was one candidate, so choosing cost no privacy.")
    shared = "The candidates share one noisy training, so together they reveal no more than one."
    winner = built[1] if _noisy_lead(plan, built[1], over=private) > 0 else private
    return Choice(winner.name, f"{shared} The non-members chose between them, through as much noise as hides a member.")


def _noisy_lead(plan: Plan, candidate: Candidate, *, over: Candidate) -> float:
    """A vote that is μ-Gaussian DP for each held-out person: theirs is between -1 and 1, and the noise is 1/μ.

    There is no sample, since one person more would change who else is drawn.
    """
    records = plan.held_out
    device = plan.noisy_training.training.device
    its_correct = answers_of(candidate.model, records, device).correct
    others_correct = answers_of(over.model, records, device).correct
    assert its_correct is not None and others_correct is not None
    votes = np.bincount(clusters_of(records), weights=its_correct - others_correct).clip(-1, 1)
    return float(Randomness().noised(torch.tensor(votes.sum()), 1 / plan.mu))
