"""An audit can refute a claim of differential privacy."""

from collections.abc import Iterator

from ppaudit.api.check import Answer, Check, Measured, does_not_apply, failure
from ppaudit.api.subject import Subject

_TOLERANCE = 1.02  # accountants' grids differ by a little
_REMEDY = "Look for a fault in the clipping, noise or accounting, or for people with several records, and train again."


def _over_the_curve(subject: Subject, results: Measured) -> Iterator[str]:
    proof = subject.origin.proof
    if proof is None or results.privacy is None:
        return
    shown = results.privacy.mu_lower_bound
    if shown and proof.mu is not None and shown > proof.mu:
        yield f"the canaries show μ of at least {shown:.2f}, where its noise allows {proof.mu:.2f}"
    # The sets may differ by too little for a control to call it a shift, and still by more than a tight curve allows.
    slack = max((control.auc.high - 0.5 for control in results.controls), default=0)
    bound = proof.person or proof
    for attack in (attack for attack in results.attacks if attack.status != "not-judged" and not attack.adjusted):
        low = attack.corrected
        if low and max(low.auc - bound.auc, (low.tpr or 0) - bound.tpr) > max(slack, 0):
            yield f"the attack {attack.name} does better than its noise allows"


def run(subject: Subject, results: Measured) -> Answer:
    privacy = results.privacy
    findings = []
    if privacy is None or privacy.claimed_epsilon is None:
        return does_not_apply("The model claims no differential privacy.")
    claimed = privacy.claimed_epsilon
    recomputed = float("inf") if privacy.recomputed_epsilon is None else privacy.recomputed_epsilon
    claim = f"The claim is ε = {claimed:g}, but"
    if recomputed > claimed * _TOLERANCE + 1e-3:
        message = f"{claim} its own noise, sampling rate and steps give {recomputed:.3g}."
        findings.append(failure("epsilon-misstated", message, _REMEDY))
    shown = f"the audit ({privacy.lower_bound_from}) shows at least {privacy.lower_bound:.2f}"
    how = shown if privacy.lower_bound > claimed else next(_over_the_curve(subject, results), None)
    if how:
        findings.append(failure("epsilon-exceeded", f"{claim} {how}.", _REMEDY))
    return Answer(f"Neither the accountant nor an attack refutes ε = {claimed:g}.", findings)


CHECK = Check(
    "epsilon",
    "No test disproves its guarantee",
    "A claimed ε follows from its own figures, and no attack exceeds it.",
    run,
)
