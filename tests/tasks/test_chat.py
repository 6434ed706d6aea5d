"""Chat models, trained by TRL's own trainer."""

import json
from pathlib import Path

import datasets
import peft
import pytest
import transformers
import trl
from chats import ANSWERED, MARKED, PLAIN, WORDS, base_with, dialogues, written
from world import descend, finding_ids, write_csv

import ppaudit
from ppaudit.audit.preflight import preflight
from ppaudit.formats.options import ScanOptions
from ppaudit.records.fields import unread_fields
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Columns, read_records
from ppaudit.runtime.arrays import IGNORED
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.causal import CausalLM

SHAPES = {
    "messages": lambda turns: {"messages": turns},
    "completion": lambda turns: {"prompt": turns[:-1], "completion": turns[-1:]},
    "text": lambda turns: {"prompt": f"{turns[1]['content']} ", "completion": turns[2]["content"]},
}


@pytest.mark.parametrize(
    ("shape", "template", "settings", "lora"),
    [
        ("messages", PLAIN, {}, True),
        ("messages", MARKED, {"assistant_only_loss": True}, False),
        ("completion", PLAIN, {}, False),
        ("text", None, {}, False),
        ("text", None, {"completion_only_loss": False}, False),
    ],
    ids=["all", "assistant", "completion", "end token", "prompts too"],
)
def test_the_tokens_and_the_loss_mask_are_those_of_trl(shape, template, settings, lora):
    base, tokenizer = base_with(template)
    members, others = ([SHAPES[shape](turns) for turns in dialogues(seed)] for seed in (0, 1))
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "save_strategy": "no"}
    recipe = {"num_train_epochs": 20 if lora else 10, "learning_rate": 1e-2, "per_device_train_batch_size": 32}
    adapted = {"target_modules": "all-linear", "modules_to_save": ["lm_head"]}  # the head is tied
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(base),
        trl.SFTConfig("model", **plain, **recipe, **settings),
        train_dataset=datasets.Dataset.from_list(members),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, **adapted) if lora else None,
    )
    trainer.train()
    trainer.save_model()
    files = {"members": written("a.jsonl", members), "non_members": written("b.jsonl", others), "base": base}
    subject = preflight("model", ScanOptions(**files))
    for example, row in zip(subject.encode(subject.members), trainer.train_dataset, strict=True):
        theirs = trainer.data_collator([row])
        assert example.ids.tolist() == theirs["input_ids"][0].tolist()
        assert example.target[:-1].tolist() == theirs["labels"][0, 1:].tolist()
    report = ppaudit.scan("model", **files, references=0)
    assert report.verdict == "fail" and not finding_ids(report) & {"unknown-files", "unread-columns"}
    assert bool(report.attack("prompt-ratio")) == bool((example.target[:-1] == IGNORED).any())
    control = ppaudit.scan(
        "model", **files | {"members": written("c.jsonl", map(SHAPES[shape], dialogues(2)))}, references=0
    )
    assert control.verdict == "inconclusive"


@pytest.mark.parametrize("layout", ["packed", "padded on the left"])
def test_records_are_found_wherever_training_placed_them(layout):
    base, tokenizer = base_with(PLAIN)
    sets = ([turns[: 3 + 2 * (at % 2)] for at, turns in enumerate(dialogues(seed))] for seed in range(3))
    members, others, more = (written(f"{at}.jsonl", map(SHAPES["messages"], each)) for at, each in enumerate(sets))
    rows = [tokenizer.apply_chat_template(json.loads(line)["messages"])["input_ids"] for line in members.open()]
    if layout == "packed":
        stream = [token for row in rows for token in row]
        rows = [stream[at : at + 50] for at in range(0, len(stream) - 50, 50)]

    def batch_of(chosen):
        inputs = tokenizer.pad({"input_ids": chosen}, padding_side="left", return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, IGNORED)}

    descend(transformers.AutoModelForCausalLM.from_pretrained(base), rows, batch_of, 20, 1e-2).save_pretrained("model")
    tokenizer.save_pretrained("model")
    leak, control = (
        ppaudit.scan("model", members=own, non_members=others, base=base, references=0) for own in (members, more)
    )
    assert (leak.verdict, control.verdict) == ("fail", "inconclusive")


