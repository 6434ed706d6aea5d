"""What meta-learning providers share: they are judged by how a new client fares with a few records."""

from copy import deepcopy
from itertools import compress
from typing import Any

from pydantic import Field

from ppaudit.api.provider import CLASSIFIERS, Examples, Training
from ppaudit.defenses.federated.fedavg import RoundBased
from ppaudit.formats.report import Interval

_ADAPTING_EPOCHS = 5


class FewShot(RoundBased):
    tasks = CLASSIFIERS
    has_own_utility = True

    shots: int = Field(5, ge=1, description="Records of each class that a new client adapts with.")

    def adapt(self, training: Training, network: Any, support: Examples) -> None:
        recipe = self.recipe().replace(epochs=_ADAPTING_EPOCHS, learning_rate=self.learning_rate / 4)
        training.fit(network, support, recipe)

    def own_utility(self, training: Training, network: Any, unseen: Examples) -> dict[str, Interval]:
        """The new client is the largest that the same split makes of records that no client trained on."""
        lacks_sites = self.split == "site" and not all(example.site for example in unseen)
        splitter = self.replace(split="even") if lacks_sites else self
        rows = max(splitter.client_rows(unseen, training.task, training.seed + 1).values(), key=len)
        return self.after_adapting("few_shot_accuracy", training, network, [unseen[row] for row in rows])

    def after_adapting(self, name: str, training: Training, network: Any, held: Examples) -> dict[str, Interval]:
        """The accuracy on a client's records, less those that it adapts with. Nothing where none are left."""
        import numpy as np

        from ppaudit.stats.interval import mean_interval
        from ppaudit.tasks.scoring import read_outputs

        labels = np.array([example.target for example in held])
        known = np.zeros(len(held), dtype=bool)
        for places in (np.flatnonzero(labels == label) for label in np.unique(labels)):
            known[places[: min(self.shots, (len(places) + 1) // 2)]] = True
        if known.all():
            return {}
        adapted = deepcopy(network)
        self.adapt(training, adapted, list(compress(held, known)))
        outputs = read_outputs(adapted, training.task, list(compress(held, ~known)), training.device)
        return {name: mean_interval(outputs["correct"])}
