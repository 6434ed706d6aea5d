"""Preparing files of records: splitting one before training, and writing look-alike copies."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ppaudit.records.overlap import text_key
from ppaudit.records.reading import SWAPPED_FROM, Columns, Layout, read_records
from ppaudit.records.writing import check_new_file, encoded, written_ending
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import write_file, write_files


def split_file(path: Path, out: Path, columns: Columns, holdout: float, seed: int) -> dict[Path, int]:
    """A person stays on one side. Without people, copies of one text do. Returns the records in each new file."""
    ending = written_ending(path)
    names = [f"members{ending}", f"non-members{ending}"]
    for name in names:
        check_new_file(out / name)
    file = read_records(path, Layout(labels=()), columns)
    units = np.unique(
        [text_key(record) if record.group is None else record.group for record in file.records], return_inverse=True
    )[1]
    sizes = np.bincount(units)
    order = np.random.default_rng(seed).permutation(len(sizes))
    held_out = np.isin(units, order[np.cumsum(sizes[order]) - sizes[order] / 2 < holdout * len(units)])
    if held_out.all() or not held_out.any():
        raise InputError(f"{file.name}: has too few people or texts to split. Check --group-column and --holdout.")
    sides = [
        [row for row, held in zip(file.table.rows, held_out, strict=True) if held == side] for side in (False, True)
    ]
    write_files(
        out, {name: encoded(file.table, rows, ending) for name, rows in zip(names, sides, strict=True)}, private=names
    )
    return {out / name: len(rows) for name, rows in zip(names, sides, strict=True)}


def swap_file(path: Path, out: Path, columns: Columns, tagger: str | None, seed: int) -> tuple[int, int]:
    """Every other column is kept. Returns how many records were written, and how many had nothing to swap."""
    from ppaudit.attacks.swap.corpus import Corpus
    from ppaudit.attacks.swap.taggers import open_tagger

    check_new_file(out)
    file = read_records(path, Layout(labels=()), columns)
    rows, copies = [], Corpus.tagged(file.records, open_tagger(tagger)).swapped(seed)
    for copy in filter(None, copies):
        changed = {file.positions[role]: text for role, text in zip(("text", "pair"), copy.parts, strict=False)}
        rows.append([*(changed.get(at, cell) for at, cell in enumerate(file.table.rows[copy.row - 1])), copy.row])
    if not rows:
        raise InputError(f"{file.name}: no record has an entity to swap. Use a --tagger that suits these texts.")
    marked = replace(file.table, columns=[*file.table.columns, SWAPPED_FROM])
    write_file(out, encoded(marked, rows, out.suffix.lower()), private=True)
    return len(rows), len(file.records) - len(rows)
