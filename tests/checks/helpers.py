"""Simulated results, small models with one fault each, and ways to read a check's answer."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import transformers
from world import SAFE_RECIPE, descend

import ppaudit
from ppaudit.api.attack import Evidence
from ppaudit.api.signal import Observation
from ppaudit.attacks import lira, loss
from ppaudit.audit.controls import Controls
from ppaudit.audit.preflight import preflight
from ppaudit.audit.scores import judge_attacks
from ppaudit.checks import all_checks
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import References


def opened(model, **options):
    return preflight(model, ScanOptions(**options))


def with_options(subject, **changes):
    return replace(subject, options=ScanOptions(**dict(subject.options) | changes))


def with_audited(subject, audited):
    return replace(subject, sample=replace(subject.sample, audited=audited))


def answer(name, subject, results=None):
    return next(check for check in all_checks() if check.name == name).run(subject, results)


def blocks(name, subject, results=None):
    """The findings that stand in the way of a pass. An empty set means that the check applied, and said ok."""
    given = answer(name, subject, results)
    assert given.applies
    return {finding.id for finding in given.findings if finding.blocks_pass}


def status(report, name):
    return next(check.status for check in report.checks if check.id == name)


def observed(margin, **signals):
    return Observation({"outputs/margin": margin, "outputs/loss": -margin, "outputs/utility_stats": margin} | signals)


def simulated(subject, gain=0.0, gain_of_references=0.0, references=4, controls=None):
    """A margin is a record's own ease, plus noise, plus a gain where the model trained on it."""
    audited, generator = subject.audited, np.random.default_rng(0)
    ease = generator.normal(size=2 * audited.size)
    halves = np.array([audited.reference_half(index, 0) for index in range(references)])
    target, *others = (
        observed(ease + generator.normal(size=len(ease)) + gained)
        for gained in (gain * audited.is_member, *gain_of_references * halves)
    )
    target = Observation(target.arrays | {"weight-change/0/layers/listed": ease})
    missing = {} if references else {"references": "None were asked for."}
    evidence = Evidence(target, np.ones(len(ease)), None, 0, None, others, halves, missing=missing)
    results = judge_attacks(subject, [loss.ATTACK, lira.ONLINE], evidence, controls or Controls([], None))
    distances = {"member_distance": 0.1, "non_member_distance": 0.1, "tolerance": 0.3, "matched": True}
    summary = References(count=references, provider="teacher", recipe={}, source="flags", trials=0, **distances)
    return replace(results, references=summary if references else None)


def safe_options(world, **changes):
    return world.data(base=world.base("shallow"), **SAFE_RECIPE) | changes


def scan_safe(world, folder=None, **changes):
    """A set-up that passes."""
    return ppaudit.scan(folder or world.model("shallow-safe"), **safe_options(world, **changes))


def copy_of(folder, name="model"):
    return Path(shutil.copytree(folder, name))


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def train_language_model(base, folder, texts, epochs=1, frozen_positions=False, max_length=64, **config):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, **config)
    model.transformer.wpe.requires_grad_(not frozen_positions)

    def batch_of(chosen):
        inputs = tokenizer(chosen, truncation=True, max_length=max_length, padding=True, return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)}

    descend(model, texts, batch_of, epochs, 1e-2).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return Path(folder)


def save_adapter(base, folder, **settings):
    """Its weights are random, so that it changes the base's answers without training."""
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False, **settings)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(folder)
    return Path(folder)


def install_plugin(folder, monkeypatch, **groups):
    (info := folder / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    points = (f"[ppaudit.{group}]\nplugin = {target}\n" for group, target in groups.items())
    (info / "entry_points.txt").write_text("".join(points))
    monkeypatch.syspath_prepend(folder)
