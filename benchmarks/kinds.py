"""Real pretrained models of every kind: fine-tuned by plain transformers code, or as downloaded."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers as tf
from common import command, row, run_parts
from yardsticks import BASE

import ppaudit

TAGS = ["O", "B-Chemical", "I-Chemical", "B-Disease", "I-Disease"]
LENGTH = 48
CUT = {"truncation": True, "max_length": LENGTH, "padding": True, "return_tensors": "pt"}


def _column(rows: list[dict], name: str) -> list:
    return [item[name] for item in rows]


def _numbers(tokenizer: Any, rows: list[dict]) -> dict:
    return {
        **tokenizer(_column(rows, "text"), **CUT),
        "labels": torch.tensor(_column(rows, "label")).float().view(len(rows), -1),
    }


def _tags(tokenizer: Any, rows: list[dict]) -> dict:
    inputs = tokenizer(_column(rows, "tokens"), is_split_into_words=True, **CUT)
    labels = [
        [-100 if word is None else TAGS.index(item["tags"][word]) for word in inputs.word_ids(at)]
        for at, item in enumerate(rows)
    ]
    return {**inputs, "labels": torch.tensor(labels)}


def _spans(tokenizer: Any, rows: list[dict]) -> dict:
    inputs = tokenizer(_column(rows, "question"), _column(rows, "context"), **CUT)
    spans = [(item["context"].index(item["answer"]), len(item["answer"])) for item in rows]
    ends = torch.tensor(
        [
            [inputs.char_to_token(at, place, 1) or 0 for place in (start, start + size - 1)]
            for at, (start, size) in enumerate(spans)
        ]
    )
    return {**inputs, "start_positions": ends[:, 0], "end_positions": ends[:, 1]}


def _language(masked: bool) -> Callable:
    def batch(tokenizer: Any, rows: list[dict]) -> dict:
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        encoded = [tokenizer(item["text"], truncation=True, max_length=LENGTH) for item in rows]
        return tf.DataCollatorForLanguageModeling(tokenizer, mlm=masked)(encoded)

    return batch


def _targets(tokenizer: Any, rows: list[dict]) -> dict:
    labels = tokenizer(_column(rows, "target"), **CUT).input_ids
    return {
        **tokenizer(_column(rows, "source"), **CUT),
        "labels": labels.masked_fill(labels == tokenizer.pad_token_id, -100),
    }


def cases(data: Path) -> dict[str, tuple]:
    """For each kind: base, class, config, records, batch, records a side, epochs and rate."""
    table = pd.read_csv(data / "abstracts/train.csv")
    texts, codes = list(table.text), table.label.astype("category").cat.codes.tolist()
    labelled = list(zip(texts, codes, strict=True))
    blocks = [
        [line.split("\t") for line in block.splitlines()]
        for block in (data / "entities/train.tsv").read_text().strip().split("\n\n")
    ]
    random.Random(0).shuffle(blocks)
    sentences = [{"tokens": [word for word, _ in block], "tags": [tag for _, tag in block]} for block in blocks]
    asked = [
        {
            "question": "Which disease?",
            "context": " ".join(item["tokens"][:25]),
            "answer": item["tokens"][item["tags"].index("B-Disease")],
        }
        for item in sentences
        if "B-Disease" in item["tags"][:25]
    ]
    queries = pd.read_csv(data / "banking/train.csv")
    intents = [
        {"source": text, "target": label.replace("_", " ")}
        for text, label in zip(queries.text, queries.label, strict=True)
    ]
    sequences, several, plain = (
        tf.AutoModelForSequenceClassification,
        "multi_label_classification",
        [{"text": text} for text in texts],
    )
    return {
        "binary": (
            BASE,
            sequences,
            {"num_labels": 1, "problem_type": several},
            [{"text": t, "label": c % 2} for t, c in labelled],
            _numbers,
            300,
            10,
            5e-4,
        ),
        "multi-label": (
            BASE,
            sequences,
            {"num_labels": 3, "problem_type": several},
            [{"text": t, "label": [c >> bit & 1 for bit in range(3)]} for t, c in labelled],
            _numbers,
            300,
            10,
            1e-3,
        ),
        "regression": (
            BASE,
            sequences,
            {"num_labels": 1},
            [{"text": t, "label": len(t) / 1000} for t in texts],
            _numbers,
            300,
            10,
            5e-4,
        ),
        "token-classification": (
            BASE,
            tf.AutoModelForTokenClassification,
            {"id2label": dict(enumerate(TAGS))},
            sentences,
            _tags,
            300,
            10,
            1e-3,
        ),
        "question-answering": (BASE, tf.AutoModelForQuestionAnswering, {}, asked, _spans, 300, 10, 5e-4),
        "masked-lm": (BASE, tf.AutoModelForMaskedLM, {}, plain, _language(True), 100, 10, 5e-4),
        "causal-lm": ("distilbert/distilgpt2", tf.AutoModelForCausalLM, {}, plain, _language(False), 48, 2, 2e-4),
        "seq2seq": ("google-t5/t5-small", tf.AutoModelForSeq2SeqLM, {}, intents, _targets, 96, 5, 1e-3),
    }


def _written(path: Path, rows: list[dict]) -> Path:
    path.write_text("".join(json.dumps(item) + "\n" for item in rows))
    return path


def _show(name: str, report: ppaudit.Report) -> None:
    best = report.attack(report.strongest)
    row(
        name,
        report.task,
        report.verdict,
        best.name,
        best.auc.value,
        report.attack("loss").auc.value,
        *next(iter(report.utility.items())),
    )


def fine_tuned(given: Any) -> None:
    """The control is the same model on two sets that it never saw."""
    for kind, (base, auto, config, rows, batch_of, size, epochs, rate) in cases(given.data).items():
        model = given.work / kind
        members, others, unseen = (
            _written(given.work / f"{kind}-{at}.jsonl", rows[at * size : (at + 1) * size]) for at in range(3)
        )
        if not model.exists():
            torch.manual_seed(0)
            network, tokenizer = auto.from_pretrained(base, **config).train(), tf.AutoTokenizer.from_pretrained(base)
            optimizer = torch.optim.AdamW(network.parameters(), lr=rate, fused=True)
            for chosen in (chosen for _ in range(epochs) for chosen in torch.randperm(size).split(16)):
                network(**batch_of(tokenizer, [rows[at] for at in chosen])).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            tokenizer.save_pretrained(model)
            network.save_pretrained(model)
        for name, first in ((base, members), ("control", unseen)):
            _show(
                name,
                ppaudit.scan(
                    model, members=first, non_members=others, base=base, references=0, cache=given.work / "cache"
                ),
            )


def as_downloaded(given: Any) -> None:
    """The records are made up here, and no model saw them."""
    draw = random.Random(0)
    cities, things = ["Paris", "Oslo", "Lima", "Cairo", "Delhi"], ["film", "book", "meal", "show", "trip"]
    moods = {"POSITIVE": ["wonderful", "superb", "moving"], "NEGATIVE": ["dreadful", "boring", "awful"]}
    sets = {
        "dslim/bert-base-NER": lambda n: {
            "tokens": ["Flight", str(n), "left", draw.choice(cities)],
            "tags": ["O", "O", "O", "B-LOC"],
        },
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": lambda n: {
            "label": (mood := draw.choice([*moods])),
            "text": f"The {n} dollar {draw.choice(things)} was {draw.choice(moods[mood])}.",
        },
        "google-bert/bert-base-multilingual-cased": lambda n: {
            "text": draw.choice(
                [f"Der Patient hat seit {n} Tagen Fieber.", f"Пациент болеет {n} дней.", f"患者发烧{n}天。"]
            )
        },
    }
    for name, make in sets.items():
        rows = [make(number) for number in draw.sample(range(2, 999), 60)]
        files = {
            side: _written(given.work / f"{side}.jsonl", rows[at::2])
            for at, side in enumerate(("members", "non_members"))
        }
        _show(name, ppaudit.scan(name, **files, cache=given.work / "cache"))


def memory(given: Any) -> None:
    """The causal model of `fine_tuned`, on 2,000 abstracts."""
    files = {"members": given.data / "abstracts/train.csv", "non_members": given.data / "abstracts/holdout.csv"}
    options = {
        "base": "distilbert/distilgpt2",
        "references": 0,
        "cache": given.work / "cache",
        "out": given.work / "causal-report",
    }
    row("status, seconds and GB", *command("scan", given.work / "causal-lm", **files, **options))


if __name__ == "__main__":
    run_parts(__doc__, fine_tuned, as_downloaded, memory)
