"""The one place where a verdict is decided.

Any failure makes it a fail. Otherwise any doubt makes it inconclusive. Only with neither does it pass, so every
condition of a pass stands here as the doubt that its absence raises.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ppaudit.formats.policy import Kind
from ppaudit.formats.report import ESTIMATE, AttackResult, CheckResult, Finding, Report, Threat, Verdict
from ppaudit.verdict.limits import attack_is_over, attack_is_under, estimate_is_over, is_under, threat_is_under
from ppaudit.verdict.required import could_be_tried, has_withheld_attacks, was_tested
from ppaudit.verdict.standing import CLEARED, check_status

# No report passes without these. Checks that came later stay out of the set, so that older reports still verify.
REQUIRED_CHECKS = {
    "base",
    "controls",
    "coverage",
    "effort",
    "epsilon",
    "folder",
    "length",
    "manifest",
    "members",
    "references",
    "tokenizer",
    "weights",
}


class Cause(Enum):
    """What stands against a pass. Each comment names the field of the `Ground` that has the particulars."""

    # Failures.
    ATTACKS_OVER = auto()  # attacks
    PEOPLE_OVER = auto()  # attacks, on each person's pooled records
    SUBGROUPS_OVER = auto()  # names
    THREAT_OVER = auto()  # threat
    CHECK_FAILED = auto()  # check
    # A failure where its severity is high, and a doubt where it blocks a pass.
    FINDING = auto()  # finding
    # Doubts.
    NO_RECORDS = auto()
    ONLY_AN_ESTIMATE = auto()
    CHECKS_NOT_OK = auto()  # names
    ATTACKS_UNSETTLED = auto()  # attacks
    PEOPLE_UNSETTLED = auto()
    SUBGROUPS_UNSETTLED = auto()  # count
    THREAT_SEEMS_OVER = auto()  # threat
    THREAT_LIMIT_UNSHOWN = auto()  # names, of one threat
    KIND_UNTESTED = auto()  # kind
    PROOF_OVER_LIMITS = auto()
    CONFIDENTIAL_DOUBT = auto()  # the report that may be handed over doesn't say which


@dataclass(frozen=True)
class Ground:
    """One reason against a pass, as the parts of the report that show it."""

    cause: Cause
    attacks: Sequence[AttackResult] = ()
    names: Sequence[str] = ()
    count: int = 0
    threat: Threat | None = None
    finding: Finding | None = None
    check: CheckResult | None = None
    kind: Kind | None = None


@dataclass(frozen=True)
class Judgement:
    failures: Sequence[Ground]
    doubts: Sequence[Ground]

    @property
    def verdict(self) -> Verdict:
        if self.failures:
            return "fail"
        return "inconclusive" if self.doubts else "pass"

    def doubts_for(self, *causes: Cause) -> bool:
        return any(doubt.cause in causes for doubt in self.doubts)


def judge(report: Report) -> Judgement:
    """The report's own `verdict`, and its words, play no part."""
    return Judgement(list(_failures(report)), list(_doubts(report)))


def _open_findings(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.waiver]


def _failures(report: Report) -> Iterator[Ground]:
    limits = report.limits
    over = [attack for attack in report.attacks if attack_is_over(attack, limits)]
    if over:
        yield Ground(Cause.ATTACKS_OVER, attacks=over)

    by_person = report.people.attacks if report.people else []
    over = [attack for attack in by_person if attack_is_over(attack, limits.person or limits)]
    if over or (report.people and report.people.verdict == "fail"):
        yield Ground(Cause.PEOPLE_OVER, attacks=over)

    groups = [group.name for part in report.breakdowns for group in part.groups if group.status == "over"]
    if groups:
        yield Ground(Cause.SUBGROUPS_OVER, names=groups)

    for threat in report.threats:
        if threat.status == "over":
            yield Ground(Cause.THREAT_OVER, threat=threat)

    grave = [finding for finding in _open_findings(report) if finding.severity == "high"]
    for finding in grave:
        yield Ground(Cause.FINDING, finding=finding)

    # A failed check always fails the model. Its high finding says the same, so it is listed only where there is none.
    if not grave:
        for check in reversed(report.checks):  # so that the public copy's "measurements" comes first
            if check.status == "failed":
                yield Ground(Cause.CHECK_FAILED, check=check)


