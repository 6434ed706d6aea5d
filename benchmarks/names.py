"""Identifiers read back from language models and an encoder, with the CPU time beside the training's."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import lora
import numpy as np
import pandas as pd
from common import command, row, run_parts
from subjects import Kind, fine_tune
from visits import BASE, Visits, files_for, trained
from yardsticks import BASE as TINY_BERT

from ppaudit.api.check import Measured
from ppaudit.attacks.threats import read_back
from ppaudit.audit.lab import ScanLab
from ppaudit.audit.preflight import preflight
from ppaudit.audit.sample import with_sample
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import Threat
from ppaudit.runtime.cache import Cache

Files = dict[str, Path]


def _read(given: Any, title: str, model: Path | str, files: Files, **options: Any) -> tuple[Threat, float]:
    """The threat alone, as a scan runs it. Returns its result for names, and its CPU seconds."""
    sets = {"members": files["train"], "non_members": files["holdout"], "population": files["population"]}
    chosen = ScanOptions(**{"base": BASE, "max_length": 40, "threats": "read-back"} | sets | options)
    subject = with_sample(preflight(model, chosen), chosen.max_records)
    started = time.process_time()
    threats = read_back.run(subject, ScanLab(subject, Measured(), Cache.at(given.work / f"cache-{time.time_ns()}")))
    seconds = time.process_time() - started
    for threat in threats:
        for detail in threat.details:
            row(title, threat.name, detail.setting, detail.result.value, detail.baseline)
    row(title, "CPU seconds", seconds)
    return threats[0], seconds


def _tuned(given: Any, visits: Visits) -> tuple[Path, Files, float]:
    files = files_for(visits, given.data, given.work)
    model = given.work / visits.name
    return model, files, trained(visits, files["train"], model)


def _by_epochs(given: Any) -> Iterator[tuple[int, list[Visits]]]:
    return ((epochs, [Visits(epochs=epochs, seed=seed) for seed in range(given.seeds)]) for epochs in (1, 3))


def yardstick(given: Any) -> None:
    """With the identifiers that a scan finds in the texts."""
    for epochs, runs in _by_epochs(given):
        figures = []
        for visits in runs:
            model, files, training = _tuned(given, visits)
            names, seconds = _read(given, visits.name, model, files)
            figures.append((names.result.value, names.baseline, seconds / training))
        row(f"{epochs} epochs: members, non-members, times the training", *np.median(figures, axis=0))


def answers(given: Any) -> None:
    """The model's own text, and its contrast with the base."""
    for _, runs in _by_epochs(given):
        _read(given, runs[0].name, *_tuned(given, runs[0])[:2], access="api", identifier_columns="name")


def other_forms(given: Any) -> None:
    """The settings were chosen on `referrals`."""
    for form in ("referrals", "letters"):
        _read(given, form, *_tuned(given, Visits(form, epochs=1))[:2], identifier_columns="name")


def adapter(given: Any) -> None:
    files = files_for(Visits(), given.data, given.work)
    model, _ = lora.trained(lora.Lora(epochs=3), given.data, given.work)
    for access in ("weights", "api"):
        _read(given, f"LoRA, {access}", model, files, base=lora.SMOL, access=access, identifier_columns="name")


def ten_times(given: Any) -> None:
    """Cut earlier, so that it trains in minutes."""
    model, files, _ = _tuned(given, Visits("many", epochs=1, records=3000, length=16))
    for access in ("weights", "api"):
        _read(given, f"3,000 records, {access}", model, files, max_length=16, access=access, identifier_columns="name")


def encoder(given: Any) -> None:
    """A classifier of whether a visit speaks of pain."""
    files = {}
    for part, path in files_for(Visits(), given.data, given.work).items():
        rows = pd.read_json(path, lines=True)
        files[part] = given.work / f"pain-{part}.csv"
        rows.assign(label=np.where(rows.text.str.contains("pain"), "pain", "other")).to_csv(files[part], index=False)
    kind = Kind("", 0, 40, 5, 5e-4)
    for each in (kind, replace(kind, frozen_embeddings=True)):
        model = given.work / f"pain-{each.frozen_embeddings}"
        fine_tune(each, pd.read_csv(files["train"]), TINY_BERT, model, 0)
        _read(given, f"frozen embeddings: {each.frozen_embeddings}", model, files, base=TINY_BERT)


def controls(given: Any) -> None:
    visits = Visits(epochs=1)
    model, files, _ = _tuned(given, visits)
    names = {"identifier_columns": "name"}
    _read(given, "the untouched base", BASE, files, **names)
    _read(given, "tuned on other people", _tuned(given, Visits("referrals", epochs=1))[0], files, **names)
    scrubbed = given.work / "scrubbed.jsonl"
    if not scrubbed.exists():
        plain = given.work / "unscrubbed.jsonl"
        texts = (json.loads(line)["text"] for line in files["train"].open())
        plain.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command("scrub", plain, out=scrubbed)
    model = given.work / "visits-scrubbed"
    trained(visits, scrubbed, model)
    _read(given, "scrubbed and trained again", model, files, **names)


if __name__ == "__main__":
    run_parts(__doc__, yardstick, answers, other_forms, adapter, ten_times, encoder, controls, seeds=3)
