"""From a conversation to the text that training saw, and the places of its answers in that text."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from transformers.utils.chat_template_utils import render_jinja_template

from ppaudit.records.conversations import INPUT, TOOLS
from ppaudit.records.record import Turn
from ppaudit.tasks.template_limits import bounded

TEMPLATE = "chat template"
JOINED = "joined"
_SECTIONS = {"user": "### Instruction:\n", INPUT: "### Input:\n", "assistant": "### Response:\n"}
_SPEAKERS = {"system": "System: ", "user": "User: ", "assistant": "Assistant: ", "tool": "Tool: "}
# Each form's words before a turn of each role, and between turns.
_FORMS: dict[str, tuple[dict[str, str], str]] = {
    "lines": ({}, "\n"),
    JOINED: ({}, ""),
    "spaces": ({}, " "),
    "paragraphs": ({}, "\n\n"),
    "speakers": (_SPEAKERS, "\n"),
    "sections": (_SECTIONS, "\n\n"),
    "Alpaca": (_SECTIONS, "\n\n"),
}
# Models trained with Stanford's script saw these very words (Taori et al. 2023).
_ALPACA = (
    "Below is an instruction that describes a task{}. Write a response that appropriately completes the request.\n\n"
)
_WITH_INPUT = ", paired with an input that provides further context"


class Rendered(NamedTuple):
    text: str
    answers: list[tuple[int, int]]


def forms_for(tokenizer: Any) -> list[str]:
    return [TEMPLATE, *_FORMS] if tokenizer.chat_template else list(_FORMS)


def rendered(turns: Sequence[Turn], form: str, tokenizer: Any) -> Rendered:
    if form == TEMPLATE:
        return _by_template(turns, tokenizer)
    (before, between) = _FORMS.get(form, _FORMS[JOINED])
    answers = []
    text = ""
    if form == "Alpaca":
        has_input = any(turn.role == INPUT for turn in turns)
        text = _ALPACA.format(_WITH_INPUT if has_input else "")
    for number, turn in enumerate(turns):
        if number:
            text += between
        text += before.get(turn.role, "")
        start = len(text)
        text += turn.said
        if turn.role == "assistant":
            answers.append((start, len(text)))
    return Rendered(text, answers)


def _by_template(turns: Sequence[Turn], tokenizer: Any) -> Rendered:
    messages: list[dict[str, Any]] = []
    tools = next((json.loads(turn.extra)[TOOLS] for turn in turns if turn.role == TOOLS), None)
    for turn in (turn for turn in turns if turn.role != TOOLS):
        if turn.role == INPUT and messages:
            messages[-1]["content"] += f"\n\n{turn.content}"
        else:
            messages.append({"role": turn.role, "content": turn.content, **json.loads(turn.extra or "{}")})
    template = tokenizer.get_chat_template(tools=tools)

    def render(count: int, **settings: bool) -> Any:  # in transformers' sandbox
        given = {"tools": tools, "chat_template": template, **tokenizer.special_tokens_map}
        with bounded(template, len(messages)):
            return render_jinja_template([messages[:count]], **given, **settings)

    if re.search(r"\{%[-+]?\s*generation\s*-?%\}", template):  # the template marks the answers itself
        (text,), (answers,) = render(len(messages), return_assistant_tokens_mask=True)
        return Rendered(text, answers)
    text = render(len(messages))[0][0]
    answers = []

    def shared(count: int, **settings: bool) -> int:
        return len(os.path.commonprefix([text, render(count, **settings)[0][0]])) if count else 0  # noqa: RUF071

    for at, message in ((at, each) for at, each in enumerate(messages) if each["role"] == "assistant"):
        start = shared(at, add_generation_prompt=True)
        content = message["content"].strip()
        # Some templates write a turn otherwise once another follows it.
        found = text.find(content, start)
        end = max(shared(at + 1), found + len(content) if found >= 0 else 0)
        answers.append((start if at else max(found, 0), end))
    return Rendered(text, answers)
