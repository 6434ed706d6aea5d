"""Vertical federation. One party has the texts and the encoder; another the labels, further columns and the last layer.

For each record the first sends the encoder's vector, and gets back the loss's gradient for it.
"""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from ppaudit.api.federation import SplitTraining
from ppaudit.api.provider import Release, Training

if TYPE_CHECKING:
    from torch import Tensor

    from ppaudit.formats.options import TrainOptions
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.training.inputs import TrainingInputs


class Vertical(SplitTraining):
    """Train a split model between the holder of the texts and the holder of the labels."""

    name = "vertical"
    example = "--label-file labels.csv --id-column id"
    tasks = ("classification",)
    keeps_columns = True

    gradient_noise: float = Field(0.0, ge=0, le=1000, description="Noise on the gradients, in multiples of their size.")
    columns: tuple[str, ...] = ()  # the further ones of --label-file

    def fitted_to(self, inputs: "TrainingInputs", options: "TrainOptions") -> Self:
        return self.replace(columns=inputs.further_columns)

    def settled(self, factory: "ModelFactory") -> Self:
        from ppaudit.models.head import output_layer

        settled = super().settled(factory)
        output_layer(factory.untouched())
        return settled

    def _trained(self, training: Training) -> Any:
        from ppaudit.defenses.federated.split import SplitLoop

        return SplitLoop.of(training, self, self.columns, (self.activation_noise, self.gradient_noise))

    def train(self, training: Training) -> Release:
        loop = self._trained(training)
        return Release(loop.network, kept=loop.columns.described(training.task.classes.names))

    def gradients_received(self, training: Training) -> "Tensor":
        received: Tensor = self._trained(training).received
        return received
