"""A manifest decides how references are trained and what the attacks assume, so it must be of these weights."""

from ppaudit.api.check import Answer, Check, blocker, does_not_apply, note
from ppaudit.api.subject import Subject
from ppaudit.formats.manifest import MANIFEST


def run(subject: Subject, results: object) -> Answer:
    manifest = subject.model.manifest
    findings = []
    if manifest.stale:
        message = "The manifest isn't bound to these weights, so its recipe, hardening and DP claim were ignored."
        return does_not_apply(message, note("stale-manifest", message, f"Remove {MANIFEST}, which would mislead."))
    if manifest.weights_digest is None:
        return does_not_apply("The folder has no manifest.")
    if manifest.canaries and not subject.origin.canaries:
        message = "Canaries were planted in this model, but their list wasn't given."
        findings.append(note("canaries-unaudited", message, "Pass --canaries."))
    if subject.members and len(subject.members) < manifest.fewest_records * (1 - subject.options.limits.tpr):
        stated = f"{manifest.records:,}" if manifest.records else f"over {manifest.fewest_records:,}"
        message = f"The manifest says that {stated} records were trained on, not {len(subject.members):,}."
        findings.append(blocker("members-missing", message, "Pass all of the training records as --members."))
    return Answer("The manifest is bound to these weights.", findings)


CHECK = Check(
    "manifest",
    "Its build log fits the model",
    "A manifest is believed only if it is bound to these weights and records.",
    run,
    needs_records=False,
)
