"""One file of records, with what the user said of how it was saved."""

import gzip
import re
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ppaudit.runtime.errors import InputError, explained
from ppaudit.runtime.text import text_of

MAX_FILE_BYTES = 2 * 1024**3
MAX_CELLS = 50_000_000
_MOST_PACKING = 200  # text packs to a tenth at best, and a run of one byte to a thousandth
_ALWAYS_UNPACKED = 64 * 1024**2


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"holds over {MAX_FILE_BYTES // 1024**3} GB. Keep only the columns that the audit needs.")


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"spans over {MAX_CELLS:,} cells. Keep only the rows and columns that hold records.")


def check_packing(unpacked: int, packed: int) -> None:
    """A small file may unpack to any size."""
    check_size(unpacked)
    if unpacked > max(_MOST_PACKING * packed, _ALWAYS_UNPACKED):
        raise InputError(f"unpacks to over {_MOST_PACKING} times its size, as no records do. Export them again.")


def _unpacked(path: Path) -> bytes:
    """It is measured first, so that a file past the limit takes no memory."""
    packed = path.stat().st_size
    damaged = explained("is a damaged gzip file. Pack it again.", gzip.BadGzipFile, EOFError, zlib.error)
    with damaged, gzip.open(path) as stream:
        while stream.read(2**24):
            check_packing(stream.tell(), packed)
        stream.rewind()
        return stream.read()


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@dataclass
class Source:
    path: Path
    expected: Collection[str] = ()  # column keys that help to find the header
    encoding: str | None = None  # reading settles these two where they aren't given
    separator: str | None = None
    classes: Collection[str] = ()  # the model's, by which a file with no header shows which column holds them
    named: Mapping[str, str] = field(default_factory=dict)  # the columns that the user named, by role

    @property
    def ending(self) -> str:
        return unpacked_name(self.path).suffix.lower()

    @cached_property
    def text(self) -> str:
        raw = self.path.read_bytes() if unpacked_name(self.path) == self.path else _unpacked(self.path)
        if raw.startswith(b"PK\x03\x04"):
            raise InputError("is a workbook or an archive under another name. Give it its own ending, such as .xlsx.")
        text, self.encoding = text_of(raw, self.encoding)
        if "\0" in text:
            raise InputError("holds binary data. Save it as UTF-8 text, or pass --encoding.")
        return text.rstrip("\x1a")

    @property
    def lines(self) -> list[str]:
        return re.split("\r\n|\r|\n", self.text)
