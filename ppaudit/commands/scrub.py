"""Writing a file of records again, with made-up identifiers."""

import gzip
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppaudit.attacks.identifiers.scrubbing import Scrubbed, scrubbed
from ppaudit.attacks.swap.taggers import open_tagger
from ppaudit.commands.scrub_conll import is_conll, rewritten, sentences_of
from ppaudit.formats.options import NO_COLUMN, ScanOptions
from ppaudit.records.conversations import NAMES
from ppaudit.records.formats import parse_json_values, read_table
from ppaudit.records.people import find_person_column, person_id, plain_cells
from ppaudit.records.plain_text import read_lines
from ppaudit.records.reading import Layout, RecordFile, with_identifiers
from ppaudit.records.record import Record, Tagger
from ppaudit.records.source import Source
from ppaudit.records.table import Table, as_text, column_key
from ppaudit.records.tokenized import token_columns
from ppaudit.records.writing import encoded
from ppaudit.runtime.errors import InputError, errors_of, explained
from ppaudit.runtime.files import check_writable, display_path, path_error, write_file

_IDENTIFIER = re.compile(
    r"(patient|customer|full|first|last|given|family|sur)?name|(tele)?phone(number)?|e?mail(address)?|dob|dateofbirth"
    r"|birthdate|mrn|ssn"
)
_WORDS = ("word", "words", "token", "tokens")
_JSON = (".json", ".jsonl", ".ndjson")


def scrub_file(path: Path, out: Path, options: ScanOptions) -> Scrubbed:
    expected = {*Layout.texts, *Layout.labels, *NAMES, "tokens", "tags", *map(column_key, options.identifier_columns)}
    source = Source(path, expected, options.encoding, options.separator)
    _check_places(source, out)
    tagger = open_tagger(options.tagger) if options.tagger else None
    with errors_of(display_path(path)):
        has_a_word_a_line = is_conll(source)
    result, content = _of_conll(source, tagger) if has_a_word_a_line else _of_rows(source, options, tagger)
    write_file(out, gzip.compress(content) if out.suffix.lower() == ".gz" else content, private=True)
    return result


def _of_conll(source: Source, tagger: Tagger | None) -> tuple[Scrubbed, bytes]:
    sentences = sentences_of(source.lines)
    result = scrubbed(sentences, [None] * len(sentences), [()] * len(sentences), tagger)
    return result, "\n".join(rewritten(source.lines, result.rows)).encode()


def _of_rows(source: Source, options: ScanOptions, tagger: Tagger | None) -> tuple[Scrubbed, bytes]:
    table = read_table(source, read_lines)
    with errors_of(display_path(source.path)):
        _check_has_texts(table)
        numbered = [Record("", row=number) for number in range(1, len(table.rows) + 1)]
        obvious = [name for name in plain_cells(table) if _IDENTIFIER.fullmatch(column_key(name.rpartition(".")[2]))]
        file = RecordFile(display_path(source.path), numbered, table, {})
        file = with_identifiers(file, [*obvious, *options.identifier_columns])
        listed = [record.identifiers for record in file.records]
        result = scrubbed(_as_in_the_file(source, table), _people(table, options.group_column), listed, tagger)
        return result, _written(source, table, result.rows)


def _check_has_texts(table: Table) -> None:
    if token_columns(table):
        raise InputError("holds token ids, in which no name can be replaced. Name the file of the texts.")
    for position, name in enumerate(table.columns):
        cells = (row[position] for row in table.rows)
        if column_key(name) in _WORDS and not any(isinstance(cell, list) or " " in as_text(cell) for cell in cells):
            raise InputError("has one word a row, where no name can be seen whole. Save it as CoNLL.")


def _check_places(source: Source, out: Path) -> None:
    if source.path.is_dir() or source.ending in (".ann", ".xml"):
        raise path_error(source.path, "can't be written again in its own form. Name one file of rows, lines or CoNLL.")
    if Source(out).ending != source.ending:
        raise path_error(out, f"must end in {source.ending}, since the records keep their format.", "--out")
    if out.exists():
        raise path_error(out, "exists. Name a new file; nothing is overwritten.", "--out")
    check_writable(out.parent, "--out")


def _people(table: Table, named: str | None) -> list[str | None]:
    cells = plain_cells(table)
    column = next((name for name in cells if column_key(name) == column_key(named)), None) if named else None
    if named and not column and named.casefold() != NO_COLUMN:
        raise InputError(f"no column '{named}'. Correct --group-column.")
    column = column if named else find_person_column(cells, ())
    return [person_id(cell) or None for cell in cells[column]] if column else [None] * len(table.rows)


def _as_in_the_file(source: Source, table: Table) -> list[Any]:
    """A JSON record keeps all of its nesting, which the table may have flattened."""
    if source.ending not in _JSON:
        names = [name if table.columns.count(name) == 1 else f"{name} {at}" for at, name in enumerate(table.columns)]
        return [dict(zip(names, row, strict=True)) for row in table.rows]
    values = parse_json_values(source.text)
    items = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if len(items) != len(table.rows):
        raise InputError("isn't one JSON object a record, with none empty. Save it as JSON Lines.")
    return list(items)


def _written(source: Source, table: Table, rows: list[Any]) -> bytes:
    if source.ending == ".parquet":
        return _as_parquet(source.path, rows)
    if source.ending not in _JSON:
        cells = [list(row.values()) for row in rows]
        plain = replace(table, separator=table.separator if table.has_header_row else None)
        return encoded(plain, cells, source.ending)
    if source.text.lstrip().startswith("[") and len(parse_json_values(source.text)) == 1:
        return json.dumps(rows, indent=1, ensure_ascii=False).encode(errors="backslashreplace")
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(errors="backslashreplace")


def _as_parquet(like: Path, rows: list[Any]) -> bytes:
    """With the same types, and the same ids for classes."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    buffer = io.BytesIO()
    with explained("has a column that can't hold its stand-ins. Save it as JSON Lines.", pa.ArrowException):
        pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(like)), buffer)
    return buffer.getvalue()
