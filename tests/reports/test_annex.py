"""The first screen, the annex and the bill of materials."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest
from checks.helpers import safe_options, scan_safe
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from markdown_it import MarkdownIt
from world import flags

import ppaudit
from ppaudit.attacks import threat_attacks
from ppaudit.checks import all_checks
from ppaudit.formats.policy import Limits, ReleaseContext, RocLimits, Waiver
from ppaudit.formats.report import Breakdown, Finding, Interval, People, Privacy, Subgroup, Threat
from ppaudit.formats.stored import read_report
from ppaudit.reports import markup, renderings
from ppaudit.reports.annex import annex_page
from ppaudit.reports.card import card_metadata
from ppaudit.reports.kinds import tests_by_kind as by_kind
from ppaudit.reports.picture import hundred_people
from ppaudit.reports.reasons import decided
from ppaudit.reports.summary import summary_of

LABELS = {check.name: check.label for check in all_checks()}


def said(report):
    summary = summary_of(report)
    return " ".join([summary.may_we_share, *(sentence for answer in summary.answers for sentence in answer.sentences)])


def kinds(report):
    return {test.kind: test for test in by_kind(report)}


def test_the_first_screen_answers_in_plain_words(world, leaky_report):
    reports = {"Yes": scan_safe(world), "No.": leaky_report, "Not yet": scan_safe(world, max_records=150)}
    for answer, report in reports.items():
        words = said(report)
        assert words.startswith(answer) and not re.search("AUC|TPR|FPR|lira|rmia|weight-change", words)
        rate, picture = report.attack(report.strongest).tpr, hundred_people(summary_of(report).risk)
        # The limit's five, the one by guessing, and one each in the key and on the scale.
        assert picture.count('r="5" fill="#a8201a"') == round(100 * rate.value) + 5 + 1 + 2
        assert (summary_of(report).ticks[0].status == "ok") == (answer == "Yes")
    assert len(set(LABELS.values())) == len(all_checks())


def ticks(report):
    return {tick.label: tick.status for tick in summary_of(report).ticks}


def changed(report, **parts):
    return decided(report.model_copy(update=parts))


def test_a_scan_of_the_folder_alone_ticks_nothing_that_takes_records(world):
    report = ppaudit.scan(world.model("shallow-safe"), base=world.base("shallow"))
    assert "isn't known" in said(report) and ticks(report)[LABELS["folder"]] == "not-run"
    assert ticks(report)[LABELS["weights"]] == "not-run"


def test_a_proof_is_shown_only_while_it_stands(world, cli):
    cli("train", "private-head", encoder=world.encoder(), members=world.members, out="model")
    report = ppaudit.scan("model", members=world.members, base=world.encoder())

    def claims(report):
        files = renderings(report)
        in_annex = ("rests on this guarantee" in files["annex.md"], "By proof" in files["annex.md"])
        in_card = "membership_auc_at_most" in card_metadata(report)
        return {"mathematical guarantee" in said(report), "proof:auc" in files["bom.cdx.json"], in_card, *in_annex}

    assert claims(report) == {True}
    for name, status in {"proof": "blocked", "epsilon": "failed", "manifest": "blocked", "base": "blocked"}.items():
        checks = [each.model_copy(update={"status": status}) if each.id == name else each for each in report.checks]
        assert claims(changed(report, checks=checks)) == {False}, name
    unchecked = ppaudit.scan("model", base=world.encoder())
    assert claims(unchecked) == {False} and "which wasn't checked" in renderings(unchecked)["annex.md"]


def test_canaries_alone_claim_no_privacy(leaky_report):
    bounds = {"claimed_epsilon": None, "recomputed_epsilon": None, "lower_bound": 2, "lower_bound_from": "canaries"}
    files = renderings(changed(leaky_report, privacy=Privacy(delta=1e-5, unit="one record", **bounds)))
    assert "There is none" in files["annex.md"] and "ppaudit:dp" not in files["bom.cdx.json"]


def test_unsettled_people_and_waived_records_are_on_the_first_screen(world):
    people = People(verdict="inconclusive", reason="Too few.", members=9, non_members=9, attacks=[])
    report = changed(scan_safe(world), people=people)
    assert report.verdict == "pass" and "whole people isn't settled" in said(report)
    report = changed(report, limits=Limits(person=RocLimits()))
    assert summary_of(report).ticks[0].status == "blocked" and "limits for people aren't shown" in said(report)
    assert kinds(report)["membership-inference"].status == "unsettled"
    waiver = Waiver(finding="training-data", reason="Consented.", expires="9999-01-01")
    finding = Finding(id="training-data", severity="high", message="In a.csv.", remedy="", waiver=waiver)
    words = said(changed(scan_safe(world), findings=[finding]))
    assert words.startswith("Yes") and "files hold records" in words and "waived 1 finding " in words


@pytest.mark.parametrize(
    ("name", "why", "what"),
    [
        ("backdoor", "easier to abuse", "hidden trigger"),
        ("model-extraction", "easier to abuse", "can be copied"),
        ("reconstruction", "gives away more", "rebuild records"),
        ("worst-off", "gives away more", "Unusual records are over"),
        ("of-a-plugin", "gives away more", "'of-a-plugin' is over"),
    ],
)
def test_a_fail_by_another_test_says_which(world, name, why, what):
    result = Interval(value=0.9, low=0.8, high=1)
    threat = Threat(name=name, metric="it", result=result, baseline=0.5, limit=0.1, status="over")
    for attack in threat_attacks().values():
        if name in attack.results:
            threat = threat.model_copy(
                update={"meaning": attack.results[name], "shows_leak": name not in attack.abuses}
            )
    words = said(changed(scan_safe(world), threats=[threat]))
    assert words.startswith("No.") and why in words and what in words


def test_a_pass_owns_up_to_an_exposed_class_and_to_what_was_not_tested(world):
    figures = {"auc": Interval(value=0.71, low=0.63, high=0.78), "tpr_at_fpr": {}, "members": 80, "non_members": 80}
    part = Breakdown(by="class", groups=[Subgroup(name="rare", attack="loss", **figures)])
    report = scan_safe(world).model_copy(update={"breakdowns": [part]})
    assert "class 'rare') is more exposed: the attack picks right 71 times" in said(report)
    assert "Not tested: working out a person's missing details; getting names" in said(report)
    assert "class 'rare'" in markup.markdown(annex_page(report))


def test_each_untested_attack_comes_with_a_command_that_tests_it(world, cli):
    for name in ("members", "non_members", "population"):
        Path(name).with_suffix(".csv").write_text(getattr(world, name).read_text())
    Path("model").symlink_to(world.model()), Path("base").symlink_to(world.base())
    files = {"members": "members.csv", "non_members": "non_members.csv", "base": "base", "max_records": 200}
    filled = {"COLUMN": "label", "POPULATION": "population.csv", "terms:TERMS": world.tagger}
    for access in ("weights", "api"):
        tests = kinds(ppaudit.scan("model", **files, references=0, access=access)).values()
        assert len(tests) == 6 and all(test.result or test.why_not for test in tests)
        for test in (test for test in tests if not test.result and test.applies):
            assert cli(*(filled.get(word, word) for word in shlex.split(test.command)[1:])).status in (1, 3)
            assert kinds(read_report(Path("ppaudit-report")))[test.kind].result, test.kind


def test_a_policy_can_require_an_attack(world, cli):
    Path("ppaudit.toml").write_text('[limits]\nrequire = ["attribute-inference", "regurgitation", "exfiltration"]')
    report = scan_safe(world, out="report")
    assert report.verdict == "inconclusive" and len(report.reasons) == 1 and "attribute-inference" in report.reasons[0]
    assert decided(report.model_copy(update={"limits": Limits()})).verdict == "pass"
    Path("ppaudit.toml").write_text('[limits]\nrequire = ["model-inversion"]')
    assert "required tests" in cli("verify", "report", world.model("shallow-safe")).err
    assert cli("scan", world.model("shallow-safe"), *flags(safe_options(world))).status == 0
    assert kinds(read_report(Path("ppaudit-report")))["model-inversion"].result
    Path("ppaudit.toml").write_text('[limits]\nrequire = ["inversion"]')
    assert "model-inversion" in cli("scan", world.model("shallow-safe")).err


def test_words_are_recovered_only_from_a_model_that_saw_them(world):
    limits = {"require": ["model-inversion", "reconstruction"]}
    leak, control = (
        ppaudit.scan(world.model(), **world.data(members=members, references=0, limits=limits))
        for members in (world.members, world.population)
    )
    for name in ("model-inversion", "word-recovery"):
        (found,), (none,) = leak.threats_named([name]), control.threats_named([name])
        assert found.result.value > 2 * found.baseline and none.result.low <= none.baseline and none.status != "over"
        assert found.details[0].result.low > 0.6 > none.details[0].result.high
    assert kinds(leak)["reconstruction"].status == "over"


@pytest.mark.parametrize(
    "text",
    [
        '<script>alert(1)</script> | ![x](http://example.org/x) *a* `ppaudit scan` &amp; {{ 7*7 }} "\\',
        "=1+1 <!-- ppaudit:end --> # Säuglinge 患者",
    ],
)
def test_the_release_stays_text_in_every_format(leaky_report, text):
    release = ReleaseContext(**{name: f"{name}: {text}" for name in ReleaseContext.model_fields})
    files = renderings(leaky_report.model_copy(update={"release": release}))
    for name, count in {"report": 3, "annex": 6}.items():
        for page in (files[f"{name}.html"], MarkdownIt("gfm-like", {"linkify": False}).render(files[f"{name}.md"])):
            assert html.unescape(re.sub("<[^>]*>", "", page)).count(text) == count
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["bom.cdx.json"]) is None
    model = json.loads(files["bom.cdx.json"])["components"][0]
    assert model["modelCard"]["considerations"]["users"] == [release.recipient]
    assert {each["name"]: each["hashes"][0]["content"] for each in model["components"]} == leaky_report.files


def test_reports_of_format_1_get_an_annex_and_a_valid_bill(repository):
    for folder in ("format-1", "release-0.1"):
        files = renderings(read_report(repository / "tests/fixtures" / folder / "report.json"))
        assert "weren't counted" in files["annex.md"] and "Model inversion" in files["annex.md"]
        assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["bom.cdx.json"]) is None


def test_earlier_scans_of_the_same_records_are_counted(world):
    def earlier(**changes):
        return ppaudit.scan(world.model("bert"), **world.small(cache="own", max_records=30) | changes).earlier_scans

    runs = [{}, {"release": {"purpose": "Triage"}}, {"seed": 1}, {"limits": {"auc": 0.9}}, {}]
    assert [earlier(**changes).count for changes in runs] == [0, 0, 1, 2, 2]
    assert earlier(members=world.few_more).count == 0


@pytest.mark.parametrize("option", ["group_column", "pair_column"])
def test_the_annex_prints_only_what_the_team_declared(world, option):
    declaration = f"--{option.replace('_', '-')} none"
    for given in ({}, {option: "none"}):
        ppaudit.scan(world.model("bert"), out="report", **given)
        assert (declaration in Path("report/annex.md").read_text()) == bool(given)
