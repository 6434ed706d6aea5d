"""What the change of the weights gives away, beside the attacks on outputs, and what reading it costs."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peft
import torch
import transformers as tf
from common import command, files_of, row, run_parts
from kinds import cases
from yardsticks import MINILM, trained

import ppaudit
from ppaudit.formats.stored import read_report
from ppaudit.stats.roc import Roc

GPT2, BERT_BASE = "distilbert/distilgpt2", "google-bert/bert-base-uncased"
ON_WEIGHTS = ("weight-change", "weight-change-single", "layer-change", "vocabulary", "cls-probe", "combined")


def _fit(model: Any, rows: list[Any], batch_of: Callable, epochs: int, rate: float, batch: int) -> Any:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], rate, fused=True)
    steps = epochs * -(-len(rows) // batch)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    model.train()
    for chosen in (chosen for _ in range(epochs) for chosen in torch.randperm(len(rows)).split(batch)):
        model(**batch_of([rows[at] for at in chosen])).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model


def _figures(report: ppaudit.Report, name: str) -> tuple[float, float]:
    return report.attack(name).auc.value, report.attack(name).tpr.value


def _medians(name: str, reports: list[ppaudit.Report]) -> None:
    row(name, *(report.verdict for report in reports))
    for attack in reports[0].attacks:
        figures = [_figures(report, attack.name) for report in reports]
        row(name, attack.name, *np.median(figures, axis=0), np.round(figures, 3).tolist())


def minilm(given: Any) -> None:
    """The attacks that need no references give the same figures without them."""
    options = {"base": MINILM, "max_length": 64, "epochs": 1, "learning_rate": 1e-4, "batch_size": 16, "references": 4}
    options |= files_of(given.data, "banking-20") | {"cache": given.work / "cache"}
    models = (trained("minilm", given.data, given.work, seed) for seed in range(3))
    _medians("MiniLM", [ppaudit.scan(model, **options, seed=seed) for seed, model in enumerate(models)])


def language(given: Any) -> None:
    files, tokenizer, reports = {}, tf.AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>"), []
    for side, name in (("non_members", "holdout"), ("members", "train")):
        lines = (given.data / "dialogues" / f"{name}.jsonl").read_text().splitlines()[:300]
        texts = ["\n".join(turn["content"] for turn in json.loads(line)["messages"]) for line in lines]
        pd.DataFrame({"text": texts}).to_csv(files.setdefault(side, given.work / f"dialogues-{name}.csv"), index=False)

    def batch_of(chosen: list[str]) -> dict:
        inputs = tokenizer(chosen, truncation=True, max_length=48, padding=True, return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)}

    for seed in range(3):
        if not (folder := given.work / f"distilgpt2-{seed}").exists():
            torch.manual_seed(seed)
            _fit(tf.AutoModelForCausalLM.from_pretrained(GPT2), texts, batch_of, 1, 5e-5, 8).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        reports.append(ppaudit.scan(folder, **files, base=GPT2, references=0, cache=given.work / "cache"))
    _medians("distilgpt2", reports)


def _classifier(folder: Path, base: str, members: Path, prepare: Callable[[Any], Any], *recipe: Any) -> Path:
    if not folder.exists():
        torch.manual_seed(0)
        table, tokenizer = pd.read_csv(members), tf.AutoTokenizer.from_pretrained(base)
        names = sorted(set(table.label))

        def batch_of(chosen: list[Any]) -> dict:
            texts, labels = [item.text for item in chosen], [names.index(item.label) for item in chosen]
            inputs = tokenizer(texts, truncation=True, max_length=128, padding=True, return_tensors="pt")
            return {**inputs, "labels": torch.tensor(labels)}

        model = tf.AutoModelForSequenceClassification.from_pretrained(base, id2label=dict(enumerate(names)))
        model.config.save_pretrained(folder)
        _fit(prepare(model), list(table.itertuples()), batch_of, *recipe).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folder


def _beside_outputs(name: str, report: ppaudit.Report) -> None:
    best = max((a for a in report.attacks if a.name not in ON_WEIGHTS), key=lambda attack: attack.auc.value)
    figures = (figure for attack in (*ON_WEIGHTS[:2], best.name) for figure in _figures(report, attack))
    row(name, report.verdict, *figures, best.name, *next(iter(report.utility.items())))


def _head_alone(model: Any) -> Any:
    model.base_model.requires_grad_(False)
    return model


def classifiers(given: Any) -> None:
    files = files_of(given.data, "banking-20")
    lora = peft.LoraConfig(task_type="SEQ_CLS", lora_alpha=16, target_modules="all-linear")
    recipes = {
        "LoRA": (MINILM, lambda model: peft.get_peft_model(model, lora), 3, 1e-3, 32),
        "head": (MINILM, _head_alone, 10, 5e-2, 32),
        "BERT-base": (BERT_BASE, lambda model: model, 3, 2e-5, 32),
    }
    for name, (base, *recipe) in recipes.items():
        folder = _classifier(given.work / f"weights-{name}", base, files["members"], *recipe)
        _beside_outputs(name, ppaudit.scan(folder, **files, base=base, references=0, cache=given.work / "cache"))


def other_tasks(given: Any) -> None:
    """One epoch on 500 records, with frozen embeddings."""
    for kind, base, rate in (("token-classification", MINILM, 1e-4), ("seq2seq", "google-t5/t5-small", 3e-4)):
        _, auto, config, rows, batch_of, *_ = cases(given.data)[kind]
        files = {side: given.work / f"weights-{kind}-{side}.jsonl" for side in ("members", "non_members")}
        for path, part in zip(files.values(), (rows[:500], rows[500:1000]), strict=True):
            path.write_text("".join(json.dumps(item) + "\n" for item in part))
        if not (folder := given.work / f"weights-{kind}").exists():
            torch.manual_seed(0)
            model, tokenizer = auto.from_pretrained(base, **config), tf.AutoTokenizer.from_pretrained(base)
            model.get_input_embeddings().requires_grad_(False)
            _fit(model, rows[:500], partial(batch_of, tokenizer), 1, rate, 16).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        options = {"base": base, "max_length": 48, "references": 0, "cache": given.work / "cache"}
        _beside_outputs(kind, ppaudit.scan(folder, **files, **options))


def short_lists(given: Any) -> None:
    """The MiniLM yardstick, attacked with each half and each tenth of the records alone. The scores are pooled."""
    model, out = trained("minilm", given.data, given.work), given.work / "short-list"
    for parts in (2, 10):
        scored = []
        for part in range(parts):
            files = {side: given.work / f"short-list-{side}.csv" for side in ("members", "non_members")}
            for side, whole in files_of(given.data, "banking-20").items():
                pd.read_csv(whole)[part::parts].to_csv(files[side], index=False)
            ppaudit.scan(model, **files, base=MINILM, references=0, cache=given.work / "cache", out=out)
            scored.append(pd.read_csv(out / "records.csv"))
        table = pd.concat(scored)
        curve = Roc(table["weight-change"].to_numpy(), (table.split == "member").to_numpy(), np.arange(len(table)))
        row(f"1 of {parts} members", curve.area, curve.tpr(0.01).value)


_TRAINER = """
import sys, pandas, transformers as tf
base, members, out = sys.argv[1:]
table, tokenizer = pandas.read_csv(members), tf.AutoTokenizer.from_pretrained(base)
names = sorted(set(table.label))
rows = [{**tokenizer(r.text), "label": names.index(r.label)} for r in table.itertuples()]
model = tf.AutoModelForSequenceClassification.from_pretrained(base, id2label=dict(enumerate(names)))
settings = tf.TrainingArguments(out, per_device_train_batch_size=32, save_strategy="no", report_to=[])
trainer = tf.Trainer(model, settings, train_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.save_model()
"""


def _timed_scan(given: Any, model: Path, tables: list[pd.DataFrame], *flags: str, **options: Any) -> list[Any]:
    files = {side: given.work / f"timed-{side}.csv" for side in ("members", "non_members")}
    for table, path in zip(tables, files.values(), strict=True):
        table.to_csv(path, index=False)
    shutil.rmtree(cache := given.work / "timed-cache", ignore_errors=True)
    _, seconds, memory = command("scan", model, *flags, **files, **options, cache=cache, out=given.work / "timed")
    return [seconds, memory, (report := read_report(given.work / "timed")).verdict, *_figures(report, "weight-change")]


def fail_fast(given: Any) -> None:
    """Against the Trainer's run that made the model: 3 epochs on 2,000 banking queries. Both start a new process."""
    tables, model = [pd.read_csv(path) for path in files_of(given.data, "banking").values()], given.work / "by-trainer"
    tables[0][:2000].to_csv(members := given.work / "by-trainer.csv", index=False)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", _TRAINER, MINILM, members, model], check=True, capture_output=True)
    training = time.perf_counter() - started
    times = {
        size: _timed_scan(given, model, [table[:size] for table in tables], "--fail-fast", base=MINILM)
        for size in (2000, 200)
    }
    row("Trainer", training, "--fail-fast", *times[2000], "ratio", times[2000][0] / training)
    row("200 a side", *times[200], "ten times the records", times[2000][0] / times[200][0])


def memory(given: Any) -> None:
    """BERT-base after a few steps, on abstracts read forwards and backwards, cut at 128 tokens."""
    whole = pd.concat(pd.read_csv(path) for path in files_of(given.data, "abstracts").values())
    both = pd.concat([whole, whole.assign(text=[" ".join(text.split()[::-1]) for text in whole.text])])
    both[:32].to_csv(few := given.work / "few-abstracts.csv", index=False)
    model = _classifier(given.work / "memory-BERT-base", BERT_BASE, few, lambda model: model, 1, 2e-5, 8)
    tables = [both[side::2][: given.records] for side in range(2)]
    row("seconds and GB", *_timed_scan(given, model, tables, base=BERT_BASE, references=0, max_length=128)[:2])


if __name__ == "__main__":
    run_parts(__doc__, minilm, language, classifiers, other_tasks, short_lists, fail_fast, memory, records=2000)
