"""One reader for each file format, chosen by the file's ending."""

import json
import re
import zipfile
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ppaudit.records.conll import read_conll
from ppaudit.records.conversations import CHAT_COLUMNS
from ppaudit.records.delimited import read_delimited
from ppaudit.records.exports import flattened
from ppaudit.records.plain_text import read_lines, read_whole
from ppaudit.records.source import Source, check_cells, check_packing, check_size, unpacked_name
from ppaudit.records.standoff import read_brat, read_i2b2
from ppaudit.records.table import Table, column_key, filled, find_header, from_grid, from_objects
from ppaudit.records.tokenized import is_token_column
from ppaudit.runtime.errors import InputError, errors_of, explained
from ppaudit.runtime.files import display_path, files_under, path_error

Reader = Callable[[Source], Table]
SITE_FILE = "site file"  # the column that a folder of files gains
_PLAIN_ENDINGS = (".txt", ".conll", ".iob", ".bio", ".tsv")
_STANDOFF: dict[str, Reader] = {".ann": read_brat, ".xml": read_i2b2}
_NOT_RECORDS = re.compile(
    r"(^|/)(\.|(annotation|visual|tools|kb_shortcuts)\.conf$|~\$|__MACOSX|_SUCCESS$|_(common_)?metadata$|_started_|_committed_)"
)


def read_table(source: Source, plain_text: Reader | None = None) -> Table:
    path = source.path
    if path.is_dir() and not any((path / name).exists() for name in ("state.json", "dataset_dict.json")):
        table = _folder_of_files(source, plain_text)
    else:
        with errors_of(display_path(path)):
            table = _file(source, plain_text)
    if not table.rows:
        raise path_error(
            path, f"has no records. {'Check --separator, or export' if table.separator else 'Export'} it again."
        )
    return table


def _file(source: Source, plain_text: Reader | None) -> Table:
    path = source.path
    ending = source.ending
    if not path.exists():
        raise InputError("no such file. Check the path.")
    is_plain = ending in _PLAIN_ENDINGS and (ending != ".tsv" or plain_text is read_conll)
    reader = (is_plain and plain_text) or (READERS | {".txt": read_delimited}).get(ending)
    if plain_text is read_conll:  # such files often end in the name of their split
        reader = reader or _STANDOFF.get(ending, read_conll)
    reader = _dataset_folder if path.is_dir() else reader
    if not reader and ending in _STANDOFF:
        raise InputError("holds entities, as brat and i2b2 write them, which are records only for a tagger.")
    if not reader:
        raise InputError(f"unknown format. Use {', '.join(READERS)} or a saved datasets folder.")
    with explained("can't be read. Check its permissions.", OSError):
        check_size(path.stat().st_size)
        table = reader(source)
    separator = source.separator if reader in (read_delimited, read_lines) else None
    return replace(table, encoding=source.encoding, separator=separator)


def _folder_of_files(source: Source, plain_text: Reader | None) -> Table:
    """Each file is one site's records or, as Spark writes them, a part. For a language model, a .txt is one record."""
    files = {name: path for name, path in files_under(source.path).items() if not _NOT_RECORDS.search(name)}
    if not files:
        raise path_error(source.path, "is a folder with no files. Name a file, or a folder with one a site.")
    with errors_of(display_path(source.path)):
        check_size(sum(path.stat().st_size for path in files.values()))
    if plain_text is read_conll and any(name.lower().endswith(".ann") for name in files):
        files = _of_brat(files, source.path)
    are_notes = plain_text is read_conll and all(path.suffix.lower() in _STANDOFF for path in files.values())
    whole = plain_text is read_lines and all(name.lower().endswith(".txt") for name in files)
    objects = []
    tables = []
    for number, (name, path) in enumerate(files.items(), 1):
        with errors_of(f"{display_path(source.path)}, file {number} in alphabetical order"):  # it may name a person
            table = _file(replace(source, path=path), read_whole if whole else plain_text)
        tables.append(table)
        partition = {key: unquote(value) for key, value in re.findall("([^/=]+)=([^/]*)/", name)}
        is_a_site = not (whole or are_notes or partition or path.name.startswith("part-"))
        site = {SITE_FILE: unpacked_name(path).stem} if is_a_site else {}
        objects += [partition | dict(zip(table.columns, row, strict=True)) | site for row in table.rows]
    names = {column: classes for table in tables for column, classes in table.class_names.items()}
    encodings = ", ".join(sorted({table.encoding for table in tables if table.encoding}))
    numbered = all(table.numbered for table in tables)
    return replace(from_objects(objects), class_names=names, encoding=encodings or None, numbered=numbered)


