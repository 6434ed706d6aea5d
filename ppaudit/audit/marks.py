"""The words that give a record away."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Literal

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.attacks.read_back.pieces import completed, pieces_of
from ppaudit.records.record import Record, Span
from ppaudit.reports.explanation import Stretch
from ppaudit.runtime.arrays import IGNORED, Floats
from ppaudit.tasks.outputs import LOG_PROBABILITY

BY_GAIN = "words that fine-tuning made likelier than it did 99 in 100 of the outsiders' tokens"
BY_RARITY = "words that no other audited person's records have"
_WORD = re.compile(r"\w+")
_OUTSIDERS = 100  # records, whose tokens show what gain is usual
_MOST_CHARACTERS = 4000  # of a record

_MARKS: tuple[Literal[""], Literal["telling"], Literal["read"]] = ("", "telling", "read")

Marked = tuple[str, list[Span]]  # a text, and the places in it that tell


def marked(subject: Subject, records: Sequence[Record]) -> tuple[list[Marked], str]:
    """Each of the records, and what the marks mean."""
    task = subject.model.task
    if task.predicts_next and not task.has_several_rows and subject.target.base and not subject.options.stride:
        return _by_gain(subject, records), BY_GAIN
    return [(each.whole_text, own) for each, own in zip(records, own_words(subject, records), strict=True)], BY_RARITY


def own_words(subject: Subject, records: Sequence[Record]) -> list[list[Span]]:
    holders = defaultdict(set)
    for record in (*subject.audited.records, *records):
        for word in _WORD.findall(record.whole_text.casefold()):
            holders[word].add(record.group or record.whole_text)
    found = (_WORD.finditer(record.whole_text) for record in records)
    return [[word.span() for word in words if len(holders[word[0].casefold()]) <= 1] for words in found]


def _by_gain(subject: Subject, records: Sequence[Record]) -> list[Marked]:
    """The text is what the model read of the record."""
    base = subject.target.base
    assert base is not None
    outsiders = subject.audited.records_at(subject.audited.other_rows[:_OUTSIDERS])
    examples = subject.encode([*records, *outsiders])
    pairs = zip(subject.target.read(examples)["by_token"], base.read(examples)["by_token"], strict=True)
    gains: list[Floats] = [(own - of_base)[:, LOG_PROBABILITY] for own, of_base in pairs]
    usual = np.quantile(np.concatenate([[0.0], *gains[len(records) :]]), 0.99)
    pieces = pieces_of(subject.model.tokenizer)
    found = []
    for example, gain in zip(examples[: len(records)], gains, strict=False):
        texts = completed(pieces[token] if at >= example.padding else "" for at, token in enumerate(example.ids))
        ends = list(accumulate(map(len, texts)))
        telling = np.flatnonzero(example.target != IGNORED)[gain > usual]
        found.append(("".join(texts), [(ends[at], ends[at + 1]) for at in telling]))
    return found


def stretches(text: str, telling: Sequence[Span], came_out: Sequence[str]) -> list[Stretch]:
    """Whole words are marked, since a piece of one would mean nothing to a reader."""
    shown = text[:_MOST_CHARACTERS]
    is_telling = np.zeros(len(shown), dtype=bool)
    for start, end in telling:
        is_telling[start:end] = True
    marks = np.zeros(len(shown), dtype=int)
    for word in _WORD.finditer(shown):
        marks[word.start() : word.end()] = is_telling[word.start() : word.end()].any()
    for value in came_out:
        for found in re.finditer(r"\s*".join(map(re.escape, "".join(value.split()))), shown, re.IGNORECASE):
            marks[found.start() : found.end()] = 2
    parts = []
    position = 0
    for mark, run in groupby(marks.tolist()):
        length = len(list(run))
        parts.append(Stretch(shown[position : position + length], _MARKS[mark]))
        position += length
    return parts + ([Stretch(" …")] if len(text) > len(shown) else [])
