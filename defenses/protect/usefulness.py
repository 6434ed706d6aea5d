"""How useful a model is, on people whom it never saw. On those whom it knows, even a private model does better."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppaudit.defenses.dp.units import units_of
from ppaudit.defenses.protect.plan import Plan
from ppaudit.formats.report import Interval
from ppaudit.models.batch import Examples
from ppaudit.records.audit_set import clusters_of
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError
from ppaudit.stats.interval import bootstrap
from ppaudit.targets.model import Model
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.task import Task

_FOLDS = 5


@dataclass(frozen=True, repr=False)
class Usefulness:
    figures: dict[str, Interval]  # by metric
    majority_baseline: dict[str, float]  # what always giving the commonest answer gets
    headline: Interval  # the task's main metric
    draws: Floats  # bootstrap values of that. All models get the same resamples, so their draws pair up.
    found: dict[str, tuple[int, int]]  # by class: how many the model found, and how many there are

    def recall(self, name: str) -> float | None:
        some, every = self.found.get(name, (0, 0))
        return some / every if every else None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The records on which every model of one run is measured.

    They are the plan's strangers, where it has any. Otherwise they are members. The private model can't be
    measured on those, so stand-ins are: models that are trained alike, each without one fold of the people.
    """

    plan: Plan
    records: list[Record]
    folds: list[list[int]]  # the rows of the members that each stand-in leaves out; none with unseen records

    @staticmethod
    def of(plan: Plan) -> "Evaluation":
        if plan.strangers:
            return Evaluation(plan, plan.strangers, [])
        people = units_of(plan.noisy_training.training.examples, plan.members)
        if len(people) < _FOLDS:
            raise InputError(f"Measuring usefulness takes at least {_FOLDS} people, or else --non-members.")
        order = np.random.default_rng(plan.options.seed).permutation(len(people))
        can_afford_all = plan.provider.trains_quickly and len(plan.members) <= plan.options.max_records
        fold_count = _FOLDS if can_afford_all else 1
        folds = []
        for start in range(fold_count):
            folds.append([row for person in order[start::_FOLDS] for row in people[person]])
        return Evaluation(plan, [plan.members[row] for fold in folds for row in fold], folds)

    @property
    def measured_on(self) -> str:
        if self.folds:
            return "members that a stand-in didn't see"
        return "non-members" if self.plan.options.non_members else "unseen records"

    def of_model(self, model: Model, length: int | None = None) -> Usefulness:
        return self.summed_up(answers_of(model, self.records, self._device, length).utility_stats, model.task)

    def stats_of_network(self, network: Any) -> Floats:
        """Each record's part of the metrics, for a network with the private model's base and tokenizer."""
        training = self.plan.noisy_training.training
        if len(self.folds) < _FOLDS:
            return self.plan.provider.utility_stats(training, network, self._examples)
        # These are all members. In training's order, a private head finds their vectors in the cache.
        return self.plan.provider.utility_stats(training, network, training.examples)[np.concatenate(self.folds)]

    def of_network(self, network: Any) -> Usefulness:
        return self.summed_up(self.stats_of_network(network), self.plan.task)

    def summed_up(self, stats: Floats, task: Task) -> Usefulness:
        """From each record's part to the metrics, with intervals that resample whole people."""
        people = clusters_of(self.records)
        figures, draws = bootstrap(lambda rows: task.utility(stats[rows]), people, self.plan.options.seed)
        metric = task.headline_metric
        return Usefulness(
            figures, task.baseline(stats, stats), figures[metric], draws[metric], task.found_by_class(stats)
        )

    def baselines(self) -> dict[str, Usefulness]:
        """By name, of the best model that takes no private record, if there is one. A release must beat it."""
        found = self.plan.provider.without_records(self.plan.noisy_training.training)
        if found is None:
            return {}
        name, network = found
        return {name: self.of_network(network)}

    @cached_property
    def _examples(self) -> Examples:
        inputs = self.plan.noisy_training.inputs
        examples = self.plan.task.encode(self.records, inputs.tokenizer, inputs.max_length)
        return inputs.factory.with_base_fit(examples, self._device)

    @property
    def _device(self) -> str:
        return self.plan.noisy_training.training.device


def answers_of(model: Model, records: list[Record], device: str, length: int | None = None) -> Outputs:
    examples = model.task.encode(records, model.tokenizer, length or model.manifest.max_length or model.window)
    if model.factory:
        examples = model.factory.with_base_fit(examples, device)
    return read_outputs(model.network, model.task, examples, device)
