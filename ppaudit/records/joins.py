"""Targets that lie in another file than the texts: labels by id, or vectors by row."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppaudit.formats.options import ModelOptions
from ppaudit.records.table import Table, as_text, column_key, folded
from ppaudit.runtime.errors import InputError, explained
from ppaudit.runtime.files import display_path

VECTOR_COLUMNS = ("vector", "features", "embedding", "image")


def with_labels(table: Table, path: Path, options: ModelOptions, read: Callable[[Path], Table]) -> Table:
    """A row with no match gets no label, and is counted. A file with labels of its own needs no ids."""
    assert options.label_file is not None
    other = read(options.label_file)
    name = display_path(options.label_file)
    key = column_key(options.id_column or "id")
    ours, theirs = (list(map(column_key, each.columns)) for each in (table, other))
    added = [at for at, column in enumerate(theirs) if column not in ours]
    has_labels = column_key(options.label_column or "label") in ours
    if path != options.members and (key not in ours or has_labels):
        return table
    if key not in ours or key not in theirs:
        lacking = display_path(path) if key not in ours else name
        raise InputError(
            f"{lacking}: has no column '{options.id_column or 'id'}'. Name the shared one with --id-column."
        )
    if has_labels:
        raise InputError(f"{display_path(path)}: has labels, and so has --label-file. Drop one.")
    by_id: dict[str, list[object]] = {}
    for number, row in enumerate(other.rows, 1):
        cells = [row[at] for at in added]
        own = _id(row[theirs.index(key)])
        if own and by_id.setdefault(own, cells) != cells:
            raise InputError(f"{name}: row {number} has an earlier row's id, and other values. Keep one of them.")
    ids = [_id(row[ours.index(key)]) for row in table.rows]
    if not by_id.keys() & set(ids):
        raise InputError(f"{display_path(path)}: none of its ids is in {name}. Check --id-column, and leading zeros.")
    rows = [[*row, *by_id.get(own, [None] * len(added))] for row, own in zip(table.rows, ids, strict=True)]
    names = [other.columns[at] for at in added]
    unmatched = (sum(own not in by_id for own in ids), len(by_id.keys() - set(ids)))
    joined = replace(table, columns=table.columns + names, rows=rows, joined=tuple(names), unmatched=unmatched)
    return replace(joined, class_names=table.class_names | other.class_names)


def _id(cell: object) -> str:
    """A table's writer turns 7 into 7.0 where one id is missing."""
    return re.sub(r"^(\d+)\.0+$", r"\1", folded(as_text(cell).strip()))


def with_vectors(table: Table, path: Path, options: ModelOptions) -> Table:
    """A column of whole numbers names each record's row of the array. Without one, the rows go in order."""
    of_outsiders = path == getattr(options, "non_members", None) and getattr(options, "non_member_vectors", None)
    file = of_outsiders or options.vectors
    if file is None:
        return table
    name = display_path(file)
    keys = list(map(column_key, table.columns))
    with explained(
        f"{name}: is no readable .npy file of numbers. Write it with np.save.", OSError, ValueError, EOFError
    ):
        vectors = np.lib.format.open_memmap(file, mode="r")
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu":
        raise InputError(f"{name}: must be a table of numbers, with a row for each vector.")
    wanted = [column_key(options.label_column)] if options.label_column else VECTOR_COLUMNS
    at = next((keys.index(key) for key in wanted if key in keys), None)
    if at is not None:
        places = [as_text(row[at]).strip() for row in table.rows]
        if not all(place.isdecimal() and int(place) < len(vectors) for place in places if place):
            raise InputError(
                f"{display_path(path)}: '{table.columns[at]}' must name rows 0 to {len(vectors) - 1:,} of {name}."
            )
        cells = [vectors[int(place)].tolist() if place else None for place in places]
        return replace(
            table, rows=[[*row[:at], cell, *row[at + 1 :]] for row, cell in zip(table.rows, cells, strict=True)]
        )
    if path != options.members and not of_outsiders:
        remedy = "Give it a column 'vector' with each record's row, or for the non-members pass --non-member-vectors."
        raise InputError(f"{display_path(path)}: --vectors goes in order only with --members. {remedy}")
    if len(vectors) != len(table.rows):
        raise InputError(
            f"{name}: has {len(vectors):,} vectors, but {display_path(path)} has {len(table.rows):,} rows."
        )
    rows = [[*row, vector] for row, vector in zip(table.rows, vectors.tolist(), strict=True)]
    return replace(table, columns=[*table.columns, options.label_column or "vector"], rows=rows)
