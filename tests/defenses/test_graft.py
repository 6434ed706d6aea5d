import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from world import write_csv

import ppaudit


@pytest.fixture
def graft(world, cli):
    def run(family="deep", **options):
        inputs = {
            "teacher": world.model(family),
            "base": world.base(family),
            "members": world.few,
            "proxy": world.few_more,
        }
        return cli("train", "graft", **inputs | {"learning_rate": 3e-3, "out": "student"} | options)

    return run


@pytest.mark.parametrize(
    ("family", "options", "shared"),
    [
        ("deep", {"layers": 2}, (0, 2)),
        ("deep", {"layers": "1,3", "soft_labels": True}, (1, 3)),
        ("deep", {"layers": 0, "balance": True}, ()),
    ]
    + [(family, {"layers": 1}, (0,)) for family in ("gpt2", "distilbert")],
)
def test_only_the_shared_layers_are_the_teachers(world, graft, family, options, shared):
    assert graft(family, epochs=1, **options).status == 0
    student, teacher = load_file("student/model.safetensors"), load_file(world.model(family) / "model.safetensors")
    copied = {name for name, weight in student.items() if torch.equal(weight, teacher[name])}
    in_shared_layer = {name for name in student if any(f".{position}." in name for position in shared)}
    assert copied == in_shared_layer and len(copied) >= 12 * len(shared)


def test_no_row_of_a_private_token_reaches_the_student(world, graft):
    graft("bert", layers=1, epochs=6)
    report = ppaudit.scan("student", **world.small(proxy=world.few_more, references=2, epochs=12, learning_rate=5e-3))
    assert report.attack("vocabulary").auc.low < 0.55 and report.utility["accuracy"] > 0.5
    assert report.references.provider == "graft" and report.references.recipe["teacher_settings"]["epochs"] == 12
    assert "--proxy" in " ".join(ppaudit.scan("student", **world.small(references=2)).reasons)


def test_refusals(world, graft):
    leaking = write_csv(Path("proxy.csv"), world.rows["population"] + world.rows["members"][:100])
    assert "overlaps the private records (rows 100" in graft(proxy=leaking, layers=1).err
    assert "0 to 2 non-adjacent" in graft(layers=3).err and "non-adjacent" in graft(layers="0,1").err
    assert not Path("student").exists()


def test_the_teacher_keeps_its_best_checkpoint(world, cli):
    options = {"base": world.base("shallow"), "members": world.few, "epochs": 20, "learning_rate": 1e-2}
    cli("train", "teacher", **options, validation=world.few_others, eval_every=7, out="best")
    cli("train", "teacher", **options, out="last")
    best, last = (ppaudit.scan(name, **world.small("shallow")).utility["macro_f1"] for name in ("best", "last"))
    manifest = Path("best/ppaudit.json").read_text()
    assert best > last and json.loads(manifest)["settings"]["stop_at"] < 1 and str(world.root) not in manifest
    assert "isn't empty" in cli("train", "teacher", **options, out="best").err
