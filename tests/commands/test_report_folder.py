import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from checks.helpers import install_plugin, scan_safe
from world import flags, write_csv

import ppaudit
from ppaudit.release.stale_reports import EARLIER


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def earlier(world):
    assert scan_safe(world, out="report").verdict == "pass"
    return files_in("report")


@pytest.mark.parametrize(
    "words",
    [
        "--out report --members gone.csv",
        "--out=report --no-such-flag",
        "--out report --references 3",
        "--out report --config gone.toml",
        "--config misspelt.toml",
    ],
)
def test_a_scan_that_cannot_audit_sets_the_earlier_pass_aside(world, cli, earlier, words):
    Path("misspelt.toml").write_text('out = "report"\nmembres = "x.csv"')
    Path("report/mine.txt").write_text("mine")
    for _ in range(2):
        assert cli("scan", world.model("shallow-safe"), *words.split()).status == 2
    assert files_in("report") == {"mine.txt": b"mine"} and files_in(f"report/{EARLIER}") == earlier
    assert cli("verify", "report", world.model("shallow-safe")).status == 2


def test_so_does_one_from_python(world, earlier):
    with pytest.raises(ppaudit.InputError):
        scan_safe(world, out="report", members="gone.csv")
    assert not files_in("report")


def test_a_killed_scan_leaves_no_pass(world, earlier):
    options = flags(world.data(out="report", seed=1))
    with subprocess.Popen([sys.executable, "-m", "ppaudit", "scan", world.model("shallow-safe"), *options]) as scan:
        while files_in_place := [name for name in earlier if Path("report", name).exists()]:
            assert scan.poll() is None, files_in_place
            time.sleep(0.02)
        scan.kill()
    assert not files_in("report") and files_in(f"report/{EARLIER}") == earlier


PLUGIN = """
import shutil, ppaudit

def score(evidence):
    if evidence.references:
        shutil.copytree("report", "meanwhile")
        raise KeyboardInterrupt
    return evidence.lengths

ATTACK = ppaudit.Attack("stop", "Stops the scan once the references are there.", score)
"""


def test_all_formats_agree_while_references_train_and_go_if_the_scan_stops(world, cli, earlier, tmp_path, monkeypatch):
    Path("stopping.py").write_text(PLUGIN)
    install_plugin(tmp_path, monkeypatch, attacks="stopping:ATTACK")
    options = world.small(
        "shallow", out="report", references=2, cache="cache", max_records=30, epochs=1, learning_rate=1e-3
    )
    assert cli("scan", world.model("shallow-safe"), **options).status == 2
    assert not files_in("report") and files_in(f"report/{EARLIER}") == earlier
    meanwhile = files_in("meanwhile")
    assert json.loads(meanwhile["report.json"])["verdict"] == "inconclusive" and meanwhile.keys() == earlier.keys()
    assert all(b"inconclusive" in meanwhile[name].lower() for name in ("report.html", "report.md", "junit.xml"))


def test_a_finished_scan_replaces_every_file_and_may_use_them_as_its_baseline(world, earlier):
    report = scan_safe(world, **world.small("shallow", out="report", baseline="report", max_records=30))
    assert next(check.status for check in report.checks if check.id == "baseline") == "ok"
    assert {path.name for path in Path("report").iterdir()} == {*earlier, "confidential"}
    assert not files_in("report").items() & earlier.items()


def test_a_dry_run_leaves_the_report_alone(world, cli, earlier):
    assert cli("scan", world.model("shallow-safe"), **world.small("shallow", out="report", dry_run=True)).status == 0
    assert files_in("report") == earlier


@pytest.mark.parametrize("name", ["report.md", "checklist.md", "junit.xml", "report.json", "annex.html"])
def test_no_command_replaces_or_moves_a_file_of_the_user(world, cli, earlier, name):
    Path("docs").mkdir()
    Path("docs", name).write_text("# Privacy: our own words")
    model, options = world.model("shallow-safe"), world.small("shallow", out="docs")
    for ran in (
        cli("scan", model, **options),
        cli("report", "report", out="docs"),
        cli("compare", model, model, **options),
    ):
        assert ran.status == 2 and name in ran.err
    assert [path.read_text() for path in Path("docs").iterdir()] == ["# Privacy: our own words"]


def test_a_page_that_the_user_edited_is_theirs(world, cli, earlier):
    ticked = Path("report/checklist.md").read_text().replace("Note,", "[x] Seen by the officer:")
    Path("report/checklist.md").write_text(ticked)
    assert cli("scan", world.model("shallow-safe"), out="report").status == 2
    assert Path("report/checklist.md").read_text() == ticked


def test_records_of_the_user_are_never_overwritten(world, cli):
    before = write_csv(Path("records.csv"), world.rows["members"]).read_bytes()
    assert cli("scan", world.model("shallow-safe"), out=".").status == 2 and Path("records.csv").read_bytes() == before


@pytest.mark.parametrize("site_column", [None, "site-file"])
def test_the_files_in_a_folder_of_records_are_named_only_as_sites(world, site_column):
    Path("notes").mkdir()
    for at, name in enumerate(("ann-lee", "bob-ray")):
        write_csv(Path(f"notes/{name}.csv"), world.rows["members"][at:200:2])
    report = scan_safe(world, **world.small("shallow", members="notes", site_column=site_column))
    assert "site" in [part.by for part in report.breakdowns]
    assert ("ann-lee" in report.model_dump_json()) == bool(site_column)
