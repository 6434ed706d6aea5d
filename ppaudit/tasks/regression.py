"""A number, or a few, for each text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ppaudit.models.batch import Batch, Examples
from ppaudit.models.head import head_forward
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Layout, rows_named
from ppaudit.records.record import Record
from ppaudit.records.table import as_text
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Task, as_floats, as_vectors


def as_numbers(cell: Any) -> Floats:
    """Empty where the cell isn't a finite number or a list of them."""
    try:
        values = np.array([float(as_text(item)) for item in (cell if isinstance(cell, list) else [cell])])
    except ValueError:
        return np.zeros(0)
    return values.astype(np.float32) if (np.abs(values) < 1e18).all() else np.zeros(0)


class Regression(Task):
    name = "regression"
    auto_class = "AutoModelForSequenceClassification"
    layout = Layout(labels=(*Layout.labels, "score", "value", "rating"), numeric_labels=True)
    headline_metric = "r2"
    problem_type = "regression"

    @classmethod
    def classes_for(cls, records: Sequence[Record]) -> Classes:
        return Classes(tuple(f"LABEL_{index}" for index in range(max(1, len(as_numbers(records[0].label))))))

    def with_targets(self, records: Sequence[Record]) -> list[Record]:
        converted = [replace(record, label=as_numbers(record.label)) for record in records]
        size = len(self.classes.names)
        faulty = [record.row for record in converted if len(record.label) != size]
        if faulty:
            wanted = "a number with a decimal point" if size == 1 else f"a list of {size} numbers"
            remedy = "For two named classes on one logit, pass --task binary and --labels."
            raise InputError(f"{rows_named(faulty)}: the label isn't {wanted}, as regression needs. {remedy}")
        return converted

    def losses(self, network: Any, batch: Batch) -> torch.Tensor:
        return (head_forward(network, batch)[0].float() - batch.targets()).square().mean(dim=1)

    def read(self, network: Any, batch: Batch) -> Outputs:
        predicted, embedding = head_forward(network, batch)
        truth = as_floats(batch.targets())
        errors = as_floats(predicted) - truth
        squared = (errors**2).mean(axis=1)
        margin = -(squared**0.25)  # the square root of a normal error's size is itself nearly normal
        stats = self.stats_of_outputs(predicted, batch.examples)
        answer = np.column_stack([errors.mean(axis=1), truth.mean(axis=1)])
        return Outputs(margin, squared, stats, outputs=answer, embedding=as_vectors(embedding))

    def stats_of_outputs(self, outputs: torch.Tensor, examples: Examples) -> Floats:
        truth = np.array([example.target for example in examples], dtype=float)
        return np.column_stack([((as_floats(outputs) - truth) ** 2).mean(axis=1), truth])

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        return {"r2": float(1 - utility_stats[:, 0].mean() / max(utility_stats[:, 1:].var(axis=0).mean(), 1e-12))}

    def baseline(self, members: Floats, evaluated: Floats) -> dict[str, float]:
        squared = ((evaluated[:, 1:] - members[:, 1:].mean(axis=0)) ** 2).mean(axis=1)
        return self.utility(np.column_stack([squared, evaluated[:, 1:]]))

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        return Record(" ".join(words), label=generator.normal(size=len(self.classes.names)).astype(np.float32))
