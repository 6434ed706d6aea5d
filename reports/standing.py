"""What a report's figures amount to, so that every rendering says the same."""

from ppaudit.formats.report import Proof, Report


def is_over(report: Report) -> bool:
    groups = (group for part in report.breakdowns for group in part.groups)
    judged = (*report.attacks, *(report.people.attacks if report.people else ()), *groups, *report.threats)
    return any(each.status == "over" for each in judged)


def standing_proof(report: Report) -> Proof | None:
    """A guarantee is only a claim until it is checked against these weights, and once anything belies it."""
    statuses = {check.id: check.status for check in report.checks}
    checked = statuses.get("proof") == "ok" == statuses.get("epsilon")
    bound = all(statuses.get(name) in ("ok", "not-applicable", "waived") for name in ("base", "manifest"))
    bound &= statuses.get("public-base") != "blocked" != statuses.get("people")
    bound &= statuses.get("measurements") != "failed"
    return report.proof if report.basis == "proof" and checked and bound and not is_over(report) else None


def counts_releases(report: Report) -> bool:
    """Whether the limits are shown to hold together with the earlier models in the ledger."""
    return any(check.id == "releases" and check.status == "ok" for check in report.checks)
