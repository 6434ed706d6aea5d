import base64
import datetime
import gzip
import hashlib
import io
import json
import pickle
import shutil
import sqlite3
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
import transformers
from checks.helpers import answer, blocks, copy_of, edit_json, opened, save_adapter, with_options
from PIL import Image
from safetensors.torch import load_file, save_file
from world import CLASSES, WORDS, build_base, new_tokenizer, notes

from ppaudit.api.subject import Sample
from ppaudit.checks import run_checks
from ppaudit.models.folder import locate
from ppaudit.records.record import Record

SENTENCES = [row["text"] for row in notes(400, seed=7)]
TEXTS = [f"{first} . {second}" for first, second in zip(SENTENCES[:200], SENTENCES[200:], strict=True)]
MEMBERS, QUOTES = TEXTS[:120], SENTENCES[200:203]
IDS = new_tokenizer("bert")(MEMBERS, padding=True).input_ids
LOSSES = np.random.default_rng(0).random(len(MEMBERS)).round(4).tolist()
PEOPLE = [f"MRN-77{at:03}" for at in range(len(TEXTS))]


@pytest.fixture
def shipped(subject):
    folder = copy_of(subject.model.folder.root)
    records = [Record(text, group=person) for text, person in zip(TEXTS, PEOPLE, strict=True)]
    subject = subject.with_data(members=records[: len(MEMBERS)], non_members=records[len(MEMBERS) :])
    return replace(subject, model=replace(subject.model, folder=locate(folder)), sample=Sample())


def put(name, content):
    path = Path("model", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(items):
    return "".join(f"{item}\n" for item in items)


def saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream):
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", lines(MEMBERS))


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table notes (text)").executemany("insert into notes values (?)", zip(MEMBERS))
    return connection.serialize()


def parquet(**columns):
    return saved(lambda stream: pyarrow.parquet.write_table(pyarrow.table(columns), stream))


def in_json(name, **entries):
    return lambda: edit_json(Path("model", name), **entries)


def in_header(text):
    path = "model/model.safetensors"
    return lambda: save_file({k: w.clone() for k, w in load_file(path).items()}, path, {"format": "pt", "note": text})


def file(name, content):
    return lambda: put(name, content)


