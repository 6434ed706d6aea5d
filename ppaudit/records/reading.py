"""Records from a table: which column is which, and whether every row is whole."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ppaudit.formats.options import NO_COLUMN, ModelOptions
from ppaudit.records.conll import by_sentence, read_conll
from ppaudit.records.conversations import NAMES, REJECTED, Conversation, chat_columns, conversations
from ppaudit.records.formats import SITE_FILE, Reader, read_table
from ppaudit.records.joins import with_labels, with_vectors
from ppaudit.records.people import find_person_column, find_repeating_ids, may_name_people, person_id, plain_cells
from ppaudit.records.record import Identifier, Record, strings_in
from ppaudit.records.source import Source
from ppaudit.records.table import MAX_RECORD_CHARACTERS, Table, as_text, column_key, is_blank
from ppaudit.records.tokenized import IDS, token_columns, tokens_and_label, unpacked
from ppaudit.runtime.errors import InputError, Problems, errors_of
from ppaudit.runtime.files import display_path
from ppaudit.runtime.progress import log

SWAPPED_FROM = "swapped_from_row"  # marks generated negatives, so that they are never taken for real ones
_TEXTS = (
    "text", "sentence", "note", "notetext", "sectiontext", "document", "content", "utterance", "query", "review",
    "abstract", "message", "body", "comment", "input", "question",
)  # fmt: skip
_PAIRS = (
    ("text", "textpair"), ("text", "pair"), ("text1", "text2"), ("texta", "textb"), ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"), ("premise", "hypothesis"), ("question1", "question2"), ("question", "candidate"),
    ("question", "sentence"), ("assessment", "plansubsection"), ("assessment", "plan"),
)  # fmt: skip
_LABELS = ("label", "labels", "target", "class", "category", "intent", "goldlabel", "relation", "sentiment", "y")
_PROSE = re.compile(r"[^\W\d]\S*\s+[^\W\d]\S*\s+[^\W\d]|[^\x00-\x7f]{8}")  # three words, or a script without spaces
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_DIALECT = ("encoding", "separator")


@dataclass(frozen=True)
class Layout:
    """The column names that are obvious for a task, as column keys."""

    texts: tuple[str, ...] = _TEXTS
    pairs: tuple[tuple[str, str], ...] = _PAIRS
    labels: tuple[str, ...] = _LABELS  # empty where the task has no labels
    blank_labels: bool = False
    needs_pair: bool = False
    extra: tuple[str, ...] = ()  # where it has none: a column that stands in the label's place, if the file has one
    chats: bool = False  # a row may be a conversation
    numeric_labels: bool = False
    classes: tuple[str, ...] = ()  # the model's, where there is one
    takes_tokens: bool = False  # token ids are of one model's tokenizer, so only a scan of that model can take them
    plain_text: Reader | None = None  # for files with no header, such as CoNLL or one record a line


@dataclass(frozen=True)
class Columns:
    """The columns that the user named, and how the file was saved."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    group: str | None = None  # it is found, unless it is named or NO_COLUMN
    slice: str | None = None
    site: str | None = None
    sensitive: str | None = None
    encoding: str | None = None
    separator: str | None = None
    beside: ModelOptions | None = None  # may name files that hold the targets, and columns to ignore

    @staticmethod
    def of(options: ModelOptions) -> "Columns":
        named: dict[str, Any] = {role: getattr(options, f"{role}_column", None) for role in vars(Columns())}
        named |= {name: getattr(options, name) for name in _DIALECT} | {"beside": options}
        return Columns(**named)

    def without_people(self) -> "Columns":
        return replace(self.without_subgroups(), group=NO_COLUMN)

    def without_subgroups(self) -> "Columns":
        return replace(self, slice=None, site=None, sensitive=None)


class NamedId(NamedTuple):
    """A label from a file that stores both an id and a name for it."""

    id: int
    name: str


@dataclass(frozen=True)
class RecordFile:
    name: str
    records: list[Record] = field(repr=False)
    table: Table = field(repr=False)
    positions: dict[str, int]  # of each field's column in the table
    person_column: str | None = None
    repeating_ids: str | None = None  # a column that may name people, where none plainly does
    ignored: frozenset[str] = frozenset()  # as column keys

    def with_cells(self) -> list[Record]:
        keys = list(map(column_key, self.table.columns))
        rows = self.table.rows
        return [replace(each, cells=dict(zip(keys, rows[each.row - 1], strict=True))) for each in self.records]

    def require_known_unit(self) -> None:
        if self.repeating_ids:
            raise InputError(f"{self.name}: {' '.join(may_name_people(self.repeating_ids))}")

    def warn_of_unmatched_ids(self) -> None:
        if self.table.unmatched and any(self.table.unmatched):
            message = "warning: %s: %d rows have no match in --label-file, and %d of its ids have none here."
            log.warning(message, self.name, *self.table.unmatched)


