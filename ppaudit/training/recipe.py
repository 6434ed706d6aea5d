"""How a model is trained."""

import math
from typing import Annotated, Literal

from pydantic import Field

from ppaudit.formats.settings import Settings

Epochs = Annotated[float, Field(gt=0, le=10_000, description="Passes over the training records.")]
BatchSize = Annotated[int, Field(ge=1, description="Records a step.")]
FreezeEmbeddings = Annotated[bool, Field(description="Leave the embedding block as the base has it.")]
Schedule = Annotated[Literal["linear", "constant"], Field(description="How the rate falls after any warm-up.")]
Dropout = Annotated[bool, Field(description="Use the dropout of the model's config.")]


class Recipe(Settings):
    """Fields with a description are also flags of `ppaudit train`."""

    epochs: Epochs = 3
    learning_rate: float = Field(5e-5, gt=0, le=10, description="AdamW's peak learning rate.")
    batch_size: BatchSize = 32
    weight_decay: float = Field(0.0, ge=0, description="AdamW's weight decay.")
    warmup: float = Field(0.0, ge=0, lt=1, description="Share of the steps over which the rate rises.")
    schedule: Schedule = "linear"
    freeze_embeddings: FreezeEmbeddings = False
    dropout: Dropout = True
    frozen: tuple[str, ...] = ()  # names of further parameters
    stop_at: float = Field(1.0, gt=0, le=1)  # share of the schedule at which the kept checkpoint was taken

    def steps(self, records: int) -> int:
        return max(1, round(self.epochs * math.ceil(records / self.batch_size)))

    def rate_factor(self, step: int, steps: int) -> float:
        if step < self.warmup * steps:
            return (step + 1) / (self.warmup * steps + 1)
        return 1.0 if self.schedule == "constant" else (steps - step) / (steps * (1 - self.warmup))
