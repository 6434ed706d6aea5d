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
from ppaudit.records.audit_set import clusters_of, sample_by_person
from ppaudit.runtime.executors import cores
from ppaudit.runtime.progress import duration
from ppaudit.targets.description import describe
from ppaudit.targets.model import Model, open_model
from ppaudit.training.pace import training_seconds

STUDENT = "distilled"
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
    """One from an earlier run is kept: a second draw of the noise would spend the budget again."""
    folder = models / plan.name
    if not folder.exists():
        plan.private.save(plan.private.release(f"Training {plan.name}"), folder)
    return Candidate.at(folder, plan.private.inputs.factory.base.address)


def student(plan: Plan, teacher: Candidate, models: Path) -> Candidate | Skipped | None:
    """None where the task can't be distilled, so that the report has nothing to explain."""
    if plan.student is None:
        return Skipped(name=STUDENT, reason=plan.why_no_student) if plan.why_no_student else None
    folder = models / STUDENT
    if not folder.exists():
        prepared = prepare(Distill(), plan.private.options, replace(plan.student, teacher=teacher.model))
        training = prepared.training
        pace = training_seconds(training.factory, training.public, prepared.provider, training.device, cores())
        seconds = pace * prepared.provider.records_seen(private=0, public=len(training.public))
        budget_needed = seconds / _SHARE_FOR_STUDENT
        if budget_needed > plan.budget_seconds:
            return for_lack_of_time(STUDENT, seconds, budget_needed)
        prepared.save(prepared.release(f"Training {STUDENT}"), folder)
    return Candidate.at(folder, plan.student.factory.base.address)


def for_lack_of_time(name: str, seconds: float, budget_needed: float) -> Skipped:
    minutes = 1.2 * budget_needed / 60  # with room, since the next run measures its pace anew
    return Skipped(name=name, reason=f"It takes {duration(seconds)}. Pass --time-budget {minutes:.0f}.")


def choose(plan: Plan, built: Sequence[Candidate]) -> Choice:
    """`built` is the private model, and the student if there is one. The choice reads nothing of any member."""
    private = built[0]
    if len(built) == 1:
        return Choice(private.name, "There was one candidate, so choosing cost no privacy.")
    shared = "The candidates share one noisy training, so together they reveal no more than one."
    members_people = {record.group for record in plan.members} - {None}
    if any(record.group in members_people for record in plan.held_out):
        why = "The first was taken, since a choice would read some members' people again."
        return Choice(private.name, f"{shared} {why}")
    winner = built[1] if _noisy_lead(plan, built[1], over=private) > 0 else private
    return Choice(winner.name, f"{shared} The non-members chose between them, through as much noise as hides a member.")


def _noisy_lead(plan: Plan, candidate: Candidate, *, over: Candidate) -> float:
    """A vote of the held-out people. Which model ships is public, so they are protected as the members are.

    Each person's vote is between -1 and 1, so noise of deviation 1/μ makes the sum μ-Gaussian DP.
    """
    records = sample_by_person(plan.held_out, plan.options.max_records, plan.options.seed)
    device = plan.private.training.device
    its_correct = answers_of(candidate.model, records, device).correct
    others_correct = answers_of(over.model, records, device).correct
    assert its_correct is not None and others_correct is not None
    votes = np.bincount(clusters_of(records), weights=its_correct - others_correct).clip(-1, 1)
    return float(Randomness().noised(torch.tensor(votes.sum()), 1 / plan.mu))
