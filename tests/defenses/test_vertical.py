import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from world import CLASSES, write_csv

import ppaudit
from ppaudit.defenses.federated.aggregation import flat_weights
from ppaudit.defenses.federated.vertical import Vertical
from ppaudit.defenses.teacher import Teacher
from ppaudit.formats.options import ScanOptions
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.runtime.errors import InputError


def test_without_noise_the_exchange_trains_the_teachers_model(world, monkeypatch):
    monkeypatch.setattr("ppaudit.models.devices.has_bfloat16", lambda device: False)
    training, recipe = world.training("shallow", count=64), {"epochs": 2, "learning_rate": 1e-3}
    split, whole = (flat_weights(kind(**recipe).train(training).network) for kind in (Vertical, Teacher))
    assert (split - whole).norm() < 0.02 * (whole - flat_weights(training.fresh_network())).norm()


def test_the_other_party_cannot_draw_the_noise_from_the_seed(world):
    provider, training = Vertical(epochs=1, gradient_noise=1), world.training("shallow", count=32)
    assert not torch.equal(*(provider.gradients_received(training) for _ in range(2)))
    assert torch.equal(*(provider.gradients_received(replace(training, seeded_noise=True)) for _ in range(2)))


@pytest.mark.parametrize("size", [1, 31])
def test_a_record_that_is_alone_in_its_batch_gets_noise_too(world, size):
    training, recipe = world.training("shallow", count=32), {"epochs": 1, "batch_size": size, "learning_rate": 1e-9}
    plain, noisy = (Vertical(**recipe, gradient_noise=noise).gradients_received(training) for noise in (0, 20))
    assert ((noisy - plain).norm(dim=1) > 2 * plain.norm(dim=1)).float().mean() > 0.9 and (noisy != plain).all()


def test_each_party_reads_the_others_column_unless_noise_hides_it(world, cli):
    found = {}
    for noise in (0, 100):
        recipe = {"epochs": 3, "learning_rate": 3e-3, "activation_noise": noise, "gradient_noise": noise}
        cli("train", "vertical", base=world.base("shallow"), members=world.members, **recipe, out=f"model-{noise}")
        report = ppaudit.scan(f"model-{noise}", **world.data(base=world.base("shallow"), references=0, access="api"))
        found[noise] = report.threats_named(["label-inference", "token-recovery"])
    (labels, tokens), hidden = found.values()
    assert labels.result.low > 0.9 > labels.baseline + 0.3 and tokens.result.low > tokens.baseline + 0.02
    assert all(threat.result.low < threat.baseline + 0.01 for threat in hidden)


@pytest.fixture
def parties(world):
    """The ward gives the label away. 20 texts and 30 labels have no partner."""
    rows = [row | {"id": f"MRN{at:04}"} for at, row in enumerate(world.rows["members"][:230])]
    write_csv(Path("texts.csv"), [{"ID": row["id"].lower(), "text": row["text"]} for row in rows[:200]])
    theirs = [{"id": r["id"], "label": r["label"], "ward": f"{r['label']} ward", "age": len(r["text"])} for r in rows]
    write_csv(Path("labels.csv"), theirs[:19:-1])
    return {"members": "texts.csv", "label_file": "labels.csv", "base": world.base("shallow")}


def test_the_parties_are_joined_by_id_and_the_further_columns_stay_behind(world, cli, parties):
    ran = cli("train", "vertical", **parties, epochs=5, learning_rate=3e-3, out="model")
    assert ran.status == 0 and "20 rows have no match in --label-file, and 30 of its ids" in ran.err
    kept = json.loads(Path("model.columns.json").read_text())
    wards = {each["equals"]: kept["classes"][np.argmax(each["weights"])] for each in kept["features"] if each["equals"]}
    assert wards == {f"{name} ward": name for name in CLASSES} and len(kept["features"]) == 4
    assert transformers.pipeline("text-classification", "model")("patient has hearta")[0]["label"] in CLASSES
    report = ppaudit.scan("model", **parties, non_members=world.few_others, references=2, workers=1, out="report")
    assert report.inputs[0].unmatched == (20, 30) and report.data.members_given == 180 and report.references.matched
    assert "members-unjudged" not in {finding.id for finding in report.findings}
    written = (path.read_text("latin-1") for path in (*Path("report").rglob("*.*"), *Path("model").glob("*.json")))
    assert not any("mrn0" in text.lower() or "heart ward" in text for text in (*written, ran.err))


def test_an_id_that_was_saved_as_a_float_still_matches():
    Path("texts.csv").write_text("id,text\n7,one\n70,two\n")
    Path("labels.csv").write_text("id,label\n70.0,lung\n7.0,heart\n")
    records = read_records(
        Path("texts.csv"), Layout(), Columns.of(ScanOptions(members="texts.csv", label_file="labels.csv"))
    )
    assert [record.label for record in records.records] == ["heart", "lung"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("patient,label\nMRN0001,heart\n", "labels.csv: has no column 'id'"),
        ("id,label\n1,heart\n", "none of its ids"),
        ("id,label\nMRN0001,heart\nMRN0001,lung\n", "row 2 has an earlier row's id"),
        ("id,kind\nMRN0001,heart\n", "no label column"),
    ],
)
def test_a_bad_file_of_labels_names_the_cause(parties, labels, cause):
    Path("labels.csv").write_text(labels)
    with pytest.raises(InputError, match=cause):
        read_records(Path("texts.csv"), Layout(), Columns.of(ScanOptions(**parties)))
