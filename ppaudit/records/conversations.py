"""Chat and instruction records: OpenAI's and TRL's messages, ShareGPT, Alpaca and Dolly."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ppaudit.records.record import Turn
from ppaudit.records.table import Table, as_text, column_key, is_blank
from ppaudit.runtime.errors import InputError

CHAT_COLUMNS = ("messages", "conversations", "conversation")
INPUT = "input"  # a turn that no template knows: an instruction's material
TOOLS = "tools"  # another: what may be called
_COLUMNS = {
    "system": ("system", "systemprompt"), TOOLS: ("tools",), "messages": CHAT_COLUMNS,
    "user": ("instruction", "prompt"), INPUT: ("input", "context"), "assistant": ("output", "response", "completion"),
}  # fmt: skip
_SPEAKERS = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "observation": "tool"}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython", INPUT, TOOLS)
_KEYS = ("name", "id", "type", "tool_calls", "tool_call_id", "function_call", TOOLS)  # beside the role and the content
_COMMON_SHARE = 0.02


def chat_columns(table: Table) -> dict[str, int]:
    """The position of each part, in the order of a conversation. Empty where the table holds none."""
    keys = [column_key(name) for name in table.columns]
    named = ((part, next((name for name in names if name in keys), None)) for part, names in _COLUMNS.items())
    found = {part: keys.index(name) for part, name in named if name}
    if TOOLS in found and not all(_lists_tools(row[found[TOOLS]]) for row in table.rows):
        del found[TOOLS]
    listed = {part for part, at in found.items() if any(isinstance(_parsed(row[at]), list) for row in table.rows[:20])}
    if "messages" in listed:
        return {part: at for part, at in found.items() if part in ("system", TOOLS, "messages")}
    found.pop("messages", None)
    return found if {"user", "assistant"} <= found.keys() and ("instruction" in keys or "user" in listed) else {}


def _lists_tools(cell: Any) -> bool:
    return is_blank(cell) or isinstance(_parsed(cell), list)


def _parsed(cell: Any) -> Any:
    """A spreadsheet's cell holds messages as JSON."""
    with suppress(ValueError, RecursionError):
        if isinstance(cell, str) and cell.lstrip().startswith("["):
            items = json.loads(cell)
            return items if all(isinstance(item, dict) for item in items) else cell
    return cell


def conversations(table: Table, columns: Mapping[str, int], ignored: Collection[str] = ()) -> list[tuple[Turn, ...]]:
    """Without the roles and the keys of messages that are `ignored`, as column keys."""
    found = []
    for number, row in enumerate(table.rows, 1):
        try:
            turns = [turn for part, at in columns.items() for turn in _turns(part, _parsed(row[at]), ignored)]
            found.append([turn for turn in turns if turn.role in _ROLES or column_key(turn.role) not in ignored])
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"row {number}: each message needs a role, and text as its content.") from None
    # A prompt that all share would make all records look like copies of each other.
    uses = Counter(turn for turns in found for turn in set(turns) if turn.role in ("system", TOOLS))
    most = max(_COMMON_SHARE * len(found), 1)
    return [tuple(turn._replace(is_common=uses[turn] > most) for turn in turns) for turns in found]


def unknown_parts(turns: Sequence[Turn]) -> Iterator[str]:
    """Roles and keys that a trainer may read by rules of its own."""
    for turn in turns:
        if turn.role not in _ROLES:
            yield turn.role
        for key, value in json.loads(turn.extra or "{}").items():
            if key not in _KEYS and value not in ("", [], {}):
                yield key


def _turns(part: str, cell: Any, ignored: Collection[str]) -> Sequence[Turn]:
    if is_blank(cell):
        return []
    if part == TOOLS:
        return [Turn(TOOLS, "", json.dumps({TOOLS: cell}, default=str))] if cell else []
    if part == "messages" or isinstance(cell, list | dict):
        messages = (
            {key: value for key, value in message.items() if value is not None and column_key(key) not in ignored}
            for message in cell
        )
        return [_turn(message)._replace(in_prompt=part == "user") for message in messages]
    return [Turn(part, as_text(cell))]


def _turn(message: dict[str, Any]) -> Turn:
    role = (message.pop("role", None) or message.pop("from")).strip().lower()
    content = message.pop("content", message.pop("value", "")) if message else ""
    content = "".join(part["text"] for part in content) if isinstance(content, list) else as_text(content)
    return Turn(_SPEAKERS.get(role, role), content, json.dumps(message, default=str) if message else "")
