import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from world import finding_ids, notes, write_csv

import ppaudit
from ppaudit.defenses.dp.heads.sums import NoisySums
from ppaudit.models.folder import locate
from ppaudit.reports.reasons import decided


@pytest.fixture
def head(world, cli):
    def train(out="model", **options):
        ran = cli(
            "train", "private-head", **{"encoder": world.encoder(), "members": world.members, "out": out} | options
        )
        assert ran.status == 0, ran.err

    return train


def scan(world, model="model", **options):
    return ppaudit.scan(model, **{"members": world.members, "base": world.encoder()} | options)


def restamp(folder, source=None, change=lambda manifest: None):
    manifest = json.loads(Path(source or folder, "ppaudit.json").read_text())
    change(manifest)
    Path(folder, "ppaudit.json").write_text(json.dumps(manifest | {"weights_digest": locate(folder).weights_digest()}))


def status(report, check):
    return next(each for each in report.checks if each.id == check).status


@pytest.mark.parametrize("spare", [0, 150])
def test_a_proof_needs_no_holdout_and_no_references(world, cli, head, spare):
    head()
    holdout = write_csv(Path("spare.csv"), world.rows["non_members"][:spare]) if spare else None
    report = scan(world, non_members=holdout, out="report")
    assert (report.verdict, report.basis, report.references) == ("pass", "proof", None)
    assert bool(report.attacks) == bool(spare) == (report.utility.get("accuracy", 0) > 0.6) == bool(report.utility)
    assert report.headline.startswith("No attack can find more than 3 in 100") and "class names" in str(report.reasons)
    assert 0.599 < report.proof.auc < 0.6 and report.privacy.noise.status == "as-claimed"
    assert 'errors="0"' in Path("report/junit.xml").read_text()
    Path("ppaudit.toml").write_text('base = "what/the-team-tuned"')
    assert cli("verify", "report", "model").status == 0
    for change in ({"proof": None}, {"proof": report.proof.model_copy(update={"auc": 0.61})}, {"checks": []}):
        assert decided(report.model_copy(update=change)).verdict == "inconclusive"
    assert ppaudit.scan("model", base=world.encoder()).verdict == "inconclusive"


def test_a_guarantee_beyond_the_limits_proves_nothing(world, head):
    head(epsilon=4)
    report = scan(world, non_members=world.few_others, references=0)
    assert (report.verdict, report.basis, status(report, "proof")) == ("inconclusive", "attacks", "not-applicable")
    assert scan(world, limits={"auc": 0.9, "tpr": 0.2}).verdict == "pass"


@pytest.mark.parametrize("noise", [0.5, 0.0])
def test_less_noise_than_claimed_is_caught_without_a_holdout(world, head, monkeypatch, noise):
    with monkeypatch.context() as patch:
        patch.setattr(NoisySums, "deviation", lambda self, share: noise * 2.81 / share**0.5)
        head(proxy=world.population)
    report = scan(world, proxy=world.population)
    assert report.verdict == "fail" and "too-little-noise" in finding_ids(report)


def test_a_head_that_was_tuned_further_or_given_another_manifest_does_not_pass(world, head):
    head()
    weights = load_file("model/model.safetensors")
    for name in ("classifier.weight", "bert.encoder.layer.0.output.dense.weight"):
        shutil.copytree("model", name)
        save_file(weights | {name: weights[name].roll(1)}, f"{name}/model.safetensors")
        stale = scan(world, name, non_members=world.few_others, references=0)
        assert stale.basis == "attacks" and stale.verdict != "pass"
        restamp(name)
        assert "manifest-belied" in finding_ids(report := scan(world, name)) and report.verdict != "pass"


def test_a_leaking_model_with_a_borrowed_manifest_does_not_pass(world, cli):
    cli("train", "dp", base=world.base(), members=world.members, mu=0.3, epochs=0.5, out="private")
    assert ppaudit.scan("private", members=world.members, base=world.base()).verdict == "pass"
    shutil.copytree(world.model(), "model")
    for frozen in (True, False):
        restamp(
            "model", "private", lambda manifest, frozen=frozen: manifest["settings"].update(freeze_embeddings=frozen)
        )
        report = ppaudit.scan("model", members=world.members, base=world.base())
        assert report.verdict == "inconclusive" and "manifest-belied" in finding_ids(report)
    report = ppaudit.scan("model", **world.data())
    assert report.verdict == "fail" and "epsilon-exceeded" in finding_ids(report)


CHANGES = {
    "an older release": lambda manifest: manifest["privacy"].pop("noise_source"),
    "hardening": lambda manifest: manifest.update(hardened_from=3),
    "another provider": lambda manifest: manifest.update(provider="teacher", settings={}),
    "no account": lambda manifest: manifest["privacy"].update(accounts=[]),
    "no steps": lambda manifest: manifest["privacy"]["accounts"][0].update(steps=0, count_noise=None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_an_unbroken_guarantee_of_ppaudits_is_a_proof(world, head, change):
    head()
    restamp("model", change=CHANGES[change])
    report = scan(world, non_members=world.few_others, references=0)
    assert report.basis == "attacks" and report.verdict != "pass"


def test_the_folder_is_still_checked(world, head):
    head()
    Path("model/README.md").write_text("\n".join(row["text"] for row in world.rows["members"][:20]))
    assert scan(world).verdict == "fail"


def test_people_are_proved_only_by_a_guarantee_for_people(world, head):
    rows = [row | {"patient": at // 4, "ward": at // 100} for at, row in enumerate(notes(1000, 0))]
    files = {"members": write_csv(Path("people.csv"), rows)}
    others = [row | {"patient": -1 - at // 4, "ward": -1 - at // 20} for at, row in enumerate(notes(200, 1))]
    head("records", **files, group_column="none"), head("people", **files)
    files |= {"non_members": write_csv(Path("others.csv"), others), "references": 0}
    report = scan(world, "records", **files, group_column="patient")
    assert report.basis == "attacks" and report.proof.person.mu == pytest.approx(4 * 0.3576, rel=0.01)
    report = scan(world, "people", **files, group_column="patient")
    assert (report.verdict, report.proof.unit) == ("pass", "one person") and "people in the" in report.headline
    assert scan(world, "people", **files, group_column="ward").basis == "attacks"


def test_a_student_keeps_the_proof_of_a_private_teacher_and_of_no_other(world, cli, head):
    head("teacher")
    files = {"base": world.base("distilbert"), "members": world.members, "proxy": world.population}
    assert cli("train", "distill", teacher="teacher", **files, out="model").status == 0
    report = scan(world, **files, non_members=world.few_others)
    assert (report.verdict, report.basis) == ("pass", "proof") and report.utility["accuracy"] > 0.6
    assert report.proof.auc == scan(world, "teacher").proof.auc and "the proxy texts" in str(report.reasons)
    assert "manifest-belied" in finding_ids(scan(world, **files | {"proxy": world.few_more}))
    assert "no guarantee" in cli("train", "distill", teacher=world.model(), **files, out="other").err
    assert "overlaps" in cli("train", "distill", teacher="teacher", **files | {"proxy": world.few}, out="other").err
