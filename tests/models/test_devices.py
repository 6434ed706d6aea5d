"""The path for a GPU, on a pretend one, and what is said of time and memory before a scan."""

import re
import time
from pathlib import Path
from types import SimpleNamespace

import llamas
import numpy as np
import pytest
import torch
import transformers
from checks.helpers import opened
from pretend_gpu import is_there, pretend_gpu
from world import build_base

import ppaudit
from ppaudit.audit.sample import with_sample
from ppaudit.defenses.dp.clipping import Clipping
from ppaudit.references.plan import ReferencePlan
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError


def test_the_pretend_gpu_refuses_what_a_real_one_does():
    with pretend_gpu():
        there = torch.ones(3, device="cuda")
        assert there.is_cuda and is_there(there * 2) and not is_there(there.cpu())
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()


@pytest.mark.parametrize("kind", ["classifier", "language model", "lora"])
def test_a_scan_on_a_gpu_that_runs_out_of_memory_gives_the_processors_figures(world, kind):
    if kind == "classifier":
        model, options = world.model("bert"), world.small(max_records=60)
    else:
        train = llamas.with_lora if kind == "lora" else llamas.trained
        model, options = llamas.saved(train(llamas.loaded(llamas.base_of()))), llamas.options(max_records=60)
    options |= {"references": 2, "epochs": 1, "learning_rate": 3e-3}
    expected = ppaudit.scan(model, **options)
    with pretend_gpu(most_tokens=300) as gpu:
        found = ppaudit.scan(model, **options, device="cuda")
    assert gpu.times_full and found.references.count == 2
    for name in ("loss", "weight-change"):
        assert found.attack(name).auc.value == pytest.approx(expected.attack(name).auc.value, abs=0.01)


@pytest.mark.parametrize("method", ["ghost", "hooks"])
def test_clipped_sums_are_the_same_where_memory_runs_out(world, method):
    training = world.training(count=24)

    def summed(device):
        network = training.fresh_network().to(device).train()
        network.bert.embeddings.requires_grad_(False)
        for module in network.modules():
            module.p = 0.0
        clipping = Clipping(network, training.task, 0.1, method, device)
        with clipping.attached():
            return torch.cat([each.flatten() for each in clipping.summed(training.examples, lambda _: 0)]).cpu()

    expected = summed("cpu")
    with pretend_gpu(most_tokens=60) as gpu:
        found = summed("cuda")
    assert gpu.times_full and (found - expected).norm() < 1e-4 * expected.norm()


def test_protect_runs_on_a_gpu(world, cli):
    with pretend_gpu() as gpu:
        ran = cli("protect", members=world.few, encoder=world.encoder(), device="cuda", out="out")
    assert ran.status in (0, 3) and gpu.layers_run, ran.err


def test_a_tagger_gets_the_device(world):
    build_base(Path("tagger"), "bert", auto=transformers.AutoModelForTokenClassification)
    with pretend_gpu() as gpu:
        subject = opened(world.model("bert"), **world.small(tagger="hf:tagger", device="cuda"))
        before = gpu.layers_run
        subject.data.tagger(["patient has lunga"])
    assert gpu.layers_run > before


def test_references_take_the_gpus_in_turn(world, monkeypatch):
    with pretend_gpu():
        subject = with_sample(opened(world.model("bert"), **world.small(references=4, workers=None, device="cuda")), 20)
        torch.cuda.device_count.return_value = 2
        plan = ReferencePlan(subject, [], Cache(Path("cache")), deadline=time.monotonic() + 60)
        devices = [plan.runner.job(plan.provider, index).device for index in range(4)]
    assert plan.workers == 2 and devices == ["cuda:0", "cuda:1"] * 2


def test_what_cannot_fit_is_refused_with_what_would(monkeypatch):
    base = llamas.base_of(dtype=torch.bfloat16)
    network = llamas.with_lora(llamas.loaded(base))
    llamas.saved(network, "adapter")
    llamas.saved(network.merge_and_unload().bfloat16(), "merged")
    stored = (base / "model.safetensors").stat().st_size
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2 * stored, available=0))
    with pytest.raises(InputError, match="scan that adapter"):
        ppaudit.scan("merged", **llamas.options())
    plan = " ".join(ppaudit.scan("adapter", **llamas.options(dry_run=True)).reasons)
    sizes = np.array(re.findall(r"([\d.]+) GB of memory", plan), dtype=float)
    assert len(sizes) == 2 and (sizes > 1).all()
