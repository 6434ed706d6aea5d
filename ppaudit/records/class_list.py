"""A --labels file: the classes' names and, if it says so, their ids, what they mean, and public examples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppaudit.records.formats import parse_json_values, read_table
from ppaudit.records.labels import Classes, as_id
from ppaudit.records.source import Source
from ppaudit.records.table import HEADER_SEARCH_ROWS, Table, as_text, column_key
from ppaudit.runtime.errors import InputError, errors_of
from ppaudit.runtime.files import display_path

_NAMES = ("label", "name", "class", "category", "code", "tag")
_IDS = ("id", "index", "labelid")
_TEXTS = ("description", "meaning", "example")
_OF_TEXTS = re.compile(rf"({'|'.join(_TEXTS)})s?\d*")  # as in example_2
_MOST_TEXTS = 20  # of a class
_MOST_CHARACTERS = 2000  # of one
_NOT_A_LIST = 'needs each name once, with ids from 0, as in {"no": 0, "yes": 1}.'


@dataclass(frozen=True)
class ClassList:
    classes: Classes
    is_in_order: bool = True  # False for a table without ids, whose rows may have been sorted any way
    has_ids: bool = False
    texts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # descriptions and examples, by name

    def for_model(self, own: Classes) -> Classes:
        """Without ids, a list of the model's own classes doesn't change their order."""
        if self.has_ids:
            return self.classes
        if len(set(own.ids(self.classes.names).values())) == len(self.classes.names) == len(own.names):
            return own
        if not self.is_in_order:
            raise InputError("--labels: has other classes than the model, and no ids. Add a column 'id'.")
        return self.classes

    def texts_of(self, classes: Classes) -> tuple[tuple[str, ...], ...]:
        """In these classes' order; empty if none has any."""
        by_id = {number: self.texts[name] for name, number in classes.ids(self.texts).items()}
        return tuple(by_id.get(number, ()) for number in range(len(classes.names))) if by_id else ()


def read_class_list(path: Path) -> ClassList:
    """JSON (a list, or a mapping either way), one name a line, or a table."""
    with errors_of(f"--labels {display_path(path)}"):
        if not path.is_file():
            raise InputError("no such file. Check the path.")
        if path.suffix.lower() == ".json":
            return _of_json((parse_json_values(Source(path).text) or [None])[0])
        source = Source(path, {*_NAMES, *_IDS, *_TEXTS})
        if path.suffix.lower() in (".txt", "") and not _has_header(source.lines):
            return ClassList(_in_order(list(filter(str.strip, source.lines))))
    table = read_table(source)
    with errors_of(f"--labels {display_path(path)}"):
        return _of_table(table)


def _has_header(lines: Sequence[str]) -> bool:
    """A spreadsheet may save a table as text."""
    cells = (set(map(column_key, re.split("[,;\t|]", line))) for line in lines[:HEADER_SEARCH_ROWS])
    return any(len(keys & {*_NAMES, *_IDS, *_TEXTS}) > 1 for keys in cells)


def _in_order(names: Sequence[Any]) -> Classes:
    return _by_id([(name, number) for number, name in enumerate(names)])


def _by_id(given: Sequence[tuple[Any, Any]]) -> Classes:
    pairs = [(as_text(name).strip(), as_id(as_text(number).strip())) for name, number in given]
    by_id = {number: name for name, number in pairs}
    if not pairs or set(by_id) != set(range(len(pairs))) or len(set(by_id.values())) != len(pairs):
        raise InputError(_NOT_A_LIST)
    return Classes(tuple(by_id[number] for number in range(len(pairs))))


def _of_json(content: Any) -> ClassList:
    if isinstance(content, list):
        return ClassList(_in_order(content))
    if isinstance(content, dict):
        content = content.get("label2id") or content.get("id2label") or content
    if not isinstance(content, dict):
        raise InputError(_NOT_A_LIST)
    keys_count_up = set(content) == set(map(str, range(len(content))))
    values_are_ids = {as_id(as_text(value)) for value in content.values()} == set(range(len(content)))
    values_are_names = keys_count_up and all(isinstance(value, str) for value in content.values())
    to_ids = values_are_ids and not values_are_names
    return ClassList(_by_id([(key, value) if to_ids else (value, key) for key, value in content.items()]), has_ids=True)


def _of_table(table: Table) -> ClassList:
    """A class may take several rows, for several examples."""
    keys = [column_key(name) for name in table.columns]
    ids = next((keys.index(key) for key in _IDS if key in keys), None)
    described = [at for at, key in enumerate(keys) if _OF_TEXTS.fullmatch(key)]
    others = [at for at, key in enumerate(keys) if key and at not in (ids, *described)]
    named = [at for at in others if keys[at] in _NAMES] or others
    if len(named) != 1 or (ids is None and keys[named[0]] not in _NAMES and not described):
        raise InputError("needs a header with one column 'label', and any of 'id', 'description' and 'example'.")
    texts: dict[str, list[str]] = {}
    for number, row in enumerate(table.rows, 1):
        name = as_text(row[named[0]]).strip()
        if not name:
            raise InputError(f"row {number} has no label.")
        texts.setdefault(name, []).extend(filter(None, (" ".join(as_text(row[at]).split()) for at in described)))
    if any(len(each) > _MOST_TEXTS or any(len(text) > _MOST_CHARACTERS for text in each) for each in texts.values()):
        raise InputError(
            f"a class can have {_MOST_TEXTS} descriptions and examples of {_MOST_CHARACTERS:,} characters."
        )
    if not all(any(map(str.isalpha, text)) for each in texts.values() for text in each):
        raise InputError("has a description or example with no words. They ship with the model, so leave counts out.")
    given = {name: tuple(sorted(set(each))) for name, each in texts.items() if each}
    if ids is None:
        return ClassList(_in_order(list(texts)), is_in_order=False, texts=given)
    pairs = dict.fromkeys((as_text(row[named[0]]).strip(), as_text(row[ids]).strip()) for row in table.rows)
    return ClassList(_by_id(list(pairs)), has_ids=True, texts=given)
