"""Whose each example is: by a column that the Trainer's data set still has, or by the records that it was made from."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ppaudit.records.overlap import words
from ppaudit.records.people import Cells, find_person_column, find_repeating_ids, plain_cells
from ppaudit.records.record import strings_in
from ppaudit.records.table import column_key, from_objects
from ppaudit.records.tokenized import is_token_column
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import InputError

_OF_THE_MODEL = re.compile(r"label|lengths?|.*(mask|ids|positions|mapping)")
_PHRASE = 4  # words
_MOST_WORDS = 300  # of each text of a record
_MOST_UNMATCHED = 0.05


def columns_of(dataset: Any, count: int) -> Cells:
    """Those of its first `count` items that could name a person, as text."""
    if isinstance(dataset, Mapping):  # several data sets, which the trainer takes one after the other
        items = [item for part in dataset.values() for item in _items(part)]
    else:
        items = [item for item, _ in zip(_items(dataset), range(count), strict=False)]
    plain = [{name: cell for name, cell in item.items() if _is_plain(name, cell)} | {"": 0} for item in items]
    return plain_cells(from_objects(plain)) if plain else {}


def has_other_columns(dataset: Any) -> bool:
    """Than tokens and labels. Tokenizing often drops all others, and with them any that named people."""
    parts = dataset.values() if isinstance(dataset, Mapping) else [dataset]
    names = {name for part in parts for name in next(_items(part), {})}
    return any(not is_token_column(name) and not _OF_THE_MODEL.fullmatch(column_key(name)) for name in names)


def _items(dataset: Any) -> Iterator[Mapping[str, Any]]:
    if hasattr(dataset, "with_format"):  # a format may hide columns
        dataset = dataset.with_format(None)
    if hasattr(dataset, "to_dict") and hasattr(dataset, "iloc"):
        dataset = dataset.to_dict("records")
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    items = map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset
    return (item if isinstance(item, Mapping) else {} for item in items)


def _is_plain(name: str, cell: Any) -> bool:
    return not is_token_column(name) and isinstance(cell, str | int | float | dict | None)


def id_columns(cells: Cells, named: str | None) -> dict[str, Sequence[str]]:
    """The one that names people, or else one that may, for the scan to ask about."""
    if named:
        found = next((name for name in cells if column_key(name) == column_key(named)), None)
    else:
        found = find_person_column(cells, ())
        found = found or find_repeating_ids(cells, ("label", "labels"), cells.get("label", ()))
    return {found: cells[found]} if found else {}


def matched_ids(texts: Sequence[str], records: Sequence[Any], named: str | None) -> dict[str, Sequence[str]]:
    """Each text goes to the person whose records alone have most of its phrases."""
    items = [item for dataset in records for item in _items(dataset)]
    columns = id_columns(columns_of(items, len(items)), named)
    if named and not columns:
        raise InputError(f"records: have no column '{named}'. Correct group_column.")
    matched: dict[str, Sequence[str]] = {}
    for name, ids in columns.items():
        owners: dict[tuple[str, ...], str | None] = {}
        for item, person in zip(items, ids, strict=True):
            for phrase in (phrase for text in strings_in(dict(item)) for phrase in _phrases(text, _MOST_WORDS)):
                owners[phrase] = person if owners.get(phrase, person) == person else None
        votes = [Counter(filter(None, map(owners.get, _phrases(text, None)))) for text in texts]
        if sum(not each for each in votes) > _MOST_UNMATCHED * len(texts):
            raise InputError(
                "records: lack the texts of many examples. Pass all that the trainer's sets were made from."
            )
        matched[name] = [
            each.most_common(1)[0][0] if each else content_key(text) for text, each in zip(texts, votes, strict=True)
        ]
    return matched


def _phrases(text: str, most_words: int | None) -> Iterator[tuple[str, ...]]:
    own = words(text)[:most_words]
    return zip(*(own[start:] for start in range(_PHRASE)), strict=False)
