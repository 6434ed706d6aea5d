"""Scans of language models' LoRAs: their power, and their CPU time and memory beside the training's."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import peft
import transformers
from common import children_seconds, command, row, run_parts
from lora import Lora, files_for, trained

from ppaudit.formats.report import Report
from ppaudit.formats.stored import read_report

YARDSTICK = Lora()
LARGE = Lora(base="HuggingFaceTB/SmolLM2-1.7B-Instruct", records=24, length=24, epochs=2, rate=5e-4, batch=4)
BRIEF = Lora(records=60, length=24, epochs=3, rate=5e-4)
WIKITEXT = Lora("wikitext", "openai-community/gpt2", 100, 128, 3, 1e-4, 16, ("c_attn", "c_proj"))


class Scan(NamedTuple):
    report: Report
    cpu_seconds: float
    gigabytes: float


def _scan(given: Any, lora: Lora, *flags: str, model: Path | None = None, **options: Any) -> Scan:
    """As a user would run it, with an empty cache."""
    model = model or trained(lora, given.data, given.work)[0]
    out, cache = (given.work / f"{lora.name}-{part}" for part in ("report", "cache"))
    for folder in (out, cache):
        shutil.rmtree(folder, ignore_errors=True)
    options = files_for(lora, given.data, given.work) | {"base": lora.base, "max_length": lora.length} | options
    before = children_seconds()
    _, _, gigabytes = command("scan", model, *flags, **options, out=out, cache=cache)
    return Scan(read_report(out), children_seconds() - before, gigabytes)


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


def scaling(given: Any) -> None:
    small = Lora("wikitext", "distilbert/distilgpt2", records=30, length=32, epochs=2, rate=1e-3)
    first = _scan(given, small)
    _show(given, small, first)
    for lora in (replace(small, records=300), replace(small, length=320)):
        scan = _scan(given, lora)
        _show(given, lora, scan)
        row("times the time and memory", scan.cpu_seconds / first.cpu_seconds, scan.gigabytes / first.gigabytes)


def _with_control(given: Any, lora: Lora, model: Path) -> None:
    """The control's members are other records that the model never saw."""
    others = given.work / "visits-population.jsonl"
    lines = (given.data / "visits/population.jsonl").read_text().splitlines()[: lora.records]
    others.write_text("".join(json.dumps({"text": json.loads(line)["text"]}) + "\n" for line in lines))
    _show(given, lora, _scan(given, lora, model=model))
    _show(given, lora, _scan(given, lora, model=model, members=others, references=0))


def qlora(given: Any) -> None:
    """Trained on the base in 4 bits, and scanned on the original."""
    lora = replace(BRIEF, seed=1)
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model, _ = trained(lora, given.data, given.work, quantization_config=settings, device_map="cpu")
    _with_control(given, lora, model)


def gguf(given: Any) -> None:
    """Merged, converted and quantized by llama.cpp: --llama_cpp names its source, and llama-quantize is on the PATH."""
    if not (given.llama_cpp.is_dir() and shutil.which("llama-quantize")):
        row("llama.cpp isn't at hand")
        return
    adapter, _ = trained(BRIEF, given.data, given.work)
    merged, whole, quantized = (given.work / name for name in ("merged", "merged.gguf", "merged-Q4_K_M.gguf"))
    peft.AutoPeftModelForCausalLM.from_pretrained(adapter, dtype="float32").merge_and_unload().save_pretrained(merged)
    transformers.AutoTokenizer.from_pretrained(adapter).save_pretrained(merged)
    subprocess.run([sys.executable, given.llama_cpp / "convert_hf_to_gguf.py", merged, "--outfile", whole], check=True)
    subprocess.run(["llama-quantize", whole, quantized, "Q4_K_M"], check=True)
    _with_control(given, BRIEF, quantized)


def wikitext(given: Any) -> None:
    """`error-zone` is EZ-MIA, and `windows` is WBC."""
    recipe = {"epochs": WIKITEXT.epochs, "learning_rate": WIKITEXT.rate, "batch_size": WIKITEXT.batch}
    scan = _scan(given, WIKITEXT, references=2, **recipe)
    _show(given, WIKITEXT, scan, "error-zone", "windows", "lira", "loss", "combined")


if __name__ == "__main__":
    run_parts(__doc__, yardstick, fail_fast, large, scaling, wikitext, qlora, gguf, llama_cpp=Path("llama.cpp"))
