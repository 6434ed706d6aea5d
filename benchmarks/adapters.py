"""Scans of language models' LoRAs: their power, and their CPU time and memory beside the training's."""

import resource
import shutil
from dataclasses import replace
from typing import Any, NamedTuple

from common import command, row, run_parts
from lora import Lora, files_for, trained

from ppaudit.formats.report import Report
from ppaudit.formats.stored import read_report

YARDSTICK = Lora()
LARGE = Lora(base="HuggingFaceTB/SmolLM2-1.7B-Instruct", records=24, length=24, epochs=2, rate=5e-4, batch=4)
WIKITEXT = Lora("wikitext", "openai-community/gpt2", 100, 128, 3, 1e-4, 16, ("c_attn", "c_proj"))


class Scan(NamedTuple):
    report: Report
    cpu_seconds: float
    gigabytes: float


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _scan(given: Any, lora: Lora, *flags: str, **options: Any) -> Scan:
    """As a user would run it, with an empty cache."""
    model, _ = trained(lora, given.data, given.work)
    out, cache = (given.work / f"{lora.name}-{part}" for part in ("report", "cache"))
    for folder in (out, cache):
        shutil.rmtree(folder, ignore_errors=True)
    options = files_for(lora, given.data, given.work) | {"base": lora.base, "max_length": lora.length} | options
    before = _children_seconds()
    _, _, gigabytes = command("scan", model, *flags, **options, out=out, cache=cache)
    return Scan(read_report(out), _children_seconds() - before, gigabytes)


def _show(given: Any, lora: Lora, scan: Scan, *attacks: str) -> None:
    _, training = trained(lora, given.data, given.work)
    row(lora.name, scan.report.verdict, "CPU seconds", scan.cpu_seconds, "of training", training, "GB", scan.gigabytes)
    for attack in map(scan.report.attack, ("weight-change", *attacks)):
        row(attack.name, attack.auc.value, attack.tpr and attack.tpr.value)


def yardstick(given: Any) -> None:
    _show(given, YARDSTICK, _scan(given, YARDSTICK), "weight-change-single", "error-zone")


def fail_fast(given: Any) -> None:
    lora = replace(YARDSTICK, epochs=3)
    _show(given, lora, _scan(given, lora, "--fail-fast"))


def large(given: Any) -> None:
    _show(given, LARGE, _scan(given, LARGE))


def wikitext(given: Any) -> None:
    """`error-zone` is EZ-MIA, and `windows` is WBC."""
    recipe = {"epochs": WIKITEXT.epochs, "learning_rate": WIKITEXT.rate, "batch_size": WIKITEXT.batch}
    scan = _scan(given, WIKITEXT, references=2, **recipe)
    _show(given, WIKITEXT, scan, "error-zone", "windows", "lira", "loss", "combined")


if __name__ == "__main__":
    run_parts(__doc__, yardstick, fail_fast, large, wikitext)
