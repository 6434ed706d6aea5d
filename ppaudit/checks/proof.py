"""A guarantee bounds every attack, future ones too. Where its curve is within the limits, no attack needs to."""

from collections.abc import Iterator

from ppaudit.api.check import Answer, Check, Measured, blocker, does_not_apply, failure
from ppaudit.api.subject import Subject
from ppaudit.formats.report import Finding

_AGAIN = "Train it again with `ppaudit protect`, and ship that folder as it is."


def _objections(subject: Subject, results: Measured) -> Iterator[Finding]:
    if subject.provider and subject.model.lineage:
        how = subject.provider.belied_by(subject.model, subject.public_examples)
        if how:
            yield blocker("manifest-belied", f"{how}, so the manifest doesn't describe these weights.", _AGAIN)
    noise = results.privacy.noise if results.privacy else None
    if noise and noise.status == "less":
        message = f"The head lies only {noise.ratio:.2f} times as far from its noise-free self as that noise puts it."
        yield failure("too-little-noise", message, _AGAIN)
    elif noise and noise.status == "more":
        message = "The head is unlike any that these members give with the manifest's settings."
        yield blocker("manifest-belied", message, "Pass the very --members, --proxy and columns of its training.")


def run(subject: Subject, results: Measured) -> Answer:
    proof = subject.origin.proof
    if proof is None or not subject.by_proof:
        return does_not_apply(subject.origin.why_no_proof or "")
    bound = f"No attack can exceed AUC {proof.auc:.3f}, or find over {proof.tpr:.1%} of members at 1% false alarms."
    return Answer(bound, list(_objections(subject, results)))


CHECK = Check(
    "proof",
    "A proof keeps it within the limits",
    "A guarantee is within the limits, and nothing in the weights belies its manifest.",
    run,
)
