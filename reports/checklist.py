"""An audit as a list of checks: JUnit XML for CI, and Markdown for a release checklist."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from ppaudit.formats.report import Report
from ppaudit.reports.markup import escaped, sentence
from ppaudit.reports.page import number, percent, printable
from ppaudit.verdict.standing import check_status, standing_proof

_OUTCOMES = dict.fromkeys(("under", "pass", "ok"), "ok") | dict.fromkeys(("over", "fail", "failed"), "failure")
_OUTCOMES |= dict.fromkeys(("not-judged", "not-applicable", "waived", "note"), "skipped")


class Item(NamedTuple):
    group: str
    name: str
    status: str
    detail: str

    @property
    def outcome(self) -> str:
        """Whatever is unsettled is an error, since it mustn't show as green."""
        return _OUTCOMES.get(self.status, "error")


def checks(report: Report) -> Iterator[Item]:
    yield Item("verdict", report.verdict, report.verdict, " ".join(report.reasons))
    yield from (Item("check", check.id, check.status, check.message) for check in report.checks)
    proved = {"unsettled": "note", "inconclusive": "note"} if standing_proof(report) else {}
    for attack in report.attacks:
        detail = f"AUC {number(attack.judged.auc)}; found at 1% false alarms: {percent(attack.judged.tpr)}"
        yield Item("attack", attack.name, proved.get(attack.status, attack.status), detail)
    people = report.people
    if people:
        counts = report.limits.person or people.verdict != "inconclusive" or check_status(report, "people") == "blocked"
        yield Item(
            "attack", "by person", proved.get(people.verdict, people.verdict) if counts else "note", people.reason
        )
    for group in (group for part in report.breakdowns for group in part.groups if group.status != "not-judged"):
        yield Item(
            "subgroup", group.name, proved.get(group.status, group.status), f"{group.attack}: AUC {number(group.auc)}"
        )
    for threat in (threat for threat in report.threats if threat.limit is not None):
        status = threat.status if threat.name in report.limits.threats else proved.get(threat.status, threat.status)
        yield Item("threat", threat.name, status, f"{threat.metric}: {number(threat.result)}")
    for finding in report.findings:
        waiver = finding.waiver
        if waiver:
            yield Item("finding", finding.id, "waived", f"Waived until {waiver.expires}: {waiver.reason}")
        else:
            status = "blocked" if finding.blocks_pass else "note"
            if finding.severity == "high":
                status = "failed"
            yield Item("finding", finding.id, status, f"{finding.message} {finding.remedy}")
    yield from (Item("attack", skipped.name, "note", skipped.reason) for skipped in report.skipped)


def junit(report: Report) -> str:
    listed = list(checks(report))
    root = ElementTree.Element("testsuites")
    kinds = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {name: str(sum(check.outcome == outcome for check in listed)) for name, outcome in kinds.items()}
    title = printable(f"ppaudit {report.name}")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=title, tests=str(len(listed)))
    for check in listed:
        case = ElementTree.SubElement(suite, "testcase", classname=f"ppaudit.{check.group}", name=printable(check.name))
        if check.outcome != "ok":
            ElementTree.SubElement(case, check.outcome, message=printable(check.detail))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def markdown(report: Report) -> str:
    boxes = {"ok": "[x] ", "skipped": "Note, "}
    items = checks(report)
    lines = [f"- {boxes.get(c.outcome, '[ ] ')}{c.group} **{escaped(c.name)}**: {sentence(c.detail)}" for c in items]
    return "\n".join([f"# Privacy checklist: {escaped(report.name)}", "", *lines]) + "\n"
