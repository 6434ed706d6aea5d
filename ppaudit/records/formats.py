"""One reader for each file format, chosen by the file's ending."""

import json
import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppaudit.records.delimited import read_delimited
from ppaudit.records.plain_text import read_conll, read_lines, read_whole
from ppaudit.records.table import MAX_FILE_BYTES, Table, column_key, filled, from_grid, from_objects
from ppaudit.runtime.errors import InputError, errors_of, explained
from ppaudit.runtime.files import display_path, files_under, path_error
from ppaudit.runtime.text import decode

Reader = Callable[[Path, Collection[str]], Table]
SITE_FILE = "site file"  # the column that a folder of files gains
_PLAIN_ENDINGS = (".txt", ".conll", ".iob", ".bio", ".tsv")


def read_table(path: Path, expected: Collection[str], plain_text: Reader | None = None) -> Table:
    """The table in a file or folder. `expected` holds column keys that help to find the header."""
    if path.is_dir() and not any((path / name).exists() for name in ("state.json", "dataset_dict.json")):
        return _folder_of_files(path, expected, plain_text)
    try:
        with errors_of(display_path(path)):
            table = _reader(path, plain_text)(path, expected)
    except OSError as error:
        raise path_error(path, f"can't be read ({error.strerror}). Check its permissions.") from None
    if not table.rows:
        raise path_error(path, "has no records. Export it again.")
    return table


def _reader(path: Path, plain_text: Reader | None) -> Reader:
    if not path.exists():
        raise InputError("no such file. Check the path.")
    if path.is_dir():
        return _dataset_folder
    _check_size(path.stat().st_size)
    ending = path.suffix.lower()
    if plain_text and ending in _PLAIN_ENDINGS and (ending != ".tsv" or plain_text is read_conll):
        return plain_text
    if ending not in READERS:
        raise InputError(f"unknown format. Use {', '.join(READERS)} or a saved datasets folder.")
    return READERS[ending]


def _folder_of_files(folder: Path, expected: Collection[str], plain_text: Reader | None) -> Table:
    """Each file is one site's records; for a language model, each .txt file is one record."""
    files = [path for name, path in files_under(folder).items() if not re.search(r"(^|/)(\.|~\$|__MACOSX)", name)]
    if not files:
        raise path_error(folder, "is a folder with no files. Name a file, or a folder with one a site.")
    whole = plain_text is read_lines and all(path.suffix.lower() == ".txt" for path in files)
    objects, class_names = [], dict[str, list[str]]()
    for number, path in enumerate(files, 1):
        try:
            table = read_table(path, expected, read_whole if whole else plain_text)
        except InputError as error:  # a file may be named after its subject
            cause = str(error).removeprefix(display_path(path))
            raise InputError(f"{display_path(folder)}, file {number} in alphabetical order{cause}") from None
        site = {} if whole else {SITE_FILE: path.stem}
        objects += [dict(zip(table.columns, row, strict=True)) | site for row in table.rows]
        class_names |= table.class_names
    return replace(from_objects(objects), class_names=class_names)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"holds over {MAX_FILE_BYTES // 1024**3} GB. Keep only the columns that the audit needs.")


def _delimited(path: Path, expected: Collection[str]) -> Table:
    raw = path.read_bytes()
    if raw.startswith(b"PK\x03\x04"):
        raise InputError("is a workbook or an archive under another name. Give it its own ending, such as .xlsx.")
    return read_delimited(decode(raw), expected, "\t" if path.suffix.lower() == ".tsv" else ",")


def parse_json_values(text: str) -> list[Any]:
    """Every top-level value, so that JSON and JSON Lines are read alike whatever the file is called."""
    decoder, values, position = json.JSONDecoder(strict=False), [], 0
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


def _json(path: Path, expected: Collection[str]) -> Table:
    values = parse_json_values(decode(path.read_bytes()))
    if len(values) != 1:
        return from_objects(values)
    (document,) = values
    if not isinstance(document, dict):
        return from_objects(document if isinstance(document, list) else values)
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):  # pandas' "split"
        return from_grid([document["columns"], *document["data"]], expected)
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
    if document and _all(document.values(), list) and path.suffix.lower() == ".json":
        if len({len(column) for column in document.values()}) > 1:
            raise InputError("has columns of different lengths. Export it again.")
        return from_objects([dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)])
    return from_objects(values)


def _squad(articles: list[Any]) -> Table:
    rows, problem = [], "isn't whole SQuAD JSON: paragraphs need context and qas, and those question and answers."
    with explained(problem, KeyError, TypeError):
        for title, passage in ((entry.get("title"), part) for entry in articles for part in entry["paragraphs"]):
            rows += [[title, passage["context"], asked["question"], asked["answers"]] for asked in passage["qas"]]
    return Table(["title", "context", "question", "answers"], list(filter(filled, rows)))


def _all(values: Collection[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)


def _workbook(path: Path, expected: Collection[str]) -> Table:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def plain(cell: object) -> object:
        return unescape(cell).replace("\r\n", "\n") if isinstance(cell, str) else cell

    # openpyxl passes on whatever its XML and zip parsers raise.
    with explained("isn't a readable workbook. Save it again as .xlsx, without a password.", Exception):
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(entry.file_size for entry in archive.infolist()))
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        grids = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
            grids.append([list(map(plain, row)) for row in sheet.iter_rows(values_only=True)])
        book.close()
    used = [grid for grid in grids if any(cell is not None for row in grid for cell in row)]
    named = [grid for grid in used if any(column_key(cell) in expected for row in grid[:30] for cell in row)]
    if len(named or used) > 1:
        raise InputError(f"has {len(named or used)} sheets with records. Save the one to use in a file of its own.")
    return from_grid((named or used or [[]])[0], expected)


def _parquet(path: Path, expected: Collection[str]) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with explained("isn't a readable Parquet file. Export it again.", pa.ArrowException, OSError):
        file = pq.ParquetFile(path)
        _check_size(sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)))
        return _from_arrow(file.read())


def _dataset_folder(folder: Path, expected: Collection[str]) -> Table:
    import pyarrow as pa

    if (folder / "dataset_dict.json").exists():
        splits = sorted(state.parent for state in folder.glob("*/state.json"))
        if len(splits) != 1:
            raise InputError(f"has the splits {', '.join(split.name for split in splits)}. Name one's folder.")
        folder = splits[0]
    faults = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)
    with explained("is a damaged datasets folder. Save it again.", *faults):
        state = json.loads((folder / "state.json").read_bytes())
        shards = [folder / entry["filename"] for entry in state["_data_files"]]
        _check_size(sum(shard.stat().st_size for shard in shards))
        return _from_arrow(pa.concat_tables(pa.ipc.open_stream(shard.read_bytes()).read_all() for shard in shards))


def _from_arrow(table: Any) -> Table:
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {})
    inner = {name: feature.get("feature", feature) for name, feature in features.items() if isinstance(feature, dict)}
    class_names = {name: feature["names"] for name, feature in inner.items() if "names" in feature}
    return replace(from_objects(table.to_pylist()), class_names=class_names)


_ENDINGS = {_delimited: ".csv .tsv", _json: ".json .jsonl .ndjson", _parquet: ".parquet", _workbook: ".xlsx"}
READERS: dict[str, Reader] = {ending: reader for reader, endings in _ENDINGS.items() for ending in endings.split()}
