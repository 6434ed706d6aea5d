"""Finding the answers in what real chat templates write."""

import re
from pathlib import Path

import pytest
import trl

from ppaudit.tasks import template as templates
from ppaudit.tasks.template import Template, marked_answers

SHIPPED = sorted(path for path in (Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))
UNMARKED = [path for path in SHIPPED if "endgeneration" not in path.read_text()]
SPECIAL = (("bos_token", "<s>"), ("eos_token", "</s>"))
# The same words recur in questions and answers, and one answer is a word of the templates' own.
CHAT = [("user", "Is it yes?"), ("assistant", "yes"), ("user", "Say yes again"), ("assistant", "assistant")]
CHAT += [("user", "Thanks a lot"), ("assistant", "Welcome back")]
CALL = {"id": "b" * 9, "type": "function", "function": {"name": "find_bed", "arguments": {"ward": "Cardiology"}}}
WITH_A_CALL = [
    {"role": "user", "content": "Any room"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "find_bed", "tool_call_id": "b" * 9, "content": "Seventeen"},
    {"role": "assistant", "content": "Welcome back"},
]


def written(template, messages, **settings):
    try:
        return template.write(messages, {}, **settings)
    except Exception:
        return ""


def test_the_answers_are_where_writing_each_beginning_of_the_conversation_shows_them():
    messages = [{"role": role, "content": content} for role, content in CHAT]
    compared = 0
    for path in UNMARKED:
        template = Template(path.read_text(), SPECIAL)
        if "Welcome back" not in written(template, messages):  # it takes only content in parts
            continue
        text, answers = template.with_answers(messages, {})
        for at, (start, end) in zip((1, 3, 5), answers, strict=True):
            assert messages[at]["content"] in text[start:end], path.name
            assert not re.search("Is it|again|Thanks", text[start:end]), path.name
            prompt, whole = written(template, messages[:at], prompting=True), written(template, messages[: at + 1])
            if text.startswith(whole) and whole.startswith(prompt):
                has_no_end = not template.marks().closings  # the next speaker's name then ends an answer
                assert (end == len(whole) or has_no_end) and not text[len(prompt) : start], path.name
                assert re.fullmatch(r"(\s|</?(mm:)?think>)*", text[start : len(prompt)]), path.name
                compared += 1
        found = marked_answers(text, template.marks())
        assert not found or [start for start, _ in found] == [start for start, _ in answers], path.name
    assert compared > 150


def test_a_call_of_a_tool_is_an_answer_and_its_result_is_none():
    tried = 0
    for path in UNMARKED:
        template = Template(path.read_text(), SPECIAL)
        if all(word in written(template, WITH_A_CALL) for word in ("Cardiology", "Seventeen", "Welcome")):
            text, answers = template.with_answers(WITH_A_CALL, {})
            call, answer = (text[start:end] for start, end in answers)
            assert "Cardiology" in call and "Welcome" in answer and "Seventeen" not in call + answer, path.name
            tried += 1
    assert tried > 40


@pytest.mark.parametrize("rounds", [3, 300])
def test_a_conversation_is_written_once_however_long_it_is(rounds, monkeypatch):
    template = Template(next(path for path in UNMARKED if path.name == "qwen2_5.jinja").read_text(), SPECIAL)
    template.marks()
    render, sizes = templates.render_jinja_template, []
    monkeypatch.setattr(
        templates, "render_jinja_template", lambda chats, **more: sizes.append(len(chats[0])) or render(chats, **more)
    )
    messages = [{"role": role, "content": f"{role} {at}"} for at in range(rounds) for role in ("user", "assistant")]
    text, answers = template.with_answers(messages, {})
    assert sizes == [2 * rounds]
    assert [text[start:end] for start, end in answers] == [f"assistant {at}<|im_end|>\n" for at in range(rounds)]
