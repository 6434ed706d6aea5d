"""A prototypical classifier (Snell et al. 2017): clients train the encoder on episodes, and the server averages."""

from typing import Any, ClassVar

from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.federated.few_shot import FewShot
from ppaudit.training.recipe import Recipe


class Prototypical(FewShot):
    """Learn an encoder across clients, and classify by the nearest class mean."""

    name = "prototypical"
    example = "--clients 8 --split dirichlet"
    embeds_every_record: ClassVar[bool] = False

    def train_client(self, training: Training, network: Any, examples: Examples, recipe: Recipe, seed: int) -> float:
        from ppaudit.defenses.federated.episodes import EpisodicLoop

        return EpisodicLoop(network, training.task, examples, recipe, seed, training.device).run()

    def adapt(self, training: Training, network: Any, support: Examples) -> None:
        from ppaudit.defenses.federated.episodes import store_prototypes

        store_prototypes(network, training.task, support, training.device)

    def train(self, training: Training) -> Release:
        release = super().train(training)
        self.adapt(training, release.network, training.examples)
        return release
