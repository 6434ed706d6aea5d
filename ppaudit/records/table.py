"""A file's cells under their column names, whatever the format."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ppaudit.runtime.errors import InputError

MAX_RECORD_CHARACTERS = 1_000_000
MAX_COLUMNS = 10_000
HEADER_SEARCH_ROWS = 30
_FENCE = "```"  # around a table that was copied from Markdown
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt(ergebnis|summe)?|ergebnis|count)\W*")
_FIGURE = re.compile(r"[-+\d\s.,%]*(rows|records)?|=\w+\(.*\)")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Any]] = field(repr=False)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # where a column stores ids for names
    has_header_row: bool = False
    encoding: str | None = None
    separator: str | None = None
    numbered: bool = False  # the user names its file's columns by their numbers, and reading has chosen them
    joined: tuple[str, ...] = ()  # the columns that came from another file, by id
    unmatched: tuple[int, int] | None = None  # rows with no match there, and ids there with none here

    def named(self, position: int, cell: Any, form: Callable[[int, str], Any]) -> Any:
        """A cell of this column, with `form(id, name)` in place of each stored class id."""
        names = self.class_names.get(self.columns[position], [])
        if names and isinstance(cell, list):
            return [self.named(position, item, form) for item in cell]
        return form(cell, names[cell]) if isinstance(cell, int) and 0 <= cell < len(names) else cell


def folded(text: str) -> str:
    """Equal for spellings that differ only in case, width or the composition of accents."""
    return unicodedata.normalize("NFKC", text).casefold()


def column_key(name: object) -> str:
    """Column names match whatever their case, spacing or hyphens."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", folded(str(name)))


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip()) or (isinstance(cell, float) and cell != cell)


def as_text(cell: object) -> str:
    if isinstance(cell, list):
        # A space within a word mustn't make it two words, or the tags would no longer line up.
        cell = " ".join(str(word).replace(" ", "\N{NO-BREAK SPACE}") for word in cell)
    if isinstance(cell, str):
        # JSON can carry half of a surrogate pair, which tokenizers refuse.
        return cell if cell.isascii() else cell.encode(errors="replace").decode()
    if is_blank(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def filled(row: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in row)


def find_header(rows: Sequence[Sequence[Any]], expected: Collection[str]) -> tuple[int, int]:
    """The header's index and its number of expected names. A title above it has fewer names, or fewer cells."""
    top = rows[:HEADER_SEARCH_ROWS]
    known = [len({column_key(cell) for cell in row} & set(expected)) for row in top]
    widths = [filled(row) for row in top]
    usual_width = max(set(widths), key=lambda width: (widths.count(width), width))
    first_full = next(index for index, width in enumerate(widths) if width >= usual_width)
    # Below the first full row, a single match is more likely a record that reads "text" than a header.
    candidates = [index for index in range(len(top)) if index <= first_full or known[index] > 1]
    best = max(candidates, key=lambda index: (known[index], widths[index] >= usual_width, -index))
    return best, known[best]


def from_grid(grid: Iterable[Sequence[Any]], expected: Collection[str]) -> Table:
    """A table from the rows of a sheet or a delimited file, which may have a title and blank rows."""
    rows = [list(row) for row in grid if filled(row)]
    if not rows:
        raise InputError("is empty. Export it again.")
    start, _ = find_header(rows, expected)
    header = rows[start]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"has over {MAX_COLUMNS:,} columns. Keep only those that the audit needs.")
    columns = ["" if is_blank(cell) else str(cell).strip() for cell in header]
    while not columns[-1]:
        columns.pop()
    body = [row for row in rows[start + 1 :] if row != header]
    if start and as_text(rows[start - 1][0]).startswith(_FENCE) and body and body[-1][0] == _FENCE:
        body.pop()
    while body and len(columns) > 1 and _is_total(body[-1]):
        body.pop()
    if _have_names(body, len(columns)):
        columns.insert(0, "")
    for number, row in enumerate(body, 1):
        if filled(row[len(columns) :]):
            width = max(at for at, cell in enumerate(row, 1) if not is_blank(cell))
            sizes = f"has {width} cells, but the header has {len(columns)}"
            raise InputError(f"row {number} {sizes}. Put quotes around cells that hold the --separator.")
    cells = ((row + [None] * len(columns))[: len(columns)] for row in body)
    return Table(columns, [[None if cell != cell else cell for cell in row] for row in cells], has_header_row=True)


def _is_total(row: Sequence[Any]) -> bool:
    """As a spreadsheet puts below its records."""
    first, *rest = (folded(as_text(cell)).strip() for cell in row if not is_blank(cell))
    word = _TOTAL.match(first)
    return bool(word) and all(map(_FIGURE.fullmatch, [_TOTAL.sub("", first, count=1), *rest]))


def _have_names(rows: Sequence[Sequence[Any]], width: int) -> bool:
    """R starts each row with its name, and has no header for that column."""
    names = {as_text(row[0]) for row in rows}
    if len(names) < max(len(rows), 2) or not all(re.fullmatch(r"\S*\d\S*", name) for name in names):
        return False
    are_wider = [bool(filled(row[width : width + 1])) for row in rows]
    return sum(are_wider) > len(rows) / 2 and not any(filled(row[width + 1 :]) for row in rows)


def from_objects(objects: Sequence[Any]) -> Table:
    names: dict[str, str] = {}
    for number, item in enumerate(objects, 1):
        if not isinstance(item, dict):
            raise InputError(f'row {number} isn\'t an object. Write each record as {{"text": ..., "label": ...}}.')
        for name in item:
            names.setdefault(column_key(name), name)
    if len(names) > MAX_COLUMNS:
        raise InputError(f"has over {MAX_COLUMNS:,} fields. Keep only those that the audit needs.")
    keyed = [{column_key(name): cell for name, cell in item.items()} for item in objects]
    for number, (item, cells) in enumerate(zip(objects, keyed, strict=True), 1):
        if len(cells) < len(item):
            raise InputError(f"row {number} has two fields whose names differ only in case or spacing. Rename one.")
    rows = [[cells.get(key) for key in names] for cells in keyed]
    return Table(list(names.values()), [row for row in rows if filled(row)])
