"""One-shot federation (Guha et al. 2019): each client trains once, and the server makes an ensemble.

Where choosing or combining needs labelled records, each client keeps a fifth of its own out of training. No part
has seen those, so the predictions on them are out of fold.
"""

import tempfile
from itertools import chain, compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ppaudit.api.federation import Federation, client_seed
from ppaudit.api.provider import Release, Training
from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ppaudit.runtime.arrays import Floats, Ints

_KEPT_BACK = 5  # one record in this many


class OneShot(Federation):
    """Train once at each client, and share the ensemble or its distillation."""

    name = "one-shot"
    example = "--clients 8 --keep 4 --select greedy --combine soft"
    tasks = ("classification",)

    keep: int | None = Field(None, ge=1, description="The most clients in the ensemble.  [default: all]")
    select: Literal["random", "validation", "size", "greedy"] = Field("random", description="How they are chosen.")
    combine: Literal["hard", "soft", "weighted", "stacking"] = Field("soft", description="How their answers merge.")
    distill: bool = Field(False, description="Share one model, trained on the ensemble's answers to --proxy.")

    @property
    def needs_public(self) -> bool:
        return self.distill

    @property
    def _validates(self) -> bool:
        return self.select in ("validation", "greedy") or self.combine in ("weighted", "stacking")

    @property
    def embeds_every_record(self) -> bool:
        return self.epochs >= 1 and not (self.distill or self.keep or self._validates)

    def records_seen(self, private: int, public: int) -> float:
        return self.epochs * (private + public * self.distill)

    def local_recipe(self, progress: float = 0.0) -> Recipe:
        return self.recipe()

    def start_of_next_round(self, training: Training, released: Any) -> Any:
        """No client can train an ensemble on."""
        return released if self.distill else training.fresh_network()

    def train(self, training: Training) -> Release:
        import numpy as np
        import torch

        from ppaudit.targets.adapter import merged
        from ppaudit.targets.ensemble import Ensemble
        from ppaudit.targets.target import Target
        from ppaudit.tasks.scoring import read_logits
        from ppaudit.training.distillation import answered

        clients = self.client_records(training)
        generator = np.random.default_rng([training.seed, 3])
        kept_back = [generator.permutation(len(held)) < len(held) // _KEPT_BACK * self._validates for held in clients]
        validation = list(compress(chain(*clients), chain(*kept_back)))
        labels = np.array([example.target for example in validation])
        if self._validates and len(set(labels.tolist())) < 2:
            raise InputError("The clients are too small to keep records back. Use --select random and --combine soft.")
        with tempfile.TemporaryDirectory() as spill:  # only the chosen parts are ever in memory together
            logits = []
            for client, (held, back) in enumerate(zip(clients, kept_back, strict=True)):
                network = training.fresh_network()
                seed = client_seed(training.seed, 0, client)
                self.train_client(training, network, list(compress(held, ~back)), self.recipe(), seed)
                torch.save(network.state_dict(), Path(spill, str(client)))
                if validation:
                    logits.append(read_logits(network, training.task, validation, training.device))
                if training.progress:
                    training.progress(client + 1, len(clients))
            chosen = self.choose([len(held) for held in clients], np.array(logits), labels, training.seed)
            parts = [training.fresh_network() for _ in chosen]
            for part, client in zip(parts, chosen, strict=True):
                part.load_state_dict(torch.load(Path(spill, str(client)), "cpu", weights_only=True))
        ensemble = Ensemble([merged(part) for part in parts], self.combine, len(training.task.classes.names)).eval()
        if validation:
            fit_rule(ensemble, torch.from_numpy(np.array(logits)[chosen]).float().transpose(0, 1), labels)
        if not self.distill:
            return Release(ensemble)
        student = training.factory.build(training.seed + 1)
        teacher = Target(ensemble, training.task, training.device)
        training.fit(student, answered(teacher, training.public, soft=True), self)
        return Release(student)

    def choose(self, sizes: list[int], logits: "Floats", labels: "Ints", seed: int) -> list[int]:
        """`logits` is clients by validation records by classes."""
        import numpy as np
        from scipy import special

        most = min(self.keep or len(sizes), len(sizes))
        if self.select in ("random", "size"):
            merit = np.array(sizes) if self.select == "size" else np.random.default_rng([seed, 4]).random(len(sizes))
            return [int(client) for client in np.argsort(-merit, kind="stable")[:most]]
        probabilities = special.softmax(logits, axis=2)

        def accuracy(clients: list[int]) -> float:
            return float((probabilities[clients].sum(axis=0).argmax(axis=1) == labels).mean())

        ranked = sorted(range(len(sizes)), key=lambda client: -accuracy([client]))
        if self.select == "validation":
            return ranked[:most]
        chosen = ranked[:1]
        while len(chosen) < most:  # Caruana et al. 2004: add whichever helps most, while any does
            others = (client for client in ranked if client not in chosen)
            best = max(others, key=lambda client: accuracy([*chosen, client]))
            if accuracy([*chosen, best]) <= accuracy(chosen):
                break
            chosen.append(best)
        return chosen


def fit_rule(ensemble: Any, logits: "Tensor", labels: "Ints") -> None:
    """Set the shares or the stacker from out-of-fold logits of records by parts by classes."""
    import torch
    from sklearn.linear_model import LogisticRegression

    from ppaudit.targets.ensemble import stacking_features

    if ensemble.rule == "weighted":
        right = (logits.argmax(dim=2) == torch.from_numpy(labels)[:, None]).float().mean(dim=0) + 1e-6
        ensemble.shares.copy_(right / right.sum())
    if ensemble.rule == "stacking":
        features = stacking_features(logits)
        centre = features.mean(dim=0)
        learner = LogisticRegression(C=0.1, max_iter=1000).fit((features - centre).numpy(), labels)
        rows = learner.classes_[-len(learner.coef_) :]  # of two classes, only the second has coefficients
        weight = ensemble.stacker.weight.data.zero_()
        bias = ensemble.stacker.bias.data.fill_(-30.0)
        bias[learner.classes_] = 0.0
        weight[rows] = torch.from_numpy(learner.coef_).float()
        bias[rows] = torch.from_numpy(learner.intercept_).float() - weight[rows] @ centre
