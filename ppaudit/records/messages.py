"""One message of a conversation, as OpenAI, TRL, ShareGPT, LLaMA-Factory, Axolotl and torchtune write it."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from ppaudit.records.record import REASONING_KEYS, Turn
from ppaudit.records.table import as_text, column_key
from ppaudit.runtime.errors import InputError

ASSISTANT = "assistant"
_CALLING = "function_call"  # ShareGPT's speaker for an answer that calls tools
_SPEAKERS = {
    "human": "user", "gpt": ASSISTANT, "bot": ASSISTANT, "model": ASSISTANT, _CALLING: ASSISTANT,
    "observation": "tool", "function_response": "tool",
}  # fmt: skip
_TEXT_KEYS = ("content", "value", "text")
_SWITCHES = ("train", "training", "weight", "loss_weight")  # each is true, or over 0, where there is a loss
_DETAILS = ("train_detail", "training_detail")
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_SHOWN_KIND = re.compile(r"[a-z_]{1,30}")


def turn_of(given: dict[str, Any], ignored: Collection[str] = ()) -> Turn:
    """Without the keys and kinds of part that are `ignored`. Keys that mean nothing here are kept for the template."""
    message = {key: value for key, value in given.items() if value is not None and column_key(key) not in ignored}
    speaker = (message.pop("role", None) or message.pop("from")).strip().lower()
    role = _SPEAKERS.get(speaker, speaker)
    trained = _popped_switch(message)
    parts = list(_parts(next((message.pop(key) for key in _TEXT_KEYS if key in message), ""), "text", ignored))
    for key in REASONING_KEYS:
        if isinstance(message.get(key), list):
            parts[:0] = _parts(message.pop(key), key, ignored)

    content = "".join(text for kind, text, _ in parts if kind == "text")
    for kind, text, _ in parts:
        if kind == "tool_call":
            message["tool_calls"] = [*message.get("tool_calls", ()), *_calls(text)]
        elif kind != "text":
            message[kind] = message.get(kind, "") + text
    switches = [(text, is_on) for _, text, is_on in parts]
    for key in _DETAILS:
        if key in message:
            switches = list(_stretches(content, message.pop(key)))
    if any(is_on for _, is_on in switches):
        trained = True
    if speaker == _CALLING:
        content = _with_calls_taken_out(content, message)
    untrained = tuple(text for text, is_on in switches if is_on is False)
    extra = json.dumps(message, default=str) if message else ""
    return Turn(role, content, extra, trained=trained, untrained=untrained)


def _popped_switch(fields: dict[str, Any]) -> bool | None:
    said = [_is_on(fields.pop(key)) for key in _SWITCHES if fields.get(key) is not None]
    if "masked" in fields:
        said.append(not _is_on(fields.pop("masked")))
    return said[0] if said else None


def _is_on(value: Any) -> bool:
    return as_text(value).strip().lower() not in ("0", "0.0", "false", "no")


def _parts(content: Any, usual_kind: str, ignored: Collection[str]) -> Iterator[tuple[str, str, bool | None]]:
    """Each one's kind, its text, and whether it is said to carry the loss."""
    if not isinstance(content, list):
        text = json.dumps(content, ensure_ascii=False) if isinstance(content, dict) else as_text(content)
        yield usual_kind, text, None
        return
    for given in content:
        part = {"text": given} if isinstance(given, str) else dict(given)
        kind = str(part.get("type") or "text")
        if column_key(kind) in ignored:
            continue
        if kind in ("text", "input_text", "output_text"):
            key = usual_kind
        elif kind in ("reasoning", "thinking"):
            key = REASONING_KEYS[0]
        elif kind == "tool_call":
            key = kind
        else:
            named = f"of the type '{kind}'" if _SHOWN_KIND.fullmatch(kind) else "of an unknown type"
            raise InputError(f"a message has a part {named}. ppaudit audits text, and can't give the model that.")
        value = next((part[name] for name in (*_TEXT_KEYS, kind) if part.get(name) is not None), None)
        if not isinstance(value, str):
            raise InputError(f"a part of the type '{kind}' has no text.")
        yield key, as_text(value), _popped_switch(part)


def _stretches(content: str, details: list[dict[str, Any]]) -> Iterator[tuple[str, bool | None]]:
    """Axolotl's offsets include their ends, and what they leave out carries no loss."""
    position = 0
    for detail in sorted(details, key=lambda each: each["begin_offset"]):
        yield content[position : detail["begin_offset"]], False
        position = detail["end_offset"] + 1
        yield content[detail["begin_offset"] : position], _is_on(detail["train"])
    yield content[position:], False


def _with_calls_taken_out(content: str, message: dict[str, Any]) -> str:
    """What isn't JSON stays as the turn's text."""
    thought = _THOUGHT.match(content)
    rest = content[thought.end() :] if thought else content
    with suppress(InputError):
        message["tool_calls"] = [call for text in _TAGGED_CALL.findall(rest) or [rest] for call in _calls(text)]
        return thought[0] if thought else ""
    return content


def _calls(text: str) -> list[dict[str, Any]]:
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        calls = parsed if isinstance(parsed, list) else [parsed]
        if all(isinstance(call, dict) and "name" in call for call in calls):
            return [{"type": "function", "function": call} for call in calls]
    raise InputError("a call of a tool isn't JSON with a name.")
