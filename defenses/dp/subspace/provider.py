"""The provider that trains a language model's few weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from ppaudit.api.provider import Release, Training
from ppaudit.defenses.dp.provider import Private
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.progress import reported_to
from ppaudit.training.recipe import BatchSize, Epochs, Recipe

if TYPE_CHECKING:
    from ppaudit.formats.options import TrainOptions
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.training.inputs import TrainingInputs

DIRECTIONS_TEXTS = 128  # from which the directions are found; the model writes those that the proxy lacks
_MOST_STEPS = 24  # with more people, the batches grow
_WEIGHTS_A_PERSON = 5.0  # at the default limits
_USUAL_COUNT_NOISE = 28.0  # theirs; a larger budget has less
_WRITING_RECORDS = 1000  # what it costs a model to write public texts and to find directions from them, in all stages
_WEIGHTS = (1000, 100_000)  # the fewest and the most


class PrivateSubspace(Private):
    """Teach a language model the proxy, and then train few of its weights with noise, in directions that are public."""

    name = "private-subspace"
    candidate_name = "private-subspace"
    example = "--task causal-lm --mu 0.357 --proxy public.jsonl"
    tasks = ("causal-lm",)

    with_proxy: bool = False
    epochs: Epochs = 3
    batch_size: BatchSize = 400

    @classmethod
    def unused_options(cls) -> list[str]:
        of_sgd = {*Recipe.model_fields, "clip", "adapter_rank"} - {"epochs", "batch_size"}
        return [*super().unused_options(), *of_sgd]

    @classmethod
    def as_candidate(cls, mu: float) -> Self:
        return cls(mu=mu)

    def fitted_to(self, inputs: TrainingInputs, options: TrainOptions) -> Self:
        return self.replace(with_proxy=options.proxy is not None)

    def settled(self, factory: ModelFactory) -> Self:
        if not self.can_do(factory.task.name):
            raise InputError(f"private-subspace is for causal-lm, and not {factory.task.name}. Use `train dp`.")
        return self

    @property
    def needs_public(self) -> bool:
        return self.with_proxy

    def records_seen(self, private: int, public: int) -> float:
        writing = _WRITING_RECORDS if public < DIRECTIONS_TEXTS else 0
        return self.epochs * private + 2 * public + writing

    def train(self, training: Training) -> Release:
        from ppaudit.defenses.dp.accounting import Budget
        from ppaudit.defenses.dp.sgd import randomness_of
        from ppaudit.defenses.dp.subspace.public import warmed_up
        from ppaudit.defenses.dp.subspace.steps import descend_in_stages
        from ppaudit.defenses.dp.units import names_people, units_of

        units = units_of(training.examples, training.records)
        budget = Budget(self.epsilon, self.mu, self.delta)
        count = budget.counted(len(units), randomness_of(training, 0))
        budget = budget.for_count(count)
        batch_size = max(self.batch_size, round(self.epochs * count / _MOST_STEPS))
        account = budget.account_of_sgd(count, self.replace(batch_size=batch_size), most_steps=self.most_steps)
        fewest, most = _WEIGHTS
        weights = min(max(_WEIGHTS_A_PERSON * count * _USUAL_COUNT_NOISE / budget.count_noise, fewest), most)

        network = warmed_up(training).to(training.device).eval().requires_grad_(False)
        with reported_to(training.progress):
            descend_in_stages(training, network, round(weights), units, account, randomness_of(training, 1))
        guarantee = budget.guarantee([account], by_person=names_people(training.records))
        return Release(network.requires_grad_(True), privacy=guarantee)

    def without_records(self, training: Training) -> tuple[str, Any] | None:
        from ppaudit.defenses.dp.subspace.public import warmed_up

        return "the proxy alone" if training.public else "the base alone", warmed_up(training)
