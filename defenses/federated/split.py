"""The exchange between the two parties of a split model, as a variant of the one loop."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.api.provider import Training
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.sgd import randomness_of
from ppaudit.models.batch import Example
from ppaudit.models.head import head_input, output_layer
from ppaudit.records.record import Record
from ppaudit.records.table import as_text, column_key, folded
from ppaudit.tasks.regression import as_numbers
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe

_FEWEST_HOLDERS = 5  # of a value that gets a weight
_MOST_VALUES = 100  # of such values in a column
_FEWEST_FOR_SPREAD = 16  # a batch of one has none, and would go without noise
_COLUMN_RATE = 100  # times the encoder's, since these weights start from nothing


@dataclass(frozen=True, repr=False)
class FurtherColumns:
    """They add to the logits. Each has a mean of 0, so the model without them answers as for an average record."""

    features: list[dict[str, Any]]
    values: Tensor  # records by features
    weight: Tensor

    @staticmethod
    def of(records: Sequence[Record], columns: Sequence[str], classes: int, device: str) -> "FurtherColumns":
        features = []
        table = []
        for column in columns:
            cells = [folded(as_text((record.cells or {}).get(column_key(column))).strip()) for record in records]
            if any(cells) and all(len(as_numbers(cell)) for cell in cells if cell):
                found: dict[str | None, Any] = {None: np.array([float(cell or "nan") for cell in cells])}
            else:
                common = (
                    value for value, count in Counter(cells).most_common(_MOST_VALUES) if count >= _FEWEST_HOLDERS
                )
                found = {value: (np.array(cells) == value).astype(float) for value in common if value}
            for value, figures in found.items():
                mean = float(np.nanmean(figures))
                scale = float(np.nanstd(figures)) or 1.0
                features.append({"column": column, "equals": value, "mean": mean, "scale": scale})
                table.append(np.nan_to_num((figures - mean) / scale))
        values = torch.tensor(np.array(table).reshape(len(table), len(records)).T, dtype=torch.float32, device=device)
        return FurtherColumns(features, values, torch.zeros(len(features), classes, device=device, requires_grad=True))

    def described(self, classes: Sequence[str]) -> dict[str, Any] | None:
        listed = [feature | {"weights": row} for feature, row in zip(self.features, self.weight.tolist(), strict=True)]
        return {"format_version": 1, "classes": list(classes), "features": listed} if listed else None


@dataclass(kw_only=True)
class SplitLoop(TrainingLoop):
    columns: FurtherColumns
    noises: tuple[float, float]  # on the activations and on the gradients
    randomness: Randomness
    received: Tensor  # by the texts' holder: the sum of each record's gradients
    _latest: dict[int, Tensor] = field(default_factory=dict)  # sent each way

    @staticmethod
    def of(training: Training, recipe: Recipe, columns: Sequence[str], noises: tuple[float, float]) -> "SplitLoop":
        """Once it has run."""
        network = training.fresh_network()
        examples = training.examples
        device = training.device
        layer = output_layer(network)
        further = FurtherColumns.of(
            training.records or [Record("")] * len(examples), columns, layer.out_features, device
        )
        own: dict[str, Any] = {"columns": further, "noises": noises, "randomness": randomness_of(training, 0)}
        own["received"] = torch.zeros(len(examples), layer.in_features)
        loop = SplitLoop(network, training.task, examples, recipe, training.seed, device, **own)
        loop.run(training.progress)
        return loop

    def batches(self) -> Iterator[Sequence[int]]:
        for self._rows in super().batches():
            yield self._rows

    @contextmanager
    def optimizing(self) -> Iterator[Any]:
        with super().optimizing() as optimizer:
            optimizer.add_param_group({"params": [self.columns.weight]})
            yield optimizer

    def _sent(self, vectors: Tensor, way: int) -> Tensor:
        """The noise is relative to how much the latest vectors differ. It gives no guarantee."""
        noise = self.noises[way]
        if not noise:
            return vectors
        latest = torch.cat([vectors, self._latest.get(way, vectors[:0])])[: max(len(vectors), _FEWEST_FOR_SPREAD)]
        self._latest[way] = latest
        deviations = latest - latest.mean(dim=0) if len(latest) > 1 else latest
        return self.randomness.noised(vectors, noise * float(deviations.square().mean().sqrt()))

    def step(self, optimizer: Any, examples: Sequence[Example]) -> float:
        batch = self.task.batch(examples, self.device)
        rows = list(self._rows)
        optimizer.zero_grad()
        optimizer.param_groups[-1]["lr"] = min(_COLUMN_RATE * optimizer.param_groups[0]["lr"], 0.1)
        activations = head_input(self.network, batch)

        sent = self._sent(activations.detach(), 0).requires_grad_()
        logits = output_layer(self.network)(sent) + self.columns.values[rows] @ self.columns.weight
        loss = torch.nn.functional.cross_entropy(logits, batch.targets())
        loss.backward()
        assert sent.grad is not None
        returned = self._sent(sent.grad * len(rows), 1)

        self.received[rows] += returned.cpu()
        if activations.requires_grad:
            activations.backward(returned / len(rows))
        optimizer.step()
        return float(loss.detach())
