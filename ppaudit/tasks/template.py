"""A tokenizer's chat template: writing a conversation with it, and finding the answers in what it wrote.

Writing every beginning of a conversation would show where each answer lies, at the square of its length. So a few
made-up exchanges show once what the template puts around an answer, and those marks are then found in one sweep.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from transformers.utils.chat_template_utils import render_jinja_template

from ppaudit.records.messages import ASSISTANT
from ppaudit.records.record import Span
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.template_limits import bounded

Message = Mapping[str, Any]
_MARKS_ANSWERS = re.compile(r"\{%[-+]?\s*generation\s*-?%\}")
_NOT_FOR_A_FILE_TO_SET = ("chat_template", "conversations", "messages", "return_assistant_tokens_mask")
_ASKED = "QuestionOne"
_ANSWERED = "AnswerOne"
_ASKED_AGAIN = "QuestionTwo"
_RETURNED = "ResultOne"


def shared_start(*texts: str) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


class Marks(NamedTuple):
    """What a template writes around an answer. Each may be empty."""

    opening: str
    closings: tuple[str, ...]  # of the last answer, and of an earlier one
    before_a_result: str  # of a tool


@dataclass(frozen=True)
class Template:
    source: str
    special_tokens: tuple[tuple[str, str], ...]

    @staticmethod
    def of(tokenizer: Any, tools: Any = None) -> "Template":
        special = tuple((name, token) for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str))
        return Template(tokenizer.get_chat_template(tools=tools), special)

    def write(self, messages: Sequence[Message], arguments: Mapping[str, Any], *, prompting: bool = False) -> str:
        return self._render(messages, {**arguments, "add_generation_prompt": prompting})[0]

    def with_answers(self, messages: Sequence[Message], arguments: Mapping[str, Any]) -> tuple[str, list[Span]]:
        """The text, and where each of the assistant's messages lies in it."""
        count = sum(message["role"] == ASSISTANT for message in messages)
        text, marked = self._render(messages, arguments, marking=bool(_MARKS_ANSWERS.search(self.source)))
        return text, marked if len(marked) == count else answers_in(text, messages, self.marks())

    def _render(
        self, messages: Sequence[Message], arguments: Mapping[str, Any], *, marking: bool = False
    ) -> tuple[str, list[Span]]:
        """In transformers' sandbox."""
        given = {name: value for name, value in arguments.items() if name not in _NOT_FOR_A_FILE_TO_SET}
        given = dict(self.special_tokens) | given | {"chat_template": self.source}
        with bounded(self.source, len(messages)):
            texts, marked = render_jinja_template([list(messages)], **given, return_assistant_tokens_mask=marking)
        return texts[0], [(start, end) for start, end in marked[0]] if marking else []

    def marks(self) -> Marks:
        return _marks_of(self)


@lru_cache(maxsize=8)
def _marks_of(template: Template) -> Marks:
    asked = {"role": "user", "content": _ASKED}
    answered = {"role": ASSISTANT, "content": _ANSWERED}

    def after(word: str, *messages: Message, prompting: bool = False) -> str:
        """Empty where the template refuses these messages."""
        try:
            return template.write(messages, {}, prompting=prompting).partition(word)[2]
        except InputError:
            raise
        except Exception:  # a template may raise anything
            return ""

    last = after(_ASKED, asked, answered)
    earlier = after(_ASKED, asked, answered, {"role": "user", "content": _ASKED_AGAIN}, answered)
    end_of_question = after(_ASKED, asked)
    before_answer = shared_start(last.partition(_ANSWERED)[0], earlier.partition(_ANSWERED)[0])
    prompt = shared_start(after(_ASKED, asked, prompting=True), before_answer)
    prompt = re.sub(r"<[|/]?$", "", prompt)  # the start of two different tags
    opening = prompt.removeprefix(shared_start(end_of_question, prompt))
    closing = last.partition(_ANSWERED)[2]
    closings = [closing]
    to_next_question = earlier.partition(_ANSWERED)[2].partition(_ASKED_AGAIN)[0]
    if not to_next_question.startswith(closing):
        shared = shared_start(closing, to_next_question)
        closings.append(shared if shared.strip(" <|\n") else to_next_question)

    function = {"name": "look_up", "arguments": {"query": _ANSWERED}}
    call = {"role": ASSISTANT, "content": "", "tool_calls": [{"id": "a" * 9, "type": "function", "function": function}]}
    result = {"role": "tool", "name": "look_up", "tool_call_id": "a" * 9, "content": _RETURNED}
    to_result = after(_ANSWERED, asked, call, result).partition(_RETURNED)[0]
    before_a_result = to_result.removeprefix(shared_start(after(_ANSWERED, asked, call), to_result))
    before_a_result = before_a_result.partition("look_up")[0].partition("a" * 9)[0]
    marks = [mark if mark.strip() else "" for mark in (opening, before_a_result)]
    return Marks(marks[0] or prompt, tuple(mark for mark in closings if mark.strip()), marks[1])


def answers_in(text: str, messages: Sequence[Message], marks: Marks) -> list[Span]:
    """Each message is looked for after the one before it, so that words which recur mislead nothing."""
    spans = []
    position = 0
    for number, message in enumerate(messages):
        if message["role"] != ASSISTANT:
            if message["role"] != "system":  # some templates write that later
                position = _past(text, message["content"], position)
            continue
        start = _start_of_answer(text, message["content"], position, marks)
        following = messages[number + 1 :][:1]
        position = _end_of_answer(text, message["content"], start, marks, following[0] if following else None)
        spans.append((start, position))
    return spans


def _past(text: str, content: str, position: int) -> int:
    found = text.find(content.strip(), position)
    return position if found < 0 else found + len(content.strip())


def _start_of_answer(text: str, content: str, position: int, marks: Marks) -> int:
    opening = text.find(marks.opening, position) if marks.opening.strip() else -1
    words = text.find(content.strip(), position) if content.strip() else -1
    if opening >= 0 and (words < 0 or text.find(content.strip(), opening) >= 0):
        return opening + len(marks.opening)
    return max(words, position)


def _end_of_answer(text: str, content: str, start: int, marks: Marks, following: Message | None) -> int:
    if following is None:
        return len(text)
    said = _past(text, content.rpartition("</think>")[2], start)  # templates drop the thoughts of earlier turns
    ends = [text.find(closing, said) + len(closing) for closing in marks.closings if text.find(closing, said) >= 0]
    if following["role"] == "tool" and marks.before_a_result:
        ends.append(text.find(marks.before_a_result, said))
    ends = [end for end in ends if end >= said]
    if ends:
        return min(ends)
    return max(text.find(following["content"].strip(), said), said)


def marked_answers(text: str, marks: Marks) -> list[Span]:
    """Of a text that the template wrote, where its messages aren't at hand."""
    if not (marks.opening.strip() and marks.closings):
        return []
    closings = "|".join(map(re.escape, [*marks.closings, *(closing.strip() for closing in marks.closings)]))
    answers = re.finditer(rf"{re.escape(marks.opening)}(.*?(?:{closings}|$))", text, re.DOTALL)
    return [answer.span(1) for answer in answers]


def with_parsed_arguments(message: Message) -> Message:
    """OpenAI's files hold a call's arguments as JSON text, and many templates need them as an object."""
    with suppress(KeyError, TypeError, ValueError):
        calls = json.loads(json.dumps(message["tool_calls"]))
        for call in calls:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return {**message, "tool_calls": calls}
    return message
