"""Speed and memory, as ratios measured side by side. Run it on an idle machine."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from common import command, files_of, row, run_parts, stopwatch
from yardsticks import BASE, trained

from ppaudit.api.signal import OUTPUTS
from ppaudit.audit.preflight import preflight
from ppaudit.audit.sample import with_sample
from ppaudit.formats.options import ScanOptions, TrainOptions
from ppaudit.references.plan import ReferencePlan
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.heap import keep_freed_memory
from ppaudit.tasks.scoring import read_logits
from ppaudit.training.inputs import from_base


def references(given: Any) -> None:
    """Four references on banking, against a serial Trainer with the same recipe and the same halves."""
    options = ScanOptions(**files_of(given.data, "banking"), base=BASE, epochs=given.epochs, learning_rate=5e-4)
    subject = with_sample(preflight(trained("banking", given.data, given.work), options), options.max_records)
    tokenizer, times = subject.model.tokenizer, {}
    with tempfile.TemporaryDirectory() as folder:
        with stopwatch(times, "ours"):
            plan = ReferencePlan(subject, [OUTPUTS], Cache(Path(folder)), None, False)
            results = plan.runner.run([plan.runner.job(plan.provider, index) for index in range(4)], "references")
        ours, theirs = [result.observation.outputs.correct[~result.trained_on].mean() for result in results], []
        rows = [{"input_ids": example.ids.tolist(), "label": int(example.target)} for example in subject.examples]
        with stopwatch(times, "Trainer"):
            for seed, half in enumerate(result.trained_on for result in results):
                settings = transformers.TrainingArguments(
                    folder,
                    num_train_epochs=given.epochs,
                    learning_rate=5e-4,
                    per_device_train_batch_size=32,
                    seed=seed,
                    per_device_eval_batch_size=32,
                    save_strategy="no",
                    report_to=[],
                    disable_tqdm=True,
                    use_cpu=True,
                )
                model = transformers.AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=77)
                kept = [item for item, inside in zip(rows, half, strict=True) if inside]
                trainer = transformers.Trainer(model, settings, transformers.DataCollatorWithPadding(tokenizer), kept)
                trainer.train()
                found = trainer.predict(rows)
                theirs.append((found.predictions.argmax(axis=1) == found.label_ids)[~half].mean())
    row(
        "seconds",
        times["ours"],
        times["Trainer"],
        "ratio",
        times["Trainer"] / times["ours"],
        "accuracy",
        np.mean(ours),
        np.mean(theirs),
    )


def _matmul_rate() -> float:
    """The best float32 rate that torch's own product, or the one that ppaudit uses, reaches on large matrices."""
    from ppaudit.models.fast.kernels import linear

    left, right, bias, rates = torch.randn(4096, 2048), torch.randn(2048, 2048), torch.zeros(2048), []
    for product in (torch.nn.functional.linear, linear) * 4:
        started = time.perf_counter()
        product(left, right, bias)
        rates.append(2 * 4096 * 2048**2 / (time.perf_counter() - started))
    return max(rates)


def scoring(given: Any) -> None:
    """bert-base-cased on note-sections, against a dynamically padded loop with batches of 8."""
    start = from_base(
        TrainOptions(members=given.data / "note-sections/holdout.csv", base="google-bert/bert-base-cased")
    )
    task, network, records = start.factory.task, start.factory.build(0).eval(), start.members[: given.records]
    times, rounds = {}, []
    with stopwatch(times, "plain"), torch.no_grad():
        batches = ([record.text for record in records[at : at + 8]] for at in range(0, len(records), 8))
        plain = torch.cat(
            [
                network(
                    **start.tokenizer(texts, truncation=True, max_length=512, padding=True, return_tensors="pt")
                ).logits
                for texts in batches
            ]
        )
    keep_freed_memory()
    for _ in range(3):  # a shared machine's rate drifts, so each pass stands beside a fresh measure of it
        rate = _matmul_rate()
        with stopwatch(times, "ours"):
            examples = task.encode(task.with_targets(records), start.tokenizer, 512)
            ours = read_logits(network, task, examples)
        rounds.append((times["ours"], max(rate, _matmul_rate())))
    times["ours"], rate = sorted(rounds, key=np.prod)[1]
    lengths, width = np.array([len(example.ids) for example in examples], dtype=float), network.config.hidden_size
    a_layer = (24 * width**2 * lengths + 4 * width * lengths**2).sum()
    row(
        "seconds",
        times["ours"],
        times["plain"],
        "ratio",
        times["plain"] / times["ours"],
        f"logits differ by {np.abs(ours - plain.numpy()).max():.1e}",
    )
    shares = [layers * a_layer / times["ours"] / rate for layers in (12, 11)]
    row(f"{rate / 1e9:.0f} GFLOP/s", "share, of the whole model's work", shares[0], "without the last layer", shares[1])


def scale(given: Any) -> None:
    """Texts are made from halves of banking queries, so that 100,000 are distinct."""
    table, generator = pd.read_csv(given.data / "banking/train.csv"), np.random.default_rng(0)
    model, cache, seconds = trained("banking", given.data, given.work), given.work / "scale-cache", {}
    for size in (10_000, 100_000):
        files = {side: given.work / f"{side}-{size}.csv" for side in ("members", "non_members")}
        for path in files.values():
            first, second = (table.iloc[generator.integers(len(table), size=size // 2)].reset_index() for _ in range(2))
            texts = [" ".join(a.split()[:6] + b.split()[-6:]) for a, b in zip(first.text, second.text, strict=True)]
            first.assign(text=texts)[["text", "label"]].to_csv(path, index=False)
        shutil.rmtree(cache, ignore_errors=True)
        options = files | {
            "base": BASE,
            "references": 0,
            "max_records": size,
            "cache": cache,
            "out": given.work / "scale",
        }
        _, seconds[size], memory = command("scan", model, **options)
        again = command("scan", model, **options)[1]
        row(size, "seconds", seconds[size], "GB", memory, "repeated", again, "ratio", again / seconds[size])
    row("ten times the records", seconds[100_000] / seconds[10_000])
    row("--help, seconds", min(command("--help")[1] for _ in range(5)))


def clipping(given: Any) -> None:
    """Opacus's two ways to clip, on the DP provider's default batches."""
    from ppaudit.defenses.dp.provider import Private
    from ppaudit.defenses.dp.sgd import PrivateLoop
    from ppaudit.defenses.dp.units import units_of
    from ppaudit.formats.guarantee import Account

    start = from_base(TrainOptions(members=given.data / "banking/train.csv", base=BASE))
    task, times, account = start.factory.task, {}, Account(noise_multiplier=1, sampling_rate=0.1, steps=8)
    examples = task.encode(task.with_targets(start.members), start.tokenizer, 64)
    for name in ("ghost", "hooks") * 2:
        network = start.factory.build(0)
        with stopwatch(times, name):
            privacy = {"account": account, "clip": 1, "units": units_of(examples), "way": name}
            PrivateLoop(network, task, examples, Private(epsilon=8), 0, **privacy).run()
    row("hooks over ghost clipping", times["hooks"] / times["ghost"])


if __name__ == "__main__":
    run_parts(__doc__, references, scoring, scale, clipping, epochs=10, records=851)
