"""Finding traces of records in any file: a stretch of text, token ids, people's ids, or a value for each."""

import gzip
import html
import io
import json
import pickletools
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ppaudit.records.formats import read_table
from ppaudit.records.overlap import words
from ppaudit.records.record import Record
from ppaudit.records.source import Source
from ppaudit.runtime.arrays import Array, Ints
from ppaudit.runtime.text import safetensors_metadata

_READ_BYTES = 8 * 1024**2  # a larger file is never understood, so the rest of it can't pass unread
_STRETCH = 5  # words; two texts on one topic share so many by chance
_SURE_WORDS = 8  # they hardly ever share so many
_SURE_IDS = 12
_SURE_RECORDS = 3
_FORM_SHARE = 0.02  # of the records: a stretch in more is a form's wording, and one in fewer may be copied forward
_FEWEST_ROWS = 50
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=_STRETCH) * 2 + 1


@dataclass(frozen=True, repr=False)
class Content:
    text: str
    numbers: Sequence[Array] = ()  # each way of reading the file as whole numbers
    sizes: Sequence[int] = ()  # of its tables, lists and arrays

    @staticmethod
    def of(path: Path, *, is_weights: bool = False) -> "Content":
        if is_weights:
            return Content.of_bytes([json.dumps(safetensors_metadata(path)).encode()], [])
        if path.name in ("vocab.txt", "vocab.json", "merges.txt") or path.suffix == ".model":
            return Content("")  # neighbouring tokens are no quotation
        with path.open("rb") as stream:
            parts = [stream.read(_READ_BYTES)]
            sizes = list[int]()
        # Each reader refuses what isn't its own format, in its own way. What none reads is searched as it is.
        with suppress(Exception), gzip.open(path) as unpacked:
            parts = [unpacked.read(_READ_BYTES)]
        with suppress(Exception), zipfile.ZipFile(path) as archive:
            parts = [archive.open(name).read(_READ_BYTES) for name in archive.namelist()[:50]]
        with suppress(Exception):
            stored = json.loads(path.read_bytes()) if path.name == "tokenizer.json" else {}
            parts = [json.dumps(stored | {"model": None}).encode()] if stored else parts
        with suppress(Exception):
            table = read_table(Source(path)) if path.stat().st_size < _READ_BYTES else None
            if table and not {"step", "epoch"} & {name.lower() for name in table.columns}:
                sizes += [len(table.rows), len(table.rows) + 1]
            if table and path.suffix == ".parquet":
                parts.append(json.dumps(table.rows, default=str).encode())
        return Content.of_bytes(parts, sizes, by_lines=path.suffix in (".txt", ".md", ""))

    @staticmethod
    def of_bytes(parts: list[bytes], sizes: list[int], *, by_lines: bool = False) -> "Content":
        pickled = []
        for part in parts:
            with suppress(Exception):
                sizes += np.load(io.BytesIO(part), allow_pickle=False).shape[:1]
            with suppress(Exception):
                stored = json.loads(part)
                sizes += [len(stored), *_list_sizes(stored)]
            with suppress(Exception):
                pickled += [number for code, number, _ in pickletools.genops(part) if code.name.startswith("BININT")]
        raw = b"\n".join(parts)[:_READ_BYTES]
        text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8", errors="replace")
        text = re.sub(r"\\u([0-9a-fA-F]{4})|\\[nrt]", lambda code: chr(int(code[1] or "20", 16)), html.unescape(text))
        numbers = [np.array(found, dtype=np.int64) for found in (re.findall(r"\b\d{1,7}\b", text), pickled)]
        for part, size in ((part, size) for part in parts[:8] for size in (2, 4, 8) if b"\0" in part):
            numbers.append(np.frombuffer(part[: len(part) // size * size], f"<u{size}").astype(np.int64))
        if by_lines:  # a column of figures, or a table with its heading left out
            has_figure = [bool(re.search(r"\d", line)) for line in text.split("\n")]
            sizes += np.diff(_runs(np.array(has_figure))).ravel().tolist()
        return Content(text, numbers, sizes)


def _list_sizes(item: Any) -> Iterator[int]:
    if isinstance(item, list) and not any(isinstance(entry, dict) and "step" in entry for entry in item[:1]):
        yield len(item)
    for value in item.values() if isinstance(item, dict) else ():
        yield from _list_sizes(value)


def _runs(marks: Array) -> Ints:
    """The start and end of each unbroken run of marks."""
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)


def _stretches(sequence: Array) -> Ints:
    if len(sequence) < _STRETCH:
        return np.zeros(0, dtype=int)
    return np.asarray(np.lib.stride_tricks.sliding_window_view(sequence, _STRETCH) @ _MULTIPLIERS)


class _Index:
    """Every stretch of these sequences that few of them hold."""

    def __init__(self, sequences: Sequence[Sequence[int]]) -> None:
        self.sizes = np.array([len(sequence) for sequence in sequences], dtype=int)
        flat = np.fromiter((item for sequence in sequences for item in sequence), np.int64)
        self.hashes = _stretches(flat)
        owners = np.repeat(np.arange(len(sequences)), self.sizes)
        self.owners = owners[: len(self.hashes)]
        steps = np.diff(flat, n=2)
        counting = _stretches(np.append(np.abs(steps), [0, 0])) if len(flat) > 2 else self.hashes  # as in 1, 2, 3, ...
        self.usable = (self.owners == owners[_STRETCH - 1 :]) & (counting != 0)

    def longest_runs(self, sequence: Array) -> Ints:
        """For each of the sequences, the longest stretch that stands in this one too."""
        hit = np.isin(self.hashes, _stretches(sequence)) & self.usable
        longest = np.zeros(len(self.sizes), dtype=int)
        held = np.unique(np.column_stack([self.hashes[hit], self.owners[hit]]), axis=0)[:, 0]
        kinds, holders = np.unique(held, return_counts=True)
        telling = kinds[holders <= max(2, _FORM_SHARE * len(self.sizes))]
        rare = np.append(0, np.cumsum(hit & np.isin(self.hashes, telling)))
        starts, ends = _runs(hit).T
        np.maximum.at(longest, self.owners[starts], (ends - starts + _STRETCH - 1) * (rare[ends] > rare[starts]))
        return longest


@dataclass(frozen=True, repr=False)
class Traces:
    sets: Sequence[Sequence[Record]]
    tokenize: Callable[[list[str]], Any]

    @cached_property
    def _texts(self) -> list[str]:
        """A label that is still text is a triplet's negative."""
        parts = (part for records in self.sets for record in records for part in (*record.parts, record.label))
        return list(dict.fromkeys(part for part in parts if isinstance(part, str) and part))

    @cached_property
    def _words(self) -> _Index:
        return _Index([list(map(hash, words(text))) for text in self._texts])

    @cached_property
    def _tokens(self) -> _Index:
        return _Index(self.tokenize([text[:5000] for text in self._texts[:: len(self._texts) // 20_000 + 1]]))

    def quoted_in(self, content: Content) -> Literal["surely", "maybe", "no"]:
        runs = self._words.longest_runs(np.fromiter(map(hash, words(content.text)), np.int64))
        if (runs >= np.clip(self._words.sizes, _STRETCH, _SURE_WORDS)).any():
            return "surely"
        return "maybe" if (runs > _STRETCH).any() or (runs > 0).sum() > 3 * _SURE_RECORDS else "no"

    def may_be_in(self, content: Content, name: str) -> bool:
        """Legal prose shares short phrases with any text."""
        doubtful = ("surely",) if name.lower().startswith(("licen", "notice")) else ("surely", "maybe")
        return self.quoted_in(content) in doubtful or self.value_for_each_in(content)

    def token_ids_in(self, content: Content) -> bool:
        long_enough = [numbers for numbers in content.numbers if len(numbers) >= _SURE_IDS and self._texts]
        runs = (self._tokens.longest_runs(numbers) for numbers in long_enough)
        return any((found >= _SURE_IDS).any() or (found > _STRETCH).sum() >= _SURE_RECORDS for found in runs)

    @cached_property
    def _people(self) -> set[str]:
        names = {
            " ".join(words(record.group_as_written or record.group or ""))
            for records in self.sets
            for record in records
        }
        return {name for name in names if len(name) > 4 and not re.fullmatch(r"[\d ]{,6}", name)}

    def people_in(self, content: Content) -> bool:
        found = words(content.text) if self._people else []
        sizes = {name.count(" ") + 1 for name in self._people}
        phrases = (" ".join(found[at : at + size]) for size in sizes for at in range(len(found)))
        return len(self._people.intersection(phrases)) >= _SURE_RECORDS

    def value_for_each_in(self, content: Content) -> bool:
        counts = {*map(len, self.sets), sum(map(len, self.sets[:2]))}
        return any(size >= _FEWEST_ROWS and size in counts for size in content.sizes)