def read_records(path: Path, layout: Layout, named: Columns, *, optional: Collection[str] = ()) -> RecordFile:
    """`optional` has the roles whose named column this file may lack. With "group", cells of that may be empty."""
    given = {role: name for role, name in vars(named).items() if name is not None and role not in (*_DIALECT, "beside")}
    expected = {*layout.texts, *layout.labels, *(key for pair in layout.pairs for key in pair)}
    expected |= {column_key(named.beside.id_column or "id")} if named.beside and named.beside.label_file else set()
    expected |= {*map(column_key, given.values()), *(NAMES if layout.chats else ()), IDS}
    by_number = {role: name for role, name in given.items() if role in ("text", "label") and name.isdecimal()}
    source = Source(path, expected, named.encoding, named.separator, layout.classes, by_number)
    table = read_table(source, layout.plain_text)
    if table.numbered:
        given = {role: name for role, name in given.items() if role not in by_number}
    table = _with_targets(table, path, named, expected) if layout.labels else table
    if "cp1252" in (table.encoding or "") and not named.encoding:
        log.warning("warning: %s: is read as Windows-1252. If that is wrong, pass --encoding.", display_path(path))
    ignored = frozenset(map(column_key, named.beside.ignore_columns if named.beside else ()))
    keys = list(map(column_key, _without(table, ignored).columns))
    given = {role: name for role, name in given.items() if role not in optional or column_key(name) in keys}
    given.pop("group", None)
    with errors_of(display_path(path)):
        has_texts = "text" in given or (not layout.takes_tokens and expected & NAMES.union(layout.texts) & set(keys))
        read = _of_tokens if token_columns(_without(table, ignored)) and not has_texts else _of_texts
        file = read(display_path(path), table, layout, given, expected, ignored)
        _check_loss_on(file, getattr(named.beside, "loss_on", None))
        file = with_identifiers(file, getattr(named.beside, "identifier_columns", ()))
        return _with_people(file, named.group, expected, optional="group" in optional)


def _check_loss_on(file: RecordFile, loss_on: str | None) -> None:
    tokens = file.records[0].tokens
    if tokens and tokens[0].labels is None and loss_on not in (None, "all"):
        raise InputError("has token ids, in which --loss-on can't find the answers. Add the column 'labels'.")


def _without(table: Table, ignored: Collection[str]) -> Table:
    return replace(table, columns=["" if column_key(name) in ignored else name for name in table.columns])


def _of_texts(
    name: str, table: Table, layout: Layout, given: dict[str, str], expected: set[str], ignored: frozenset[str]
) -> RecordFile:
    seen = _without(table, ignored - {REJECTED})  # it shows how the chosen answer is laid out
    named = column_key(given["text"]) if "text" in given else None
    names_a_pair = "text" in given and column_key(given.get("pair", NO_COLUMN)) != NO_COLUMN
    chat = chat_columns(seen, named) if layout.chats and not names_a_pair else {}
    positions = _find_columns(seen, layout, given, expected, bool(chat))
    if layout.plain_text is read_conll and "label" in positions:
        table = by_sentence(table, positions["text"], positions["label"])
    if layout.numeric_labels and "label" in positions:
        table = _with_decimal_points(table, positions["label"])
    records = _records(table, positions, layout, conversations(table, chat, ignored) if chat else None)
    return RecordFile(name, records, table, positions | chat, ignored=ignored)


def _of_tokens(
    name: str, table: Table, layout: Layout, given: dict[str, str], expected: set[str], ignored: frozenset[str]
) -> RecordFile:
    """The records have no text until a tokenizer gives them one."""
    if not layout.takes_tokens:
        raise InputError("holds token ids, which only a scan reads. Name the file of the records' texts.")
    table = unpacked(table)
    seen = _without(table, ignored)
    columns = token_columns(seen)
    positions = _find_columns(seen, Layout(labels=()), given, expected, True)
    records = []
    for number, row in enumerate(table.rows, 1):
        with errors_of(f"row {number}"):
            tokens, label = tokens_and_label({key: row[at] for key, at in columns.items()})
        subgroups: dict[str, Any] = {role: as_text(row[at]).strip() for role, at in positions.items()}
        records.append(Record("", label=label, row=number, tokens=tokens, **subgroups))
    return RecordFile(name, records, table, positions | columns, ignored=ignored)


