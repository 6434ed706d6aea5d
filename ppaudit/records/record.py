"""One row of a user's file."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Entity(NamedTuple):
    start: int
    end: int
    type: str


Entities = list[list[Entity]]  # in each text of one record


@dataclass(frozen=True, slots=True, repr=False)  # no repr: a record must not end up in a log
class Record:
    text: str
    pair: str | None = None
    label: Any = None  # as the file has it; the task gives it meaning
    row: int = 0  # counted from 1, without the header and blank rows
    group: str | None = None
    slice: str | None = None
    site: str | None = None
    sensitive: str | None = None
    origin: str | None = None  # the row that `ppaudit swap` made this record from

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.text,) if self.pair is None else (self.text, self.pair)

    @property
    def whole_text(self) -> str:
        return "\n".join(self.parts)

    def rewritten(self, part: int, start: int, end: int, new: str) -> "Record":
        text = self.parts[part][:start] + new + self.parts[part][end:]
        return replace(self, pair=text) if part else replace(self, text=text)
