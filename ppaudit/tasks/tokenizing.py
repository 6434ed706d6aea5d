"""From texts to windows of token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppaudit.runtime.arrays import Ints
from ppaudit.runtime.errors import InputError

_CHUNK = 500  # bounds the tokenizer's memory


@dataclass(frozen=True, slots=True, repr=False)
class Window:
    ids: Ints
    types: Ints | None
    full_length: int  # of the whole record
    kept: Ints  # the positions of these tokens in the whole record
    whole: Any  # the tokenizer's account of the whole record

    def _of_whole(self, name: str) -> list[Any]:
        if self.whole is None:
            raise InputError("This needs a tokenizer that gives offsets. Save it with a tokenizer.json.")
        values = getattr(self.whole, name)
        return [values[position] for position in self.kept]

    @property
    def parts(self) -> Ints:
        """Which text each token is from; -1 for a special token."""
        return np.array([-1 if part is None else part for part in self._of_whole("sequence_ids")])

    @property
    def words(self) -> list[int | None]:
        return self._of_whole("word_ids")

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return self._of_whole("offsets")


def windows_of(
    inputs: Sequence[Sequence[Any]], tokenizer: Any, max_length: int, stride: int | None = None, **settings: Any
) -> Iterator[list[Window]]:
    """For each input (one text or two): what truncation keeps, or with a stride, windows over its last text."""
    for start in range(0, len(inputs), _CHUNK):
        chunk = inputs[start : start + _CHUNK]
        columns = [list(column) for column in zip(*chunk, strict=True)]
        found = tokenizer(*columns, truncation=False, return_attention_mask=False, verbose=False, **settings)
        for index, parts in enumerate(chunk):
            ids = np.array(found["input_ids"][index] or [tokenizer.unk_token_id or 0], dtype=np.int32)
            types = np.array(found["token_type_ids"][index], dtype=np.int8) if "token_type_ids" in found else None
            whole = Window(ids, types, len(ids), np.arange(len(ids)), found.encodings and found.encodings[index])
            if len(ids) <= max_length:
                yield [whole]
            elif stride is None:
                yield [_truncated(whole, parts, tokenizer, max_length, **settings)]
            else:
                yield [_part(whole, kept) for kept in _sliding(whole.parts, max_length, stride)]


def _part(whole: Window, kept: Ints) -> Window:
    return replace(whole, ids=whole.ids[kept], types=None if whole.types is None else whole.types[kept], kept=kept)


def _truncated(whole: Window, parts: Sequence[Any], tokenizer: Any, max_length: int, **settings: Any) -> Window:
    """Cut as the tokenizer cuts, since training did."""
    cut = tokenizer(*([part] for part in parts), truncation=True, max_length=max_length, **settings)
    if whole.whole is None:
        types = np.array(cut["token_type_ids"][0], dtype=np.int8) if "token_type_ids" in cut else None
        ids = np.array(cut["input_ids"][0], dtype=np.int32)
        return Window(ids, types, whole.full_length, np.arange(len(ids)), None)
    owners = whole.parts
    remaining = cut.encodings[0].sequence_ids
    kept = [np.flatnonzero(owners == -1)]
    for part in range(len(parts)):
        places = np.flatnonzero(owners == part)
        count = remaining.count(part)
        kept.append(places[len(places) - count :] if tokenizer.truncation_side == "left" else places[:count])
    return _part(whole, np.sort(np.concatenate(kept)))


def _sliding(owners: Ints, max_length: int, stride: int) -> Iterator[Ints]:
    """Special tokens, and the first text of a pair up to a third of the window, stand in every window."""
    last = owners.max()
    body = np.flatnonzero(owners == last)
    first_text = np.flatnonzero((owners >= 0) & (owners < last))
    fixed = np.concatenate([np.flatnonzero(owners == -1), first_text[: max_length // 3]])
    size = max(max_length - len(fixed), 1)
    overlap = min(stride, size - 1)
    for start in range(0, max(len(body) - overlap, 1), size - overlap):
        yield np.sort(np.concatenate([fixed, body[start : start + size]]))
