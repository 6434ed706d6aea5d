"""Every text in a row of any shape, and the row with each of them edited."""

import datetime
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from ppaudit.records.conversations import parsed
from ppaudit.records.exports import spans_in
from ppaudit.records.table import as_text, column_key

WORDS = "words"
_WORD_LISTS = ("tokens", WORDS, "token", "word")
_OFFSET_KEYS = ("start", "begin", "startoffset", "answerstart", "beginoffset", "end", "endoffset")
Edit = Callable[[str, str], str]  # of a text, and the key of its column


def edited(value: Any, edit: Edit, key: str = "") -> Any:
    """A copy with every text edited, at any depth. A list of words is one text, and keeps its number of words."""
    if isinstance(value, dict):
        return {name: edited(cell, edit, column_key(name)) for name, cell in value.items()}
    if isinstance(value, list):
        if key in _WORD_LISTS and value and all(isinstance(word, str) for word in value):
            return _as_one_text(value, edit, key)
        return [edited(item, edit, key) for item in value]
    if isinstance(value, bool) or (key in _OFFSET_KEYS and as_text(value).isdecimal()):
        return value
    if isinstance(value, int | float) and as_text(value).isdecimal():
        changed = edit(as_text(value), key)
        return type(value)(changed) if changed.isdecimal() else value
    if isinstance(value, datetime.date):  # as a workbook stores it
        day = datetime.date.fromisoformat(edit(value.isoformat()[:10], key))
        return value.replace(day.year, day.month, day.day)
    if not isinstance(value, str):
        return value
    inner = parsed(value)
    if isinstance(inner, str):
        return edit(value, key)
    changed = edited(inner, edit, key)  # JSON's escapes would hide a name
    return value if changed == inner else json.dumps(changed, ensure_ascii=False)


def _as_one_text(words: Sequence[str], edit: Edit, key: str) -> list[str]:
    pieces = iter(edit(" ".join(words), key).split(" "))
    return [" ".join(islice(pieces, word.count(" ") + 1)) for word in words]


def texts_in(row: Any) -> list[tuple[str, str]]:
    """Each with its key."""
    texts: list[tuple[str, str]] = []

    def keep(text: str, key: str) -> str:
        texts.append((text, key))
        return text

    edited(row, keep)
    return texts


def _containers(value: Any) -> Iterator[dict[Any, Any] | list[Any]]:
    value = parsed(value)
    if isinstance(value, dict | list):
        yield value
        for cell in value.values() if isinstance(value, dict) else value:
            yield from _containers(cell)


def keys_in(row: Any) -> set[str]:
    return {str(name) for each in _containers(row) if isinstance(each, dict) for name in each}


def has_offsets(row: Any) -> bool:
    has_spans = any(spans_in(each) for each in _containers(row))
    return has_spans or any(column_key(name) in _OFFSET_KEYS for name in keys_in(row))
