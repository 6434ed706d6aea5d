"""The conditions of a pass: one file each, with a `CHECK`, found by listing this folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ppaudit.api.check import Answer, Check, Measured, Results, does_not_apply, note
from ppaudit.api.subject import Subject
from ppaudit.formats.policy import WAIVABLE, Waiver
from ppaudit.formats.report import CheckResult, Finding
from ppaudit.runtime.plugins import installed, listed_in


def all_checks() -> list[Check]:
    return list(installed("ppaudit.checks", listed_in(__name__, Check)).values())


def run_checks(subject: Subject, results: Measured | None) -> tuple[list[CheckResult], list[Finding]]:
    """Only what is in the folder can be waived. A doubt about the audit itself can't, or a pass would mean nothing."""
    waivers = subject.options.waivers
    listed = []
    findings: list[Finding] = []
    for check in all_checks():
        lacking = _lacking(check, subject, results)
        if lacking:
            listed.append(
                CheckResult(id=check.name, label=check.label, status="not-run", message=f"It needs {lacking}.")
            )
            continue
        if check.of_attacks and subject.by_proof:
            answer = does_not_apply("The proof holds whatever the attacks see.")
        else:
            answer = check.run(subject, results)
        answer = replace(answer, findings=[_with_waiver(finding, waivers) for finding in answer.findings])
        findings += answer.findings
        listed.append(result_of(check, answer))
    findings += list(_idle_waivers(waivers, findings))
    return listed, sorted(findings, key=_rank)


def result_of(check: Check, answer: Answer) -> CheckResult:
    result = partial(CheckResult, id=check.name, label=check.label)
    blocking = [finding for finding in answer.findings if finding.blocks_pass]
    if not answer.ran:
        return result(status="not-run", message=answer.message)
    if not blocking:
        return result(status="ok" if answer.applies else "not-applicable", message=answer.message)
    standing = [finding for finding in blocking if not finding.waiver]
    message = " ".join(finding.message for finding in standing or blocking)
    if any(finding.severity == "high" for finding in standing):
        return result(status="failed", message=message)
    return result(status="blocked" if standing else "waived", message=message)


def _lacking(check: Check, subject: Subject, results: Measured | None) -> str | None:
    """The flag without which it can't run."""
    lacks_attacks = check.of_attacks and not (isinstance(results, Results) or subject.by_proof)
    if results is None:
        return "--members" if lacks_attacks or check.needs_records else None
    return "--non-members" if lacks_attacks else None


def _with_waiver(finding: Finding, waivers: Sequence[Waiver]) -> Finding:
    waiver = next((waiver for waiver in waivers if waiver.covers(finding.id, finding.files)), None)
    return finding.model_copy(update={"waiver": waiver})


def _idle_waivers(waivers: Sequence[Waiver], findings: Sequence[Finding]) -> Iterator[Finding]:
    for waiver in waivers:
        if any(finding.waiver == waiver for finding in findings):
            continue
        misses_its_finding = any(finding.id == waiver.finding and not finding.waiver for finding in findings)
        if waiver.expired:
            yield note("waiver-not-applied", f"The waiver for {waiver.finding} expired.", "Renew it.")
        elif waiver.finding not in WAIVABLE or misses_its_finding:
            remedy = f'Name the files, as in files = ["notes.txt"]. These can be waived: {", ".join(WAIVABLE)}.'
            yield note("waiver-not-applied", f"The waiver for {waiver.finding} covers nothing.", remedy)


def _rank(finding: Finding) -> tuple[int, bool]:
    """People on both sides come first, since other doubts follow from that."""
    return ("high", "medium", "low").index(finding.severity), finding.id != "people-in-both"
