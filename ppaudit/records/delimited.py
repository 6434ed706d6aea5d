"""CSV and TSV, whichever separator they really use."""

import csv
import io
import re

from ppaudit.records.source import Source
from ppaudit.records.table import HEADER_SEARCH_ROWS, MAX_RECORD_CHARACTERS, Table, find_header, from_grid
from ppaudit.runtime.errors import InputError

_STRAY_QUOTE = 'has a quote that isn\'t closed or doubled. Write a quote inside a cell as "", or check --separator.'


def read_delimited(source: Source) -> Table:
    declared = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]+', source.text, re.IGNORECASE)  # Excel's hint
    text = source.text[declared.end() if declared else 0 :]
    lines = [line for line in source.lines[bool(declared) :] if line.strip()]
    if not lines:
        raise InputError("is empty. Export it again.")

    def fit(separator: str) -> tuple[int, int]:
        """The known column names, then the lines that are as wide as the header."""
        top = [[cell.strip(' "') for cell in line.split(separator)] for line in lines[: 2 * HEADER_SEARCH_ROWS]]
        start, known = find_header(top, source.expected)
        return known, sum(len(row) == len(top[start]) > 1 for row in top)

    usual = ",;\t|" if source.ending == ".csv" else "\t,;|"
    if re.fullmatch(r'"[^"]*"( "[^"]*")+', lines[0].strip()):  # as R's write.table has it
        usual = " "
    source.separator = separator = source.separator or (declared[1] if declared else max(usual, key=fit))
    # Many TSV writers never quote. If every line is a whole row, a quote mark is part of the text.
    grid = [line.split("\t") for line in lines] if separator == "\t" else [[""]]
    grid = grid[find_header(grid, source.expected)[0] :]
    unquoted = len(grid) > 1 and len(set(map(len, grid))) == 1
    if _has_quotes_as_r_writes(text, lines[0]):
        text = text.replace('\\"', '""')
    try:
        table = from_grid(_rows(text, separator, lines[:HEADER_SEARCH_ROWS]), source.expected)
        _refuse_merged_rows(table, separator)
    except InputError:
        if not unquoted:
            raise
        return from_grid(grid, source.expected)
    return table


def _has_quotes_as_r_writes(text: str, header: str) -> bool:
    """R's write.table quotes every name and text, and puts a backslash before a quote inside one."""
    is_quoted = re.fullmatch(r'"[^"]*"(\W"[^"]*")*', header.strip())
    return bool(is_quoted and re.search(r'\\"[^"\r\n,;\t]', text) and '\\""' not in re.sub(r'\\""(\W|$)', "", text))


def _rows(text: str, separator: str, top: list[str]) -> list[list[object]]:
    import pandas as pd

    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    stream = io.StringIO(text, newline="")
    width = max(line.count(separator) for line in top) + 9
    spaced = re.search(rf"\w{re.escape(separator)} +\S", top[0]) is not None
    as_they_are = {"header": None, "names": range(width), "dtype": object, "keep_default_na": False}
    try:  # the other engine drops stray quotes unsaid
        table = pd.read_csv(stream, sep=separator, engine="python", skipinitialspace=spaced, **as_they_are)
    except (pd.errors.ParserError, csv.Error) as error:
        wide = re.search(r"in line (\d+), saw (\d+)", str(error))
        if wide:
            raise InputError(f"line {wide[1]} has {wide[2]} cells. Quote cells that hold the --separator.") from None
        line = text.count("\n", 0, text.rfind('"', 0, stream.tell()) % stream.tell()) + 1
        too_long = f"starts a cell of over {MAX_RECORD_CHARACTERS:,} characters. Close its quote, or split it."
        raise InputError(f"line {line} {too_long if 'field limit' in str(error) else _STRAY_QUOTE}") from None
    return list(table.to_numpy().tolist())


def _refuse_merged_rows(table: Table, separator: str) -> None:
    """Two stray quotes make one cell of all rows between them. Its lines then look like the other rows."""
    known = [set(column) for column in zip(*table.rows, strict=True)]
    for number, row in enumerate(table.rows if len(known) > 1 else (), 1):
        if any(separator in cell and "\n" in cell for cell in map(str, row)):
            parts = [line.split(separator) for line in separator.join(cell or "" for cell in row).splitlines()]
            if all(len(cells) == len(known) for cells in parts):
                usual = (set(ours) <= theirs for ours, theirs in zip(zip(*parts, strict=True), known, strict=True))
                if separator == "\t" or any(usual):
                    raise InputError(f"row {number} takes in {len(parts) - 1} more, since it {_STRAY_QUOTE}")