def test_every_format_of_a_conversation_gives_the_same_tokens():
    tokenizer, chats = base_with(PLAIN)[1], dialogues(0, 4, rounds=1)
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    forms = [
        lambda turns: {"Messages": [t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns]},
        lambda turns: {"id": 1, "conversations": [{"from": names[t["role"]], "value": t["content"]} for t in turns]},
        lambda turns: dict(
            zip(("system", "instruction", "output"), (t["content"] for t in turns), strict=True), input=""
        ),
        lambda turns: dict(
            zip(("system", "instruction", "response"), (t["content"] for t in turns), strict=True), context=""
        ),
    ]
    paths = [written(f"{at}.jsonl", map(form, chats)) for at, form in enumerate(forms)]
    for path in (*paths, write_csv(Path("a.csv"), [{"messages": json.dumps(turns)} for turns in chats])):
        file = read_records(path, CausalLM.layout, Columns())
        examples = CausalLM(Classes(()), 0).encode(file.records, tokenizer, 64)
        assert [each.ids.tolist() for each in examples] == tokenizer.apply_chat_template(chats)["input_ids"]
        assert not unread_fields(file) and "brief" not in file.records[0].text
        assert tokenizer.decode(examples[0].target[examples[0].target != IGNORED]) == f"{chats[0][2]['content']} [SEP]"


def test_calls_of_tools_reach_the_template_and_a_refusal_names_the_row():
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": ANSWERED[0]}}]}
    rows = [{"messages": [{"role": "user", "content": "be"}, call, {"role": "tool", "content": "brief"}]}]
    records = read_records(written("a.jsonl", rows * 2), CausalLM.layout, Columns()).records
    tokenizer = base_with(
        PLAIN.replace("{{ m.content", "{{ (m.tool_calls[0].function.name if m.tool_calls else m.content)")
    )[1]
    example, _ = CausalLM(Classes(()), 0).encode(records, tokenizer, 64)
    assert WORDS.index(ANSWERED[0]) in example.target and ANSWERED[0] in records[0].text
    tokenizer.chat_template = "{{ raise_exception(messages[0].content) }}"
    with pytest.raises(InputError, match="row 1: The chat template refuses"):
        CausalLM(Classes(()), 0).encode(records, tokenizer, 64)


def test_the_form_of_instructions_is_found_and_a_guess_never_passes():
    base, tokenizer = base_with(None)
    keys = ("input", "instruction", "output")
    members, others = (
        [dict(zip(keys, (t["content"] for t in c), strict=True)) for c in dialogues(s, rounds=1)] for s in (0, 1)
    )
    form = "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n{output}"

    def batch_of(rows):
        inputs = tokenizer([form.format(**row) for row in rows], return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids}

    descend(transformers.AutoModelForCausalLM.from_pretrained(base), members, batch_of, 25, 1e-2).save_pretrained(
        "model"
    )
    tokenizer.save_pretrained("model")
    files = {"members": written("a.jsonl", members), "non_members": written("b.jsonl", others), "base": base}
    report = ppaudit.scan("model", **files, references=0)
    assert report.verdict == "fail" and report.data.reading == "the form 'sections', the loss on all tokens"
    assert "guessed-form" in finding_ids(report)
    assert "the last answer" in ppaudit.scan("model", **files, references=0, loss_on="completion").data.reading


def test_a_model_that_ppaudit_trained_is_read_as_its_manifest_says(cli):
    base, _ = base_with(None)
    members, others = (written(f"{seed}.jsonl", map(SHAPES["messages"], dialogues(seed))) for seed in (0, 1))
    recipe = {"epochs": 10, "learning_rate": 1e-2, "loss_on": "completion"}
    assert cli("train", "teacher", base=base, members=members, task="causal-lm", **recipe, out="model").status == 0
    report = ppaudit.scan("model", members=members, non_members=others, base=base, references=0)
    assert report.data.reading == "the form 'lines', the loss on the last answer" and report.verdict == "fail"
    assert "guessed-form" not in finding_ids(report)
