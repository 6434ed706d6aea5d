"""Differentially private fine-tuning."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field

from ppaudit.api.provider import Release, Training
from ppaudit.defenses.dp.provable import USUAL_LENGTH, Provable
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.training.recipe import BatchSize, Dropout, Epochs, FreezeEmbeddings, Schedule

if TYPE_CHECKING:
    from ppaudit.formats.options import TrainOptions
    from ppaudit.records.labels import Classes
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.training.inputs import TrainingInputs

Clip = Annotated[float, Field(gt=0, description="The largest norm of one record's gradient.")]
_ADAPTER_RATE = 2e-3


class Private(Provable):
    """Fine-tune with DP-SGD, which bounds what any attack can learn about one record or person."""

    name = "dp"
    candidate_name = "dp-adapter"
    example = "--epsilon 8"
    rate_at_width_128 = 5e-3
    settled_by_a_run = frozenset({"most_steps"})

    clip: Clip = 1.0
    adapter_rank: int = Field(0, ge=0, le=128, description="Train only a LoRA adapter of this rank, and merge it.")
    most_steps: int | None = Field(None, ge=1)  # that a time budget allows
    epochs: Epochs = 15
    batch_size: BatchSize = 400
    schedule: Schedule = "constant"
    freeze_embeddings: FreezeEmbeddings = True
    dropout: Dropout = False

    def settled(self, factory: "ModelFactory") -> Self:
        if self.adapter_rank and "learning_rate" not in self.model_fields_set:
            return self.replace(learning_rate=_ADAPTER_RATE)
        return super().settled(factory)

    def records_seen(self, private: int, public: int) -> float:
        return 3 * super().records_seen(private, public)  # two backward passes, and no shortcuts

    @property
    def trains_embeddings(self) -> bool:
        return super().trains_embeddings and not self.adapter_rank

    @classmethod
    def as_candidate(cls, mu: float) -> Self:
        return cls(mu=mu, adapter_rank=4, epochs=4, batch_size=200)

    def candidate_inputs(
        self, options: "TrainOptions", encoder: str | None, classes: "Classes | None"
    ) -> "TrainingInputs":
        from ppaudit.training.inputs import from_base

        problems = Problems()
        if encoder:
            problems.add(f"--encoder: is for classifiers, and this task is {options.task}. Name the --base to adapt.")
        if options.base is None:
            problems.add(f"--base is missing. Name the public model to adapt for {options.task}.")
        problems.raise_any()
        inputs = from_base(options, classes)
        if options.max_length or options.task == "question-answering":
            return inputs
        # The original's own length may have been read from its weights, and so from the longest private record.
        return replace(inputs, max_length=min(inputs.max_length, USUAL_LENGTH))

    def within_steps(self, steps: int) -> Self:
        return self.replace(most_steps=steps)

    def fresh_network(self, training: Training) -> Any:
        from ppaudit.models.adapters import body_matrices, with_adapter
        from ppaudit.tasks.kinds import adapter_task

        if not self.adapter_rank:
            return training.fresh_network()
        network = training.factory.untouched(training.seed)
        size = {"r": self.adapter_rank, "lora_alpha": 2 * self.adapter_rank, "target_modules": body_matrices(network)}
        return with_adapter(network, {"peft_type": "LORA", "task_type": adapter_task(training.task), **size})

    def train(self, training: Training) -> Release:
        from ppaudit.defenses.dp.accounting import Budget
        from ppaudit.defenses.dp.sgd import fit_privately, randomness_of
        from ppaudit.defenses.dp.units import names_people, units_of
        from ppaudit.targets.adapter import merged

        if training.validation:
            raise InputError("--validation: choosing a checkpoint on private data would be outside the accounting.")
        budget = Budget(self.epsilon, self.mu, self.delta)
        count = budget.counted(len(units_of(training.examples, training.records)), randomness_of(training, 0))
        budget = budget.for_count(count)
        network = self.fresh_network(training)
        account = budget.account_of_sgd(count, self, most_steps=self.most_steps)
        fit_privately(training, network, self.recipe(), account, self.clip)
        guarantee = budget.guarantee([account], by_person=names_people(training.records))
        return Release(merged(network) if self.adapter_rank else network, privacy=guarantee)
