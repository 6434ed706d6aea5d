"""Differential privacy for whole clients (McMahan et al. 2018): each update is clipped, and their sum gets noise.

A client's records may change in any way, which moves its clipped update by up to twice the clip. The noise is set for
that, so the guarantee covers each of its records too. Who takes part in a round is public, and earns no discount.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from ppaudit.api.federation import Change, SecureAggregation
from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.federated.fedavg import RoundBased, Update
from ppaudit.formats.guarantee import CLIENT
from ppaudit.training.recipe import FreezeEmbeddings, Recipe


def clipped_sum(updates: Iterator[Update], clip: float) -> tuple[Change, int]:
    """And the number of clients. How many records each has plays no part."""
    total: Any = 0
    count = 0
    for update in updates:
        total = total + update.change * (clip / max(float(update.change.norm()), clip))
        count = count + 1
    return total, count


class ClientPrivate(RoundBased):
    """Train across clients, with noise that hides all that any one of them holds. It takes many clients."""

    name = "client-dp"
    example = "--clients 100 --epsilon 8"
    protects_people = True
    is_private: ClassVar[bool] = True
    embeds_every_record: ClassVar[bool] = False

    epsilon: float = Field(gt=0, le=100, description="The privacy budget ε for a whole client, over all rounds.")
    delta: float = Field(1e-5, gt=0, lt=1, description="δ.")
    clip: float = Field(1.0, gt=0, description="The largest norm of one client's update.")
    freeze_embeddings: FreezeEmbeddings = True
    secure_aggregation: SecureAggregation = False

    @property
    def hides_updates(self) -> bool:
        return self.secure_aggregation

    def train_client(self, training: Training, network: Any, examples: Examples, recipe: Recipe, seed: int) -> float:
        """A client with no record takes part all the same."""
        return super().train_client(training, network, examples, recipe, seed) if examples else 0.0

    def train(self, training: Training) -> Release:
        from ppaudit.defenses.dp.accounting import Budget
        from ppaudit.defenses.dp.sgd import randomness_of

        clients = self.plain_clients(training)
        randomness = randomness_of(training, 0)
        turns = Counter(client for chosen in self.schedule_of(len(clients), training.seed) for client in chosen)
        budget = Budget(self.epsilon, delta=self.delta)
        account = budget.account(1, steps=max(turns.values())).replace(count=None, count_noise=None)

        def noisy_mean(updates: Iterator[Update]) -> Change:
            total, count = clipped_sum(updates, self.clip)
            return randomness.noised(total, 2 * self.clip * account.noise_multiplier) / count

        network = self.federate(training, clients, noisy_mean)
        return Release(network, privacy=budget.guarantee([account]).replace(unit=CLIENT))
