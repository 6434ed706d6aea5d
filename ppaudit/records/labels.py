"""From the labels in a file to a model's class ids. No mapping is ever guessed."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ppaudit.records.formats import parse_json_values, read_table
from ppaudit.records.reading import NamedId
from ppaudit.records.source import Source
from ppaudit.records.table import as_text, column_key, folded
from ppaudit.runtime.errors import InputError, errors_of
from ppaudit.runtime.files import display_path

MAX_CLASSES = 10_000
NOT_AGREED = ("-", "-1")  # as the NLI sets and their copies on the hub mark it
_MOST_NOT_AGREED = 0.2


def _as_id(text: str) -> int | None:
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", text)
    return int(number[1]) if number else None


def _spelling(name: str) -> str:
    return " ".join(folded(name).split())


def _folded(name: str) -> str:
    """A spreadsheet turns 008 into 8, and pandas 8 into 8.0."""
    number = _as_id(name.strip())
    return _spelling(name) if number is None else str(number)


def _names(spellings: Collection[str]) -> list[str]:
    """Numbers that count from 0 are ids, however they are written. Others are codes, in which every digit counts."""
    parsed = {text: _as_id(text) for text in spellings}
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
        numerals = any(_as_id(name) not in (None, index) for index, name in enumerate(self.names))
        found = {}
        for label, text in texts.items():
            index = exact.get(text, loose.get(_folded(text)))
            if index is None and isinstance(label, NamedId):
                index = label.id if self.unnamed else None
            elif index is None and not numerals:
                index = {"false": 0, "true": 1}.get(text.lower()) if self.unnamed or self.names == ("0", "1") else None
                index = _as_id(text) if index is None else index
            if index is not None and index < len(self.names):
                found[label] = index
        return found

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


def read_classes(path: Path) -> Classes:
    """A --labels file: JSON (a list, or a mapping either way), one name a line, or a table of names and ids."""
    with errors_of(f"--labels {display_path(path)}"):
        if not path.is_file():
            raise InputError("no such file. Check the path.")
        pairs = [(as_text(name).strip(), _as_id(as_text(index).strip())) for name, index in _label_pairs(path)]
        by_id = {index: name for name, index in pairs}
        if not pairs or set(by_id) != set(range(len(pairs))) or len(set(by_id.values())) != len(pairs):
            raise InputError('needs each name once, with ids from 0, as in {"no": 0, "yes": 1}.')
    return Classes(tuple(by_id[index] for index in range(len(pairs))))


def _label_pairs(path: Path) -> Sequence[tuple[Any, Any]]:
    if path.suffix.lower() in (".txt", ""):
        return list(zip(filter(str.strip, Source(path).lines), count()))
    if path.suffix.lower() == ".json":
        content = (parse_json_values(Source(path).text) or [None])[0]
        if isinstance(content, list):
            return list(zip(content, count()))
        if isinstance(content, dict):
            content = content.get("label2id") or content.get("id2label") or content
        if not isinstance(content, dict):
            return []
        keys_count_up = set(content) == set(map(str, range(len(content))))
        values_are_ids = {_as_id(as_text(value)) for value in content.values()} == set(range(len(content)))
        values_are_names = keys_count_up and all(isinstance(value, str) for value in content.values())
        to_ids = values_are_ids and not values_are_names
        return [(key, value) if to_ids else (value, key) for key, value in content.items()]
    table = read_table(Source(path, {"label", "name", "id", "index"}))
    keys = [column_key(name) for name in table.columns]
    id_position = next((keys.index(key) for key in ("id", "index", "labelid") if key in keys), None)
    if id_position is None or len(keys) != 2:
        raise InputError("needs the two columns 'label' and 'id'.")
    return [(row[1 - id_position], row[id_position]) for row in table.rows]
