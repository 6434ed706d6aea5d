"""What `protect` hands over, what it keeps, and how releases add up."""

import errno
import math
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from scipy.stats import norm
from world import RARE, fine_tune, make_keys, notes, write_csv

import ppaudit
from ppaudit.defenses.dp.composition import Exposure, gaussian
from ppaudit.defenses.dp.heads.provider import PrivateHead
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.protect.trials import Trials
from ppaudit.formats.ledger import ledger_path, read_ledger
from ppaudit.formats.stored import read_report
from ppaudit.records.record import Record
from ppaudit.runtime import files

ROWS = [{"patient_id": f"P{at // 2}"} | row for at, row in enumerate(notes(1600, 0, noise=0))]
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def protect(world, cli):
    def command(out, rows=ROWS, **options):
        members = write_csv(Path("members.csv"), rows)
        return cli("protect", **{"members": members, "encoder": world.encoder(), "out": out} | options)

    return command


def handed_over(folder):
    found = files.files_under(Path(folder))
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith("confidential/")}


def test_files_that_differ_in_one_person_differ_only_through_the_noisy_sums(world, cli, protect, monkeypatch):
    """The second run is given the first one's noisy sums. All else that it hands over must then be the same."""
    stranger = [{"patient_id": "P-new"} | row for row in notes(25, 9, noise=1)]
    released, exact, noised = [], [], Randomness.noised

    def recorded(self, total, deviation):
        exact.append((total, deviation))
        released.append(noised(self, total, deviation))
        return released[-1]

    def replayed(self, total, deviation):
        if not released:
            return noised(self, total, deviation)
        theirs, their_deviation = exact.pop(0)
        assert deviation == their_deviation
        distances.append(float((total - theirs).norm()) / deviation)
        return released.pop(0)

    distances, outputs = [], []
    for rows, mechanism in ((ROWS, recorded), (ROWS + stranger, replayed)):
        Path(mechanism.__name__).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(mechanism.__name__)
            train = PrivateHead.train

            def trained(self, training, train=train, mechanism=mechanism):
                with monkeypatch.context() as inner:
                    inner.setattr(Randomness, "noised", mechanism)
                    return train(self, training)

            patch.setattr(Trials, "looser", lambda *_: [])
            patch.setattr(PrivateHead, "train", trained)
            others = write_csv(Path("others.csv"), [{"patient_id": at} | row for at, row in enumerate(notes(300, 1))])
            assert protect("out", rows, non_members=others, ledger="ledger.json").status == 0
            assert cli("report", "out", model_card="out/model").status == 0
            outputs.append(handed_over("out"))
    assert outputs[0] == outputs[1] and {"model/README.md", "annex.html", "report.json"} < outputs[0].keys()
    assert 0 < math.hypot(*distances) <= read_report(Path("recorded/out")).proof.mu * 1.001
    whole = [read_report(Path(name, "out/confidential")) for name in ("recorded", "replayed")]
    assert [report.data.members_given for report in whole] == [1600, 1625] and whole[0].utility["accuracy"] > 0.6
    assert not list(Path("recorded/out").glob("*.csv")) and Path("recorded/out/confidential/records.csv").exists()


def test_people_are_protected_and_the_release_signs_without_the_confidential_folder(protect, cli):
    assert protect("out").status == 0 and read_report(Path("out")).proof.unit == "one person"
    make_keys()
    assert cli("sign", "out/report.json", key="private.pem").status == 0
    assert cli("verify", "out/confidential", "out/model", public_key="public.pem").status == 0
    shutil.rmtree("out/confidential")
    assert cli("verify", "out", "out/model", public_key="public.pem", cache="elsewhere").status == 0


def test_repeating_ids_stop_protect_until_they_are_answered(protect, cli):
    rows = [{"visit_id": row["patient_id"], "text": row["text"], "label": row["label"]} for row in ROWS]
    ran = protect("out", rows)
    assert ran.status == 2 and "'visit_id'" in ran.err and cli("split", "members.csv", out="data").status == 2
    assert protect("out", rows, group_column="none").status == 0
    assert "100 training records" in read_report(Path("out")).headline


def test_usefulness_without_non_members_is_that_for_new_people(protect):
    """Each person's label follows from their own words alone, so a model that knows them seems useful."""
    labels = [row["label"] for row in notes(12, 3)]
    rows = [
        {"patient_id": at, "text": f"{RARE[at]} {RARE[at]} {RARE[at]} {RARE[at]} {RARE[-1 - note]}", "label": label}
        for at, label in enumerate(labels)
        for note in range(10)
    ]
    Path("loose.toml").write_text("[limits]\nauc = 0.9999\ntpr = 0.9999")
    Path("labels.txt").write_text("heart\nlung\nskin")
    protect("out", rows, config="loose.toml", labels="labels.txt")
    report = read_report(Path("out/confidential"))
    assert "stand-in" in report.utility_on and report.utility["accuracy"] < 0.65


def test_rare_classes_that_the_model_lists_need_no_declaration(world, protect, cli):
    rows = [row for row in ROWS if row["label"] != "skin"] + [ROWS[0] | {"label": "skin", "text": "patient has skina"}]
    assert "--labels" in protect("out", rows).err
    model = fine_tune(world.base(), Path("model"), rows, epochs=1)
    assert cli("protect", model, members="members.csv", encoder=world.encoder(), out="out").status == 0


