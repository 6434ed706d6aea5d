"""A program, the flags and the stored files of release 0.1 keep working."""

import shutil
from pathlib import Path

import pytest
import typer
from checks.helpers import install_plugin, status

import ppaudit
from ppaudit.cli.commands import app, train_app
from ppaudit.cli.training import add_providers

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1"


@pytest.fixture
def stored_files(in_empty_folder):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("line", (RELEASE / "commands.txt").read_text().splitlines(), ids=lambda line: line[:16])
def test_every_flag_parses(line):
    if not train_app.registered_commands:
        add_providers(train_app)
    command, words = typer.main.get_command(app), line.split()
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("ppaudit", words).args == []


def test_the_report_verifies_with_a_warning(stored_files, cli):
    ran = cli("verify", "report.json", "model")
    assert ran.status == 0 and "weaker checks" in ran.err
    Path("report.json").write_text(Path("report.json").read_text().replace('"under"', '"over"', 1))
    assert cli("verify", "report.json", "model").status == 2


def test_the_report_renders_with_the_same_card(stored_files, cli):
    assert cli("report", "report.json", out="again", model_card="model").status == 0
    assert Path("model/README.md").read_bytes() == (RELEASE / "model/README.md").read_bytes()
    assert "PASS" in Path("again/report.md").read_text() and cli("verify", "again", "model").status == 0


def test_the_model_still_passes_by_its_manifest_config_and_waiver(stored_files):
    report = ppaudit.scan("model", baseline="report.json", workers=1, public_base=True)
    assert report.exit_status == 0 and report.references.source == "manifest"
    assert [status(report, name) for name in ("manifest", "folder", "baseline")] == ["ok", "waived", "ok"]
    earlier = ppaudit.Report.model_validate_json(Path("report.json").read_text())
    assert report.files == earlier.files
    assert report.attack("loss").auc.value == pytest.approx(earlier.attack("loss").auc.value, abs=0.005)


def test_the_plugin_trains_and_attacks(stored_files, tmp_path, monkeypatch, cli):
    install_plugin(tmp_path, monkeypatch, attacks="first_attack:ATTACK", providers="first_provider:WiseFineTuning")
    monkeypatch.setattr(train_app, "registered_commands", [])
    assert cli("train", "wise-ft", way_back=0.2, epochs=1, out="wise").status == 0
    report = ppaudit.scan("wise", references=2, workers=1, max_records=100)
    assert report.references.provider == "wise-ft" and 0.4 < report.attack("class-margin").auc.value < 0.7
