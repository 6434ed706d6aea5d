"""Files with no header: one record a line, or one a file."""

from ppaudit.records.delimited import read_delimited
from ppaudit.records.source import Source
from ppaudit.records.table import Table, column_key


def read_lines(source: Source) -> Table:
    lines = [line for line in source.lines if line.strip()]
    first = lines[0].split(source.separator or "\t") if lines else []
    if len(first) > 1 and any(column_key(cell) in source.expected for cell in first):  # Excel's "text" format
        return read_delimited(source)
    source.separator = None
    return Table(["text"], [[line] for line in lines])


def read_whole(source: Source) -> Table:
    text = "\n".join(source.lines).strip()
    return Table(["text"], [[text]] if text else [])