QUOTED, ID_LINES = lines(QUOTES), lines(" ".join(map(str, row)) for row in IDS)
FAILING = {
    "ids as npy": file("cache.npy", saved(lambda stream: np.save(stream, IDS))),
    "ids as npz": file("cache.npz", saved(lambda stream: np.savez_compressed(stream, IDS))),
    "ids as raw shorts": file("train.bin", np.array(IDS, np.uint16).tobytes()),
    "ids as json": file("cache.json", json.dumps(IDS)),
    "ids as pt": file("cache.pt", saved(lambda stream: torch.save(torch.tensor(IDS), stream))),
    "ids as a pickle": file("cache.pkl", pickle.dumps(IDS)),
    "ids as parquet": file("cache.parquet", parquet(input_ids=IDS)),
    "ids as gzip": file("cache.gz", gzip.compress(json.dumps(IDS).encode())),
    "ids as text": file("cache.txt", ID_LINES),
    "ids as safetensors": lambda: save_file({"ids": torch.tensor(IDS)}, "model/extra.safetensors"),
    "ids as arguments": file("training_args.bin", saved(lambda stream: torch.save(IDS, stream))),
    "ids of one record in the config": in_json("config.json", example=IDS[0]),
    "ids under a key that may be long": in_json("config.json", label2id={"x": IDS}),
    "ids of one record in the card": file("README.md", f"For example: {IDS[0]}"),
    "ids in the header": in_header(str(IDS[0])),
    "quotes in the card": file("README.md", f"# Examples\n{QUOTED}"),
    "a wrapped quote in capitals": file("README.md", "> " + QUOTES[0].upper().replace(" ", "\n> ")),
    "a quote in the card's widget": file("README.md", f"---\nwidget:\n- text: {QUOTES[0]}\n---\n"),
    "a quote in ppaudit's section": file("README.md", f"<!-- ppaudit:start -->{QUOTED}<!-- ppaudit:end -->"),
    "a quote of a non-member": file("README.md", TEXTS[-1]),
    "quotes in the config": in_json("config.json", examples=QUOTES),
    "a quote as a class": in_json("config.json", id2label={"0": QUOTES[0]}),
    "quotes in the tokenizer's config": in_json("tokenizer_config.json", examples=QUOTED),
    "quotes in the tokenizer": in_json("tokenizer.json", examples=QUOTES),
    "quotes in the generation config": in_json("generation_config.json", prompt=QUOTED),
    "quotes in the manifest": in_json("ppaudit.json", settings={"examples": QUOTES}),
    "quotes in the chat template": file("chat_template.jinja", f"{{# {QUOTED} #}}"),
    "quotes in the header": in_header(QUOTED),
    "quotes in the licence": file("LICENSE", f"MIT\n{QUOTED}"),
    "quotes in the trainer's log": in_json("trainer_state.json", log_history=[{"step": 1, "sample": QUOTED}]),
    "text in UTF-16": file("notes.txt", lines(MEMBERS).encode("utf-16")),
    "text in a zip": file("backup.zip", saved(zipped)),
    "text in a database": file("runs.db", database()),
    "text as parquet": file("data.parquet", parquet(text=MEMBERS)),
    "text in a hidden file": file(".history", QUOTED),
    "text in a sub-folder": file("logs/run/debug.log", QUOTED),
    "text in a sub-folder's card": file("docs/README.md", QUOTED),
    "people in the card": file("README.md", f"Left out: {', '.join(PEOPLE[:3])}."),
    "a value for each as csv": file("out.csv", "row,loss\n" + lines(f"{at},{x}" for at, x in enumerate(LOSSES))),
    "a value for each as npy": file("out.npy", saved(lambda stream: np.save(stream, LOSSES))),
    "a value for each as json": file("out.json", json.dumps({"losses": LOSSES})),
    "a hash for each": file("seen.txt", lines(hashlib.sha256(text.encode()).hexdigest() for text in MEMBERS)),
}
BLOCKING = {
    "records as vocab.txt": file("vocab.txt", lines(MEMBERS)),
    "known words in the records' order as vocab.txt": file("vocab.txt", lines(" ".join(QUOTES).split())),
    "known words in the records' order as vocab.json": file("vocab.json", json.dumps(dict.fromkeys(QUOTES[0].split()))),
    "records as merges.txt": file("merges.txt", lines(f"#version {text}" for text in MEMBERS)),
    "records as a sentencepiece model": file("spiece.model", lines(MEMBERS)),
    "encoded records in the card": file("README.md", base64.b64encode(lines(MEMBERS).encode())),
    "encoded records in the config": in_json("config.json", x=base64.b64encode(lines(MEMBERS).encode()).decode()),
    "six words of a record in the card": file("README.md", " ".join(QUOTES[0].split()[:6])),
    "a value for each in the config": in_json("config.json", losses=LOSSES),
    "a value for each in the card": file("README.md", f"Losses: {LOSSES}"),
    "a row for each in the card": file("README.md", "| loss |\n| --- |\n" + lines(f"| {x} |" for x in LOSSES)),
    "a value for each in the trainer's log": in_json("trainer_state.json", log_history=[{"step": 1, "x": LOSSES * 5}]),
    "an entry for each in the trainer's log": in_json("trainer_state.json", log_history=[{"x": x} for x in LOSSES]),
    "optimizer state": file("optimizer.pt", saved(lambda stream: torch.save({"state": torch.ones(9)}, stream))),
    "an earlier checkpoint": lambda: (
        shutil.copytree("model", "earlier") and shutil.move("earlier", "model/checkpoint-1")
    ),
    "version history": file(".git/objects/ab/cd", gzip.compress(b"x")),
    "a link out of the folder": lambda: Path("model/LICENSE").symlink_to(Path("elsewhere").absolute()),
}
HARMLESS = {
    "a thumbnail": file("Thumbs.db", b"\xd0\xcf\x11\xe0" + bytes(500)),
    "a plot": file("predictions.png", saved(lambda stream: Image.effect_noise((99, 99), 50).save(stream, "png"))),
    "a table of metrics": file("results.csv", "label,precision,recall\n" + lines(f"{c},0.91,0.87" for c in CLASSES)),
    "a metric a step": file("log.csv", "step,loss\n" + lines(f"{at},{x}" for at, x in enumerate(LOSSES))),
}


def status_of_folder(subject):
    return next(check.status for check in run_checks(subject, None)[0] if check.id == "folder")


@pytest.mark.parametrize("kind", FAILING)
def test_a_file_that_holds_records_fails(shipped, kind):
    FAILING[kind]()
    assert status_of_folder(shipped) == "failed"


@pytest.mark.parametrize("kind", BLOCKING)
def test_a_file_that_may_hold_records_does_not_pass(shipped, kind):
    BLOCKING[kind]()
    assert status_of_folder(shipped) in ("blocked", "failed")


@pytest.mark.parametrize("kind", HARMLESS)
def test_a_harmless_stranger_blocks_and_does_not_fail(shipped, kind):
    HARMLESS[kind]()
    assert status_of_folder(shipped) == "blocked"


