"""One class for each text or pair of texts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from scipy import special

from ppaudit.models.batch import Batch, Example
from ppaudit.models.head import head_forward
from ppaudit.records.labels import NOT_AGREED, Classes, classes_in
from ppaudit.records.reading import rows_named
from ppaudit.records.record import Record
from ppaudit.records.table import as_text
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Task, as_floats, as_vectors


def margins(logits: Floats, labels: Ints) -> Floats:
    """log p/(1-p) of each label. Unlike a cross-entropy, it still ranks records once p rounds to 1."""
    rows = np.arange(len(labels))
    others = logits.copy()
    others[rows, labels] = -np.inf
    return np.asarray(logits[rows, labels] - special.logsumexp(others, axis=1))


def modified_entropy(logits: Floats, labels: Ints) -> Floats:
    """Song and Mittal 2021: -(1 - p_y) log p_y - sum over the other classes of p_i log(1 - p_i)."""
    rows = np.arange(len(labels))
    top = logits.argmax(axis=1)
    log_p = special.log_softmax(logits, axis=1)
    log_rest = np.log1p(-np.minimum(np.exp(log_p), 0.5))
    # Only the top class can be near 1, where both logarithms need the margin to stay exact.
    top_margin = margins(logits, top)
    log_p[rows, top] = special.log_expit(top_margin)
    log_rest[rows, top] = special.log_expit(-top_margin)
    terms = np.exp(log_p) * log_rest
    terms[rows, labels] = np.exp(log_rest[rows, labels]) * log_p[rows, labels]
    return np.asarray(-terms.sum(axis=1))


def class_outputs(logits: Floats, labels: Ints) -> Outputs:
    margin = margins(logits, labels)
    predicted = logits.argmax(axis=1)
    stats = np.column_stack([labels, predicted]).astype(float)
    correct = (predicted == labels).astype(float)
    top_three = -np.sort(-special.log_softmax(logits, axis=1), axis=1)[:, :3]
    return Outputs(margin, -special.log_expit(margin), stats, correct, modified_entropy(logits, labels), top_three)


def _single_labels(records: Sequence[Record]) -> list[Any]:
    """Labelling tools write even one label as a list."""
    labels = [r.label[0] if isinstance(r.label, list) and len(r.label) == 1 else r.label for r in records]
    several = [r.row for r, label in zip(records, labels, strict=True) if isinstance(label, list | dict)]
    if several:
        remedy = "If it gives several, pass --task multi-label."
        raise InputError(f"{rows_named(several)}: the label is a list, but the model gives one class. {remedy}")
    return labels


class Classification(Task):
    name = "classification"
    auto_class = "AutoModelForSequenceClassification"
    headline_metric = "accuracy"

    @classmethod
    def classes_for(cls, records: Sequence[Record]) -> Classes:
        return classes_in(_single_labels([record for record in records if record.label != []]))

    def labelled(self, records: Sequence[Record]) -> Sequence[Record]:
        none = ["", *(mark for mark in NOT_AGREED if not self.classes.ids([mark]))]
        return [record for record in records if as_text(record.label).strip() not in none]

    def with_targets(self, records: Sequence[Record]) -> list[Record]:
        ids = self.label_ids(records, [[label] for label in _single_labels(records)], "the label")
        return [replace(record, label=label) for record, (label,) in zip(records, ids, strict=True)]

    def label_of_tokens(self, record: Record) -> Any:
        """Beside token ids, a number is a class's id, even where the classes are named by numbers."""
        label = record.label[0] if isinstance(record.label, list) and len(record.label) == 1 else record.label
        number = as_text(int(label) if isinstance(label, bool) else label)
        if number.isdecimal() and int(number) < len(self.classes.names):
            return int(number)
        return super().label_of_tokens(record)

    def classes_of(self, record: Record) -> Sequence[int]:
        return [record.label]

    def class_logits(self, head_output: torch.Tensor) -> torch.Tensor:
        return head_output

    def losses(self, network: Any, batch: Batch) -> torch.Tensor:
        logits = self.class_logits(head_forward(network, batch)[0]).float()
        return torch.nn.functional.cross_entropy(logits, batch.targets(), reduction="none")

    def logits(self, network: Any, batch: Batch) -> Floats:
        return as_floats(self.class_logits(head_forward(network, batch)[0]))

    def read(self, network: Any, batch: Batch) -> Outputs:
        head_output, embedding = head_forward(network, batch)
        outputs = class_outputs(as_floats(self.class_logits(head_output)), self.class_ids(batch.examples))
        return replace(outputs, embedding=as_vectors(embedding))

    def stats_of_outputs(self, outputs: torch.Tensor, examples: Sequence[Example]) -> Floats:
        return class_outputs(as_floats(self.class_logits(outputs)), self.class_ids(examples)).utility_stats

    @property
    def recalled_classes(self) -> Sequence[str]:
        return self.classes.names

    def found_by_class(self, utility_stats: Floats) -> dict[str, tuple[int, int]]:
        labels, predicted = utility_stats.astype(int).T
        size = len(self.classes.names)
        return self.classes.counted(
            np.bincount(labels[labels == predicted], minlength=size), np.bincount(labels, minlength=size)
        )

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        labels, predicted = utility_stats.astype(int).T
        size = len(self.classes.names)
        hits = np.bincount(labels[labels == predicted], minlength=size)
        mentions = np.bincount(labels, minlength=size) + np.bincount(predicted, minlength=size)
        by_class = 2 * hits[mentions > 0] / mentions[mentions > 0]
        return {"accuracy": float(hits.sum() / len(labels)), "macro_f1": float(by_class.mean())}

    def baseline(self, members: Floats, evaluated: Floats) -> dict[str, float]:
        majority = np.bincount(members[:, 0].astype(int)).argmax()
        return self.utility(np.column_stack([evaluated[:, 0], np.full(len(evaluated), majority)]))

    def class_ids(self, examples: Sequence[Example]) -> Ints:
        return np.array([example.target for example in examples])

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        return Record(" ".join(words), label=int(generator.integers(len(self.classes.names))))


class Binary(Classification):
    """Two classes from one logit."""

    name = "binary"

    @classmethod
    def of(cls, config: Any, tokenizer: Any, classes: Classes) -> Self:
        if config.num_labels != 1 or len(classes.names) > 2:
            raise InputError("--task binary: is for one logit and two classes. Use classification.")
        return super().of(config, tokenizer, classes if len(classes.names) == 2 else Classes(("LABEL_0", "LABEL_1")))

    @classmethod
    def head_settings(cls, classes: Classes) -> dict[str, Any]:
        return super().head_settings(Classes(classes.names[1:]))

    def class_logits(self, head_output: torch.Tensor) -> torch.Tensor:
        return torch.cat([torch.zeros_like(head_output), head_output], dim=1)
