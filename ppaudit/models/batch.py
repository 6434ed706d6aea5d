"""Records as token ids, alone and in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import sparse

from ppaudit.runtime.arrays import IGNORED, Array, Ints


@dataclass(frozen=True, slots=True, repr=False)
class Example:
    ids: Ints
    types: Ints | None  # which text of a pair each token is from
    target: Array  # the task gives it meaning
    full_length: int  # before truncation
    site: str | None = None
    rest: tuple["Example", ...] = ()  # further windows of a long record
    predicts_next: bool = False
    padding: int = 0  # how many of the first ids are padding, where training put that before a record
    base_fit: float | None = None  # how the base fits it, where the task's loss is relative to that

    @property
    def windows(self) -> tuple["Example", ...]:
        return (self, *self.rest)

    @property
    def is_cut(self) -> bool:
        return self.full_length > len(self.ids)

    @property
    def content(self) -> list[bytes]:
        """Equal for examples that no model can tell apart."""
        return [window.ids.tobytes() + window.target.tobytes() for window in self.windows]

    @property
    def distinct_tokens(self) -> Ints:
        """Of those that get a gradient. A next-token loss gives none to the tokens past its last target."""
        end = np.flatnonzero(self.target != IGNORED).max(initial=-1) + 1 if self.predicts_next else None
        return np.unique(np.concatenate([self.ids[:end], *(w.distinct_tokens for w in self.rest)]))


Examples = Sequence[Example]


@dataclass(frozen=True)
class Batch:
    examples: Examples = field(repr=False)
    pad_id: int
    device: str = "cpu"
    pad_left: bool = False
    plain: bool = False  # call the model's own forward pass, with no packing and no skipped logits

    def padded(self, rows: Sequence[Array], filler: int) -> torch.Tensor:
        table = np.full((len(rows), max(map(len, rows))), filler, dtype=np.int64)
        for line, row in zip(table, rows, strict=True):
            start = len(line) - len(row) if self.pad_left else 0
            line[start : start + len(row)] = row
        return torch.from_numpy(table).to(self.device)

    def inputs(self) -> dict[str, torch.Tensor]:
        ids = [example.ids for example in self.examples]
        mask = self.padded([np.arange(len(each.ids)) >= each.padding for each in self.examples], 0)
        inputs = {"input_ids": self.padded(ids, self.pad_id), "attention_mask": mask}
        types = [example.types for example in self.examples if example.types is not None]
        if types:
            inputs["token_type_ids"] = self.padded(types, 0)
        return inputs

    def token_targets(self) -> torch.Tensor:
        return self.padded([example.target for example in self.examples], IGNORED)

    def targets(self) -> torch.Tensor:
        return torch.from_numpy(np.stack([example.target for example in self.examples])).to(self.device)


def at_rows(examples: Examples, rows: Iterable[int]) -> list[Example]:
    return [examples[row] for row in rows]


def all_windows(examples: Examples) -> list[Example]:
    return [window for example in examples for window in example.windows]


def tokens_in(examples: Examples) -> int:
    """In all of their windows."""
    return sum(len(window.ids) for window in all_windows(examples))


def by_length(examples: Examples, tokens: int) -> Iterator[list[int]]:
    """Positions of examples of like length, longest first, at most `tokens` a batch with padding."""
    order = sorted(range(len(examples)), key=lambda index: -len(examples[index].ids))
    start = 0
    while start < len(order):
        size = max(1, tokens // len(examples[order[start]].ids))
        yield order[start : start + size]
        start += size


def token_counts(examples: Examples, vocabulary: int) -> Ints:
    """In how many examples each token occurs."""
    return np.asarray(token_occurrences(examples, vocabulary).sum(axis=0), dtype=int)


def token_occurrences(examples: Examples, vocabulary: int) -> sparse.csr_array:
    """Examples by tokens, with 1 where one holds the other. Tokens past the vocabulary are left out."""
    distinct = [tokens[tokens < vocabulary] for tokens in (example.distinct_tokens for example in examples)]
    columns = np.concatenate([np.zeros(0, dtype=int), *distinct])
    starts = np.cumsum([0, *map(len, distinct)])
    return sparse.csr_array((np.ones(len(columns), dtype=np.float32), columns, starts), (len(examples), vocabulary))
