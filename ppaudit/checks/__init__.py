"""The conditions of a pass: one file each, with a `CHECK`, found by listing this folder."""

from ppaudit.api.check import Answer, Check, Measured, Results, does_not_apply, note
from ppaudit.api.subject import Subject
from ppaudit.formats.policy import WAIVABLE
from ppaudit.formats.report import CheckResult, Finding
from ppaudit.runtime.plugins import listed_in


def all_checks() -> list[Check]:
    return listed_in(__name__, Check)


def run_checks(subject: Subject, results: Measured | None) -> tuple[list[CheckResult], list[Finding]]:
    """Only what is in the folder can be waived. A doubt about the audit itself can't, or a pass would mean nothing."""
    waivers, listed, findings = subject.options.waivers, [], []
    for check in all_checks():
        unattacked = check.of_attacks and not (isinstance(results, Results) or subject.by_proof)
        if unattacked or (results is None and check.needs_records):
            lacking = "--members" if results is None else "--non-members"
            listed.append(CheckResult(id=check.name, status="not-run", message=f"It needs {lacking}."))
            continue
        needless = check.of_attacks and subject.by_proof
        answer = (
            does_not_apply("The proof holds whatever the attacks see.") if needless else check.run(subject, results)
        )
        for finding in answer.findings:
            waiver = next((w for w in waivers if w.covers(finding.id, finding.files)), None)
            findings.append(finding.model_copy(update={"waiver": waiver}))
        listed.append(_result(check, answer, findings[len(findings) - len(answer.findings) :]))
    for waiver in (waiver for waiver in waivers if all(finding.waiver != waiver for finding in findings)):
        if waiver.expired:
            findings.append(note("waiver-not-applied", f"The waiver for {waiver.finding} expired.", "Renew it."))
        elif waiver.finding not in WAIVABLE or any(f.id == waiver.finding and not f.waiver for f in findings):
            remedy = f'Name the files, as in files = ["notes.txt"]. These can be waived: {", ".join(WAIVABLE)}.'
            findings.append(note("waiver-not-applied", f"The waiver for {waiver.finding} covers nothing.", remedy))
    return listed, sorted(findings, key=_rank)


def _rank(finding: Finding) -> tuple[int, bool]:
    """People on both sides come first, since other doubts follow from that."""
    return ("high", "medium", "low").index(finding.severity), finding.id != "people-in-both"


def _result(check: Check, answer: Answer, findings: list[Finding]) -> CheckResult:
    blocking = [finding for finding in findings if finding.blocks_pass]
    if not blocking:
        return CheckResult(id=check.name, status="ok" if answer.applies else "not-applicable", message=answer.message)
    standing = [finding for finding in blocking if not finding.waiver]
    failed, message = any(f.severity == "high" for f in standing), " ".join(f.message for f in standing or blocking)
    status = "failed" if failed else "blocked" if standing else "waived"
    return CheckResult(id=check.name, status=status, message=message)
