import datetime
import json
import re
import shutil
from pathlib import Path

import pytest
from checks.helpers import copy_of, edit_json, scan_safe
from world import write_csv

from ppaudit.formats.report import Report
from ppaudit.reports.reasons import decided
from ppaudit.verdict.judgement import REQUIRED_CHECKS


@pytest.fixture
def verify(world, cli):
    """Of a copy of the model that passes, under the given policy."""
    copy_of(world.model("shallow-safe"))
    assert scan_safe(world, out="report").verdict == "pass"

    def run(policy=None):
        Path("policy.toml").write_text(policy or "")
        return cli("verify", "report/report.json", "model", config=None if policy is None else "policy.toml")

    return run


def stored():
    return json.loads(Path("report/report.json").read_text())


def rewrite(**changes):
    edit_json(Path("report/report.json"), **changes)


def test_a_pass_verifies_without_a_warning(verify):
    assert [(ran.status, ran.err) for ran in (verify(), verify(""))] == [(0, "")] * 2


@pytest.mark.parametrize("fault", ["a blocked check", "an unsettled attack", "an attack over its limit"])
def test_changing_the_verdict_clears_nothing(verify, fault):
    report = stored()
    if fault == "a blocked check":
        report["checks"][0]["status"] = "blocked"
    else:
        report["attacks"][0]["status"] = "over" if "over" in fault else "unsettled"
    rewrite(**decided(Report(**report)).model_dump(mode="json"))
    assert verify().status == (1 if "over" in fault else 3)
    rewrite(verdict="pass")
    assert verify().status == 2 and "its own checks and figures" in verify().err


def test_a_pass_needs_the_figures_and_every_check(verify):
    report = stored()
    first, *others = report["attacks"]
    edits = [{"attacks": []}, {"provisional": True}, {"references": None}, {"limits": {"auc": 0.5}}]
    edits += [{"checks": []}]
    edits += [{"attacks": [first | {"auc": {"value": 0.9, "low": 0.8, "high": 1}}, *others]}]
    edits += [{"attacks": [first | {"corrected": {"auc": 0.8, "tpr": 0}}, *others]}]
    edits += [{"checks": [check for check in report["checks"] if check["id"] != name]} for name in REQUIRED_CHECKS]
    edits += [
        {"checks": [*report["checks"], {"id": "later", "status": status, "message": "It didn't say ok."}]}
        for status in ("not-run", "blocked", "failed")
    ]
    edits += [{"checks": [*report["checks"], report["checks"][0] | {"status": "blocked"}]}]
    edits += [{"checks": [], "attacks": [attack | {"corrected": None} for attack in report["attacks"]]}]
    edits += [{"limits": {part: {"auc": 0.9}}} for part in ("person", "subgroup")]
    edits += [{"limits": {"require": ["model-inversion"]}, "withheld": True}]
    unsettled = {"name": "model-inversion", "metric": "it", "baseline": 0.01, "limit": 0.05, "status": "unsettled"}
    unsettled["result"] = {"value": 0.04, "low": 0, "high": 0.6}
    edits += [{"limits": {"require": ["model-inversion"]}, "threats": [unsettled]}]
    for edit in edits:
        assert decided(Report(**report | edit)).verdict != "pass", edit
    assert decided(Report(**report)).verdict == "pass"


@pytest.mark.parametrize(
    ("policy", "refused"),
    [
        ("references = 4", None),
        ("references = 2", None),
        ("references = 8", "references"),
        ("max_records = 20000", "max_records"),
        ('group_column = "patient"', "group_column"),
        ('sensitive_column = "sex"', "sensitive_column"),
        ('site_column = "ward"', "site_column"),
        ("max_target_length = 32", "max_target_length"),
        ('proxy = "public.csv"', "proxy"),
        ('labels = "labels.json"', "labels"),
        ('base = "elsewhere/base-shallow"', "base"),
        ('threats = ["extraction"]', "threats"),
        ('base = "base-shallow"', None),
        ('base = "another"', "base"),
        ('members = "copy.csv"', None),
        ('members = "members.csv"', "members"),
        ('members = "not-here/members.csv"', None),
        ('members = "not-here/others.csv"', "members"),
    ],
)
def test_the_report_is_held_to_the_audit_settings_of_the_policy(world, verify, policy, refused):
    shutil.copy(world.members, "copy.csv")
    shutil.copytree(world.base("bert"), "elsewhere/base-shallow")
    write_csv(Path("members.csv"), world.rows["members"] + world.rows["population"])
    ran = verify(policy)
    assert (ran.status, re.findall(r"the policy's (\w+)", ran.err)) == ((2, [refused]) if refused else (0, []))


def test_the_references_that_were_trained_count_and_not_those_asked_for(verify):
    rewrite(references=stored()["references"] | {"count": 2})
    assert (verify("references = 2").status, verify("references = 4").status) == (0, 2)


def test_the_section_of_the_card_must_be_the_one_of_the_report(verify, cli):
    assert cli("report", "report/report.json", model_card="model").status == 0 == verify().status
    card = (path := Path("model/README.md")).read_text()
    for forged in (card.replace("not a guarantee", "a guarantee"), card.replace("**PASS", "Ann Lee **PASS"), card * 2):
        path.write_text(forged)
        assert verify().status == 2
    path.write_text(card.replace("PASS", "FAIL"))
    assert cli("report", "report/report.json", model_card="model").status == 0 == verify().status


@pytest.mark.parametrize("name", ["model.safetensors", "empty", "gone"])
def test_a_link_out_of_the_folder_is_refused(world, verify, name):
    shutil.move("model/model.safetensors", ".") if name == "model.safetensors" else Path("empty").mkdir()
    Path("model", name).symlink_to(Path(name).absolute())
    assert verify().status == 2 and "lead out" in verify().err


def test_a_waiver_must_still_stand_in_the_policy(world, verify):
    Path("model/plot.png").write_bytes(b"\x89PNG")
    waiver = {"finding": "unknown-files", "reason": "Seen.", "expires": datetime.date.max, "files": ["plot.png"]}
    Path("report/report.json").write_text(scan_safe(world, "model", waivers=[waiver]).model_dump_json())
    policy = '[[waivers]]\nfinding = "unknown-files"\nreason = "Seen."\nexpires = 9999-01-01\nfiles = ["{}"]'
    assert [verify(text).status for text in (policy.format("plot.png"), policy.format("other.png"), "")] == [0, 2, 2]
    rewrite(**json.loads(json.dumps(stored()).replace("9999-12-31", "2001-01-01")))
    assert "expired" in verify().err


@pytest.mark.parametrize("policy", ["tpr = true", "auc = true", "person.tpr = true", "threats.extraction = true"])
def test_a_limit_of_true_is_an_error(verify, policy):
    ran = verify(f"[limits]\n{policy}")
    assert ran.status == 2 and "number" in ran.err


def test_a_rate_of_one_gets_a_warning_every_time(world, cli):
    Path("ppaudit.toml").write_text("[limits]\ntpr = 1")
    runs = [cli("scan", world.model("shallow-safe")) for _ in range(2)] + [
        cli("verify", "ppaudit-report", world.model("shallow-safe"))
    ]
    assert [ran.err.count("means 100%,") for ran in runs] == [1, 1, 1]


def test_the_example_workflow_fetches_the_action_and_keeps_the_records(repository):
    import yaml

    checkout = yaml.safe_load((repository / "examples/github-workflow.yml").read_text())["jobs"]["audit"]["steps"][0]
    assert checkout["with"] == {"submodules": True, "clean": False}
