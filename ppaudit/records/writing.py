"""Writing rows in the format that a file's ending names."""

import csv
import gzip
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppaudit.records.formats import READERS
from ppaudit.records.table import Table
from ppaudit.runtime.errors import explained
from ppaudit.runtime.files import check_writable, path_error


def check_new_file(path: Path) -> None:
    check_writable(path.parent, "--out")
    if path.suffix.lower() not in READERS:
        raise path_error(path, f"unknown format. End its name with one of {', '.join(READERS)}.")
    if path.exists():
        raise path_error(path, "exists. Name a new file; nothing is overwritten.")


def encoded(table: Table, rows: Sequence[Sequence[Any]], ending: str) -> bytes:
    """These rows under the table's columns. A stored class id is written as its name, which every format can hold."""
    listed = [[cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in row] for row in rows]
    named = [[table.named(at, cell, lambda _, name: name) for at, cell in enumerate(row)] for row in listed]
    objects = [dict(zip(table.columns, row, strict=True)) for row in named]
    buffer = io.BytesIO()
    flat = [[json.dumps(cell, default=str) if isinstance(cell, list | dict) else cell for cell in row] for row in named]
    if ending.endswith(".gz"):
        return gzip.compress(encoded(table, rows, ending.removesuffix(".gz")))
    if ending in (".csv", ".tsv") or (table.separator and ending == ".txt"):
        text = io.StringIO()
        separator = table.separator or ("," if ending == ".csv" else "\t")
        csv.writer(text, delimiter=separator).writerows([table.columns, *flat])
        return text.getvalue().encode(table.encoding or "utf-8", errors="replace")
    if ending not in READERS:  # a text a line, or a word and its tag
        blocks = (
            "".join(f"{word}\t{tag}\n" for word, tag in zip(*row, strict=True)) if row[1:] else row[0] for row in rows
        )
        return "".join(f"{block}\n" for block in blocks).encode()
    if ending == ".json":
        return json.dumps(objects, indent=1, default=str).encode()
    if ending in (".jsonl", ".ndjson"):
        return "".join(json.dumps(item, default=str) + "\n" for item in objects).encode()
    # Each library has its own errors for mixed types and control characters.
    with explained(f"The records hold values that {ending} can't. Write .jsonl instead.", Exception):
        if ending == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.Table.from_pylist(objects), buffer)
        else:
            _write_workbook([table.columns, *flat], buffer)
    return buffer.getvalue()


def _write_workbook(rows: Sequence[Sequence[Any]], buffer: io.BytesIO) -> None:
    import openpyxl

    book = openpyxl.Workbook()
    for row in rows:
        if any(isinstance(cell, str) and len(cell) > 32_767 for cell in row):
            raise ValueError  # openpyxl would cut it silently
        book.active.append(row)
    for cell in (cell for row in book.active.iter_rows() for cell in row if cell.data_type == "f"):
        cell.data_type = "s"  # a text that starts with = is still a text
    book.save(buffer)