def _with_decimal_points(table: Table, position: int) -> Table:
    """In place of decimal commas. Outside a file with semicolons, 1,234 may as well be a thousand."""
    texts = [row[position].strip() for row in table.rows if isinstance(row[position], str)]
    with_commas = [text for text in texts if _DECIMAL_COMMA.fullmatch(text)]
    if not with_commas or (
        table.separator != ";" and all(re.fullmatch(r"-?[1-9]\d*,\d{3}", text) for text in with_commas)
    ):
        return table
    rows = [list(row) for row in table.rows]
    for row in rows:
        if isinstance(row[position], str) and _DECIMAL_COMMA.fullmatch(row[position].strip()):
            row[position] = row[position].replace(".", "").replace(",", ".")
    return replace(table, rows=rows)


def _with_people(file: RecordFile, named: str | None, expected: set[str], *, optional: bool) -> RecordFile:
    if column_key(named) == NO_COLUMN and named:
        return file
    cells = plain_cells(file.table)
    cells = {name: [values[record.row - 1] for record in file.records] for name, values in cells.items()}
    roles = {role: file.table.columns[at] for role, at in file.positions.items()}
    column = next((name for name in cells if named and column_key(name) == column_key(named)), None)
    if named and not (column or optional):
        raise InputError(f"no column '{named}'{_header_hint(file.table, expected)}. Correct --group-column.")
    is_a_client = column_key(roles.get("site")).startswith("client")  # of a federation
    texts = [name for role, name in roles.items() if role not in ("slice", "sensitive", "site")]
    column = column or find_person_column(cells, texts + ([roles["site"]] if is_a_client else []))
    if column is None:
        doubtful = find_repeating_ids(cells, roles.values(), cells.get(roles.get("label", ""), []))
        return replace(file, repeating_ids=doubtful)
    if list(map(column_key, file.table.columns)).count(column_key(column)) > 1:
        raise InputError(f"two columns are named '{column}'. Rename one.")
    people = list(zip(file.records, cells[column], strict=True))
    blank = [record.row for record, written in people if not written]
    if blank and not optional:
        remedy = "Fill it in or remove the row" + ("." if named else ", or pass --group-column none.")
        raise InputError(f"{rows_named(blank)}: '{column}' is empty. {remedy}")
    records = [replace(record, group=person_id(who) or None, group_as_written=who) for record, who in people]
    return replace(file, records=records, person_column=column)


def with_identifiers(file: RecordFile, columns: Sequence[str]) -> RecordFile:
    """A column's name is the kind of its identifiers. A cell may list several."""
    if not columns:
        return file
    whole = {name: [row[at] for row in file.table.rows] for at, name in enumerate(file.table.columns)}
    by_key = {column_key(name): cells for name, cells in (whole | dict(plain_cells(file.table))).items()}
    for name in columns:
        if column_key(name) not in by_key:
            raise InputError(f"no column '{name}'. Correct --identifier-columns.")
    records = []
    for record in file.records:
        values = ((name, value) for name in columns for value in strings_in(by_key[column_key(name)][record.row - 1]))
        own = tuple(Identifier(name, value.strip()) for name, value in values if any(map(str.isalnum, value)))
        records.append(replace(record, identifiers=own))
    return replace(file, records=records)


def _with_targets(table: Table, path: Path, named: Columns, expected: set[str]) -> Table:
    options = named.beside
    if options and options.label_file:
        table = with_labels(table, path, options, lambda file: read_table(Source(file, expected, named.encoding)))
    return with_vectors(table, path, options) if options else table


