"""Which kinds of attack an audit tested. A policy may require some of them for a pass."""

from ppaudit.formats.policy import KIND_TESTS, Kind
from ppaudit.formats.report import CheckResult, Report
from ppaudit.verdict.standing import standing_proof

WRITERS = ("causal-lm", "preference", "masked-lm", "seq2seq")  # the kinds of model that write text


def was_tested(report: Report, kind: Kind) -> bool:
    if kind == "membership-inference":
        return bool(standing_proof(report) or report.attack(report.strongest) or has_withheld_attacks(report))
    if kind == "exfiltration" and report.access == "weights":
        return bool(searches_of_files(report))
    if kind == "reconstruction" and report.access == "api":  # what is read back from answers is no such test
        return bool(report.threats_named(["reconstruction"]))
    test = KIND_TESTS[kind]
    was_asked = kind in report.limits.require or test.threat in report.run.options.get("threats", ())
    # A public copy holds no result. Its check "measurements" answers for them.
    is_public_copy = (report.withheld and report.basis == "proof") or has_withheld_attacks(report)
    return bool(report.threats_named(test.results)) or (is_public_copy and was_asked)


def has_withheld_attacks(report: Report) -> bool:
    return report.withheld and report.has_loose_guarantee


def could_be_tried(report: Report, kind: Kind) -> bool:
    """By the recipient, with this kind of model and what they get of it."""
    if kind == "regurgitation":
        return report.task in WRITERS
    if kind == "reconstruction":
        return report.access == "weights"
    return True


def searches_of_files(report: Report) -> list[CheckResult]:
    """A recipient of the weights has no need to copy the model, so the shipped files are searched for records."""
    if "members" not in report.run.options:
        return []
    of_files = [check for check in report.checks if check.id in ("folder", "tokenizer")]
    return [check for check in of_files if check.status not in ("not-applicable", "not-run")]