def test_a_second_release_of_the_same_people_is_refused_before_training(protect, cli):
    assert protect("first").status == 0
    later_notes = [row | {"patient_id": "p3" if at < 2 else f"Q{at}"} for at, row in enumerate(notes(900, 7, noise=0))]
    renamed = [row | {"patient_id": f"new-{row['patient_id']}"} for row in ROWS]
    without_ids = [{"text": row["text"], "label": row["label"]} for row in ROWS[:900]]
    for rows in (ROWS, later_notes, renamed, without_ids):
        ran = protect("second", rows)
        assert ran.status == 2 and "AUC 0.640" in ran.err and not Path("second").exists()
    assert protect("others", later_notes[2:]).status == 0 == protect("first").status
    advice = shlex.split(protect("second").err.partition("pass ")[2].partition(". ")[0])
    assert protect("second", replaces=advice[1]).status == 0
    assert "never shared" in Path("second/annex.md").read_text()
    assert [cli("verify", name, f"{name}/model").status for name in ("first", "second")] == [2, 0]
    stored = ledger_path(None).read_text()
    assert "P3" not in stored and ledger_path(None).stat().st_mode & 0o077 == 0


def test_planned_releases_share_the_limits_and_a_scan_counts_them_too(world, protect, cli):
    assert [protect(f"month-{at}", releases=2).status for at in range(3)] == [0, 0, 2]
    assert "AUC 0.600" in Path("month-1/confidential/report.md").read_text()
    assert cli("train", "private-head", members="members.csv", encoder=world.encoder(), out="third").status == 0
    verdicts = [
        ppaudit.scan(model, members="members.csv", base=world.encoder()).verdict for model in ("month-0/model", "third")
    ]
    assert verdicts == ["pass", "inconclusive"]


def test_the_combined_bound_is_that_of_gaussian_composition(protect):
    assert protect("first", group_column="none", releases=9).status == 0
    mu = read_report(Path("first")).proof.mu
    person = [Record(row["text"], group="one") for row in ROWS[:3]]
    (curve,) = Exposure.of(person, ledger_path(None)).curves(gaussian(0.2))
    assert curve.auc == pytest.approx(norm.cdf(math.hypot(3 * mu, 0.2) / math.sqrt(2)), abs=1e-3)


@pytest.mark.parametrize("damage", ["ledger.json", "ledger.json.key"])
def test_a_damaged_ledger_clears_nothing(protect, damage):
    shutil.copytree(FIXTURES / "ledger-1", "books")
    assert len(read_ledger(Path("books/ledger.json")).handovers) == 1
    assert "AUC 0.640" in protect("out", ledger="books/ledger.json").err
    Path("books", damage).write_text("{}")
    ran = protect("out", ledger="books/ledger.json")
    assert ran.status == 2 and damage in ran.err


def test_two_runs_never_share_a_folder(protect):
    Path("out/confidential").mkdir(parents=True)
    with FileLock("out/confidential/.lock"):
        assert "in use by another run" in protect("out").err
    assert protect("out").status == 0


def test_resuming_with_another_encoding_is_refused(world, cli):
    text = "text,label\n" + "".join(f"{row['text']}\u00a0monday,{row['label']}\n" for row in ROWS)
    Path("members.csv").write_text(text)
    options = {"members": "members.csv", "encoder": world.encoder(), "out": "out"}
    assert cli("protect", **options).status == 0
    assert "other records" in cli("protect", **options, encoding="cp1252").err


def test_a_full_disk_or_a_kill_while_saving_leaves_nothing_in_the_way(protect, monkeypatch):
    def full(path, *more, **named):
        if "confidential" in str(path) and str(path).endswith(".part"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, *more, **named)

    opened = files.os.open
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "open", full)
        assert "No space" in protect("out").err
    assert protect("out").status == 0
    draft = shutil.copytree("out/model", f"out/.model.{'0' * 32}.part")
    assert protect("out").status == 0 and not Path(draft).exists()


def test_what_release_0_1_protected_and_signed_still_opens(cli):
    shutil.copytree(FIXTURES / "protected-1", ".", dirs_exist_ok=True)
    ran = cli("verify", "out", "out/model", public_key="public.pem")
    assert ran.status == 0
    assert all(fault in ran.err for fault in ("single records", "local base", "earlier releases", "digest"))
    card, weights = Path("out/model/README.md").read_bytes(), load_file("out/model/model.safetensors")
    assert cli("report", "out", out="again", model_card="out/model").status == 0
    assert Path("out/model/README.md").read_bytes() == card
    resumed = cli("protect", members="members.csv", encoder="encoder", public_base=True, out="out")
    assert resumed.status == 0 and len(read_ledger(ledger_path(None)).handovers) == 1, resumed.err
    assert all(map(torch.equal, weights.values(), load_file("out/model/model.safetensors").values()))
    assert not {"records.csv", "candidates/state.json"} & handed_over("out").keys()
    assert read_report(Path("out")).data is None
