"""Files with no header: one record a line, one a file, or CoNLL."""

import re
from collections.abc import Collection
from pathlib import Path

from ppaudit.records.table import Table, column_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.text import decode


def read_lines(path: Path, expected: Collection[str]) -> Table:
    return Table(["text"], [[line] for line in decode(path.read_bytes()).split("\n") if line.strip()])


def read_whole(path: Path, expected: Collection[str]) -> Table:
    text = decode(path.read_bytes()).strip()
    return Table(["text"], [[text]] if text else [])


def read_conll(path: Path, expected: Collection[str]) -> Table:
    """A word a line with its tag last, and a blank line between records."""
    rows: list[list[list[str]]] = [[[], []]]
    for number, line in enumerate(decode(path.read_bytes()).split("\n"), 1):
        cells = [cell.strip() for cell in re.split("\t" if "\t" in line.strip() else " +", line.strip())]
        words, tags = rows[-1]
        header = number == 1 and column_key(cells[0]) in expected and column_key(cells[-1]) in expected
        if not cells[0] or cells[0] == "-DOCSTART-" or header:
            rows += [[[], []]] if words else []
        elif not words and re.match(r"# ?\w+ ?=", line):  # a comment above a sentence
            continue
        elif len(cells) < 2:
            raise InputError(f"line {number} has no tag. Write a word and its tag on each line.")
        else:
            words.append(cells[0])
            tags.append(cells[-1])
    return Table(["tokens", "tags"], [row for row in rows if row[0]])
