"""Chat, instruction and preference records: which columns make one, and in which order."""

import json
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ppaudit.records.messages import ASSISTANT, turn_of
from ppaudit.records.record import Turn
from ppaudit.records.table import Table, as_text, column_key, is_blank
from ppaudit.runtime.errors import InputError, errors_of, explained

INPUT = "input"  # a turn that no template knows: an instruction's material
ARGUMENTS = "tools"  # another: what the template gets besides the messages, such as the tools that may be called
JOINED = "joined"  # the form of turns that follow each other with nothing between them
AS_WRITTEN = "text column"  # the form that a record's `rendering` has
REJECTED = "rejected"
CHAT_COLUMNS = ("messages", "conversations", "conversation")
# Each part of a record, with the names of its column, in the order of a conversation.
_COLUMNS = {
    "system": ("system", "systemprompt"),
    "tools": ("tools",),
    "arguments": ("chattemplatekwargs",),
    "history": ("history",),
    "messages": CHAT_COLUMNS,
    "segments": ("segments",),
    "user": ("instruction", "prompt"),
    INPUT: ("input", "context"),
    ASSISTANT: ("output", "response", "completion"),
    "chosen": ("chosen", "chosenmessages", "chosenresponse"),
    "rejected": ("rejected", "rejectedmessages", "rejectedresponse"),
    "desirable": ("label", "ktotag"),
    "rendering": ("text",),
}
NAMES = frozenset(name for part, names in _COLUMNS.items() for name in names if part != "desirable")
_SETTING = ("system", "tools", "arguments", "history")  # these go with any of the others
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
_COMMON_SHARE = 0.02
_TRIED_ROWS = 20


class Conversation(NamedTuple):
    turns: tuple[Turn, ...]
    rejected: tuple[Turn, ...] = ()
    desirable: bool | None = None  # of an answer that has no rival, as in KTO
    rendering: str | None = None
    form: str | None = None

    @property
    def text(self) -> str:
        return "".join(turn.text for turn in (*self.turns, *self.rejected))


def chat_columns(table: Table, named: str | None = None) -> dict[str, int]:
    """The position of each part. Empty where the table holds no conversations.

    TRL's order decides: two answers, then a prompt with its completion, then messages, then text. The user may have
    `named` the column to go by.
    """
    keys = [column_key(name) for name in table.columns]
    found: dict[str, int] = {}
    for part, names in _COLUMNS.items():
        present = [name for name in names if name in keys]
        if present:
            found[part] = keys.index(named if named in present else present[0])
    if named and named not in NAMES:
        if named not in keys or not _holds(table, keys.index(named), list):
            return {}
        found["messages"] = keys.index(named)
    for part, kind in (("tools", list | dict), ("arguments", dict), ("history", list)):
        if part in found and not _holds(table, found[part], kind, always=True):
            del found[part]
    for part in ("messages", "segments"):
        if part in found and not _holds(table, found[part], list):
            del found[part]

    if (
        "question" in keys and "rejected" in found and not found.keys() & {"user", "messages"}
    ):  # as Orca's pairs have it
        found["user"] = keys.index("question")
    parts = _leading_parts(table, found, keys, named)
    if not parts:
        return {}
    chosen = {part: at for part, at in found.items() if part in (*_SETTING, *parts)}
    if "desirable" in found and "chosen" not in chosen and _are_switches(table, found["desirable"]):
        chosen["desirable"] = found["desirable"]
    if "rendering" in found and "chosen" not in chosen and _is_rendering(table, chosen, found["rendering"]):
        chosen["rendering"] = found["rendering"]
    elif "rendering" in found and (named == "text" or not (named or {"messages", "prompt", "chosen"} & set(keys))):
        return {}
    _refuse_media(table)
    return chosen


