"""A CoNLL file's columns as lists of words, and the same lines again with other words in them."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from ppaudit.attacks.identifiers.cells import WORDS
from ppaudit.records.formats import READERS
from ppaudit.records.source import Source

_TAG = re.compile(r"O|[BI]-\S+")
_LINES_LOOKED_AT = 500


def is_conll(source: Source) -> bool:
    """By its ending, or because most of its lines have a tag and no header names columns."""
    if source.ending in READERS.keys() - {".tsv"} or not source.path.is_file():
        return False
    lines = [line for line in source.lines[:_LINES_LOOKED_AT] if line.strip()]
    has_a_tag = [any(map(_TAG.fullmatch, _parts(line)[2::2])) for line in lines]
    if source.ending == ".tsv" and not any(has_a_tag[:1]):  # a table may hold such values, as blood groups
        return False
    return source.ending in (".conll", ".conllu") or sum(has_a_tag) > len(lines) / 2


def _parts(line: str) -> list[str]:
    """The cells, with what separates them in between."""
    return re.split("(\t)" if "\t" in line else "( +)", line)


def _is_a_comment(line: str) -> bool:
    return line.startswith("# ") and len(line.split()) > 2


def _blocks(lines: Sequence[str]) -> Iterator[tuple[bool, list[str]]]:
    return ((is_filled, list(run)) for is_filled, run in groupby(lines, key=lambda line: bool(line.strip())))


def sentences_of(lines: Sequence[str]) -> list[dict[str, Any]]:
    """Every column counts as words, since a lemma may be a name too."""
    sentences = []
    for block in (block for is_filled, block in _blocks(lines) if is_filled):
        rows = [_parts(line)[::2] for line in block if not _is_a_comment(line)]
        width = max(map(len, rows), default=0)
        columns = [[cells[at] for cells in rows if len(cells) > at] for at in range(width)]
        sentences.append({WORDS: columns, "comments": list(filter(_is_a_comment, block))})
    return sentences


def rewritten(lines: Sequence[str], sentences: Sequence[dict[str, Any]]) -> Iterator[str]:
    remaining = iter(sentences)
    for is_filled, block in _blocks(lines):
        if not is_filled:
            yield from block
            continue
        sentence = next(remaining)
        columns = list(map(iter, sentence[WORDS]))
        comments = iter(sentence["comments"])
        for line in block:
            if _is_a_comment(line):
                yield next(comments)
            else:
                yield "".join(part if at % 2 else next(columns[at // 2]) for at, part in enumerate(_parts(line)))
