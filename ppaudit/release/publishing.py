"""The report that may go with a guarantee. It follows from the noisy release, the policy and the verdict alone.

An audit reads the records without noise, so none of its counts or figures is covered by the guarantee. What is kept
is listed here, so that a new field of the report stays confidential until it is added.
"""

from ppaudit.formats.guarantee import RECORD
from ppaudit.formats.report import Bound, CheckResult, CheckStatus, Privacy, Proof, Report, Verdict
from ppaudit.reports.reasons import decided

_OF_THE_RELEASE = ("name", "task", "base", "base_origin", "base_digest", "files")
_OF_THE_POLICY = ("access", "basis", "limits", "release", "run", "provisional", "has_loose_guarantee")
_OF_PUBLIC_FACTS = ("base", "epsilon", "folder", "manifest", "proof", "public-base")  # checks, when they say ok
_DETAILS = "The confidential report has the details."
_OUTCOMES: dict[Verdict, tuple[CheckStatus, str]] = {
    "pass": ("ok", "Nothing that was measured on the records stands against a release."),
    "inconclusive": ("blocked", "The audit left a point open."),
    "fail": ("failed", "The audit found a fault."),
}


def has_two_reports(report: Report) -> bool:
    has_a_guarantee = report.basis == "proof" or report.has_loose_guarantee
    return has_a_guarantee and report.confidential and not report.run.input_digests


def publishable(report: Report) -> Report:
    """A report of a scan by attacks, or one that may be handed over already, is returned as it is."""
    if not has_two_reports(report):
        return report
    status, message = _OUTCOMES[report.verdict]
    label = "No confidential test stands against it"
    measured = CheckResult(id="measurements", label=label, status=status, message=f"{message} {_DETAILS}")
    public = Report(
        **{name: getattr(report, name) for name in (*_OF_THE_RELEASE, *_OF_THE_POLICY)},
        verdict=report.verdict,
        headline="",
        reasons=[],
        next_steps=[],
        withheld=True,
        checks=[*(_check(check) for check in report.checks if check.id != "utility"), measured],
        findings=[finding for finding in report.findings if finding.waiver],
        privacy=report.privacy and _claim(report.privacy),
        proof=report.proof and _proof(report.proof, report),
    )
    return decided(public)


def _check(check: CheckResult) -> CheckResult:
    is_public = check.status == "ok" and check.id in _OF_PUBLIC_FACTS
    return check if is_public else check.model_copy(update={"message": _DETAILS})


def _claim(privacy: Privacy) -> Privacy:
    stated = privacy.model_dump(include={"claimed_epsilon", "recomputed_epsilon", "delta", "unit"})
    return Privacy(**stated, lower_bound=0.0, lower_bound_from="nothing")


def _proof(proof: Proof, report: Report) -> Proof:
    """A guarantee for records bounds a person by the most records that anyone has, which the limits don't reveal."""
    if proof.person is None or proof.unit != RECORD:
        return proof
    limits = report.limits.person or report.limits
    return proof.model_copy(update={"person": Bound(auc=limits.auc, tpr=limits.tpr, mu=None, roc=[])})
