"""Replacing the identifiers in rows of any shape, alike in all of one person's."""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ppaudit.attacks.identifiers.finding import DATE, MAIL, NAME, NUMBER, finder, key_of, without_overlaps
from ppaudit.attacks.identifiers.made_up import NAME_WORD, MadeUp
from ppaudit.attacks.read_back.people import is_a_name
from ppaudit.records.exports import spans_in
from ppaudit.records.record import Entity, Identifier, Tagger
from ppaudit.records.table import as_text, column_key

_WORD_LISTS = ("tokens", "words", "token", "word")
_NOT_TEXT = ("role", "from", "type", "label", "labels", "tags", "nertags")
_OFFSET_KEYS = ("start", "startoffset", "answerstart", "beginoffset")
Edit = Callable[[str], str]


def edited(value: Any, edit: Edit, key: str = "") -> Any:
    """A copy with every text edited, at any depth. A list of words is one text, and keeps its number of words."""
    if isinstance(value, dict):
        return {name: edited(cell, edit, column_key(name)) for name, cell in value.items()}
    if isinstance(value, list):
        if key in _WORD_LISTS and value and all(isinstance(word, str) and " " not in word for word in value):
            return edit(" ".join(value)).split(" ")
        return [edited(item, edit, key) for item in value]
    if key in (*_NOT_TEXT, *_OFFSET_KEYS) or isinstance(value, bool):
        return value
    if isinstance(value, int | float) and as_text(value).isdecimal():
        changed = edit(as_text(value))
        return type(value)(changed) if changed.isdecimal() else value
    if isinstance(value, datetime.date):  # as a workbook stores it
        day = datetime.date.fromisoformat(edit(value.isoformat()[:10]))
        return value.replace(day.year, day.month, day.day)
    return edit(value) if isinstance(value, str) else value


def _texts_in(row: Any) -> list[str]:
    texts: list[str] = []

    def keep(text: str) -> str:
        texts.append(text)
        return text

    edited(row, keep)
    return texts


def _has_offsets(value: Any) -> bool:
    if isinstance(value, dict):
        return any(column_key(name) in _OFFSET_KEYS or _has_offsets(cell) for name, cell in value.items())
    return isinstance(value, list) and (bool(spans_in(value)) or any(map(_has_offsets, value)))


@dataclass
class Scrubbed:
    rows: list[Any] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # of the mentions that were replaced, by kind
    untouched: int = 0  # rows


def scrubbed(
    rows: Sequence[Any], people: Sequence[str | None], listed: Sequence[Sequence[Identifier]], tagger: Tagger | None
) -> Scrubbed:
    """`listed` has each row's identifiers as its columns give them. Without `people`, a full name stands for one."""
    texts = list(dict.fromkeys(text for row in rows for text in _texts_in(row) if not text.isdecimal()))
    entities = dict(zip(texts, finder(tagger)(texts), strict=True))
    known: dict[object, dict[str, str]] = defaultdict(dict)  # each person's identifiers, with their kinds
    owners = []
    for number, (row, person, own) in enumerate(zip(rows, people, listed, strict=True)):
        found = {text[start:end]: kind for text in _texts_in(row) for start, end, kind in entities.get(text, ())}
        found |= {value.removesuffix(" 00:00:00"): _kind_of(name, value) for name, value in own}
        full_names = (key_of(value) for value, kind in found.items() if kind == NAME and " " in value)
        owners.append(person or next(full_names, number))
        known[owners[-1]] |= found

    values = [(value, kind) for own in known.values() for value, kind in own.items()]
    real = {key_of(value) for value, _ in values}
    real |= {key_of(word) for value, kind in values if kind == NAME for word in NAME_WORD.findall(value)}
    keeps_length = any(map(_has_offsets, rows))
    made_up = {owner: MadeUp(real, keeps_length) for owner in known}
    result = Scrubbed()
    for row, owner in zip(rows, owners, strict=True):
        before = result.counts.total()
        result.rows.append(
            edited(row, partial(_replaced, known=known[owner], made_up=made_up[owner], counts=result.counts))
        )
        result.untouched += result.counts.total() == before
    return result


def _kind_of(column: str, value: str) -> str:
    """Which form its stand-in takes. Any other value is scrambled, letter by letter."""
    if is_a_name(column):
        return NAME
    (found,) = finder()([value])
    return found[0].type if found else NUMBER


def _mentions(text: str, known: Mapping[str, str]) -> Iterator[Entity]:
    """Whole values first, and then the single words of names, as in a later "Ms. Chang" or "Megan said"."""
    for value in sorted(known, key=len, reverse=True):
        pieces = re.findall(r"[^\W_]+", value)
        is_a_number = known[value] not in (NAME, DATE, MAIL)
        pattern = (
            r"[ ().-]{0,3}".join(map(re.escape, pieces)) if is_a_number else r"\s+".join(map(re.escape, value.split()))
        )
        is_one_word = known[value] == NAME and len(pieces) == 1
        for found in re.finditer(rf"(?<![^\W_]){pattern}(?![^\W_])", text, 0 if is_one_word else re.IGNORECASE):
            yield Entity(*found.span(), known[value])
    words = {
        word for value, kind in known.items() if kind == NAME for word in NAME_WORD.findall(value) if len(word) > 1
    }
    spellings = {form for word in words for form in (word, word.capitalize(), word.upper())}
    yield from (Entity(*word.span(), NAME) for word in NAME_WORD.finditer(text) if word[0] in spellings)


def _replaced(text: str, known: Mapping[str, str], made_up: MadeUp, counts: Counter[str]) -> str:
    pieces = []
    position = 0
    for start, end, kind in without_overlaps(_mentions(text, known)):
        pieces += [text[position:start], made_up.instead_of(text[start:end], kind)]
        position = end
        counts[kind] += 1
    return "".join([*pieces, text[position:]])
