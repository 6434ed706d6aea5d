"""A word and its tag a line, with a blank line between records. Other columns may stand anywhere."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ppaudit.records.source import Source
from ppaudit.records.table import Table, as_text, column_key, is_blank
from ppaudit.runtime.errors import InputError

Column = Sequence[str]
_COMMENT = re.compile(r"#( ?[\w.]+( id)? ?=| ?(begin|end) document| ?(newdoc|newpar|id )|[A-Z_]\w*=| \w+: )")
_OF_SEVERAL_WORDS = re.compile(r"\d+[-.]\d+")  # CoNLL-U's number for a line that is no word of its own
_WORD_OR_MARK = re.compile(r"\w+|\S")
_SPACES = " \t"  # a word may be a space of another kind
_TAG = re.compile(r"O|[BIESLU]([-_].+)?")
_SENTENCE_COLUMNS = ("sentence#", "sentence", "sentenceid", "sentid", "sentenceidx", "sent", "docid", "document")


def read_conll(source: Source) -> Table:
    untagged = None if "tags" in source.expected else _untagged(source)
    if untagged is not None:
        return Table(["tokens"], [[words] for words in untagged], numbered=True)
    sentences = _sentences(source)
    lines = [cells for sentence in sentences for cells in sentence]
    if not lines:
        return Table(["tokens", "tags"], [])
    width = Counter(map(len, lines)).most_common(1)[0][0]
    columns = list(zip(*(cells for cells in lines if len(cells) == width), strict=True))
    numbered = _numbered(source.named, width)
    tags = numbered["label"] if "label" in numbered else _tag_column(columns, source.classes)
    words = numbered["text"] if "text" in numbered else _word_column(columns, tags)
    rows = []
    for sentence in sentences:
        even = [_of_width(cells, width, words, tags) for cells in sentence]
        rows.append([[cells[words] for cells in even], [cells[tags] for cells in even]])
    return Table(["tokens", "tags"], rows, numbered=True)


def _of_width(cells: list[str], width: int, words: int, tags: int) -> list[str]:
    """A word may hold a space. A short line can be read only where the word and its tag stand at its ends."""
    further = len(cells) - width
    if further >= 0:
        return [*cells[:words], " ".join(cells[words : words + further + 1]), *cells[words + further + 1 :]]
    if (words, tags) != (0, width - 1):
        raise InputError(f"has a line of {len(cells)} columns, where most have {width}. Fill it in.")
    return [*cells[:-1], *[""] * -further, cells[-1]]


def _untagged(source: Source) -> list[list[str]] | None:
    """The words of each sentence, where a file needs no tags and has a word or a sentence a line. None for CoNLL."""
    lines = [line.split() for line in source.lines]
    lines = lines[1:] if lines and column_key(" ".join(lines[0])) in source.expected else lines
    filled = [cells for cells in lines if cells]
    if all(len(cells) == 1 for cells in filled):
        return [[cells[0] for cells in run] for is_filled, run in groupby(lines, key=bool) if is_filled]
    usual_width = Counter(map(len, filled)).most_common(1)[0]
    has_columns = usual_width[1] > 0.9 * len(filled) and len(filled) < len(lines)
    return None if has_columns else [_WORD_OR_MARK.findall(" ".join(cells)) for cells in filled]


def _sentences(source: Source) -> list[list[list[str]]]:
    sentences: list[list[list[str]]] = [[]]
    for number, written in enumerate(source.lines, 1):
        line = written.strip(_SPACES) if written.strip() else ""
        cells = [cell.strip(_SPACES) for cell in re.split("\t" if "\t" in line else " +", line)]
        is_header = number == 1 and len({column_key(cell) for cell in cells} & set(source.expected)) > 1
        if not cells[0] or cells[0] == "-DOCSTART-" or is_header:
            sentences.append([])
        elif _COMMENT.match(line) and (not sentences[-1] or "document" in line):
            continue
        elif len(cells) < 2:
            raise InputError(f"line {number} has no tag. CoNLL has a word and its tag on each line.")
        elif not (len(cells) >= 10 and _OF_SEVERAL_WORDS.fullmatch(cells[0])):
            sentences[-1].append(cells)
    return [sentence for sentence in sentences if sentence]


def _numbered(named: Mapping[str, str], count: int) -> dict[str, int]:
    """The positions of the columns that the user named by their numbers."""
    positions = {role: int(name) - 1 for role, name in named.items() if name.isdecimal()}
    for role, position in positions.items():
        if not 0 <= position < count:
            raise InputError(f"has {count} columns. Correct --{role}-column, which counts them from 1.")
    return positions


def _tag_column(columns: Sequence[Column], classes: Collection[str]) -> int:
    """The one with the model's own tags. A model that is yet to be trained gets the last that looks like tags."""
    if len(columns) == 2 and not (set(columns[0]) <= set(classes) or all(map(_TAG.fullmatch, set(columns[0])))):
        return 1
    distinct = {column: at for at, column in reversed(list(enumerate(columns)))}
    shaped = [at for column, at in distinct.items() if len(set(column)) > 1 and all(map(_TAG.fullmatch, set(column)))]
    if not classes:
        return max(shaped, default=len(columns) - 1)
    ids = {str(number) for number in range(len(classes))}
    varied = {at: set(column) for column, at in distinct.items() if len(set(column)) > 1}
    fitting = [at for at, values in varied.items() if values <= set(classes)]
    fitting = fitting or shaped or [at for at, values in varied.items() if values <= ids]
    if len(fitting) == 1:
        return fitting[0]
    numbers = " and ".join(str(at + 1) for at in sorted(fitting))
    problem = f"columns {numbers} could each be the tags" if fitting else "no column has only the model's tags"
    raise InputError(f"{problem}. Give the column's number, from 1, as --label-column.")


def _word_column(columns: Sequence[Column], tags: int) -> int:
    """The first that varies as words do. Numbers of words and documents, and parts of speech, don't."""
    variety = {}
    for position, column in enumerate(columns):
        counts = Counter(column)
        with_digits = sum(count for cell, count in counts.items() if re.search(r"\d", cell))
        if position != tags and (with_digits < 0.9 * len(column) or len(columns) == 2):
            variety[position] = len(counts)
    if not variety:
        return 1 if tags == 0 else 0
    return next(position for position, count in variety.items() if count >= max(variety.values()) / 2)


def by_sentence(table: Table, words: int, tags: int) -> Table:
    """A spreadsheet may have a word a row. Its rows are gathered by the column that numbers the sentences."""
    if not all(isinstance(row[words], str | None) and len(as_text(row[words]).split()) <= 1 for row in table.rows):
        return table
    keys = [column_key(name) for name in table.columns]
    position = next((keys.index(key) for key in _SENTENCE_COLUMNS if key in keys), None)
    if position is None:
        raise InputError("has one word a row, and no column 'sentence_id'. Add one, or save it as CoNLL.")
    numbers: list[object] = []
    for row in table.rows:  # some files number only a sentence's first word
        numbers.append(numbers[-1] if numbers and is_blank(row[position]) else row[position])
    rows = []
    for _, group in groupby(zip(numbers, table.rows, strict=True), key=lambda pair: pair[0]):
        sentence = [row for _, row in group]
        gathered = {at: [as_text(row[at]) for row in sentence] for at in (words, tags)}
        rows.append([gathered.get(at, cell) for at, cell in enumerate(sentence[0])])
    return replace(table, rows=rows)