def _doubts(report: Report) -> Iterator[Ground]:
    blocking = [finding for finding in _open_findings(report) if finding.blocks_pass]
    for finding in blocking:
        yield Ground(Cause.FINDING, finding=finding)
    # It rules a pass out already. `is_blocked` only keeps the doubts that follow from it off the list of reasons.
    is_blocked = bool(blocking)
    if report.basis == "proof":
        yield from _doubts_of_a_proof(report, is_blocked)
    elif has_withheld_attacks(report):
        if _checks_not_cleared(report) or check_status(report, "measurements") != "ok":
            yield Ground(Cause.CONFIDENTIAL_DOUBT)
    elif report.data is None and report.threats_named([ESTIMATE]):
        yield Ground(Cause.ONLY_AN_ESTIMATE)
    elif report.data is None or not report.attacks:
        yield Ground(Cause.NO_RECORDS)
    else:
        yield from _doubts_of_attacks(report, is_blocked)


def _checks_not_cleared(report: Report) -> set[str]:
    """Silence is not ok: a required check that the report lacks is among them."""
    absent = REQUIRED_CHECKS - {check.id for check in report.checks}
    return absent | {check.id for check in report.checks if check.status not in CLEARED}


def _is_from_before_checks(report: Report) -> bool:
    """The earliest stored reports have neither checks nor corrected bounds."""
    is_of_release_0_1 = report.run.versions.get("ppaudit", "").startswith("0.1.")
    return is_of_release_0_1 and not report.checks and not any(attack.corrected for attack in report.attacks)


def _doubts_of_a_proof(report: Report, is_blocked: bool) -> Iterator[Ground]:
    """A proof bounds every attack, so one that is merely unsettled raises no doubt."""
    not_ok = _checks_not_cleared(report)
    not_ok |= {name for name in ("proof", "epsilon") if check_status(report, name) != "ok"}
    if report.provisional:  # its references are still training
        not_ok.add("references")
    is_public_copy = report.withheld
    if is_public_copy and check_status(report, "measurements") not in CLEARED:
        yield Ground(Cause.CONFIDENTIAL_DOUBT)
    elif not_ok and not is_blocked:
        yield Ground(Cause.CHECKS_NOT_OK, names=sorted(not_ok))
    if report.proof is None or not report.proof.within(report.limits):
        yield Ground(Cause.PROOF_OVER_LIMITS)
    if not is_public_copy:  # there, the check "measurements" answers for these
        yield from _unmet_requirements(report)


def _doubts_of_attacks(report: Report, is_blocked: bool) -> Iterator[Ground]:
    limits = report.limits
    not_ok = set() if _is_from_before_checks(report) else _checks_not_cleared(report)
    if report.provisional or report.references is None:
        not_ok.add("references")
    if limits.person and report.people is None:
        not_ok.add("people")
    if not_ok and not is_blocked:
        yield Ground(Cause.CHECKS_NOT_OK, names=sorted(not_ok))

    unsettled = [attack for attack in report.attacks if not attack_is_under(attack, limits)]
    if is_blocked:
        unsettled = [attack for attack in unsettled if attack.status != "not-judged"]
    if unsettled:
        yield Ground(Cause.ATTACKS_UNSETTLED, attacks=unsettled)

    # Without limits of their own for people, the check "people" raises this doubt.
    if limits.person and report.people:
        hold = all(is_under(attack, limits.person) for attack in report.people.attacks)
        if report.people.verdict != "pass" or not hold:
            yield Ground(Cause.PEOPLE_UNSETTLED)

    unshown = _subgroups_not_shown_under(report)
    if unshown:
        yield Ground(Cause.SUBGROUPS_UNSETTLED, count=unshown)

    # A threat with a default limit only has to look harmless. One that the policy names must be shown to be.
    for threat in report.threats:
        if estimate_is_over(threat):
            yield Ground(Cause.THREAT_SEEMS_OVER, threat=threat)
    yield from _unmet_requirements(report)


def _subgroups_not_shown_under(report: Report) -> int:
    limits = report.limits.subgroup
    if limits is None:
        return 0
    slices = next((part for part in report.breakdowns if part.by == "slice"), None)
    if slices is None:  # all records are then one subgroup that wasn't judged
        return 1
    under = [group for group in slices.groups if group.status == "under" and is_under(group, limits)]
    return slices.left_out + len(slices.groups) - len(under)


def _unmet_requirements(report: Report) -> Iterator[Ground]:
    """Of the policy's limits on named threats, and of the kinds of attack that it wants tested."""
    for name, limit in report.limits.threats.items():
        threats = report.threats_named([name])
        if not (threats and all(threat_is_under(threat, limit) for threat in threats)):
            yield Ground(Cause.THREAT_LIMIT_UNSHOWN, names=[name])
    for kind in report.limits.require:
        if could_be_tried(report, kind) and not was_tested(report, kind):
            yield Ground(Cause.KIND_UNTESTED, kind=kind)
    for test in report.limits.required_tests(report.access):
        for threat in report.threats_named(test.held):
            if threat.name not in report.limits.threats and not threat_is_under(threat, report.limits.tpr):
                yield Ground(Cause.THREAT_LIMIT_UNSHOWN, names=[threat.name])
