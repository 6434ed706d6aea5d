"""Differentially private fine-tuning."""

from typing import Annotated

from pydantic import Field

from ppaudit.api.provider import Provider, Release, Training
from ppaudit.formats.guarantee import Guarantee
from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import BatchSize, Dropout, Epochs, FreezeEmbeddings, Schedule

Delta = Annotated[float | None, Field(gt=0, lt=1, description="δ.  [default: a tenth of 1/records, at most 1e-4]")]
Clip = Annotated[float, Field(gt=0, description="The largest norm of one record's gradient.")]


def checked_delta(given: float | None, records: int) -> float:
    if given is not None and given >= 1 / records:
        raise InputError(f"--delta {given:g}: isn't under 1/{records:,}, so whole records could leak. Lower it.")
    return given or min(1e-4, 0.1 / records)


class Private(Provider):
    """Fine-tune with DP-SGD, which bounds what any attack can learn about one record."""

    name = "dp"
    example = "--epsilon 8"
    rate_at_width_128 = 5e-3

    epsilon: float = Field(gt=0, le=100, description="The privacy budget ε; lower is more private.")
    delta: Delta = None
    clip: Clip = 1.0
    epochs: Epochs = 15
    batch_size: BatchSize = 400
    schedule: Schedule = "constant"
    freeze_embeddings: FreezeEmbeddings = True
    dropout: Dropout = False

    def records_seen(self, private: int, public: int) -> float:
        return 3 * super().records_seen(private, public)  # two backward passes, and no shortcuts

    def train(self, training: Training) -> Release:
        from ppaudit.defenses.dp.accounting import plan_account
        from ppaudit.defenses.dp.sgd import fit_privately

        if training.validation:
            raise InputError("--validation: choosing a checkpoint on private data would be outside the accounting.")
        delta = checked_delta(self.delta, len(training.examples))
        account = plan_account(self, len(training.examples), self.epsilon, delta)
        network = training.fresh_network()
        fit_privately(training, network, training.examples, self.recipe(), account, self.clip, training.seed)
        return Release(network, privacy=Guarantee(epsilon=self.epsilon, delta=delta, accounts=(account,)))