def _leading_parts(table: Table, found: Mapping[str, int], keys: Sequence[str], named: str | None) -> Sequence[str]:
    prompts = ("user", INPUT) if "user" in found else ("messages",)
    if "messages" in found and named == keys[found["messages"]] and not found.keys() >= {"chosen", "rejected"}:
        return ["messages"]
    if found.keys() >= {"chosen", "rejected"}:
        return [*prompts, "chosen", "rejected"]
    if found.keys() >= {"user", ASSISTANT}:
        is_labelled = "desirable" in found and _are_switches(table, found["desirable"])
        if "instruction" in keys or is_labelled or "history" in found or _holds(table, found["user"], list):
            return ["user", INPUT, ASSISTANT]
        if "completion" in keys:  # two plain texts
            return []
    return [part for part in ("messages", "segments") if part in found][:1]


def _holds(table: Table, position: int, kind: Any, *, always: bool = False) -> bool:
    cells = [row[position] for row in (table.rows if always else table.rows[:_TRIED_ROWS])]
    if always:
        return all(is_blank(cell) or isinstance(parsed(cell), kind) for cell in cells)
    return any(isinstance(cell, kind) and cell and isinstance(cell[0], dict) for cell in map(parsed, cells))


def _are_switches(table: Table, position: int) -> bool:
    words = {as_text(row[position]).strip().lower() for row in table.rows}
    return words == {"true", "false"} or (words == {"0", "1"} and "completion" in map(column_key, table.columns))


def _is_rendering(table: Table, columns: Mapping[str, int], position: int) -> bool:
    """Whether that column has the conversation's own answers."""
    rows = Table(table.columns, table.rows[:_TRIED_ROWS])
    matches = []
    for row, conversation in zip(rows.rows, conversations(rows, columns), strict=True):
        answers = [turn.content.strip() for turn in conversation.turns if turn.role == ASSISTANT]
        matches.append(bool(answers) and answers[-1] in as_text(row[position]))
    return sum(matches) > len(matches) / 2


def _refuse_media(table: Table) -> None:
    for position, name in enumerate(table.columns):
        if column_key(name) in _MEDIA and any(row[position] and row[position] != "[]" for row in table.rows):
            remedy = f"If training never saw it, pass --ignore-columns {name}."
            raise InputError(f"'{name}' holds media. ppaudit audits text, and can't give the model that. {remedy}")


def parsed(cell: Any) -> Any:
    """A spreadsheet's cell holds messages as JSON."""
    with suppress(ValueError, RecursionError):
        if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
            items = json.loads(cell)
            if isinstance(items, dict) or all(isinstance(item, dict | list) for item in items):
                return items
    return cell


def conversations(table: Table, columns: Mapping[str, int], ignored: Collection[str] = ()) -> list[Conversation]:
    """Without the roles and the keys of messages that are `ignored`, as column keys."""
    names = {column_key(table.columns[position]) for position in columns.values()}
    faults = (KeyError, TypeError, AttributeError, ValueError)
    listed = ", ".join(f"'{table.columns[position]}'" for position in columns.values())
    problem = f"each message needs a role, and text as its content. Each of {listed} must hold text or messages."
    found = []
    for number, row in enumerate(table.rows, 1):
        with errors_of(f"row {number}"), explained(problem, *faults):
            found.append(_conversation({part: row[at] for part, at in columns.items()}, ignored, names))
    # A prompt that all share would make all records look like copies of each other.
    uses = Counter(turn for each in found for turn in set(each.turns) if turn.role == "system")
    most = max(_COMMON_SHARE * len(found), 1)
    for position, each in enumerate(found):
        marked = (turn._replace(is_common=True) if uses[turn] > most else turn for turn in each.turns)
        found[position] = each._replace(turns=tuple(marked))
    return found