def _of_brat(files: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """Each .ann file is read with its text."""
    annotations = {name: path for name, path in files.items() if name.lower().endswith(".ann")}
    annotated = {path.with_suffix("") for path in annotations.values()}
    lone = sum(path.with_suffix("") not in annotated for path in files.values())
    if lone:
        raise path_error(folder, f"is brat's, but {lone:,} files have no .ann. Give each one, even if it is empty.")
    return annotations


def parse_json_values(text: str) -> list[Any]:
    """Every top-level value, so that JSON and JSON Lines are read alike whatever the file is called."""
    decoder = json.JSONDecoder(strict=False)
    values = []
    position = 0
    try:
        while position < len(text):
            if text[position].isspace() or text[position] == "\ufeff":
                position += 1
                continue
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno} isn't valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError("is nested too deeply. Write one flat object a record.") from None
    except ValueError:
        raise InputError("holds a number of thousands of digits. Write it as a string.") from None
    return values


def _json(source: Source) -> Table:
    values = parse_json_values(source.text)
    expected = source.expected
    document = values[0] if len(values) == 1 else values
    if not isinstance(document, dict):
        return from_objects(list(map(flattened, document if isinstance(document, list) else values)))
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):  # pandas' "split"
        return from_grid([document["columns"], *document["data"]], expected)
    if document.keys() & {"input_ids", *CHAT_COLUMNS} and _is_one_record(document):
        return from_objects(values)
    lists = [name for name, value in document.items() if value and isinstance(value, list) and _all(value, dict)]
    if len(lists) > 1:
        raise InputError("holds several lists of records. Save the one to use in a file of its own.")
    if lists == ["data"] and "paragraphs" in document["data"][0]:
        return _squad(document["data"])
    if lists:
        return from_objects(document[lists[0]])
    if document and _all(document.values(), dict):
        if not {column_key(name) for name in document} & set(expected):  # records by their ids
            return from_objects(list(document.values()))
        index = dict.fromkeys(key for column in document.values() for key in column)  # pandas' default
        return from_objects([{name: column.get(key) for name, column in document.items()} for key in index])
    if document and _all(document.values(), list) and source.ending == ".json":
        if len({len(column) for column in document.values()}) > 1:
            raise InputError("has columns of different lengths. Export it again.")
        return from_objects([dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)])
    return from_objects(values)


def _is_one_record(document: Mapping[str, Any]) -> bool:
    """And not the columns of several."""
    first = next(value for name, value in document.items() if name in ("input_ids", *CHAT_COLUMNS))
    if not (isinstance(first, list) and first):
        return False
    return isinstance(first[0], int) or (isinstance(first[0], dict) and bool(first[0].keys() & {"role", "from"}))


def _squad(articles: list[Any]) -> Table:
    rows = []
    problem = "isn't whole SQuAD JSON: paragraphs need context and qas, and those question and answers."
    with explained(problem, KeyError, TypeError):
        for title, passage in ((entry.get("title"), part) for entry in articles for part in entry["paragraphs"]):
            rows += [[title, passage["context"], asked["question"], asked["answers"]] for asked in passage["qas"]]
    return Table(["title", "context", "question", "answers"], list(filter(filled, rows)))


