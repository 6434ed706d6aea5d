"""One row of a user's file."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ppaudit.runtime.arrays import Ints

Span = tuple[int, int]  # of characters
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
CALL_KEYS = ("tool_calls", "function_call")


class Entity(NamedTuple):
    start: int
    end: int
    type: str


class Identifier(NamedTuple):
    kind: str
    value: str


Tagger = Callable[[Sequence[str]], list[list[Entity]]]  # the entities in each text
Entities = list[list[Entity]]  # in each text of one record


def strings_in(value: Any) -> Iterator[str]:
    """At any depth of lists and objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


class Turn(NamedTuple):
    role: str
    content: str
    extra: str = ""  # the message's other fields, such as calls of tools, as JSON
    in_prompt: bool = False  # its file has it before the completion
    is_common: bool = False  # many records have it, so it is no part of this one's text
    trained: bool | None = None  # whether its file says that it carries the loss
    untrained: tuple[str, ...] = ()  # stretches of it that its file exempts from the loss, in order

    @property
    def fields(self) -> dict[str, Any]:
        return json.loads(self.extra) if self.extra else {}

    @property
    def said(self) -> str:
        """With any reasoning before it, and any calls of tools after it."""
        fields = self.fields
        reasoning = [f"{fields[key]}\n" for key in REASONING_KEYS if fields.get(key)]
        calls = [json.dumps(fields[key], ensure_ascii=False) for key in CALL_KEYS if fields.get(key)]
        return "".join([*reasoning, self.content, *calls])

    @property
    def text(self) -> str:
        return "" if self.is_common else f"{self.said}\n"


class Tokens(NamedTuple):
    """One sequence, as a model got it."""

    ids: Ints  # with any padding before them, and none after
    labels: Ints | None = None  # as transformers takes them: one for each token, or a decoder's own tokens
    types: Ints | None = None
    padding: int = 0  # how many of the first ids are padding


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
    rejected: tuple[Turn, ...] = ()  # the answer that training was to prefer the last of `turns` to
    rendering: str | None = None  # the conversation as its file also has it, in one text
    form: str | None = None  # in which its turns became one text, where its file shows that
    identifiers: tuple[Identifier, ...] = ()  # as the columns that the user named have them
    tokens: tuple[Tokens, ...] = ()  # where its file has these, and no text. The text is then decoded from them.

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.text,) if self.pair is None else (self.text, self.pair)

    @property
    def whole_text(self) -> str:
        return "\n".join(self.parts)

    def rewritten(self, part: int, start: int, end: int, new: str) -> "Record":
        if not self.turns:
            text = self.parts[part][:start] + new + self.parts[part][end:]
            return replace(self, pair=text) if part else replace(self, text=text)
        turns = []
        rendering = self.rendering
        for turn in (*self.turns, *self.rejected):
            before = turn.said.find(turn.content)  # its reasoning
            content = turn.content
            if before <= start < end <= before + len(content) and not turn.is_common:
                content = content[: start - before] + new + content[end - before :]
                rendering = rendering and rendering.replace(turn.content.strip(), content.strip(), 1)
            turns.append(turn._replace(content=content))
            start -= len(turn.text)
            end -= len(turn.text)
        kept = len(self.turns)
        text = "".join(turn.text for turn in turns)
        return replace(self, text=text, turns=tuple(turns[:kept]), rejected=tuple(turns[kept:]), rendering=rendering)