def _conversation(cells: Mapping[str, Any], ignored: Collection[str], names: set[str]) -> Conversation:
    """`cells` are by part, and `names` are those of their columns."""

    def turns_of(part: str, role: str) -> list[Turn]:
        turns = _turns(cells.get(part), role, ignored)
        return [turn for turn in turns if column_key(turn.role) not in ignored or turn.role == role]

    before = [*_history(cells.get("history"), ignored), *turns_of("messages", "user")]
    before += [*_segments(cells.get("segments")), *turns_of("user", "user"), *turns_of(INPUT, INPUT)]
    answer = turns_of("chosen" if "chosen" in cells else ASSISTANT, ASSISTANT)
    rejected = turns_of("rejected", ASSISTANT)
    is_plain = not (any(map(_are_messages, cells.values())) or "instruction" in names or cells.keys() & _SETTING)
    if "chosen" in cells:
        before, answer, rejected = _with_shared_start(before, answer, rejected, is_plain)
    if "desirable" in cells and not answer:
        answer = [before.pop()]
    if "chosen" in cells or "desirable" in cells or _are_messages(cells.get("user")):
        before = [turn._replace(in_prompt=True) for turn in before]

    turns = [*before, *answer]
    if not (turns and turns[0].role == "system"):
        turns[:0] = turns_of("system", "system")
    arguments = _arguments(cells)
    if arguments and turns:
        turns.insert(0, Turn(ARGUMENTS, "", json.dumps(arguments, default=str), is_common=True))
    desirable = as_text(cells["desirable"]).strip().lower() in ("true", "1") if "desirable" in cells else None
    rendering = as_text(cells.get("rendering")) or None
    form = JOINED if is_plain or "segments" in cells else None
    if rendering and not names & {"messages", "prompt"}:  # TRL takes those before a text
        form = AS_WRITTEN
    return Conversation(tuple(turns), () if REJECTED in ignored else tuple(rejected), desirable, rendering, form)


def _are_messages(cell: Any) -> bool:
    items = parsed(cell)
    first = items[0] if isinstance(items, list) and items else items
    return isinstance(first, dict) and bool(first.keys() & {"role", "from"})


def _turns(cell: Any, role: str, ignored: Collection[str]) -> list[Turn]:
    """Of messages, of one message, or of a text that has this role."""
    if is_blank(cell) or cell == []:
        return []
    if not (isinstance(cell, list | dict) or _are_messages(cell)):
        return [Turn(role, as_text(cell))]
    items = parsed(cell)
    return [turn_of(message, ignored) for message in (items if isinstance(items, list) else [items])]


def _history(cell: Any, ignored: Collection[str]) -> list[Turn]:
    """Earlier exchanges, as pairs of texts or as messages."""
    if is_blank(cell) or _are_messages(cell):
        return _turns(cell, "user", ignored)
    turns = []
    for exchange in parsed(cell):
        if not isinstance(exchange, list) or len(exchange) != 2:
            raise InputError("'history' must hold pairs of a question and its answer.")
        turns += [Turn("user", as_text(exchange[0])), Turn(ASSISTANT, as_text(exchange[1]))]
    return turns


def _segments(cell: Any) -> list[Turn]:
    """Axolotl's texts with no template, each labelled with whether it carries the loss."""
    return [Turn(ASSISTANT if each["label"] else "user", as_text(each["text"])) for each in parsed(cell) or ()]


def _with_shared_start(
    prompt: list[Turn], chosen: list[Turn], rejected: list[Turn], is_plain: bool
) -> tuple[list[Turn], list[Turn], list[Turn]]:
    """Where each answer comes with the whole conversation, the prompt is what the two share."""
    if not (chosen and rejected):
        raise InputError("'chosen' or 'rejected' is empty. Fill it in or remove the row.")
    if is_plain and not prompt:
        start = os.path.commonprefix([chosen[0].content, rejected[0].content]).removesuffix(" ")  # noqa: RUF071
        answers = [[turn._replace(content=turn.content.removeprefix(start))] for turn in (chosen[0], rejected[0])]
        return [Turn("user", start)], answers[0], answers[1]
    if chosen[0].role == ASSISTANT and prompt:
        return prompt, chosen, rejected
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared][:3] == rejected[shared][:3]:
        shared += 1
    return chosen[:shared], chosen[shared:], rejected[shared:]


def _arguments(cells: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {} if is_blank(cells.get("arguments")) else dict(parsed(cells["arguments"]))
    tools = None if is_blank(cells.get("tools")) else parsed(cells["tools"])
    if not tools:
        return arguments
    tools = tools if isinstance(tools, list) else [tools]
    messages = parsed(cells.get("messages"))
    if isinstance(messages, list) and messages and "from" in messages[0]:  # ShareGPT lists the bare functions
        tools = [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]
    return {"tools": tools} | arguments
