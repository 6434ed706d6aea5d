"""A prototypical classifier (Snell et al. 2017): clients train the encoder on episodes, and the server averages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ppaudit.api.provider import Release, Training
from ppaudit.defenses.federated.fedavg import RoundBased, Server
from ppaudit.defenses.federated.few_shot import FewShot
from ppaudit.training.recipe import Recipe

if TYPE_CHECKING:
    from ppaudit.models.batch import Example


class Prototypical(RoundBased, FewShot):
    """Learn an encoder across clients, and classify by the nearest class mean."""

    name = "prototypical"
    example = "--clients 8 --split dirichlet"

    @property
    def embeds_every_record(self) -> bool:
        return False

    def server(self) -> Server:
        from ppaudit.defenses.federated.aggregation import aggregate

        return lambda updates: aggregate("mean", ((update.change, update.records) for update in updates))

    def train_client(
        self, training: Training, network: Any, examples: Sequence[Example], recipe: Recipe, seed: int
    ) -> float:
        from ppaudit.defenses.federated.episodes import EpisodicLoop

        return EpisodicLoop(network, training.task, examples, recipe, seed, training.device).run()

    def adapt(self, training: Training, network: Any, support: Sequence[Example]) -> None:
        from ppaudit.defenses.federated.episodes import store_prototypes

        store_prototypes(network, training.task, support, training.device)

    def train(self, training: Training) -> Release:
        release = super().train(training)
        self.adapt(training, release.network, training.examples)
        return release
