"""What an audit says of each kind of attack that the EDPB's Opinion 28/2024 names."""

from typing import Any, NamedTuple, get_args

from ppaudit.formats.policy import KIND_TESTS, Kind
from ppaudit.formats.report import READ_BACK, Report, Status
from ppaudit.reports.command import scan_command
from ppaudit.reports.page import number, percent
from ppaudit.verdict.required import could_be_tried, has_withheld_attacks, searches_of_files, was_tested
from ppaudit.verdict.standing import check_status, standing_proof

QUESTIONS: dict[Kind, str] = {
    "membership-inference": "Was this person's record used in training?",
    "attribute-inference": "Knowing part of a record, what is the rest?",
    "exfiltration": "Can records be taken from the files, or the model be copied through its answers?",
    "regurgitation": "Does the model write training text back?",
    "model-inversion": "Can people's names, or other words of their own, be got out of the model?",
    "reconstruction": "Can the words of records be rebuilt from the weights, or from training updates?",
}
_ONLY_FOR: dict[Kind, tuple[str, ...]] = {
    "exfiltration": ("classification", "binary"),
    "model-inversion": ("classification", "binary"),
    "regurgitation": ("causal-lm", "masked-lm"),
}
_WHY_IMPOSSIBLE: dict[Kind, str] = {
    "regurgitation": "This kind of model writes no text.",
    "reconstruction": "The recipient gets neither weights nor updates.",
}
_WORST_FIRST: tuple[Status, ...] = ("over", "unsettled", "under", "not-judged")
_OF_PEOPLE: dict[str, Status] = {"fail": "over", "inconclusive": "unsettled", "pass": "under"}
_OF_CHECKS: dict[str, Status] = {"failed": "over", "blocked": "unsettled", "waived": "not-judged", "ok": "under"}


class KindResult(NamedTuple):
    kind: Kind
    result: str = ""  # empty where it wasn't tested
    status: Status = "not-judged"
    why_not: str = ""
    command: str = ""  # that tests it, where one does
    applies: bool = True  # False where the recipient couldn't even try

    @property
    def title(self) -> str:
        return self.kind.replace("-", " ")


def tests_by_kind(report: Report) -> list[KindResult]:
    return [result_of_kind(report, kind) for kind in get_args(Kind)]


def result_of_kind(report: Report, kind: Kind) -> KindResult:
    if kind == "membership-inference":
        return _membership(report)
    if kind == "exfiltration" and report.access == "weights":
        return _of_the_files(report)
    if was_tested(report, kind):
        return _by_threats(report, kind)
    return _untested(report, kind)


def _command(report: Report, **more: Any) -> str:
    """Words in capitals stand for what only the team knows."""
    lacking = {name: name.upper() for name in ("members", "non_members") if name not in report.run.options}
    more |= lacking | ({} if report.base else {"base": "BASE"})
    return scan_command(report, **more)


def _membership(report: Report) -> KindResult:
    kind: Kind = "membership-inference"
    proof = standing_proof(report)
    best = report.attack(report.strongest)
    said = []
    if proof:
        said.append(f"By proof, no attack can exceed AUC {proof.auc:.3f}, or find over {proof.tpr:.1%} of members.")
    if best:
        figures = f"AUC {number(best.judged.auc)}; members found at 1% false alarms: {percent(best.judged.tpr)}"
        said.append(f"The strongest of {len(report.attacks)} attacks, {best.name}, reaches {figures}.")
    if has_withheld_attacks(report):
        status: Status = "under" if report.verdict == "pass" else "unsettled"
        return KindResult(kind, "The confidential report has the attacks' figures.", status)
    if not said:
        return KindResult(kind, why_not="It needs training records and others like them.", command=_command(report))
    statuses = [attack.status for attack in report.attacks]
    people = report.people
    if people and not proof:
        said.append(f"By person: {people.reason}")
        is_open = check_status(report, "people") == "blocked"
        counts = report.limits.person or people.verdict == "fail" or is_open
        if counts:
            statuses.append(_OF_PEOPLE[people.verdict])
    return KindResult(kind, " ".join(said), "under" if proof else min(statuses, key=_WORST_FIRST.index))


def _of_the_files(report: Report) -> KindResult:
    checks = searches_of_files(report)
    if not checks:
        return KindResult("exfiltration", why_not="The files weren't searched for records.", command=_command(report))
    status = min((_OF_CHECKS[check.status] for check in checks), key=_WORST_FIRST.index)
    tokens = (finding.message for finding in report.findings if finding.id == "recoverable-vocabulary")
    return KindResult("exfiltration", " ".join([*(check.message for check in checks), *tokens]), status)


def _by_threats(report: Report, kind: Kind) -> KindResult:
    threats = report.threats_named(KIND_TESTS[kind].results)
    if not threats:
        is_shown = kind in report.limits.require and report.verdict == "pass"
        return KindResult(kind, "See the confidential report.", "under" if is_shown else "not-judged")
    sentences = []
    for threat in threats:
        metric = threat.metric[:1].upper() + threat.metric[1:]
        sentences.append(f"{metric}: {number(threat.result)}, against {threat.baseline:.3f}.")
    return KindResult(kind, " ".join(sentences), min((threat.status for threat in threats), key=_WORST_FIRST.index))


def _untested(report: Report, kind: Kind) -> KindResult:
    if not could_be_tried(report, kind):
        return KindResult(kind, why_not=_WHY_IMPOSSIBLE[kind], applies=False)
    if kind == "model-inversion" and report.task in ("causal-lm", "preference"):
        return KindResult(kind, why_not=_why_not_run(report, READ_BACK), command=_command(report, threats=[READ_BACK]))
    if report.task not in _ONLY_FOR.get(kind, [report.task]):
        return KindResult(kind, why_not=f"ppaudit has no such test for a model of the kind {report.task}.")
    threat = KIND_TESTS[kind].threat
    more: dict[str, Any] = {"threats": [threat]}
    if kind == "attribute-inference" and not {"tagger", "sensitive_column"} & report.run.options.keys():
        more |= {"sensitive_column": "COLUMN"} if report.access == "weights" else {"tagger": "terms:TERMS"}
    if kind == "exfiltration" and "population" not in report.run.options:
        more["population"] = "POPULATION"
    return KindResult(kind, why_not=_why_not_run(report, threat), command=_command(report, **more))


def _why_not_run(report: Report, threat: str) -> str:
    for skipped in report.skipped:
        if skipped.name == threat:
            return skipped.reason
    if threat in report.run.options.get("threats", ()):
        return "The scan ended before it."
    if report.withheld:
        return "The confidential report has any result."
    return "It runs on request." if report.attacks else "It needs training records and others like them."
