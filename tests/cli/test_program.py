import errno
import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from world import flags

import ppaudit
from ppaudit.cli.commands import app
from ppaudit.defenses import providers
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.stored import read_report
from ppaudit.training.canaries import read_canaries

COMMANDS = [[], *([name] for name in typer.main.get_command(app).commands), *(["train", name] for name in providers())]


def python(code, **settings):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **settings)


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_help_has_an_example(cli, words):
    ran = cli(*words, "--help")
    assert ran.status == 0 and f"ppaudit {' '.join(words)}" in ran.out.partition("Example:")[2]
    assert "\\[" not in ran.out


@pytest.mark.parametrize(("command", "usual"), [("scan", "--non-members"), ("protect", "--min-utility")])
def test_help_starts_with_the_few_usual_options(cli, command, usual):
    first_group = cli(command, "--help").out.partition("Usual options:")[2].partition("\n\n")[0]
    listed = re.findall(r"^  (--[\w-]+)", first_group, re.MULTILINE)
    assert {"--members", "--base", "--out", usual} <= set(listed) and len(listed) < 10


def test_a_reader_that_stops_early_does_not_cost_the_verdict(world):
    reading, writing = os.pipe()
    os.close(reading)
    ran = subprocess.run([sys.executable, "-m", "ppaudit", "scan", world.model()], stdout=writing)
    os.close(writing)
    assert ran.returncode == 3 == read_report(Path("ppaudit-report")).exit_status


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from ppaudit.cli.main import main; main(['train', 'dp', '-h']); sys.exit(len({'torch', 'numpy'} &"
        " set(sys.modules)))"
    )
    assert python(code).returncode == 0


def test_usage_errors_and_internal_errors_are_exit_2(world, cli, monkeypatch):
    assert [
        cli(*words).status for words in ([], ["scan"], ["scan", "x", "--nope"], ["scan", "x", "--references", "3"])
    ] == [2] * 4
    monkeypatch.setattr("ppaudit.audit.pipeline.with_sample", lambda subject, *_: int(subject.members[0].text))
    ran = cli("scan", world.model("bert"), **world.small(seed=77))
    assert ran.status == 2 and "ValueError" in ran.err and "patient" not in ran.err


def test_config_and_flags(world, cli):
    Path("ppaudit.toml").write_text('references = 8\nnon-members = "data/a.csv"\n[limits]\nauc = 0.7\n')
    options = ScanOptions.resolve(None, {"references": 2})
    assert (options.references, options.limits.auc, options.non_members) == (2, 0.7, Path("data/a.csv"))
    faults = {
        "refrences = 2": "did you mean 'references'",
        "[limits]\ntpr = 5": "limits.tpr",
        "dry_run = true": "only be a flag",
        '[[waivers]]\nfinding = "x"': "expires",
    }
    for content, cause in faults.items():
        Path("ppaudit.toml").write_text(content)
        assert cause in cli("scan", "model").err


def test_outputs_never_go_into_a_model(world, cli):
    for place in ("out", "cache"):
        assert "inside" in cli("scan", world.model("bert"), **{place: world.model("bert") / "here"}).err
    assert not (world.model("bert") / "here").exists()


def test_unwritable_places_keep_the_earlier_report(world, cli):
    ppaudit.scan(world.model("bert"), out="report")
    before = {path.name: path.read_bytes() for path in Path("report").iterdir()}
    assert "is a file" in cli("scan", world.model("bert"), out="report/report.md/deeper").err
    ppaudit.scan(world.model("bert"), **world.small(out="elsewhere"))  # so that only the report is left to write
    command = [sys.executable, "-m", "ppaudit", "scan", str(world.model("bert")), *flags(world.small(out="report"))]
    full = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert full.returncode == 2 and os.strerror(errno.EFBIG) in full.stderr
    assert {path.parent.name for path in Path("report").rglob("*") if path.is_file()} == {"before-unfinished-scan"}
    assert before == {path.name: path.read_bytes() for path in Path("report/before-unfinished-scan").iterdir()}


def test_input_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    Path("wide.csv").write_text(",".join(f"c{at}" for at in range(20_000)) + "\n" + "1," * 20_000)
    Path("long.jsonl").write_text('{"text": "' + "a" * 2_000_000 + '"}')
    Path("deep.json").write_text('{"a":' * 200_000)
    with Path("huge.csv").open("wb") as stream:
        stream.truncate(50 * 1024**3)
    code = """
import resource
from ppaudit.cli.main import main
import ppaudit.commands.prepare
resource.setrlimit(resource.RLIMIT_AS, (2 * 1024**3,) * 2)
print([main(["split", name, "--out", "out"]) for name in ("wide.csv", "long.jsonl", "deep.json", "huge.csv")])
"""
    ran = python(code)
    assert ran.stdout == "[2, 2, 2, 2]\n"
    assert all(cause in ran.stderr for cause in ("10,000 columns", "1,000,000 characters", "nested", "2 GB"))


def test_without_the_hub_a_name_is_a_clear_error(cli):
    ran = cli("scan", "some/model")
    assert ran.status == 2 and "the hub didn't supply it" in ran.err


def test_a_plugin_adds_each_kind_in_one_file_and_no_connection_is_opened(world, repository, tmp_path):
    """One process serves both, since each needs a fresh one."""
    source = shutil.copytree(repository / "examples/plugin", tmp_path / "source")
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site", str(source)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    training = {"base": world.base(), "members": world.few, "epochs": 1, "learning_rate": 5e-3}
    Path("trusting.toml").write_text("trust_declared_dp = true")
    commands = [
        ["train", "wise-ft", *flags(training | {"out": "model"})],
        ["scan", "model", *flags(world.small(references=2, threats="certain-labels"))],
        ["train", "dp-top", *flags(training | {"epsilon": 0.5, "out": "private"})],
        ["scan", "private", *flags(world.small(out="doubted"))],
        ["scan", "private", *flags(world.small(out="trusted", config="trusting.toml"))],
    ]
    code = f"""
import os, sys
network = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
sys.addaudithook(lambda event, _: os._exit(9) if event in network else None)
del os.environ["HF_HUB_OFFLINE"]
from ppaudit.cli.main import main
print([main(words) for words in {commands}])
"""
    ran = python(code, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert ran.stdout.splitlines()[-1] == "[0, 1, 0, 3, 0]", ran.stderr
    report = read_report(Path("ppaudit-report"))
    assert report.references.provider == "wise-ft" and report.attack("blanked")
    assert "certain-labels" in [threat.name for threat in report.threats]
    assert "It learned from enough records" in Path("ppaudit-report/report.html").read_text()
    assert [read_report(Path(name)).basis for name in ("doubted", "trusted")] == ["attacks", "proof"]
    assert all(len(path.read_text().splitlines()) < 40 for path in source.glob("*.py"))


def test_the_ci_examples_gate_a_release(world, repository):
    shutil.copytree(world.model("bert"), "model")
    Path("ppaudit.toml").write_text(
        f'members = "{world.few}"\nnon_members = "{world.few_others}"\nbase = "{world.base()}"\nreferences = 0'
    )
    ppaudit.scan("model")  # the jobs are then answered from the cache, without importing torch
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
    action = yaml.safe_load((repository / "action.yml").read_text())
    inputs = {name: described.get("default", "model") for name, described in action["inputs"].items()}
    step = next(step for step in action["runs"]["steps"] if step.get("id") == "scan")
    env |= {
        name: re.sub(r"\$\{\{ inputs\.(\S+) }}", lambda found: inputs[found[1]], value)
        for name, value in step["env"].items()
    }
    assert subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env).returncode == 1
    assert Path("output").read_text() == "verdict=fail\n" and "FAIL" in Path("summary").read_text()
    jobs = yaml.safe_load((repository / "examples/gitlab-ci.yml").read_text())
    for job in ("privacy-audit", "release"):
        assert subprocess.run(shlex.split(jobs[job]["script"][0]), env=env).returncode == 1
    published = (
        jobs["privacy-audit"]["artifacts"]["paths"] + action["runs"]["steps"][-1]["with"]["path"].split("\n")[:-1]
    )
    assert all((Path("ppaudit-report") / Path(name).name).is_file() and "records" not in name for name in published)


def holds(opened, stored):
    """Whether everything stored is still there. A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def test_stored_formats_of_the_first_release_still_open(repository, cli):
    fixtures = repository / "tests/fixtures/format-1"
    for name in ("report.json", "comparison.json"):
        assert cli("report", fixtures / name, out=name).status == 0
        assert holds(json.loads(Path(name, "report.json").read_text()), json.loads((fixtures / name).read_text()))
    assert read_report(fixtures / "report.json").attack("loss").auc.value > 0
    assert ScanOptions.resolve(fixtures / "ppaudit.toml", {}).limits.person.auc == 0.65
    manifest = Manifest.parse(json.loads((fixtures / "ppaudit.json").read_text()))
    assert providers()[manifest.provider].parse(manifest.settings).epsilon == manifest.privacy.epsilon
    assert read_canaries(fixtures / "canaries.json").canaries