def _find_columns(
    table: Table, layout: Layout, given: dict[str, str], expected: set[str], chat: bool
) -> dict[str, int]:
    keys = [column_key(name) for name in table.columns]
    chosen = {role: column_key(name) for role, name in given.items()}
    problems = Problems()

    def choose(role: str, obvious: Sequence[str]) -> None:
        taken = {chosen.get(other) for other in ("text", "pair", "label")}
        found = [key for key in obvious if key in keys and key not in taken]
        if len(found) == 1 or (found and found[0] == obvious[0]):
            chosen[role] = found[0]
            for other in found[1:]:
                log.warning(
                    "warning: the %s is read from '%s', not '%s'. See --%s-column.", role, found[0], other, role
                )
        elif found:
            problems.add(f"columns {' and '.join(found)} could each be the {role}. Choose with --{role}-column.")
        else:
            problems.add(f"no {role} column found{_header_hint(table, expected)}. Name it with --{role}-column.")

    if chat:
        chosen = {role: key for role, key in chosen.items() if role not in ("text", "pair")}
    elif chosen.get("pair") == "none" and "none" not in keys:
        del chosen["pair"]
    elif "pair" not in chosen:  # auditing half of each record would look safer than the whole
        known = (pair for pair in layout.pairs if set(pair) <= set(keys) and chosen.get("text", pair[0]) == pair[0])
        free = (pair for pair in known if pair[1] not in chosen.values())
        chosen |= dict(zip(("text", "pair"), next(free, ()), strict=False))
    if "text" not in chosen and not chat:
        choose("text", layout.texts + tuple(first for first, second in layout.pairs if second == chosen.get("pair")))
    if layout.needs_pair and "pair" not in chosen:
        choose("pair", [second for _, second in layout.pairs])
    for role, own_column in (("site", SITE_FILE), ("origin", SWAPPED_FROM)):
        if role not in chosen and column_key(own_column) in keys:
            chosen[role] = column_key(own_column)
    if not layout.labels:
        chosen.pop("label", None)
        extra = [key for key in layout.extra if key in keys]
        if extra:
            chosen["label"] = extra[0]
    elif "label" not in chosen:
        choose("label", layout.labels)
    for role, key in chosen.items():
        if key not in keys:
            problems.add(f"no column '{given[role]}'{_header_hint(table, expected)}. Correct --{role}-column.")
        elif keys.count(key) > 1:
            problems.add(f"two columns are named '{table.columns[keys.index(key)]}'. Rename one.")
    problems.raise_any()
    return {role: keys.index(key) for role, key in chosen.items()}


def _header_hint(table: Table, expected: set[str]) -> str:
    """The column names, unless the first row may be a record and so must not be shown."""
    keys = [column_key(name) for name in table.columns]
    shaped = [re.fullmatch(r"[A-Za-z_][A-Za-z_.]{0,30}\d?|", name) for name in table.columns]
    if (len(keys) > 1 and all(shaped)) or any(key in expected for key in keys):
        names = [name for name, key, plain in zip(table.columns, keys, shaped, strict=True) if plain or key in expected]
        return f" (it has: {', '.join(names[:20])}{', ...' if len(names[:20]) < len(keys) else ''})"
    below = [list(map(as_text, column)) for column in zip(*table.rows[:100], strict=True)]
    pairs = zip(table.columns, below, strict=True)
    alike = any(
        name in cells or (_PROSE.search(name) and len(name) > min(map(len, cells)) / 2) for name, cells in pairs
    )
    return " (is the header row missing?)" if alike and table.has_header_row else f" among its {len(keys)}"


def _records(table: Table, positions: dict[str, int], layout: Layout, chats: list[Conversation] | None) -> list[Record]:
    """A row with no text, or no label where it needs one, is left out."""
    problems = Problems()
    fields: dict[str, list[Any]] = {}
    if chats:
        for name in ("text", "turns", "rejected", "rendering", "form"):
            fields[name] = [getattr(chat, name) for chat in chats]
        fields["label"] = [chat.desirable for chat in chats]
    for role, position in positions.items():
        column = table.columns[position]
        cells = [row[position] for row in table.rows]
        if role == "label":
            fields[role] = [table.named(position, cell, NamedId) for cell in cells]
            continue
        nested = [row for row, cell in enumerate(cells, 1) if _is_nested(cell)]
        if nested:
            problems.add(f"{rows_named(nested)}: '{column}' isn't text. Name another column, or flatten it.")
        fields[role] = [as_text(cell) if role in ("text", "pair") else as_text(cell).strip() for cell in cells]
    rows = enumerate(zip(*fields.values(), strict=True), 1)
    records = [Record(row=row, **dict(zip(fields, cells, strict=True))) for row, cells in rows]
    needs_label = bool(layout.labels) and not layout.blank_labels
    records = [r for r in records if r.whole_text.strip() and not (needs_label and is_blank(r.label))]
    if not records:
        wanted = "a text and a label" if needs_label else "a text"
        problems.add(f"no row has {wanted}. Check which columns are named.")
    for role in fields.keys() & {"site", "origin"}:
        blank = [record.row for record in records if not getattr(record, role)]
        if blank:
            problems.add(
                f"{rows_named(blank)}: '{table.columns[positions[role]]}' is empty. Fill it in or remove the row."
            )
    long = [record.row for record in records if max(map(len, record.parts)) > MAX_RECORD_CHARACTERS]
    if long:
        problems.add(f"{rows_named(long)}: the text has over {MAX_RECORD_CHARACTERS:,} characters. Split it.")
    problems.raise_any()
    return records


def _is_nested(cell: object) -> bool:
    return not all(isinstance(word, str) for word in cell) if isinstance(cell, list) else isinstance(cell, dict | bytes)


def rows_named(rows: Sequence[int]) -> str:
    if len(rows) == 1:
        return f"row {rows[0]}"
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return f"rows {', '.join(map(str, rows[:3]))}{more}"
