"""Accounting for every field of a file: it is read, it holds no text, or the user says that training never saw it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ppaudit.records.people import determines
from ppaudit.records.reading import RecordFile
from ppaudit.records.record import Record
from ppaudit.records.table import as_text, column_key, is_blank

_ANSWERS = ("answer", "completion", "output", "response", "summary")  # text, however short
_SHAPE_THE_TEXT = ("chattemplatekwargs", "history", "tools")  # trainers read these, whatever they hold
_NO_TEXT = re.compile(r"(?=.*\d)[\x21-\x3f\x41-\x7e]{1,64}|[\W\d_]*|[\d\s:/.,+TZ-]+(?i:[ap]m|utc)?|\d+ \w{3,9} \d+")
_SHOWN_NAME = re.compile(r"[^\W\d][\w .-]{0,40}")
_MAY_BE_A_MASK = re.compile(r"(?!specialtokens)[a-z]{0,30}(masks?|weights)")
_LONG_WORDS = 8  # of a value that is no category's name
_LONG_CHARACTERS = 80  # likewise
_MOST_CATEGORIES = 100
_FEWEST_ROWS = 3  # of a category
_MOST_RARE = 0.05  # the share of rows that may hold rarer values
_LARGEST_TAG = 255  # a list with larger numbers may be token ids


class Unread(NamedTuple):
    name: str
    is_flat: bool  # a column of plain texts, which could be the second of a pair


def unread_fields(file: RecordFile) -> list[Unread]:
    """The columns that training may have seen and the audit doesn't."""
    table = file.table
    if file.records[0].tokens:  # the model got those, whatever they were made from
        return list(_unread_masks(file))
    kept = {record.row for record in file.records}
    skipped = [Record("", row=row) for row in range(1, len(table.rows) + 1) if row not in kept]  # in another layout
    records = [*file.records, *skipped]
    labels = [str(record.label) for record in records]
    unread = []
    for position, name in enumerate(table.columns):
        cells = [table.rows[record.row - 1][position] for record in records]
        is_read = position in file.positions.values() or name == file.person_column
        if not is_read and column_key(name) not in file.ignored and _holds_text(name, cells, records, labels):
            shown = name if _SHOWN_NAME.fullmatch(name) else f"column {position + 1}"  # a header may be a record
            is_flat = not any(isinstance(cell, list | dict) or str(cell)[:1] in ("[", "{") for cell in cells)
            unread.append(Unread(shown, is_flat and column_key(name) not in _SHAPE_THE_TEXT))
    return unread


def _unread_masks(file: RecordFile) -> Iterator[Unread]:
    """Columns that may say which tokens carried the loss."""
    for position, name in enumerate(file.table.columns):
        key = column_key(name)
        if _MAY_BE_A_MASK.fullmatch(key) and position not in file.positions.values() and key not in file.ignored:
            yield Unread(name, False)


def unread_parts(names: Iterable[str]) -> list[Unread]:
    """Of these keys and roles of messages."""
    return [Unread(name if _SHOWN_NAME.fullmatch(name) else "a part of the messages", False) for name in sorted(names)]


def _holds_text(name: str, cells: Sequence[Any], records: Sequence[Record], labels: Sequence[str]) -> bool:
    if column_key(name) in _SHAPE_THE_TEXT:
        return any(not is_blank(cell) and str(cell) not in ("[]", "{}") for cell in cells)
    rows = [
        frozenset(text for text in _texts(cell) if text not in record.whole_text)
        for cell, record in zip(cells, records, strict=True)
    ]
    uses = Counter(text for row in rows for text in row)
    if not uses:
        return False
    if column_key(name) in _ANSWERS:
        return True
    if len(set(rows)) == 1 or (len(labels) >= _FEWEST_ROWS * len(set(labels)) and determines(labels, rows)):
        return False
    is_long = any(len(text) > _LONG_CHARACTERS or len(text.split()) >= _LONG_WORDS for text in uses)
    rare = sum(any(uses[text] < _FEWEST_ROWS for text in row) for row in rows)
    return is_long or len(uses) > _MOST_CATEGORIES or rare > _MOST_RARE * len(rows)


def _texts(cell: Any) -> Iterator[str]:
    """All that a cell holds but numbers, dates and ids."""
    if isinstance(cell, dict):
        cell = list(cell.values())
    if isinstance(cell, list):
        numbers = [item for item in cell if isinstance(item, int)]
        if len(numbers) >= _LONG_WORDS and max(numbers) > _LARGEST_TAG:
            yield as_text(numbers)
        for item in cell:
            yield from _texts(item)
    elif isinstance(cell, str | bytes):
        text = str(cell).strip()
        if len(text) > _LONG_CHARACTERS or not _NO_TEXT.fullmatch(text):
            yield text
