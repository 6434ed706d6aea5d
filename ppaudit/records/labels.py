"""From the labels in a file to a model's class ids. No mapping is ever guessed."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from ppaudit.records.reading import NamedId
from ppaudit.records.table import as_text, folded
from ppaudit.runtime.errors import InputError

MAX_CLASSES = 10_000
NOT_AGREED = ("-", "-1")  # as the NLI sets and their copies on the hub mark it
_MOST_NOT_AGREED = 0.2


def as_id(text: str) -> int | None:
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", text)
    return int(number[1]) if number else None


def _spelling(name: str) -> str:
    return " ".join(folded(name).split())


def _folded(name: str) -> str:
    """A spreadsheet turns 008 into 8, and pandas 8 into 8.0."""
    number = as_id(name.strip())
    return _spelling(name) if number is None else str(number)


def _names(spellings: Collection[str]) -> list[str]:
    """Numbers that count from 0 are ids, however they are written. Others are codes, in which every digit counts."""
    parsed = {text: as_id(text) for text in spellings}
    numbers = {text: number for text, number in parsed.items() if number is not None}
    if len(numbers) < len(spellings):
        return sorted(spellings)
    ids = range(len(set(numbers.values())))
    if set(numbers.values()) == set(ids) and not any(re.match(r"0\d", text) for text in spellings):
        return [str(number) for number in ids]
    return sorted(spellings, key=lambda text: (numbers[text], text))


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]

    @property
    def unnamed(self) -> bool:
        return all(name == f"LABEL_{index}" for index, name in enumerate(self.names))

    def ids(self, labels: Iterable[Any]) -> dict[Any, int]:
        """The id of each distinct label that has one."""
        exact = {name: index for index, name in enumerate(self.names)}
        spellings = Counter(map(_folded, self.names))
        loose = {_folded(name): index for name, index in exact.items() if spellings[_folded(name)] == 1}
        texts = {label: (label.name if isinstance(label, NamedId) else as_text(label).strip()) for label in set(labels)}
        # Where the classes are themselves numerals, a number is a name: reading it as an id would shift them all.
        numerals = any(as_id(name) not in (None, index) for index, name in enumerate(self.names))
        found = {}
        for label, text in texts.items():
            index = exact.get(text, loose.get(_folded(text)))
            if index is None and isinstance(label, NamedId):
                index = label.id if self.unnamed else None
            elif index is None and not numerals:
                index = {"false": 0, "true": 1}.get(text.lower()) if self.unnamed or self.names == ("0", "1") else None
                index = as_id(text) if index is None else index
            if index is not None and index < len(self.names):
                found[label] = index
        return found

    def counted(self, found: Iterable[float], in_all: Iterable[float]) -> dict[str, tuple[int, int]]:
        return {name: (int(some), int(every)) for name, some, every in zip(self.names, found, in_all, strict=True)}

    def remedy(self) -> str:
        if self.unnamed:
            ids = f"use ids 0 to {len(self.names) - 1}"
            return f'The model names no classes (LABEL_0 ...): {ids}, or pass --labels FILE with {{"name": id, ...}}.'
        listed = ", ".join(self.names[:8]) + (", ..." if len(self.names) > 8 else "")
        return f"Use the model's classes ({listed}), or map names to ids with --labels."


def classes_in(labels: Iterable[Any]) -> Classes:
    """The classes for a model that is yet to be trained on these labels."""
    distinct = Counter(labels)
    if "+" not in distinct and distinct["-"] < _MOST_NOT_AGREED * distinct.total():
        del distinct["-"]
    named = {label.id: label.name for label in distinct if isinstance(label, NamedId)}
    if named:
        names = [named.get(index, f"LABEL_{index}") for index in range(max(named) + 1)]
    else:
        # The commonest spelling, since a rare one would give its record away.
        ranked = sorted(((-count, as_text(label).strip()) for label, count in distinct.items()), reverse=True)
        names = _names({_spelling(text): text for _, text in ranked}.values())
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(f"The labels hold {len(names):,} classes; 2 to {MAX_CLASSES:,} work. Check --label-column.")
    return Classes(tuple(names))
