"""Building the candidates. One training reads the members; any other learns from its result, at no further cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ppaudit.commands.protect.plan import Plan, step_seconds
from ppaudit.commands.protect.usefulness import Usefulness, Yardstick
from ppaudit.commands.train import prepare
from ppaudit.defenses.dp.distill import Distill
from ppaudit.defenses.dp.head import PrivateHead
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.formats.options import TrainOptions
from ppaudit.formats.report import Skipped, Way
from ppaudit.models.folder import locate
from ppaudit.records.audit_set import clusters_of, sample_by_person
from ppaudit.references.pace import training_seconds
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.runtime.executors import cores
from ppaudit.runtime.progress import duration
from ppaudit.stats.tradeoff import gaussian_limits
from ppaudit.tasks.model import Model, describe, open_model
from ppaudit.tasks.outputs import Outputs

STUDENT = "distilled"
_LOOSER = (2, 4)  # times the μ
_SHARE_FOR_STUDENT, _SHARE_FOR_LOOSER = 0.25, 0.25  # of the time


@dataclass(frozen=True, repr=False)
class Candidate:
    name: str
    model: Model

    @staticmethod
    def at(folder: Path, base: str) -> "Candidate":
        options = TrainOptions(base=base)
        return Candidate(folder.name, open_model(describe(locate(folder), options), options))

    def outputs(self, yardstick: Yardstick) -> Outputs:
        model = self.model
        return yardstick.outputs(model.network, model.task, model.tokenizer, model.manifest.max_length or model.window)

    def measured(self, yardstick: Yardstick, cache: Cache) -> Usefulness:
        if not yardstick.folds:
            return yardstick.summed_up(self.outputs(yardstick).utility_stats, self.model.task)
        return _tried(yardstick, self, yardstick.plan.mu, "Training a stand-in", cache)


def _trial_key(yardstick: Yardstick, first: Candidate, mu: float) -> str:
    return content_key(first.model.folder.weights_digest(), yardstick.records, mu, code_version())


def _tried(yardstick: Yardstick, first: Candidate, mu: float, title: str, cache: Cache) -> Usefulness:
    """It is kept, so that a run that resumes gives the same figures."""
    key = _trial_key(yardstick, first, mu)
    if (stored := cache.get("trial", key)) is None:
        stored = {"stats": yardstick.trial(mu, title)}
        cache.put("trial", key, stored)
    return yardstick.summed_up(stored["stats"], yardstick.plan.task)


def choose(plan: Plan, built: Sequence[Candidate]) -> tuple[str, str]:
    """The name of the one to hand over, and how it was chosen. Nothing but the noisy training has read a member."""
    if len(built) == 1:
        return built[0].name, "There was one candidate, so choosing cost no privacy."
    shared = "The candidates share one noisy training, so together they reveal no more than one."
    if {record.group for record in plan.others} & {record.group for record in plan.members} - {None}:
        return built[0].name, f"{shared} The first was taken, since a choice would read some members' people again."
    judges = Yardstick(plan, sample_by_person(plan.others, plan.options.max_records, plan.options.seed), [])
    first, second = (candidate.outputs(judges).correct for candidate in built)
    assert first is not None and second is not None
    leads = np.bincount(clusters_of(judges.records), second - first).clip(-1, 1)
    wins = float(Randomness().noised(torch.tensor(leads.sum()), 1 / plan.mu)) > 0
    return built[wins].name, f"{shared} The non-members chose between them, through as much noise as hides a member."


def private_model(plan: Plan, models: Path) -> Candidate:
    """One from an earlier run is kept: a second draw of the noise would spend the budget again."""
    if not (folder := models / plan.name).exists():
        plan.private.save(plan.private.release(f"Training {plan.name}"), folder)
    return Candidate.at(folder, plan.private.inputs.factory.base.address)


def student(plan: Plan, teacher: Candidate, models: Path) -> Candidate | Skipped | None:
    if isinstance(plan.student, str):
        return Skipped(name=STUDENT, reason=plan.student) if plan.student else None
    if not (folder := models / STUDENT).exists():
        prepared = prepare(Distill(), plan.private.options, replace(plan.student, teacher=teacher.model))
        training, recipe = prepared.training, prepared.provider
        pace = training_seconds(training.factory, training.public, recipe, training.device, cores())
        if (seconds := pace * recipe.records_seen(0, len(training.public))) > _SHARE_FOR_STUDENT * plan.seconds:
            minutes = seconds / _SHARE_FOR_STUDENT / 60
            return Skipped(
                name=STUDENT, reason=f"It takes {duration(seconds)}. Pass --time-budget {1.2 * minutes:.0f}."
            )
        prepared.save(prepared.release(f"Training {STUDENT}"), folder)
    return Candidate.at(folder, plan.student.factory.base.address)


def looser(plan: Plan, yardstick: Yardstick, first: Candidate, cache: Cache) -> list[Way | Skipped]:
    """These models are measured and dropped. Like any audit, their figures are outside the guarantee."""
    private, claim, found = plan.private, first.model.manifest.privacy, list[Way | Skipped]()
    assert claim is not None
    seconds = 0 if isinstance(private.provider, PrivateHead) else step_seconds(private) * claim.accounts[0].steps
    for number, factor in enumerate(_LOOSER, 1):
        mu = min(factor * plan.mu, 5)
        limits = gaussian_limits(mu)
        name = f"{plan.name} at AUC {limits.auc:.2f}"
        if number * seconds > _SHARE_FOR_LOOSER * plan.seconds and not cache.get(
            "trial", _trial_key(yardstick, first, mu)
        ):
            minutes = 1.2 * number * seconds / _SHARE_FOR_LOOSER / 60
            found.append(Skipped(name=name, reason=f"It takes {duration(seconds)}. Pass --time-budget {minutes:.0f}."))
            continue
        utility = _tried(yardstick, first, mu, f"Trying {name}", cache).figure
        found.append(Way(name=name, kind="looser", utility=utility, auc=limits.auc, tpr=limits.tpr))
    return found
