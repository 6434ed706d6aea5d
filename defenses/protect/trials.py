"""Models that are trained, measured and dropped: stand-ins for the private model, and models with less noise.

They spend no budget, since they are never shared. Like an audit's, their figures stay confidential.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppaudit.api.provider import Training
from ppaudit.defenses.protect.candidates import STUDENT, Candidate, for_lack_of_time
from ppaudit.defenses.protect.plan import step_seconds
from ppaudit.defenses.protect.usefulness import Evaluation, Usefulness
from ppaudit.formats.report import Skipped, Way
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.stats.tradeoff import MOST_MU, gaussian_limits

_LOOSER = (2, 4)  # times the plan's μ
_SHARE_OF_TIME = 0.25  # for the looser models together


@dataclass(frozen=True, repr=False)
class Trials:
    """Their results are cached under the private model's weights, so a run that resumes gives the same figures."""

    evaluation: Evaluation
    private_model: Candidate
    cache: Cache

    def usefulness_of(self, candidate: Candidate) -> Usefulness:
        """Its own on unseen records. Without those there is no student, and stand-ins speak for the private model."""
        if self.evaluation.folds:
            return self._usefulness_at(self.evaluation.plan.mu, "Training a stand-in")
        if candidate.name == STUDENT:
            return self.evaluation.of_model(candidate.model)
        return self.evaluation.of_network(candidate.model.network)

    def looser(self) -> Iterator[Way | Skipped]:
        """What looser limits would give, as rows of the report's table."""
        plan = self.evaluation.plan
        seconds_each = 0.0
        if not plan.provider.trains_quickly:
            seconds_each = step_seconds(plan.noisy_training) * self.private_model.guarantee.accounts[0].steps
        for count, factor in enumerate(_LOOSER, 1):
            mu = min(factor * plan.mu, MOST_MU)
            limits = gaussian_limits(mu)
            name = f"{plan.name} at AUC {limits.auc:.2f}"
            budget_needed = count * seconds_each / _SHARE_OF_TIME
            if budget_needed > plan.budget_seconds and not self.cache.get("trial", self._key(mu)):
                yield for_lack_of_time(name, seconds_each, budget_needed)
            else:
                utility = self._usefulness_at(mu, f"Trying {name}").headline
                yield Way(name=name, kind="looser", utility=utility, auc=limits.auc, tpr=limits.tpr)

    def _usefulness_at(self, mu: float, title: str) -> Usefulness:
        stored = self.cache.get("trial", self._key(mu))
        if stored is None:
            stored = {"stats": stand_in_stats(self.evaluation, mu, title)}
            self.cache.put("trial", self._key(mu), stored)
        return self.evaluation.summed_up(stored["stats"], self.evaluation.plan.task)

    def _key(self, mu: float) -> str:
        return content_key(self.private_model.weights_digest, self.evaluation.records, mu, code_version())


def stand_in_stats(evaluation: Evaluation, mu: float, title: str) -> Floats:
    """Each evaluated record's part of the metrics, under a model with this budget that didn't see it."""
    plan = evaluation.plan
    provider = plan.provider.replace(mu=mu)
    with plan.noisy_training.shown_as(title) as training:
        if not evaluation.folds:
            return evaluation.stats_of_network(provider.train(training).network)
        stats = []
        for number, fold in enumerate(evaluation.folds):
            stats.append(provider.stand_in_stats(_as_one_of(training, number, len(evaluation.folds)), fold))
    return np.concatenate(stats)


def _as_one_of(training: Training, number: int, count: int) -> Training:
    """Its progress is that of so many trainings in turn."""
    whole = training.progress
    assert whole is not None
    return replace(training, progress=lambda done, total: whole(number * total + done, count * total))
