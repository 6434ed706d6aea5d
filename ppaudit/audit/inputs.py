"""The files of records, and what the report says of how they were read."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import InputFile
from ppaudit.records.people import plain_cells
from ppaudit.records.reading import Columns, Layout, RecordFile, read_records, rows_named
from ppaudit.records.record import Record
from ppaudit.records.table import column_key, is_blank
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.progress import log
from ppaudit.tasks.kinds import KINDS

ROLES = ("members", "non_members", "population")


def read_files(
    options: ScanOptions, layout: Layout, problems: Problems, trained_by: str | None = None
) -> dict[str, RecordFile]:
    """`trained_by` is the column that named people in training, which the files needn't have."""
    files: dict[str, RecordFile] = {}
    for role in ROLES:
        if getattr(options, role):
            person_column = files["members"].person_column if "members" in files else trained_by
            with problems.gathered():
                files[role] = _read(options, role, layout, person_column)
    if "members" in files:
        problems.attempt(_check_ignored, files["members"], options)
    firsts = [file.records[0] for file in files.values()]
    forms = {(len(each.parts), bool(each.turns), bool(each.rejected)) for each in firsts}
    if len({bool(each.tokens) for each in firsts}) > 1:
        problems.add("One file has token ids and another only texts. Give both in one form, or pass --text-column.")
        files.clear()
    elif len(forms) > 1:
        problems.add("One file has pairs of texts or conversations, and another doesn't. Give them the same columns.")
    return files


def check_files_for_any_kind(options: ScanOptions, problems: Problems) -> None:
    """Where the model is refused, its kind is unknown. A file is then at fault only if no kind could read it."""
    layouts = list(dict.fromkeys([Layout(labels=(), takes_tokens=True), *(kind.layout for kind in KINDS.values())]))
    for role in ROLES:
        if getattr(options, role):
            problems.attempt(_read_by_any, options, role, layouts)


def _read_by_any(options: ScanOptions, role: str, layouts: Sequence[Layout]) -> RecordFile:
    errors = []
    for layout in layouts:
        try:
            return _read(options, role, layout, None)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _read(options: ScanOptions, role: str, layout: Layout, person_column: str | None) -> RecordFile:
    """`person_column` names the people in the other files, and so in this one if it has that column."""
    path = getattr(options, role)
    columns = Columns.of(options)
    optional = [] if role == "members" else ["site"]
    if role == "population":
        columns = columns.without_subgroups()
        optional.append("group")
    file = read_records(path, layout, columns, optional=optional)
    has_column = person_column and column_key(person_column) in map(column_key, plain_cells(file.table))
    if has_column and not columns.group and column_key(file.person_column) != column_key(person_column):
        return read_records(path, layout, replace(columns, group=person_column), optional=optional)
    return file


def _check_ignored(file: RecordFile, options: ScanOptions) -> None:
    """A misspelt name would be printed in the annex, and declare nothing."""
    known = set(map(column_key, file.table.columns))
    unknown = [name for name in options.ignore_columns if column_key(name) not in known]
    if unknown:
        everything = column_key(str([row[at] for row in file.table.rows for at in file.positions.values()]))
        for name in unknown:
            if not (file.records[0].turns and re.search(f"[\"']{re.escape(column_key(name))}[\"']", everything)):
                raise InputError(f"--ignore-columns: {file.name} has no column '{name}'. Correct it.")


def as_read(role: str, file: RecordFile, kept: Sequence[Record]) -> InputFile:
    table = file.table
    texts = [at for part, at in file.positions.items() if part in ("text", "pair")]
    skipped = sorted(set(range(1, len(table.rows) + 1)) - {record.row for record in kept})
    if skipped and kept:
        log.warning("warning: %s: skipped %s, with no text or no agreed label.", file.name, rows_named(skipped))
    unlabelled = sum(any(not is_blank(table.rows[row - 1][at]) for at in texts) for row in skipped)
    people = {"group": file.person_column} if file.person_column else {}
    return InputFile(
        role=role.replace("_", "-"),
        columns={part: table.columns[at] for part, at in file.positions.items()} | people,
        encoding=table.encoding,
        separator=table.separator,
        rows=len(table.rows),
        blank=len(skipped) - unlabelled,
        unlabelled=unlabelled,
        repeating_ids=file.repeating_ids,
        unmatched=table.unmatched,
    )
