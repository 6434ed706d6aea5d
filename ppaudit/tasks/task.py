"""The interface that every kind of model stands behind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch

from ppaudit.models.batch import Batch, Example, Examples
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Layout, rows_named
from ppaudit.records.record import Record, Tokens
from ppaudit.runtime.arrays import IGNORED, Array, Floats, Ints
from ppaudit.runtime.errors import InputError, errors_of
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.tokenizing import Window, windows_of

Records = Sequence[Record]


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[str]
    auto_class: ClassVar[str]  # in transformers
    layout: ClassVar[Layout] = Layout()
    headline_metric: ClassVar[str]
    base_is_reference: ClassVar[bool] = False  # the untouched base can do this task
    recalls: ClassVar[str] = ""  # what `recall_probe` asks for
    batch_tokens: ClassVar[int] = 2048
    predicts_next: ClassVar[bool] = False  # so an input's last token gets no gradient
    draws_at_random: ClassVar[bool] = False  # for its training loss
    reads_words: ClassVar[bool] = False  # so `texts` gives lists of words
    labels_tokens: ClassVar[bool] = False  # so its utility_stats are counts, which add up over a record's windows
    couples_records: ClassVar[bool] = False  # a record's loss depends on the rest of its batch
    has_several_rows: ClassVar[bool] = False  # a record is several rows of a batch
    labels_are_text: ClassVar[bool] = False  # they are a decoder's tokens
    problem_type: ClassVar[str] = ""  # in the config, where the number of outputs doesn't tell it

    classes: Classes
    pad_id: int
    pad_left: bool = False
    # Training padded records on the left to this length. It stays out of the digest by which `protect` resumes a run.
    padded_to: int = field(default=0, compare=False, kw_only=True)

    @classmethod
    def of(cls, config: Any, tokenizer: Any, classes: Classes) -> Self:
        # The config's id comes first, since that is the one by which a decoder finds its last token.
        ids = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id)
        pad_id = next((int(number) for number in ids if number is not None), 0)
        return cls(classes, pad_id, pad_left=config.model_type == "xlnet")

    @classmethod
    def classes_for(cls, records: Records) -> Classes:
        """The outputs of a model that is yet to be trained on these records."""
        return Classes(())

    @classmethod
    def head_settings(cls, classes: Classes) -> dict[str, Any]:
        """What the config of such a model says about its head."""
        names = dict(enumerate(classes.names))
        settings = {"id2label": names, "label2id": {name: index for index, name in names.items()}} if names else {}
        return settings | ({"problem_type": cls.problem_type} if cls.problem_type else {})

    def batch(self, examples: Sequence[Example], device: str = "cpu", *, plain: bool = False) -> Batch:
        return Batch(examples, self.pad_id, device, self.pad_left, plain)

    def labelled(self, records: Records) -> Records:
        """Without those whose label says that none was agreed, which training skips."""
        return records

    def reading(self, record: Record) -> str | None:
        """How such a record becomes tokens and targets, where there is a choice."""
        return f"padding on the left to {self.padded_to} tokens" if self.padded_to else None

    def with_targets(self, records: Records) -> list[Record]:
        """The records with labels in the task's own form, or an error that names the rows at fault."""
        return list(records)

    def classes_of(self, record: Record) -> Sequence[int]:
        """Of a record with its target."""
        return ()

    def label_ids(self, records: Records, lists: Sequence[Sequence[Any]], noun: str) -> list[list[int]]:
        """Each record's list of labels as the ids of their classes."""
        ids = self.classes.ids(label for labels in lists for label in labels)
        unknown = [record.row for record, labels in zip(records, lists, strict=True) if set(labels) - ids.keys()]
        if unknown:
            raise InputError(f"{rows_named(unknown)}: {noun} isn't a class of the model. {self.classes.remedy()}")
        return [[ids[label] for label in labels] for labels in lists]

    def encode(self, records: Records, tokenizer: Any, max_length: int, stride: int | None = None) -> list[Example]:
        texts = [record for record in records if not record.tokens]
        encoded = iter(self.encode_texts(texts, tokenizer, max_length, stride) if texts else ())
        examples = []
        for record in records:
            with errors_of(f"row {record.row}"):
                examples.append(self.of_tokens(record, tokenizer, max_length) if record.tokens else next(encoded))
        return examples

    def of_tokens(self, record: Record, tokenizer: Any, max_length: int) -> Example:
        """A record that its file has as token ids."""
        tokens = record.tokens[0]
        target = self.target_of_tokens(record, tokens, tokenizer)
        if self.labels_tokens and not self.labels_are_text and len(target) > max_length:
            target = target[:max_length].copy()
            if self.predicts_next:
                target[-1] = IGNORED
        types = None if tokens.types is None else tokens.types[:max_length]
        ids = tokens.ids[:max_length]
        return Example(ids, types, target, len(tokens.ids), record.site, (), self.predicts_next, tokens.padding)

    def target_of_tokens(self, record: Record, tokens: Tokens, tokenizer: Any) -> Array:
        return np.asarray(record.label)

    def label_of_tokens(self, record: Record) -> Any:
        """In the form that `with_targets` gives."""
        if not self.layout.labels:
            return record.label
        labels = record.tokens[0].labels
        label = record.label if labels is None else labels.tolist()
        if label is None:
            raise InputError("has no 'labels'.")
        return self.with_targets([replace(record, label=label)])[0].label

    def with_base_fit(self, examples: Examples, read_base: Callable[[Examples], Outputs]) -> list[Example]:
        """With what the loss needs to know of the base."""
        return list(examples)

    def encode_texts(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> list[Example]:
        if stride is not None and stride > max_length // 2:
            raise InputError(f"--stride {stride}: is over half of the {max_length} tokens that the model reads.")
        examples = []
        for record, windows in zip(records, self.windows(records, tokenizer, max_length, stride), strict=True):
            first, *rest = (self._example(record, window) for window in windows)
            examples.append(replace(first, rest=tuple(rest)) if rest else first)
        return examples

    def _example(self, record: Record, window: Window) -> Example:
        ids = window.ids
        types = window.types
        target = self.target(record, window)
        padding = max(self.padded_to - len(ids), 0)
        if padding:
            ids = np.pad(ids, (padding, 0), constant_values=self.pad_id)
            types = None if types is None else np.pad(types, (padding, 0))
        if padding and self.labels_tokens:
            target = np.pad(target, (padding, 0), constant_values=IGNORED)
        return Example(ids, types, target, window.full_length + padding, record.site, (), self.predicts_next, padding)

    def windows(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> Iterator[list[Window]]:
        settings = {"is_split_into_words": True} if self.reads_words else {}
        return windows_of([self.texts(record) for record in records], tokenizer, max_length, stride, **settings)

    def texts(self, record: Record) -> Sequence[Any]:
        """What the tokenizer is given: one text or two."""
        return record.parts

    def other_readings(self, records: Records, tokenizer: Any, max_length: int) -> dict[str, list[Example]]:
        """Other parts of the records that training may have scored, apart from the length."""
        return {}

    def scores_any_token(self, example: Example) -> bool:
        return any(not window.target.ndim or (window.target != IGNORED).any() for window in example.windows)

    def target(self, record: Record, window: Window) -> Array:
        return np.asarray(0 if record.label is None else record.label)

    @abstractmethod
    def losses(self, network: Any, batch: Batch) -> torch.Tensor:
        """One training loss a record, which doesn't depend on the rest of the batch unless `couples_records`."""

    def loss_weights(self, examples: Sequence[Example]) -> torch.Tensor:
        """Each one's share of a batch's loss. transformers takes the mean over tokens, so long records count more."""
        counts = [max((example.target != IGNORED).sum(), 1) if self.labels_tokens else 1 for example in examples]
        return torch.tensor(counts) / sum(counts)

    def expected_losses(self, network: Any, batch: Batch) -> Iterator[torch.Tensor]:
        """Parts of the training loss, with no chance in them, whose gradients add up to about its own."""
        yield self.losses(network, batch)

    @abstractmethod
    def read(self, network: Any, batch: Batch) -> Outputs: ...

    def among_all(self, outputs: Outputs) -> Outputs:
        """What can only be said once every record is read."""
        return outputs

    def longest_input(self, example: Example) -> int:
        """The positions that it would take if it weren't cut."""
        return example.full_length

    def stats_of_windows(self, utility_stats: Floats, starts: Ints) -> Floats:
        """Each record's statistics from those of its windows, which begin at `starts`."""
        return np.add.reduceat(utility_stats, starts) if self.labels_tokens else utility_stats[starts]

    @abstractmethod
    def utility(self, utility_stats: Floats) -> dict[str, float]: ...

    def stats_of_outputs(self, outputs: torch.Tensor, examples: Examples) -> Floats:
        """The `utility_stats` from what a head gave: a row for each example or, from a tagger, for each word."""
        raise NotImplementedError

    @property
    def recalled_classes(self) -> Sequence[str]:
        """The names that `found_by_class` gives."""
        return ()

    def found_by_class(self, utility_stats: Floats) -> dict[str, tuple[int, int]]:
        """For each class or type of entity: how many of them the model found, and how many there are."""
        return {}

    def quality(self, utility: Mapping[str, float]) -> float:
        """The headline figure, turned so that higher is better."""
        return utility[self.headline_metric]

    def baseline(self, members: Floats, evaluated: Floats) -> dict[str, float]:
        """The utility of always giving the members' commonest answer, where that has a meaning."""
        return {}

    def class_ids(self, examples: Sequence[Example]) -> Ints | None:
        """Each record's one class, where records have one."""
        return None

    def rewritten(self, record: Record, part: int, start: int, end: int, new: str) -> Record | None:
        """The record with these characters of one text replaced; None where its target wouldn't survive that."""
        return record.rewritten(part, start, end, new)

    def recall_probe(self, record: Record, secret: tuple[int, int], tokenizer: Any, max_length: int) -> Example | None:
        """An example that is wholly correct only if the model writes out a hidden part of the record."""
        return None

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        """A record of these random words with a random target, in the task's own form."""
        return Record(" ".join(words))


def as_floats(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def as_vectors(states: torch.Tensor) -> Floats:
    """A copy, since a view would keep every token's states in memory."""
    return states.float().cpu().numpy().copy()


def margin_of_loss(loss: Floats) -> Floats:
    """log p/(1-p) for p = exp(-loss)."""
    loss = np.maximum(loss, 1e-300)
    return np.asarray(-loss - np.log(-np.expm1(-loss)))


def mean_vector(states: torch.Tensor, attention_mask: torch.Tensor) -> Floats:
    """A vector for the whole record, where the head reads no single token."""
    real = attention_mask[..., None].to(states.dtype)
    return as_vectors((states * real).sum(dim=1) / real.sum(dim=1))
