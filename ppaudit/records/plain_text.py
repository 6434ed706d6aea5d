"""Files with no header: one record a line, one a file, or CoNLL."""

import re

from ppaudit.records.delimited import read_delimited
from ppaudit.records.source import Source
from ppaudit.records.table import Table, column_key
from ppaudit.runtime.errors import InputError


def read_lines(source: Source) -> Table:
    lines = [line for line in source.lines if line.strip()]
    first = lines[0].split(source.separator or "\t") if lines else []
    if len(first) > 1 and any(column_key(cell) in source.expected for cell in first):  # Excel's "text" format
        return read_delimited(source)
    source.separator = None
    return Table(["text"], [[line] for line in lines])


def read_whole(source: Source) -> Table:
    text = "\n".join(source.lines).strip()
    return Table(["text"], [[text]] if text else [])


def read_conll(source: Source) -> Table:
    """A word a line with its tag last, and a blank line between records."""
    rows: list[list[list[str]]] = [[[], []]]
    for number, line in enumerate(source.lines, 1):
        cells = [cell.strip() for cell in re.split("\t" if "\t" in line.strip() else " +", line.strip())]
        words, tags = rows[-1]
        header = number == 1 and {column_key(cells[0]), column_key(cells[-1])} <= set(source.expected)
        if not cells[0] or cells[0] == "-DOCSTART-" or header:
            if words:
                rows.append([[], []])
        elif not words and re.match(r"# ?\w+ ?=", line):  # a comment above a sentence
            continue
        elif len(cells) < 2:
            raise InputError(f"line {number} has no tag. Write a word and its tag on each line.")
        else:
            words.append(cells[0])
            tags.append(cells[-1])
    return Table(["tokens", "tags"], [row for row in rows if row[0]])
