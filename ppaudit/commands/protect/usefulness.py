"""How useful each way of sharing is, on the same records, and which candidate to hand over."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppaudit.api.check import blocker
from ppaudit.commands.protect.plan import Plan
from ppaudit.commands.train import Prepared
from ppaudit.defenses.dp.head import PrivateHead
from ppaudit.defenses.dp.noisy_head import without_records
from ppaudit.defenses.dp.units import Units, units_of
from ppaudit.formats.report import Finding, Interval
from ppaudit.models.pooling import set_head
from ppaudit.records.audit_set import clusters_of
from ppaudit.records.record import Record
from ppaudit.reports.page import metric_name
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path
from ppaudit.stats.interval import bootstrap
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.task import Task

NOT_USEFUL = "not-useful"
_LEVEL = 0.05
_FOLDS = 5


@dataclass(frozen=True, repr=False)
class Usefulness:
    figures: dict[str, Interval]
    commonest: dict[str, float]  # what always giving the commonest answer gets
    figure: Interval  # the task's headline metric
    draws: Floats  # of that, resampled alike for all models, so they pair up


@dataclass(frozen=True, repr=False)
class Yardstick:
    """Records of people whom the measured model never saw. On those whom it knows, even a private one does better.

    Without unseen records they are members, measured by stand-ins: models that are trained alike on the other people.
    """

    plan: Plan
    records: list[Record]
    folds: list[Units]  # of the members that each stand-in leaves out

    @staticmethod
    def of(plan: Plan) -> "Yardstick":
        if plan.unseen:
            return Yardstick(plan, plan.unseen, [])
        units = units_of(plan.private.training.examples, plan.members)
        if len(units) < _FOLDS:
            raise InputError(f"Measuring usefulness takes at least {_FOLDS} people, or else --non-members.")
        order = np.random.default_rng(plan.options.seed).permutation(len(units))
        folds: list[Units] = [[units[at] for at in order[start::_FOLDS]] for start in range(_FOLDS)]
        is_quick = isinstance(plan.private.provider, PrivateHead) and len(plan.members) <= plan.options.max_records
        folds = folds if is_quick else folds[:1]
        return Yardstick(plan, [plan.members[row] for fold in folds for unit in fold for row in unit], folds)

    @property
    def measured_on(self) -> str:
        if self.folds:
            return "members that a stand-in didn't see"
        return "non-members" if self.plan.options.non_members else "unseen records"

    def outputs(self, network: Any, task: Task, tokenizer: Any, length: int) -> Outputs:
        examples = task.encode(self.records, tokenizer, length)
        return read_outputs(network, task, examples, self.plan.private.training.device)

    def summed_up(self, stats: Floats, task: Task) -> Usefulness:
        figures, draws = bootstrap(
            lambda at: task.utility(stats[at]), clusters_of(self.records), self.plan.options.seed
        )
        metric = task.headline_metric
        return Usefulness(figures, task.baseline(stats, stats), figures[metric], draws[metric])

    def measure(self, network: Any, task: Task, tokenizer: Any, length: int) -> Usefulness:
        return self.summed_up(self.outputs(network, task, tokenizer, length).utility_stats, task)

    def like_the_private_model(self, network: Any) -> Usefulness:
        inputs = self.plan.private.inputs
        return self.measure(network, self.plan.task, inputs.tokenizer, inputs.max_length)

    def trial(self, mu: float, title: str) -> Floats:
        """The utility statistics of models with this budget, which are measured and dropped."""
        private = replace(self.plan.private, provider=self.plan.private.provider.replace(mu=mu))
        training, inputs = private.training, private.inputs
        if not self.folds:
            network = private.release(title).network
            return self.outputs(network, training.task, inputs.tokenizer, inputs.max_length).utility_stats
        stats = []
        for fold in self.folds:
            rows = [row for unit in fold for row in unit]
            network = _stand_in(private, set(rows), title)
            examples = [training.examples[row] for row in rows]
            stats.append(read_outputs(network, training.task, examples, training.device).utility_stats)
        return np.concatenate(stats)

    def baseline(self) -> tuple[str, Usefulness] | None:
        """The best model that takes no private record. A fresh head that can't read class names is none."""
        private = self.plan.private
        network = private.inputs.factory.untouched()
        if isinstance(private.provider, PrivateHead):
            problem = private.provider.problem(replace(private.training, examples=(), records=()), network)
            set_head(network, *without_records(problem))
            return ("class names alone", self.like_the_private_model(network)) if problem.names.any() else None
        return ("the base alone", self.like_the_private_model(network)) if self.plan.task.base_is_reference else None


def _stand_in(private: Prepared, left_out: set[int], title: str) -> Any:
    training, provider = private.training, private.provider
    kept = [unit for unit in units_of(training.examples, training.records) if unit[0] not in left_out]
    if isinstance(provider, PrivateHead):  # the vectors of all members are in the cache
        network = training.fresh_network()
        return provider.fit(training, network, replace(provider.problem(training, network), units=kept)).network
    rows = [row for unit in kept for row in unit]
    examples = [training.examples[row] for row in rows]
    fewer = replace(training, examples=examples, records=[training.records[row] for row in rows])
    return replace(private, training=fewer).release(title).network


def shortfalls(plan: Plan, ours: Usefulness, baselines: Mapping[str, Usefulness], choices: int) -> list[Finding]:
    """The records that chose among the candidates also judge the choice, which the bound pays for."""
    metric, least, findings = plan.task.headline_metric, plan.options.min_utility, []
    sign, stated = plan.task.quality({metric: 1.0}), f"Its {metric_name(metric)} is {ours.figure.value:.3f}"
    remedy = "Add records or a --proxy of like public texts, try another --encoder or --base, or loosen the limits."
    remedy += f" Name a new --out, and pass --replaces {shlex.quote(display_path(plan.options.out or ''))}."
    if least is not None and sign * ours.figure.value < sign * least:
        findings.append(blocker(NOT_USEFUL, f"{stated}, which doesn't meet --min-utility {least:g}.", remedy))
    for name, theirs in baselines.items():
        if np.quantile(sign * (ours.draws - theirs.draws), _LEVEL / choices) <= 0:
            message = f"{stated}: no better, for all that was measured, than the baseline of {name}"
            findings.append(blocker(NOT_USEFUL, f"{message} ({theirs.figure.value:.3f}), which risks nothing.", remedy))
    return findings
