"""From a conversation to the text that training saw, and the places of its turns in that text."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ppaudit.records.conversations import ARGUMENTS, AS_WRITTEN, INPUT, JOINED
from ppaudit.records.messages import ASSISTANT
from ppaudit.records.record import Record, Span, Turn
from ppaudit.tasks.template import Marks, Template, answers_in, marked_answers, shared_start, with_parsed_arguments

TEMPLATE = "chat template"
SPELT_OUT = "chat template, with every field in the messages' text"
_SECTIONS = {"user": "### Instruction:\n", INPUT: "### Input:\n", ASSISTANT: "### Response:\n"}
_SPEAKERS = {"system": "System: ", "user": "User: ", ASSISTANT: "Assistant: ", "tool": "Tool: "}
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
GUESSES = tuple(_FORMS)
# Models trained with Stanford's script saw these very words (Taori et al. 2023).
_ALPACA = (
    "Below is an instruction that describes a task{}. Write a response that appropriately completes the request.\n\n"
)
_WITH_INPUT = ", paired with an input that provides further context"
_USUAL_ROLES = ("system", "developer", "user", ASSISTANT, "tool", "function", "ipython", INPUT, ARGUMENTS)
_OTHER_ROLES = ("context", "critic", "document", "environment", "knowledge", "memory", "narrator", "observation")
_SOME_SPEAKER = "the turns of an unusual role"  # which may be somebody's name, and so isn't printed
_OF_NO_TEXT = ("id", "name", "type", "tool_call_id", "eot", "ipython", "timestamp", "index")  # keys of a message
_MOST_TRIES = 200  # records in which a field is looked for
_NO_MARKS = Marks("", (), "")


class Rendered(NamedTuple):
    text: str
    answers: list[Span]  # one for each of the assistant's turns
    prompt_end: int | None = None  # where the record's file sets a prompt apart from its completion


def first_form(record: Record, tokenizer: Any) -> str:
    """What its file shows, and else the model's own template."""
    if record.form:
        return record.form
    if tokenizer.chat_template:
        return TEMPLATE
    return AS_WRITTEN if record.rendering else GUESSES[0]


def rendered(record: Record, form: str, tokenizer: Any) -> Rendered:
    if form in (TEMPLATE, SPELT_OUT):
        return _by_template(record.turns, tokenizer, spells_out=form == SPELT_OUT)
    if form == AS_WRITTEN and record.rendering:
        marks = Template.of(tokenizer).marks() if tokenizer.chat_template else _NO_MARKS
        messages = _messages(record.turns, spells_out=False)
        return Rendered(record.rendering, answers_in(record.rendering, messages, marks))
    return _in_a_usual_form(record.turns, form)


def answers_of_a_text(text: str, tokenizer: Any) -> list[Span]:
    """A plain text may be a conversation that the model's template wrote."""
    return marked_answers(text, Template.of(tokenizer).marks()) if tokenizer.chat_template else []


def _in_a_usual_form(turns: Sequence[Turn], form: str) -> Rendered:
    before, between = _FORMS.get(form, _FORMS[JOINED])
    turns = [turn for turn in turns if turn.role != ARGUMENTS]
    pieces = []
    if form == "Alpaca":
        has_input = any(turn.role == INPUT for turn in turns)
        pieces.append(_ALPACA.format(_WITH_INPUT if has_input else ""))
    end = sum(map(len, pieces))
    answers = []
    prompt_end = None
    for number, turn in enumerate(turns):
        opening = (between if number else "") + before.get(turn.role, "")
        start = end + len(opening)
        end = start + len(turn.said)
        pieces += [opening, turn.said]
        if turn.role == ASSISTANT:
            answers.append((start, end))
        if number and turns[number - 1].in_prompt and not turn.in_prompt:
            prompt_end = start
    return Rendered("".join(pieces), answers, prompt_end)


def _messages(turns: Sequence[Turn], *, spells_out: bool) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for turn in turns:
        if turn.role == INPUT and messages:
            messages[-1]["content"] += f"\n{turn.content}"
        elif spells_out and turn.role != ARGUMENTS:
            messages.append({"role": turn.role if turn.role in ("system", ASSISTANT) else "user", "content": turn.said})
        elif turn.role != ARGUMENTS:
            messages.append({"role": turn.role, "content": turn.content, **turn.fields})
    return messages


def _by_template(turns: Sequence[Turn], tokenizer: Any, *, spells_out: bool) -> Rendered:
    arguments = next((turn.fields for turn in turns if turn.role == ARGUMENTS), {})
    template = Template.of(tokenizer, arguments.get("tools"))
    messages: Sequence[Any] = _messages(turns, spells_out=spells_out)
    try:
        text, answers = template.with_answers(messages, arguments)
    except (TemplateError, TypeError):
        messages = list(map(with_parsed_arguments, messages))
        text, answers = template.with_answers(messages, arguments)
    last_of_prompt = max((number for number, turn in enumerate(turns) if turn.in_prompt), default=None)
    if last_of_prompt is None:
        return Rendered(text, answers)
    count = len(_messages(turns[: last_of_prompt + 1], spells_out=False))
    prompt = template.write(messages[:count], arguments, prompting=True)
    return Rendered(text, answers, len(shared_start(prompt, text)))


def unwritten_fields(records: Sequence[Record], form: str | None, tokenizer: Any) -> set[str]:
    """The roles and keys of messages that make no difference in this form, although they may have to a trainer.

    A template may leave a field out of some turns, as it does earlier reasoning. So did training.
    """

    def text_of(record: Record) -> str | None:
        with suppress(Exception):  # encoding the record says why
            return rendered(record, form or first_form(record, tokenizer), tokenizer).text
        return None

    written: set[str] = set()
    tries = Counter[str]()
    for record in records:
        for name in {name for turn in record.turns for name in _fields(turn)} - written:
            tries[name] += 1
            if tries[name] > _MOST_TRIES:
                continue
            without = replace(record, turns=tuple(_without(turn, name) for turn in record.turns))
            if form == AS_WRITTEN or text_of(without) != text_of(record):
                written.add(name)
    strange = {turn.role for record in records for turn in record.turns} - set(_USUAL_ROLES)
    unwritten = (tries.keys() - written) | (set() if form == AS_WRITTEN else strange)
    return {_SOME_SPEAKER if name in strange and name not in _OTHER_ROLES else name for name in unwritten}


def _fields(turn: Turn) -> Iterator[str]:
    if turn.role not in ("user", ASSISTANT, ARGUMENTS) and turn.content.strip() and not turn.is_common:
        yield turn.role
    if turn.role != ARGUMENTS:
        yield from (key for key, value in turn.fields.items() if key not in _OF_NO_TEXT and value not in ("", [], {}))


def _without(turn: Turn, name: str) -> Turn:
    fields = {key: value for key, value in turn.fields.items() if key != name}
    return turn._replace(content="" if turn.role == name else turn.content, extra=json.dumps(fields))
