"""Caption retrieval: a text's projection is ranked against given feature vectors, such as those of images.

With s the cosine, the loss of a text x and its vector y is the pairwise ranking loss, over the rest of the batch:

    Σₖ max(0, margin - s(x, y) + s(xₖ, y)) + Σₖ max(0, margin - s(x, y) + s(x, yₖ))
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.batch import Batch, Example
from ppaudit.models.head import head_forward
from ppaudit.records.joins import VECTOR_COLUMNS
from ppaudit.records.labels import MAX_CLASSES, Classes
from ppaudit.records.reading import Layout, rows_named
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.embedding import SAME_VECTOR, Embedding, ranked
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.regression import as_numbers
from ppaudit.tasks.task import Records, Task

MARGIN = 0.2


def _vector(cell: Any) -> Floats:
    """A spreadsheet's cell holds it as JSON, or as numpy prints it. Decimal commas would double its length."""
    if isinstance(cell, str) and re.search(r"\d,\d", cell) and re.search(r"\d[\s;]+-?\d", cell):
        cell = cell.replace(",", ".")
    return as_numbers(re.findall(r"[^\s,;\[\]()]+", cell) if isinstance(cell, str) else cell)


class Retrieval(Embedding):
    """The projection is an ordinary head with one output for each feature."""

    name = "retrieval"
    auto_class = "AutoModelForSequenceClassification"
    layout = Layout(texts=("text", "caption", *Layout.texts[1:]), pairs=(), labels=VECTOR_COLUMNS)
    base_is_reference = False
    problem_type = "regression"

    @classmethod
    def classes_for(cls, records: Records) -> Classes:
        size = len(_vector(records[0].label))
        if not 1 < size <= MAX_CLASSES:
            raise InputError(f"row {records[0].row}: has no vector of 2 to {MAX_CLASSES:,} numbers. See --vectors.")
        return Classes(tuple(f"LABEL_{index}" for index in range(size)))

    def with_targets(self, records: Records) -> list[Record]:
        converted = [replace(record, label=_vector(record.label)) for record in records]
        size = len(self.classes.names)
        faulty = [record.row for record in converted if len(record.label) != size or not record.label.any()]
        if faulty:
            raise InputError(f"{rows_named(faulty)}: the vector isn't {size:,} finite numbers, or is all zeros.")
        return converted

    def texts(self, record: Record) -> Sequence[str]:
        return record.parts

    def encode_texts(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> list[Example]:
        return Task.encode_texts(self, records, tokenizer, max_length, None)

    def of_tokens(self, record: Record, tokenizer: Any, max_length: int) -> Example:
        return Task.of_tokens(self, record, tokenizer, max_length)

    def longest_input(self, example: Example) -> int:
        return example.full_length

    def _vectors(self, network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        both = torch.stack([head_forward(network, batch)[0].float(), batch.targets()], dim=1)
        return torch.nn.functional.normalize(both, dim=2), torch.ones_like(both[..., 0], dtype=torch.bool)

    def losses(self, network: Any, batch: Batch) -> Tensor:
        """Another caption of the same image is no rival."""
        texts, given = self._vectors(network, batch)[0].unbind(dim=1)
        with torch.autocast(texts.device.type, enabled=False):
            scores = texts @ given.T
            rivals = given @ given.T <= SAME_VECTOR
        shortfall = MARGIN - scores.diagonal()[:, None]
        return (((shortfall + scores).relu() + (shortfall + scores.T).relu()) * rivals).sum(dim=1)

    def among_all(self, outputs: Outputs) -> Outputs:
        forward = super().among_all(outputs)
        (margin, rank, _) = ranked(outputs.utility_stats, backwards=True)
        both = np.column_stack([forward.utility_stats, rank])
        return replace(forward, margin=(forward.margin + margin) / 2, utility_stats=both)

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        """First of the vector for a text, then of the text for a vector."""
        ways = zip(("recall", "caption_recall"), utility_stats.T, strict=True)
        return {f"{way}_at_{top}": float((ranks < top).mean()) for way, ranks in ways for top in (1, 5, 10)}

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        return Record(" ".join(words), label=generator.normal(size=len(self.classes.names)).astype(np.float32))
