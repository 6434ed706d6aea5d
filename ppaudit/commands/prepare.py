"""Preparing files of records: splitting one before training, and writing look-alike copies."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from ppaudit.formats.options import ScanOptions
from ppaudit.records.formats import READERS
from ppaudit.records.overlap import text_key
from ppaudit.records.reading import SWAPPED_FROM, Columns, Layout, read_records
from ppaudit.records.writing import check_new_file, encoded
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import write_file, write_files
from ppaudit.runtime.progress import log


def split_file(path: Path, out: Path, holdout: float, options: ScanOptions) -> dict[Path, int]:
    """A person stays on one side. Without people, copies of one text do. Returns the records in each new file."""
    ending = path.suffix.lower() if path.suffix.lower() in READERS else ".jsonl"  # its own, where that can be written
    names = [f"members{ending}", f"non-members{ending}"]
    for name in names:
        check_new_file(out / name)
    file = read_records(path, Layout(labels=(), chats=True), Columns.of(options).without_subgroups())
    file.require_known_unit()
    if file.person_column:
        log.info("Each person, as '%s' names them, stays on one side.", file.person_column)
    blank = len(file.table.rows) - len(file.records)
    if blank:
        log.warning("warning: %s: %d rows have no text, and are in neither file.", file.name, blank)
    keys = [text_key(record) if record.group is None else record.group for record in file.records]
    units = np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(units)
    order = np.random.default_rng(options.seed).permutation(len(sizes))
    held_out = np.isin(units, order[np.cumsum(sizes[order]) - sizes[order] / 2 < holdout * len(units)])
    if held_out.all() or not held_out.any():
        raise InputError(f"{file.name}: has too few people or texts to split. Check --group-column and --holdout.")
    rows = [file.table.rows[record.row - 1] for record in file.records]
    sides = {names[0]: list(compress(rows, ~held_out)), names[1]: list(compress(rows, held_out))}
    plain = replace(file.table, encoding=options.encoding, separator=options.separator)
    write_files(out, {name: encoded(plain, rows, ending) for name, rows in sides.items()}, private=names)
    return {out / name: len(rows) for name, rows in sides.items()}


def swap_file(path: Path, out: Path, options: ScanOptions) -> tuple[int, int]:
    """Every other column is kept. Returns how many records were written, and how many had nothing to swap."""
    from ppaudit.attacks.swap.corpus import Corpus
    from ppaudit.attacks.swap.taggers import open_tagger

    check_new_file(out)
    file = read_records(path, Layout(labels=()), Columns.of(options).without_people())
    rows = []
    copies = Corpus.tagged(file.records, open_tagger(options.tagger)).swapped(options.seed)
    for copy in filter(None, copies):
        changed = {file.positions[role]: text for role, text in zip(("text", "pair"), copy.parts, strict=False)}
        rows.append([*(changed.get(at, cell) for at, cell in enumerate(file.table.rows[copy.row - 1])), copy.row])
    if not rows:
        raise InputError(f"{file.name}: no record has an entity to swap. Use a --tagger that suits these texts.")
    marked = replace(file.table, columns=[*file.table.columns, SWAPPED_FROM])
    marked = replace(marked, encoding=options.encoding, separator=options.separator)
    write_file(out, encoded(marked, rows, out.suffix.lower()), private=True)
    return len(rows), len(file.records) - len(rows)
