"""Any number of labels for each text, such as diagnosis codes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special

from ppaudit.models.batch import Batch, Examples
from ppaudit.models.head import head_forward
from ppaudit.records.labels import Classes, classes_in
from ppaudit.records.reading import Layout
from ppaudit.records.record import Record
from ppaudit.records.table import as_text
from ppaudit.runtime.arrays import Floats
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Task, as_floats, as_vectors, margin_of_loss


def listed(cell: Any, names: Sequence[str] = ()) -> list[Any]:
    """The labels in a cell: a list, or text such as `a;b`, `a|b`, `a,b` or `['a', 'b']`."""
    if isinstance(cell, list):
        return [item if isinstance(item, str | int | float | tuple) else str(item) for item in cell]
    text = as_text(cell).strip()
    if text in names:
        return [text]
    if text.startswith("[") and text.endswith("]"):
        quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"", text)
        return [single or double for single, double in quoted] or text[1:-1].replace(",", " ").split()
    separator = next((mark for mark in "|;" if mark in text), ",")
    return [item.strip() for item in text.split(separator) if item.strip()]


def _indicator_rows(lists: Sequence[list[Any]]) -> Floats | None:
    """The labels as a table, if every record has one 0 or 1 for each class."""
    cells = [[as_text(item).lower().removesuffix(".0") for item in items] for items in lists]
    only_flags = {cell for row in cells for cell in row} <= {"0", "1", "false", "true"}
    if len({len(row) for row in cells}) != 1 or len(cells[0]) < 2 or not only_flags:
        return None
    return np.isin(cells, ["1", "true"]).astype(np.float32)


class MultiLabel(Task):
    name = "multi-label"
    auto_class = "AutoModelForSequenceClassification"
    layout = Layout(labels=(*Layout.labels, "codes", "tags"), blank_labels=True)
    headline_metric = "micro_f1"
    problem_type = "multi_label_classification"

    @classmethod
    def classes_for(cls, records: Sequence[Record]) -> Classes:
        lists = [listed(record.label) for record in records]
        table = _indicator_rows(lists)
        if table is not None:
            return Classes(tuple(f"LABEL_{index}" for index in range(table.shape[1])))
        return classes_in(item for items in lists for item in items)

    def with_targets(self, records: Sequence[Record]) -> list[Record]:
        lists = [listed(record.label, self.classes.names) for record in records]
        table = _indicator_rows(lists)
        if table is None or table.shape[1] != len(self.classes.names):
            table = np.zeros((len(records), len(self.classes.names)), dtype=np.float32)
            for row, ids in zip(table, self.label_ids(records, lists, "a label"), strict=True):
                row[ids] = 1
        return [replace(record, label=row) for record, row in zip(records, table, strict=True)]

    def losses(self, network: Any, batch: Batch) -> torch.Tensor:
        logits = head_forward(network, batch)[0].float()
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.targets(), reduction="none").mean(1)

    def logits(self, network: Any, batch: Batch) -> Floats:
        return as_floats(head_forward(network, batch)[0])

    def classes_of(self, record: Record) -> Sequence[int]:
        return np.flatnonzero(record.label).tolist()

    def read(self, network: Any, batch: Batch) -> Outputs:
        logits, embedding = head_forward(network, batch)
        truth = as_floats(batch.targets()) > 0
        predicted = as_floats(logits) > 0
        margins = np.where(truth, 1, -1) * as_floats(logits)
        loss = -special.log_expit(margins).sum(axis=1)
        stats = self.stats_of_outputs(logits, batch.examples)
        correct = (truth == predicted).mean(axis=1)
        answer = np.column_stack([margins.min(axis=1), truth.sum(axis=1)])
        return Outputs(margin_of_loss(loss), loss, stats, correct, outputs=answer, embedding=as_vectors(embedding))

    def stats_of_outputs(self, outputs: torch.Tensor, examples: Examples) -> Floats:
        """3 is a hit, 2 a miss and 1 a false alarm."""
        truth = np.array([example.target > 0 for example in examples])
        return np.asarray(2 * truth + (as_floats(outputs) > 0), dtype=np.float16)

    @property
    def recalled_classes(self) -> Sequence[str]:
        return self.classes.names

    def found_by_class(self, utility_stats: Floats) -> dict[str, tuple[int, int]]:
        return self.classes.counted((utility_stats == 3).sum(axis=0), (utility_stats >= 2).sum(axis=0))

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        hits = (utility_stats == 3).sum(axis=0)
        mentions = hits + (utility_stats > 0).sum(axis=0)
        by_label = 2 * hits[mentions > 0] / mentions[mentions > 0]
        micro = 2 * hits.sum() / max(mentions.sum(), 1)
        return {"micro_f1": float(micro), "macro_f1": float(by_label.sum() / max(len(by_label), 1))}

    def baseline(self, members: Floats, evaluated: Floats) -> dict[str, float]:
        return self.utility(2.0 * (evaluated >= 2) + ((members >= 2).mean(axis=0) > 0.5))

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        size = len(self.classes.names)
        return Record(" ".join(words), label=(np.arange(size) == generator.integers(size)).astype(np.float32))
