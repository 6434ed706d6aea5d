"""CSV and TSV, whichever separator they really use."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice

from ppaudit.records.table import HEADER_SEARCH_ROWS, MAX_RECORD_CHARACTERS, Table, filled, find_header, from_grid
from ppaudit.runtime.errors import InputError

_SEPARATORS = ",;\t|"


def read_delimited(text: str, expected: Collection[str], usual_separator: str) -> Table:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    if declared := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):  # Excel's hint
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(usual_separator + _SEPARATORS, key=lambda candidate: _fit(text, candidate, expected))
    try:
        return from_grid(_rows(text, separator, strict=True), expected)
    except InputError:
        lines = [line.split("\t") for line in text.split("\n") if line.strip()]
        # Many TSV writers never quote, so a quote mark is then part of the text.
        if separator == "\t" and len({len(line) for line in lines}) == 1:
            return from_grid(lines, expected)
        raise


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    escaped = re.escape(separator)
    spaced = re.search(rf"\w{escaped} +\S", text[: text.find("\n")]) is not None
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=strict, skipinitialspace=spaced)
    line = 1
    try:
        for row in reader:
            yield row
            line = reader.line_num + 1
    except csv.Error as error:
        problem = 'has a quote that isn\'t closed or doubled. Write a quote inside a cell as "".'
        if "field limit" in str(error):
            problem = f"starts a cell of over {MAX_RECORD_CHARACTERS:,} characters. Close its quote, or split it."
        raise InputError(f"line {line} {problem}") from None


def _fit(text: str, separator: str, expected: Collection[str]) -> tuple[int, float]:
    """How well a separator explains the top of the file: the known column names, then the even rows."""
    try:
        rows = list(islice(filter(filled, _rows(text[:500_000], separator, strict=False)), 2 * HEADER_SEARCH_ROWS))
    except InputError:
        return 0, 0.0
    if not rows:
        return 0, 0.0
    start, known = find_header(rows, expected)
    width = len(rows[start])
    return known, (sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0)
