"""Whether a report's proof counts. Until it is checked against these weights, a guarantee is only a claim."""

from ppaudit.formats.report import Proof, Report

CLEARED = ("ok", "not-applicable", "waived")  # the statuses of a check that don't stand in the way of a pass


def check_status(report: Report, name: str) -> str | None:
    """None where the report is from before there was such a check."""
    return next((check.status for check in report.checks if check.id == name), None)


def exceeds_a_limit(report: Report, *, leaks_only: bool = False) -> bool:
    """Whether any attack is shown to be over a limit, on records, people or a subgroup."""
    statuses = [attack.status for attack in report.attacks]
    if report.people:
        statuses += [attack.status for attack in report.people.attacks]
    statuses += [group.status for part in report.breakdowns for group in part.groups]
    statuses += [threat.status for threat in report.threats if threat.shows_leak or not leaks_only]
    return "over" in statuses


def standing_proof(report: Report) -> Proof | None:
    """The report's proof, if it is of these weights and nothing refutes it. A pass also needs it within the limits."""
    is_checked = all(check_status(report, name) == "ok" for name in ("proof", "epsilon"))
    is_of_these_weights = all(check_status(report, name) in CLEARED for name in ("base", "manifest"))
    leaves_a_gap = any(check_status(report, name) == "blocked" for name in ("public-base", "people"))
    # A public copy has one check, "measurements", in place of all its figures.
    is_refuted = exceeds_a_limit(report) or check_status(report, "measurements") == "failed"
    if report.basis == "proof" and is_checked and is_of_these_weights and not leaves_a_gap and not is_refuted:
        return report.proof
    return None


def counts_releases(report: Report) -> bool:
    """Whether the limits are shown to hold together with the earlier models in the ledger."""
    return check_status(report, "releases") == "ok"
