"""An audit can refute a claim of differential privacy."""

from ppaudit.api.check import Answer, Check, Results, does_not_apply, failure, ok_unless
from ppaudit.api.subject import Subject

_TOLERANCE = 1.02  # accountants' grids differ by a little
_REMEDY = "Look for a fault in the clipping, noise or accounting, or for repeated records, and train again."


def run(subject: Subject, results: Results) -> Answer:
    privacy, faults = results.privacy, {}
    if privacy is None or (claimed := privacy.claimed_epsilon) is None:
        return does_not_apply("The model claims no differential privacy.")
    recomputed = float("inf") if privacy.recomputed_epsilon is None else privacy.recomputed_epsilon
    if recomputed > claimed * _TOLERANCE:
        faults["epsilon-misstated"] = f"its own noise, sampling rate and steps give {recomputed:.3g}"
    if privacy.lower_bound > claimed:
        faults["epsilon-exceeded"] = f"the audit ({privacy.lower_bound_from}) shows at least {privacy.lower_bound:.2f}"
    findings = [failure(name, f"The claim is ε = {claimed:g}, but {why}.", _REMEDY) for name, why in faults.items()]
    return ok_unless(findings, f"Neither the accountant nor an attack refutes ε = {claimed:g}.")


CHECK = Check("epsilon", "A claimed ε follows from its own figures, and no attack exceeds it.", run)
