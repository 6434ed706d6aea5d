"""Encoders that were tuned on pairs with scores, so that a pair's cosine comes near its score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ppaudit.models.batch import Batch
from ppaudit.records.reading import rows_named
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.embedding import SCORES, Embedding
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.regression import as_numbers
from ppaudit.tasks.task import Records, as_floats, as_vectors


def _score(record: Record) -> Floats:
    label = record.label
    return as_numbers(float(label) if isinstance(label, bool) else label)


def have_scores(records: Records) -> bool:
    """Where all are the same, they only say that every pair belongs together."""
    scores = [tuple(_score(record)) for record in records]
    return len(set(scores)) > 1 and sum(len(score) == 1 for score in scores) > len(scores) / 2


class Similarity(Embedding):
    name = "similarity"
    layout = replace(Embedding.layout, extra=SCORES)
    headline_metric = "correlation"
    couples_records = False

    def with_targets(self, records: Records) -> list[Record]:
        faulty = [record.row for record in records if len(_score(record)) != 1 or abs(_score(record)[0]) > 1]
        if faulty:
            raise InputError(f"{rows_named(faulty)}: the score isn't between -1 and 1. Scale it as training did.")
        return list(records)

    def label_of_tokens(self, record: Record) -> Any:
        if len(_score(record)) != 1:
            raise InputError("has no score as its 'label'.")
        return record.label

    def texts(self, record: Record) -> Sequence[str]:
        return record.parts

    def _scores(self, record: Record) -> Sequence[float]:
        return _score(record).tolist() or [0.0]

    def _products(self, network: Any, batch: Batch) -> Tensor:
        vectors, _ = self._vectors(network, batch)
        return vectors[:, 0] * vectors[:, 1]

    def losses(self, network: Any, batch: Batch) -> Tensor:
        return (self._products(network, batch).sum(dim=1) - batch.targets()[:, 1]).square()

    def read(self, network: Any, batch: Batch) -> Outputs:
        products = self._products(network, batch)
        stats = np.column_stack([as_floats(products.sum(dim=1)), as_floats(batch.targets()[:, 1])])
        squared = np.diff(stats, axis=1)[:, 0] ** 2
        return Outputs(-(squared**0.25), squared, stats, outputs=stats, embedding=as_vectors(products))

    def among_all(self, outputs: Outputs) -> Outputs:
        return outputs

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        spreads = utility_stats.std(axis=0).prod()
        return {self.headline_metric: float(np.cov(utility_stats.T, ddof=0)[0, 1] / spreads) if spreads else 0.0}