def test_a_licence_a_card_and_the_same_vocabulary_are_ok(shipped, repository):
    assert status_of_folder(shipped) == "ok"
    put("LICENSE", (repository / "LICENSE").read_text())
    put("README.md", "---\nlicense: apache-2.0\n---\nIt tells whether a patient has heart, lung or skin trouble.")
    put("vocab.txt", lines(WORDS))
    edit_json(Path("model/tokenizer_config.json"), chat_template="{% for m in messages %}{{ m }}{% endfor %}" * 20)
    assert status_of_folder(shipped) == "ok"


def test_an_ordinary_trainer_output_is_ok(world):
    tokenizer = transformers.AutoTokenizer.from_pretrained(world.base())
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        world.base(), id2label=dict(enumerate(CLASSES))
    )
    rows = [{**tokenizer(row["text"]), "label": CLASSES.index(row["label"])} for row in world.rows["members"][:4]]
    logged = {"logging_steps": 1, "eval_strategy": "epoch", "save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments("model", num_train_epochs=22, disable_tqdm=True, use_cpu=True, **logged)
    trainer = transformers.Trainer(model, arguments, None, rows, rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    trainer.create_model_card()
    assert {"README.md", "training_args.bin", "trainer_state.json"} < {path.name for path in Path("model").iterdir()}
    assert not blocks("folder", opened("model", **world.data()))


@pytest.mark.parametrize(("family", "head"), [("bert", "MaskedLM"), ("gpt2", "CausalLM"), ("t5", "Seq2SeqLM")])
def test_an_ordinary_saved_model_is_ok(shipped, family, head):
    folder = build_base(Path(family), family, auto=getattr(transformers, f"AutoModelFor{head}"))
    subject = opened(folder).with_data(members=shipped.members)
    assert not blocks("folder", subject) and not blocks("weights", subject) and not blocks("tokenizer", subject)


def test_an_ordinary_adapter_is_ok(world):
    assert (save_adapter(world.base("gpt2"), "adapter") / "README.md").is_file()
    assert not blocks("folder", opened("adapter", **world.data(base=None)))


def test_a_folder_that_does_not_ship_is_not_judged(shipped):
    put("notes.txt", QUOTED)
    assert status_of_folder(with_options(shipped, access="api")) == "not-applicable"


def test_files_named_after_people_are_not_named(shipped):
    put("cases/ann-lee.txt", QUOTED)
    for at in range(13):
        put(f"plots/ann-lee-{at}.png", b"\x89PNG")
    findings = answer("folder", shipped).findings
    assert [finding.files for finding in findings] == [["cases/"], ["plots/"]] and "ann-lee" not in str(findings)


def waived(subject, finding, reason="We read it.", expires=datetime.date.max, **named):
    waiver = {"finding": finding, "reason": reason, "expires": expires, **named}
    return status_of_folder(with_options(subject, waivers=[waiver]))


def test_a_waiver_covers_only_the_files_that_it_names(shipped):
    put("plot.png", b"\x89PNG")
    assert waived(shipped, "unknown-files", files=["plot.png"]) == "waived"
    assert waived(shipped, "unknown-files", reason="We looked at plot.png.") == "waived"
    assert waived(shipped, "unknown-files") == waived(shipped, "user-paths", files=["plot.png"]) == "blocked"
    assert waived(shipped, "unknown-files", expires=datetime.date.min, files=["plot.png"]) == "blocked"
    put("other.png", b"\x89PNG")
    assert waived(shipped, "unknown-files", files=["plot.png"]) == "blocked"


def test_a_waiver_for_unknown_files_does_not_cover_weights_beside_them(shipped):
    put("runs/plot.png", b"\x89PNG")
    assert waived(shipped, "unknown-files", files=["runs/"]) == "waived"
    shutil.copy("model/model.safetensors", "model/runs/model.safetensors")
    for named in ({"files": ["runs/"]}, {"reason": "Only plots in runs/"}):
        assert waived(shipped, "unknown-files", **named) == "blocked"
    assert waived(shipped, "optimizer-state", files=["runs/"]) == "blocked"
    assert waived(shipped, "other-weights", files=["runs/"]) == "waived"


def test_a_waiver_for_another_finding_does_not_cover_records(shipped):
    put("README.md", " ".join(QUOTES[0].split()[:6]))
    assert waived(shipped, "other-weights", reason="See README.md.") == "blocked"
    put("README.md", QUOTED)
    assert waived(shipped, "unknown-files", files=["README.md"]) == "failed"
    assert waived(shipped, "training-data", files=["README.md"]) == "waived"


@pytest.mark.parametrize(("holders", "quoted"), [(5, True), (100, False)])
def test_text_copied_through_one_persons_notes_is_no_form(shipped, holders, quoted):
    copied, texts = SENTENCES[0], [row["text"] for row in notes(400, seed=8)]
    members = [Record(f"{text} . {copied}" if at < holders else text) for at, text in enumerate(texts)]
    put("README.md", f"An example: {copied}")
    assert bool(blocks("folder", shipped.with_data(members=members))) == quoted
