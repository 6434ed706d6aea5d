"""The first tick of a report: whether the risk is within the limits, whatever the checks say."""

from ppaudit.formats.report import Report
from ppaudit.verdict.judgement import Cause, judge
from ppaudit.verdict.required import has_withheld_attacks
from ppaudit.verdict.standing import check_status, exceeds_a_limit, standing_proof

_OF_LIMITS = (Cause.PEOPLE_UNSETTLED, Cause.SUBGROUPS_UNSETTLED, Cause.THREAT_SEEMS_OVER, Cause.THREAT_LIMIT_UNSHOWN)


def has_open_attack(report: Report) -> bool:
    """Whether some attack isn't shown to be under the limits, with no proof to make up for that."""
    return not standing_proof(report) and any(attack.status != "under" for attack in report.attacks)


def status_of_limits(report: Report) -> str:
    """As a check's status, since the first screen lists it as one."""
    if exceeds_a_limit(report):
        return "failed"
    if has_withheld_attacks(report):
        return "ok" if report.verdict == "pass" else "blocked"
    if not (report.attacks or standing_proof(report)):
        return "not-run"
    is_open = has_open_attack(report) or judge(report).doubts_for(*_OF_LIMITS)
    is_open_for_people = any(finding.id == "people-unsettled" for finding in report.findings)
    return "blocked" if is_open or is_open_for_people or check_status(report, "releases") == "blocked" else "ok"