def _all(values: Collection[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)


def _workbook(source: Source) -> Table:
    import openpyxl

    # openpyxl passes on whatever its XML and zip parsers raise.
    with explained("isn't a readable workbook. Save it again as .xlsx, without a password.", Exception):
        with zipfile.ZipFile(source.path) as archive:
            check_packing(sum(entry.file_size for entry in archive.infolist()), source.path.stat().st_size)
        with closing(openpyxl.load_workbook(source.path, read_only=True, data_only=True)) as book:
            grids = list(filter(None, map(_filled_rows, book.worksheets))) or [[[""]]]
    # A summary may share one column's name with the records.
    known = [min(find_header(grid, source.expected)[1], 2) for grid in grids]
    count = known.count(max(known))
    if count > 1:
        raise InputError(f"has {count} sheets with records. Save the one to use in a file of its own.")
    return from_grid(grids[known.index(max(known))], source.expected)


def _filled_rows(sheet: Any) -> list[list[Any]]:
    """Each only as wide as its own cells, since one stray cell may lie a million rows down and far to the right."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()
    rows = []
    cells = 0
    for stored in filter(None, sheet.iter_rows()):
        cells += len(stored)
        check_cells(cells)
        row = [None if cell.data_type == "e" else cell.value for cell in stored]
        if filled(row):
            rows.append([unescape(cell) if isinstance(cell, str) else cell for cell in row])
    return rows


def _parquet(source: Source) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq  # pandas would drop the names of the classes

    with explained("isn't a readable Parquet file. Export it again.", pa.ArrowException, OSError):
        file = pq.ParquetFile(source.path)
        _check_parquet_size(source.path, file)
        return _from_arrow(file.read())


def _check_parquet_size(path: Path, file: Any) -> None:
    """A value that repeats is stored once, so the sizes that the file states may be far too low."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    packed = path.stat().st_size
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    check_packing(sum(group.total_byte_size for group in groups), packed)
    columns = [group.column(at) for group in groups for at in range(group.num_columns)]
    tokens = sum(each.num_values for each in columns if is_token_column(each.path_in_schema.partition(".")[0]))
    check_size(4 * tokens)
    check_cells(sum(each.num_values for each in columns) - tokens)

    def size_of(values: Any) -> int:
        if pa.types.is_dictionary(values.type) and values.type.value_type in (pa.string(), pa.binary()):
            return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
        if pa.types.is_struct(values.type):
            return sum(map(size_of, values.flatten()))
        return size_of(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)

    unpacked = 0
    as_stored = pq.ParquetFile(path, read_dictionary=[column.path for column in file.schema])
    for batch in as_stored.iter_batches(batch_size=4096):
        unpacked += sum(map(size_of, batch.columns))
        check_size(unpacked)


def _dataset_folder(source: Source) -> Table:
    import pyarrow as pa

    folder = source.path
    if (folder / "dataset_dict.json").exists():
        splits = sorted(state.parent for state in folder.glob("*/state.json"))
        if len(splits) != 1:
            raise InputError(f"has the splits {', '.join(split.name for split in splits)}. Name one's folder.")
        folder = splits[0]
    faults = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)
    with explained("is a damaged datasets folder. Save it again.", *faults):
        state = json.loads((folder / "state.json").read_bytes())
        shards = [folder / entry["filename"] for entry in state["_data_files"]]
        check_size(sum(shard.stat().st_size for shard in shards))
        return _from_arrow(pa.concat_tables(pa.ipc.open_stream(shard.read_bytes()).read_all() for shard in shards))


def _from_arrow(table: Any) -> Table:
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {})
    inner = {name: feature.get("feature", feature) for name, feature in features.items() if isinstance(feature, dict)}
    class_names = {name: feature["names"] for name, feature in inner.items() if "names" in feature}
    has_tokens = any(name.endswith("input_ids") for name in table.column_names)
    columns = [
        _cells(name, cells, as_arrays=has_tokens) for name, cells in zip(table.column_names, table.columns, strict=True)
    ]
    objects = [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
    return replace(from_objects(objects), class_names=class_names)


def _cells(name: str, column: Any, *, as_arrays: bool) -> list[Any]:
    """Token ids stay arrays, which take a tenth of the memory of Python's lists."""
    if as_arrays and is_token_column(name) and hasattr(column.type, "value_type"):
        return list(column.to_numpy())
    return list(column.to_pylist())


_ENDINGS = {read_delimited: ".csv .tsv", _json: ".json .jsonl .ndjson", _parquet: ".parquet", _workbook: ".xlsx"}
READERS: dict[str, Reader] = {ending: reader for reader, endings in _ENDINGS.items() for ending in endings.split()}
