"""A private provider whose noise can be set to prove a policy's limits, so that `protect` can use it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from ppaudit.api.provider import Examples, Provider, Training

if TYPE_CHECKING:
    from ppaudit.formats.options import TrainOptions
    from ppaudit.records.labels import Classes
    from ppaudit.runtime.arrays import Floats
    from ppaudit.training.inputs import TrainingInputs

Epsilon = Annotated[float | None, Field(gt=0, le=100, description="The privacy budget ε; lower is more private.")]
Mu = Annotated[
    float | None, Field(gt=0, le=5, description="The budget as Gaussian DP's μ; 0.357 meets default limits.")
]
Delta = Annotated[float | None, Field(gt=0, lt=1, description="δ.  [default: a tenth of 1/records, at most 1e-4]")]
USUAL_LENGTH = 128  # tokens; sentence encoders were trained at it


class Provable(Provider):
    """The budget, and all that `protect` asks of a candidate."""

    candidate_name: ClassVar[str]  # in its reports and folders
    is_private: ClassVar[bool] = True
    settled_by_a_run: ClassVar[frozenset[str]] = frozenset()  # fields that may differ between runs on the same inputs
    protects_people = True

    epsilon: Epsilon = None
    mu: Mu = None
    delta: Delta = None

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        if (self.epsilon is None) == (self.mu is None):
            raise ValueError("give one budget: --epsilon, or --mu")
        return self

    @classmethod
    def as_candidate(cls, mu: float) -> Self:
        """With this budget, and settings that follow from no private record."""
        return cls(mu=mu)

    def candidate_inputs(self, options: TrainOptions, encoder: str | None, classes: Classes | None) -> TrainingInputs:
        """What it starts from, given the user's `--base`, `--encoder` and classes."""
        raise NotImplementedError

    def quick_encoder(self, options: TrainOptions) -> str | None:
        """A smaller one than the usual, for a short time budget."""
        return None

    @property
    def why_no_proxy(self) -> str:
        """Of a provider that has trained. Empty unless it was given a proxy and didn't use it."""
        return ""

    def within_steps(self, steps: int) -> Self:
        """For a time budget. One that `trains_quickly` isn't asked."""
        raise NotImplementedError

    def stand_in_stats(self, training: Training, left_out: Sequence[int]) -> Floats:
        """The `utility_stats` of these rows, under a network that is trained alike without their people."""
        from ppaudit.defenses.dp.units import units_of
        from ppaudit.models.batch import at_rows

        unseen = set(left_out)
        units = units_of(training.examples, training.records)
        rows = [row for unit in units if unit[0] not in unseen for row in unit]
        examples = at_rows(training.examples, rows)
        records = [training.records[row] for row in rows]
        network = self.train(replace(training, examples=examples, records=records)).network
        return self.utility_stats(training, network, at_rows(training.examples, left_out))

    def utility_stats(self, training: Training, network: Any, examples: Examples) -> Floats:
        """Each example's part of the task's metrics, under a network that this provider made."""
        from ppaudit.tasks.scoring import read_outputs

        return read_outputs(network, training.task, examples, training.device).utility_stats

    def without_records(self, training: Training) -> tuple[str, Any] | None:
        """The best network that takes no private record, with its name. None where that would only guess."""
        if not training.task.base_is_reference:
            return None
        return "the base alone", training.factory.untouched()
