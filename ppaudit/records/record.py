"""One row of a user's file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Entity(NamedTuple):
    start: int
    end: int
    type: str


Tagger = Callable[[Sequence[str]], list[list[Entity]]]  # the entities in each text
Entities = list[list[Entity]]  # in each text of one record


class Turn(NamedTuple):
    role: str
    content: str
    extra: str = ""  # the message's other fields, such as calls of tools, as JSON
    in_prompt: bool = False  # its file has it before the completion
    is_common: bool = False  # many records have it, so it is no part of this one's text

    @property
    def said(self) -> str:
        return self.content + (self.extra if '"tool_calls"' in self.extra or '"function_call"' in self.extra else "")

    @property
    def text(self) -> str:
        return "" if self.is_common else f"{self.said}\n"


@dataclass(frozen=True, slots=True, repr=False)  # no repr: a record must not end up in a log
class Record:
    text: str
    pair: str | None = None
    label: Any = None  # as the file has it; the task gives it meaning
    row: int = 0  # counted from 1, without the header and blank rows
    group: str | None = None  # the person, spelt alike in every file
    slice: str | None = None
    site: str | None = None
    sensitive: str | None = None
    origin: str | None = None  # the row that `ppaudit swap` made this record from
    turns: tuple[Turn, ...] = ()  # of a conversation; the text is then theirs, end to end
    cells: Mapping[str, Any] | None = None  # its whole row by column keys, where the user's script trains on it
    group_as_written: str | None = None

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.text,) if self.pair is None else (self.text, self.pair)

    @property
    def whole_text(self) -> str:
        return "\n".join(self.parts)

    def rewritten(self, part: int, start: int, end: int, new: str) -> "Record":
        if self.turns:
            turns = []
            for turn in self.turns:
                inside = 0 <= start < end <= len(turn.content) and not turn.is_common
                turns.append(turn._replace(content=turn.content[:start] + new + turn.content[end:]) if inside else turn)
                start = start - len(turn.text)
                end = end - len(turn.text)
            return replace(self, text="".join(turn.text for turn in turns), turns=tuple(turns))
        text = self.parts[part][:start] + new + self.parts[part][end:]
        return replace(self, pair=text) if part else replace(self, text=text)
