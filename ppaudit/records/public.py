"""A proxy or warm-up set, which must hold nothing private."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppaudit.records.overlap import find_overlap, without_repeats, words
from ppaudit.records.plain_text import read_lines
from ppaudit.records.reading import Columns, Layout, read_records, rows_named
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Bools, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error
from ppaudit.runtime.progress import log

_CHANCE_LIKENESS = 0.05  # short texts on one topic resemble each other about this often at most
_CHANCE_LIKENESS_IF_LONG = 0.02
_LONG_WORDS = 12
_QUOTED_WORDS = 8
_A_FEW = 5
_START_WORDS = 6  # by which a member is looked up
_MOST_A_START = 200  # members; a cap keeps the search linear


def read_public(
    path: Path,
    layout: Layout,
    columns: Columns,
    members: Sequence[Record],
    *,
    labelled: bool,
    whole: bool = False,
    held_out: Sequence[Record] = (),
) -> list[Record]:
    """Under a guarantee it must stay `whole`: which texts were left out would tell of the private records.

    The `held_out` records are private too, although no guarantee speaks of them.
    """
    layout = layout if labelled else replace(layout, labels=(), plain_text=layout.plain_text or read_lines)
    try:
        records = read_records(path, layout, columns.without_subgroups(), optional=["group"]).records
    except InputError:  # it comes from elsewhere, so its columns may have names of their own
        plain = Columns(encoding=columns.encoding, separator=columns.separator)
        records = read_records(path, layout, plain, optional=["group"]).records
    people = {record.group for record in (*members, *held_out)} - {None}
    rows = [record.row for record in records if record.group in people]
    if rows:
        problem = f"overlaps the private records ({rows_named(rows)} are of the same people). Use only public texts."
        raise path_error(path, problem, "--proxy")
    exact, near = find_overlap(records, members)
    alike = exact | near
    rows = _copied_rows(records, members, alike, most_quoted=0 if layout.chats else _A_FEW)
    if rows:
        raise path_error(path, f"overlaps the private records ({rows_named(rows)}). Use only public texts.", "--proxy")
    if held_out and _beyond_chance(np.logical_or(*find_overlap(held_out, records)), _CHANCE_LIKENESS):
        raise path_error(path, "overlaps the non-members, who would get no noise. Use only public texts.", "--proxy")
    records = [replace(record, group=None, group_as_written=None) for record in records]
    if whole:
        if alike.any():
            log.warning("warning: %d proxy texts closely resemble private records. They get no noise.", alike.sum())
        return records
    if alike.any():
        log.info("Left out %d proxy texts that closely resemble private records.", alike.sum())
    return [record for record, found in zip(records, alike, strict=True) if not found]


def _beyond_chance(marks: Bools, most: float) -> bool:
    return bool(marks.mean() > most and (marks.sum() > _A_FEW or marks.mean() > 0.5))


def quotations(texts: Sequence[str], members: Sequence[Record]) -> list[int]:
    """The positions of the texts that share more words in a row with a member than a stock phrase has."""
    runs = {run: position for position, text in enumerate(texts) for run in _runs(text)}
    if not runs:
        return []
    return sorted({runs[run] for member in members for run in _runs(member.whole_text) if run in runs})


def _runs(text: str) -> Iterator[tuple[str, ...]]:
    listed = words(text)
    return zip(*(listed[start:] for start in range(_QUOTED_WORDS)), strict=False)


def _copied_rows(records: Sequence[Record], members: Sequence[Record], alike: Bools, most_quoted: int) -> list[int]:
    """Those that chance doesn't explain. A few short, common texts coincide in any two sets on one topic.

    Up to `most_quoted` long members may stand within longer texts. A language model would learn them by heart.
    """
    private = {key for member in members for key in _keys(member) if len(key.split()) >= _LONG_WORDS}
    rows = [record.row for record in records if private & _keys(record)]
    if rows:
        return rows
    distinct = without_repeats(members)
    found = np.logical_or(*find_overlap(distinct, records))
    holders = _holders(distinct, records)
    is_long = np.array([len(words(member.whole_text)) >= _LONG_WORDS for member in distinct])
    if np.count_nonzero(holders[is_long]) > most_quoted:
        return sorted(set(holders[is_long].tolist()) - {0})
    found |= holders > 0
    shares = [(found, _CHANCE_LIKENESS), (alike, _CHANCE_LIKENESS), (found & is_long, _CHANCE_LIKENESS_IF_LONG)]
    if any(_beyond_chance(marks, most) for marks, most in shares):
        rows = [record.row for record, is_alike in zip(records, alike, strict=True) if is_alike]
        return sorted({*rows, *holders[holders > 0].tolist()}) or [records[0].row]
    return []


def _keys(record: Record) -> set[str]:
    return {" ".join(words(text)) for text in (record.whole_text, *record.parts)}


def _holders(members: Sequence[Record], records: Sequence[Record]) -> Ints:
    """For each member, the row of a text that holds all of its words in order, or else 0."""
    by_start: defaultdict[tuple[str, ...], list[tuple[int, list[str]]]] = defaultdict(list)
    for position, member in enumerate(members):
        own = words(member.whole_text)
        if len(by_start[tuple(own[:_START_WORDS])]) < _MOST_A_START:
            by_start[tuple(own[:_START_WORDS])].append((position, own))
    rows = np.zeros(len(members), dtype=int)
    for record in records:
        text = words(record.whole_text)
        for start in range(len(text) - _START_WORDS + 1):
            for position, own in by_start.get(tuple(text[start : start + _START_WORDS]), ()):
                if text[start : start + len(own)] == own:
                    rows[position] = record.row
    return rows
