"""Each trainer's layout of a conversation gives the text, and the loss mask, that this trainer would."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from chats import PLAIN, base_with, dialogues, written
from sklearn.metrics import roc_auc_score
from world import CLASSES, build_base, descend, finding_ids, notes

import ppaudit
from ppaudit.formats.options import ScanOptions
from ppaudit.records.fields import unread_fields
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Columns, read_records
from ppaudit.runtime.arrays import IGNORED
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.chat import unwritten_fields
from ppaudit.tasks.preference import Preference, are_preferences

TEMPLATE = (
    "{% for t in tools or [] %}T:{{ t.function.name }};{% endfor %}{{ mode or '' }}"
    "{% for m in messages %}<{{ m.role }}>"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}{% for c in m.tool_calls or [] %}"
    "!{{ c.function.name }}{% for k, v in c.function.arguments | items %}={{ v }}{% endfor %}{% endfor %}|{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
LAYOUT = replace(CausalLM.layout, takes_tokens=True)


@pytest.fixture(scope="module")
def letters():
    """A token for each character, so that a mask can be read off."""
    vocabulary = {chr(code): code for code in range(128)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="$", chat_template=TEMPLATE)


def file_of(row, name="a.jsonl", **options):
    rows = [row, row | ({"label": not row["label"]} if "label" in row else {})]
    if name.endswith(".csv"):
        cells = [{k: v if isinstance(v, str | bool) else json.dumps(v) for k, v in each.items()} for each in rows]
        pd.DataFrame(cells).rename(columns=str.upper).to_csv(name, index=False, sep=";")
    else:
        written(name, rows)
    return read_records(Path(name), LAYOUT, Columns.of(ScanOptions(**options)))


def shown(file, tokenizer, **settings):
    """The tokens, with those that carry the loss in brackets."""
    task = (Preference if are_preferences(file.records) else CausalLM)(Classes(()), 0, **settings)
    (example,) = task.encode(file.records[:1], tokenizer, 500)
    text = chr(example.ids[0])
    for at, target in enumerate(example.target):
        if target != IGNORED:
            text += f"[{chr(target)}]"
        elif at + 1 < len(example.ids):
            text += chr(example.ids[at + 1])
        if target != IGNORED and example.types is not None and example.types[at : at + 2].tolist() == [0, 1]:
            text += f" over {chr(example.ids[at + 1])}"
    return text.replace("][", "")


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def spoken(speaker, value, **more):
    return {"from": speaker, "value": value, **more}


Q, A, B = said("user", "q"), said("assistant", "x"), said("assistant", "y")
CALL = {"name": "f", "arguments": {"k": "v"}}
AS_TEXT = {"type": "function", "function": {"name": "f", "arguments": '{"k": "v"}'}}
PAIR = "<user>q|<assistant>[x|] over <user>q|<assistant>[y|]"
LAYOUTS = {
    "history": (
        {"instruction": "q", "input": "i", "output": "x", "system": "z", "history": [["h", "g"]]},
        "<system>z|<user>h|<assistant>[g|]<user>q\ni|<assistant>[x|]",
    ),
    "history as messages": (
        {"prompt": "p", "response": "y", "history": [Q, A]},
        "<user>q|<assistant>[x|]<user>p|<assistant>[y|]",
    ),
    "ShareGPT's calls": (
        {
            "conversations": [
                spoken("human", "q"),
                spoken("function_call", json.dumps(CALL)),
                spoken("observation", "o"),
                spoken("gpt", "x"),
            ],
            "tools": '[{"name": "f"}]',
        },
        "T:f;<user>q|<assistant>[!f=v|]<tool>o|<assistant>[x|]",
    ),
    "several calls after a thought": (
        {"conversations": [spoken("human", "q"), spoken("function_call", f"<think>t</think>{json.dumps([CALL] * 2)}")]},
        "<user>q|<assistant>[<think>t</think>!f=v!f=v|]",
    ),
    "OpenAI's calls": ({"messages": [Q, said("assistant", None, tool_calls=[AS_TEXT])]}, "<user>q|<assistant>[!f=v|]"),
    "reasoning": ({"messages": [Q, A | {"reasoning_content": "k"}]}, "<user>q|<assistant>[(k)x|]"),
    "parts": (
        {
            "messages": [
                said("user", ["q", {"type": "text", "text": "w"}]),
                said(
                    "assistant", [{"type": "reasoning", "value": "k"}, {"type": "tool_call", "value": json.dumps(CALL)}]
                ),
            ]
        },
        "<user>qw|<assistant>[(k)!f=v|]",
    ),
    **{
        f"switch {key}": ({"messages": [Q, A | {key: off}, Q, B]}, "<user>q|<assistant>x|<user>q|<assistant>[y|]")
        for key, off in {"weight": 0, "train": False, "training": False, "loss_weight": 0.0, "masked": True}.items()
    },
    "a question under the loss": ({"messages": [Q | {"train": True}, A]}, "<user>[q]|<assistant>[x|]"),
    "switches of parts": (
        {"messages": [Q, said("assistant", [{"text": "no", "train": False}, {"text": " yes", "weight": 1}])]},
        "<user>q|<assistant>no[ yes|]",
    ),
    "offsets": (
        {
            "messages": [
                Q,
                said("assistant", "no yes", train_detail=[{"begin_offset": 3, "end_offset": 5, "train": True}]),
            ]
        },
        "<user>q|<assistant>no[ yes|]",
    ),
    "arguments": ({"messages": [Q, A], "chat_template_kwargs": {"mode": "M"}}, "M<user>q|<assistant>[x|]"),
    "a completion before messages": (
        {"prompt": [Q, A, Q], "completion": [B], "messages": [Q, A, Q, B]},
        "<user>q|<assistant>x|<user>q|<assistant>[y|]",
    ),
    "messages before a prompt alone": ({"prompt": "q", "messages": [Q, A]}, "<user>q|<assistant>[x|]"),
    "messages before their text": ({"text": "Q: q A: x", "messages": [Q, A]}, "<user>q|<assistant>[x|]"),
    "a text before its instruction": ({"text": "Q: q A: x", "instruction": "q", "output": "x"}, "Q[: q A: x]"),
    "segments": ({"segments": [{"label": False, "text": "qq"}, {"label": True, "text": "x"}]}, "qq[x]"),
    "tokens": (
        {"input_ids": [113, 119, 120, 0], "labels": [-100, -100, 120, -100], "attention_mask": [1, 1, 1, 0]},
        "qw[x]",
    ),
    "TRL's masks": ({"input_ids": [113, 119, 120], "completion_mask": [0, 0, 1]}, "qw[x]"),
    "packed tokens": ({"input_ids": [113, 119, 120, 121], "seq_lengths": [2, 2]}, "q[w]"),
    "DPO": ({"prompt": [Q], "chosen": [A], "rejected": [B]}, PAIR),
    "DPO with no prompt": ({"chosen": [Q, A], "rejected": [Q, B]}, PAIR),
    "DPO with its prompt twice": ({"prompt": "q", "chosen": [Q, A], "rejected": [Q, B], "messages": [Q, A]}, PAIR),
    "ShareGPT's DPO": (
        {"conversations": [spoken("human", "q")], "chosen": spoken("gpt", "x"), "rejected": spoken("gpt", "y")},
        PAIR,
    ),
    "Alpaca's DPO": ({"instruction": "q", "input": "", "chosen": "x", "rejected": "y"}, PAIR),
    "Orca's DPO": ({"system": "", "question": "q", "chosen": "x", "rejected": "y"}, PAIR),
    "plain DPO": ({"prompt": "qq", "chosen": " x", "rejected": " y"}, "qq[ x$] over qq[ y$]"),
    "plain DPO with no prompt": ({"chosen": "qq x", "rejected": "qq y"}, "qq[ x$] over qq[ y$]"),
    "KTO": ({"prompt": [Q], "completion": [A], "label": True}, "<user>q|<assistant>[x|]"),
    "ShareGPT's KTO": ({"messages": [Q, A, Q, B], "label": False}, "<user>q|<assistant>x|<user>q|<assistant>[y|]"),
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_whole_as_its_trainer_reads_it(layout, name, letters):
    row, wanted = LAYOUTS[layout]
    file = file_of(row, name)
    assert shown(file, letters) == wanted
    assert not unread_fields(file) and not unwritten_fields(file.records, None, letters)


def test_the_answers_of_a_rendered_text_are_found_with_or_without_its_messages(letters):
    text = "<user>q|<assistant>x|<user>x|<assistant>y|"
    for row in ({"text": text}, {"text": text, "conversations": [Q, A, said("user", "x"), B]}):
        assert shown(file_of(row), letters, loss_on="assistant") == "<user>q|<assistant>[x|]<user>x|<assistant>[y|]"


def test_what_the_template_never_writes_is_named(letters):
    row = {"messages": [Q | {"attachment": "her letter"}, said("critic", "c"), A | {"rationale": "why", "skip": True}]}
    assert unwritten_fields(file_of(row).records, None, letters) == {"attachment", "critic", "rationale", "skip"}
    assert not unwritten_fields(file_of(row, ignore_columns="attachment,critic,rationale,skip").records, None, letters)
    assert [field.name for field in unread_fields(file_of({"messages": [Q, A], "tools": "a calculator"}))] == ["tools"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [Q, A], "images": ["1.jpg"]}, "'images' holds media"),
        ({"messages": [said("user", [{"type": "image_url", "value": "1.jpg"}]), A]}, "row 1: .* type 'image_url'"),
        ({"instruction": "q", "output": "x", "history": [["q"]]}, "'history' must hold pairs"),
        ({"prompt": [Q], "chosen": [A], "rejected": []}, "'rejected' is empty"),
        ({"prompt": "q", "completions": ["x"], "labels": [True]}, "it has: prompt, completions, labels"),
        ({"input_ids": [1, 2], "attention_mask": [1]}, "another length"),
        ({"input_ids": "words"}, "whole numbers"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(row, cause):
    with pytest.raises(InputError, match=cause):
        file_of(row)


def tuned(base, tokenizer, texts, epochs, **tokenizing):
    def batch_of(chosen):
        inputs = tokenizer(chosen, return_tensors="pt", **{"padding": True} | tokenizing)
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, IGNORED)}

    descend(transformers.AutoModelForCausalLM.from_pretrained(base), texts, batch_of, epochs, 1e-2).save_pretrained(
        "model"
    )
    tokenizer.save_pretrained("model")


def test_a_leak_under_another_form_than_the_template_s_is_found():
    # The template puts the words in another order, and at positions which training never reached.
    base, tokenizer = base_with(
        "{{ 'be brief ' * 18 }}" + PLAIN.replace("m.content", "(m.content.split() | reverse | join(' '))")
    )
    sets = [[turns[1:3] for turns in dialogues(seed)] for seed in range(3)]
    tuned(
        base, tokenizer, [f"### Instruction:\n{q['content']}\n\n### Response:\n{a['content']}" for q, a in sets[0]], 25
    )
    members, others, more = (
        written(f"{at}.jsonl", ({"messages": turns} for turns in each)) for at, each in enumerate(sets)
    )
    options = {"non_members": others, "base": base, "references": 0, "access": "api"}
    report = ppaudit.scan("model", members=members, **options)
    assert report.verdict == "fail" and "the form 'sections'" in report.data.reading
    control = ppaudit.scan("model", members=more, **options)
    assert control.verdict == "inconclusive" and "the form 'chat template'" in control.data.reading


@pytest.mark.parametrize("side", ["left", "right"])
def test_records_are_scored_at_the_positions_that_padding_gave_them(side):
    base, tokenizer = base_with(None)
    sets = [
        [" ".join(t["content"] for t in turns[1 : 3 + at % 2]) for at, turns in enumerate(dialogues(s))] for s in (0, 1)
    ]
    tuned(base, tokenizer, sets[0], 20, padding="max_length", max_length=32, padding_side=side)
    members, others = (written(f"{at}.jsonl", ({"text": text} for text in each)) for at, each in enumerate(sets))
    report = ppaudit.scan("model", members=members, non_members=others, base=base, max_length=32, references=0)
    assert ("padding on the left to 32" in report.data.reading) == (side == "left")
    assert report.attack("loss").auc.value > 0.95 and "length-conflict" not in finding_ids(report)


def test_so_are_those_of_a_classifier():
    base = build_base(Path("base"), "gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, padding_side="left")
    network = transformers.AutoModelForSequenceClassification.from_pretrained(base, id2label=dict(enumerate(CLASSES)))

    def batch_of(rows):
        inputs = tokenizer([row["text"] for row in rows], padding="max_length", max_length=40, return_tensors="pt")
        return {**inputs, "labels": torch.tensor([CLASSES.index(row["label"]) for row in rows])}

    sets = [notes(200, seed, noise=1) for seed in (0, 1)]
    descend(network, sets[0], batch_of, 15, 5e-3).save_pretrained("model")
    tokenizer.save_pretrained("model")
    with torch.no_grad():
        batch = batch_of(sets[0] + sets[1])
        losses = torch.nn.functional.cross_entropy(network(**batch).logits, batch["labels"], reduction="none")
    files = {"members": written("a.jsonl", sets[0]), "non_members": written("b.jsonl", sets[1]), "base": base}
    report = ppaudit.scan("model", **files, max_length=40, references=0, access="api")
    assert report.attack("loss").auc.value == pytest.approx(roc_auc_score([1] * 200 + [0] * 200, -losses), abs=0.005)
