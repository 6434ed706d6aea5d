"""Replacing the identifiers in rows of any shape, alike in all of one person's."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ppaudit.attacks.identifiers.cells import edited, has_offsets, keys_in, texts_in
from ppaudit.attacks.identifiers.finding import DATE, MAIL, NAME, NUMBER, PHONE, finder, without_overlaps
from ppaudit.attacks.identifiers.made_up import MadeUp
from ppaudit.attacks.identifiers.spelling import (
    NAME_WORD,
    PARTICLES,
    as_a_word,
    key_in_any_order,
    key_of,
    without_accents,
    words_of,
)
from ppaudit.attacks.read_back.people import is_a_name
from ppaudit.records.record import Entity, Identifier, Tagger
from ppaudit.records.table import column_key
from ppaudit.runtime.errors import InputError

_CATEGORIES = ("type", "label", "labels", "tags", "nertags")  # a class may be called after somebody, as diseases are
_SHORTEST_NUMBER = 4  # characters; a shorter one in a text is some other number
_FULL_NAME = (2, 3)  # words


@dataclass
class Scrubbed:
    rows: list[Any] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # of the mentions that were replaced, by kind
    untouched: int = 0  # rows


def scrubbed(
    rows: Sequence[Any], people: Sequence[str | None], listed: Sequence[Sequence[Identifier]], tagger: Tagger | None
) -> Scrubbed:
    """`listed` has each row's identifiers as its columns give them. Without `people`, a full name stands for one."""
    _check_keys(rows)
    known: dict[object, dict[str, str]] = defaultdict(dict)  # each person's identifiers, with their kinds
    owners = []
    for number, (person, found) in enumerate(zip(people, _found(rows, listed, tagger), strict=True)):
        full_names = (key_in_any_order(value) for value, kind in found.items() if kind == NAME and " " in value)
        owners.append(person or next(full_names, number))
        known[owners[-1]] |= found

    values = [(value, kind) for own in known.values() for value, kind in own.items()]
    taken = {key_of(value) for value, _ in values}
    taken |= {key_of(word) for value, kind in values if kind == NAME for word in words_of(value)}
    keeps_length = any(map(has_offsets, rows))
    columns = {column_key(name.rpartition(".")[2]) for own in listed for name, _ in own}
    result = Scrubbed()
    replacers = {
        owner: _Replacer(own, columns, MadeUp(taken, keeps_length), result.counts) for owner, own in known.items()
    }
    for row, owner in zip(rows, owners, strict=True):
        before = result.counts.total()
        result.rows.append(edited(row, replacers[owner].replaced))
        result.untouched += result.counts.total() == before
    return result


def _check_keys(rows: Sequence[Any]) -> None:
    keys = sorted({key for row in rows for key in keys_in(row)})
    if any(entity.type in (NAME, PHONE, MAIL) for entities in finder()(keys) for entity in entities):
        problem = "The name of a column or a key seems to hold an identifier, and would stay."
        raise InputError(f"{problem} If the first row is a record, add a header; otherwise rename it.")


def _found(rows: Sequence[Any], listed: Sequence[Sequence[Identifier]], tagger: Tagger | None) -> list[dict[str, str]]:
    """For each row, its identifiers with their kinds. A full name that one row shows is looked for in all."""
    own_texts = [
        [text for text, key in texts_in(row) if key not in _CATEGORIES and not text.isdecimal()] for row in rows
    ]
    texts = list(dict.fromkeys(text for own in own_texts for text in own))
    entities = dict(zip(texts, finder(tagger)(texts), strict=True))
    found = []
    for own, values in zip(own_texts, listed, strict=True):
        in_texts = {text[start:end]: kind for text in own for start, end, kind in entities[text]}
        found.append(in_texts | {value.removesuffix(" 00:00:00"): _kind_of(name, value) for name, value in values})
    names = {value for own in found for value, kind in own.items() if kind == NAME and len(words_of(value)) > 1}
    keys = set(map(key_in_any_order, names))
    elsewhere = {text: dict.fromkeys(_full_names(text, keys), NAME) for text in texts}
    for values_of_a_row, own in zip(found, own_texts, strict=True):
        for text in own:
            values_of_a_row |= elsewhere[text]
    return found


def _full_names(text: str, keys: Collection[str]) -> Iterator[str]:
    words = list(NAME_WORD.finditer(text)) if keys else []
    own = [key_of(word[0]) for word in words]
    for length in _FULL_NAME:
        for at in range(len(words) - length + 1):
            if "".join(sorted(own[at : at + length])) in keys and (text.islower() or not words[at][0].islower()):
                yield text[words[at].start() : words[at + length - 1].end()]


def _kind_of(column: str, value: str) -> str:
    """Which form its stand-in takes. Any other value is scrambled, letter by letter."""
    if is_a_name(column):
        return NAME
    (found,) = finder()([value])
    return found[0].type if found else NUMBER


@dataclass(frozen=True, repr=False)
class _Replacer:
    """For one person."""

    known: Mapping[str, str]  # their identifiers, with the kinds
    columns: Collection[str]  # the keys of those that hold identifiers
    made_up: MadeUp
    counts: Counter[str]

    def replaced(self, text: str, key: str) -> str:
        plain, places = without_accents(text)
        is_listed = key in self.columns
        mentions = list(self._whole_values(plain, is_listed))
        if is_listed or key not in _CATEGORIES:
            mentions += self._words_of_names(plain)
        pieces = []
        position = 0
        for start, end, kind in without_overlaps(mentions):
            pieces += [text[position : places[start]], self.made_up.instead_of(text[places[start] : places[end]], kind)]
            position = places[end]
            self.counts[kind] += 1
        return "".join([*pieces, text[position:]])

    def _whole_values(self, text: str, is_listed: bool) -> Iterator[Entity]:
        for value in sorted(self.known, key=len, reverse=True):
            kind = self.known[value]
            plain, _ = without_accents(value)
            pieces = re.findall(r"[^\W_]+", plain)
            if kind in (NAME, DATE, MAIL):
                pattern = r"\s+".join(map(re.escape, plain.split()))
            elif is_listed or len("".join(pieces)) >= _SHORTEST_NUMBER:
                pattern = r"[ ().-]{0,3}".join(map(re.escape, pieces))
            else:
                continue
            is_one_word = kind == NAME and len(pieces) == 1
            for found in re.finditer(as_a_word(pattern), text, 0 if is_one_word else re.IGNORECASE):
                yield Entity(*found.span(), kind)

    def _words_of_names(self, text: str) -> Iterator[Entity]:
        """As in a later "Ms. Chang" or "Megan said". But "brown" is another word than "Brown"."""
        names = (value for value, kind in self.known.items() if kind == NAME)
        words = {word for name in names for word in words_of(name) if len(word) > 1}
        keys = set(map(key_of, words))
        small = {key_of(word) for word in words if word.islower() and word not in PARTICLES}
        for word in NAME_WORD.finditer(text):
            if key_of(word[0]) in (small if word[0].islower() else keys):
                yield Entity(*word.span(), NAME)
