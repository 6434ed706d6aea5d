"""Metric learning: clients train the encoder on episodes, the server averages, and records then fill the head."""

from dataclasses import replace
from typing import Any, ClassVar

from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.federated.few_shot import FewShot
from ppaudit.formats.report import Interval
from ppaudit.training.recipe import Recipe

_NEW_CLASSES = 3  # one in this many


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

    def own_utility(self, training: Training, network: Any, unseen: Examples) -> dict[str, Interval]:
        """The federation is trained again without a third of the classes, which a new client then brings."""
        import numpy as np

        figures = super().own_utility(training, network, unseen)
        classes = len(training.task.classes.names)
        new = np.random.default_rng([training.seed, 5]).permutation(classes)[: max(classes // _NEW_CLASSES, 2)]
        old = [e for e in training.examples if e.target not in new]
        theirs = [e for e in unseen if e.target in new]
        if classes < 4 or not (old and theirs):
            return figures
        trained = self.train(replace(training, examples=old, records=())).network
        for name, encoder in {
            "new_class_accuracy": trained,
            "new_class_accuracy_of_base": training.fresh_network(),
        }.items():
            figures |= self.after_adapting(name, training, encoder, theirs)
        return figures
