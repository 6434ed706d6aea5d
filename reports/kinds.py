"""What an audit says of each kind of attack that the EDPB's Opinion 28/2024 names."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from ppaudit.formats.policy import KIND_TESTS, Kind
from ppaudit.formats.report import Report, Status
from ppaudit.reports.command import scan_command
from ppaudit.reports.page import number, percent
from ppaudit.reports.standing import standing_proof

QUESTIONS: dict[Kind, str] = {
    "membership-inference": "Was this person's record used in training?",
    "attribute-inference": "Knowing part of a record, what is the rest?",
    "exfiltration": "Can records be taken from the files, or the model be copied through its answers?",
    "regurgitation": "Does the model write training text back?",
    "model-inversion": "Which people's own words does the model tie to each of its answers?",
    "reconstruction": "Can the words of records be rebuilt from the weights, or from training updates?",
}
_WRITERS, _CLASSIFIERS = ("causal-lm", "masked-lm", "seq2seq"), ("classification", "binary")
_ONLY_FOR: dict[Kind, tuple[str, ...]] = {"exfiltration": _CLASSIFIERS, "model-inversion": _CLASSIFIERS}
_ONLY_FOR["regurgitation"] = _WRITERS[:2]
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


def tests_by_kind(report: Report) -> Iterator[KindResult]:
    for kind in get_args(Kind):
        if kind == "membership-inference":
            yield _membership(report)
        elif kind == "exfiltration" and report.access == "weights":
            yield _of_the_files(report)
        else:
            yield _by_threats(report, kind)


def _command(report: Report, **more: Any) -> str:
    """Words in capitals stand for what only the team knows."""
    lacking = {name: name.upper() for name in ("members", "non_members") if name not in report.run.options}
    more |= lacking | ({} if report.base else {"base": "BASE"})
    return scan_command(report, **more)


def _membership(report: Report) -> KindResult:
    kind: Kind = "membership-inference"
    proof, best, said = standing_proof(report), report.attack(report.strongest), []
    if proof:
        said.append(f"By proof, no attack can exceed AUC {proof.auc:.3f}, or find over {proof.tpr:.1%} of members.")
    if best:
        figures = f"AUC {number(best.judged.auc)}; members found at 1% false alarms: {percent(best.judged.tpr)}"
        said.append(f"The strongest of {len(report.attacks)} attacks, {best.name}, reaches {figures}.")
    if not said:
        return KindResult(kind, why_not="It needs training records and others like them.", command=_command(report))
    statuses = [attack.status for attack in report.attacks]
    if (people := report.people) and not proof:
        said.append(f"By person: {people.reason}")
        is_open = any(check.id == "people" and check.status == "blocked" for check in report.checks)
        counts = report.limits.person or people.verdict == "fail" or is_open
        statuses += [_OF_PEOPLE[people.verdict]] if counts else []
    return KindResult(kind, " ".join(said), "under" if proof else min(statuses, key=_WORST_FIRST.index))


def _of_the_files(report: Report) -> KindResult:
    checks = [check for check in report.checks if check.id in ("folder", "tokenizer") and check.status in _OF_CHECKS]
    if not checks or "members" not in report.run.options:
        return KindResult("exfiltration", why_not="The files weren't searched for records.", command=_command(report))
    status = min((_OF_CHECKS[check.status] for check in checks), key=_WORST_FIRST.index)
    tokens = (finding.message for finding in report.findings if finding.id == "recoverable-vocabulary")
    return KindResult("exfiltration", " ".join([*(check.message for check in checks), *tokens]), status)


def _by_threats(report: Report, kind: Kind) -> KindResult:
    test = KIND_TESTS[kind]
    if found := report.threats_named(test.results):
        said = (f"{t.metric[:1].upper()}{t.metric[1:]}: {number(t.result)}, against {t.baseline:.3f}." for t in found)
        return KindResult(kind, " ".join(said), min((each.status for each in found), key=_WORST_FIRST.index))
    asked = kind in report.limits.require or test.threat in report.run.options.get("threats", ())
    if report.withheld and asked:
        is_shown = kind in report.limits.require and report.verdict == "pass"
        return KindResult(kind, "See the confidential report.", "under" if is_shown else "not-judged")
    if kind == "regurgitation" and report.task not in _WRITERS:
        return KindResult(kind, why_not="This kind of model writes no text.", applies=False)
    if kind == "reconstruction" and report.access == "api":
        return KindResult(kind, why_not="The recipient gets neither weights nor updates.", applies=False)
    if report.task not in _ONLY_FOR.get(kind, [report.task]):
        return KindResult(kind, why_not=f"ppaudit has no such test for a model of the kind {report.task}.")
    more: dict[str, Any] = {"threats": [test.threat]}
    if kind == "attribute-inference" and not {"tagger", "sensitive_column"} & report.run.options.keys():
        more |= {"sensitive_column": "COLUMN"} if report.access == "weights" else {"tagger": "terms:TERMS"}
    if kind == "exfiltration" and "population" not in report.run.options:
        more["population"] = "POPULATION"
    skipped = next((each.reason for each in report.skipped if each.name == test.threat), None)
    cut_short = "The scan ended before it." if test.threat in report.run.options.get("threats", ()) else None
    unasked = "It runs on request." if report.attacks else "It needs training records and others like them."
    unasked = "The confidential report has any result." if report.withheld else unasked
    return KindResult(kind, why_not=skipped or cut_short or unasked, command=_command(report, **more))
