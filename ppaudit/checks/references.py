"""The strongest attacks are calibrated on reference models, and are only as good as those imitate the model."""

from ppaudit.api.check import Answer, Check, Results, does_not_apply, not_run, note
from ppaudit.api.subject import Subject


def run(subject: Subject, results: Results) -> Answer:
    summary = results.references
    if not subject.audited.has_outsiders:
        return does_not_apply("With swapped negatives, reference models serve as the control.")
    if results.has_failed_early:
        message = "The model failed before any reference model was trained, so its figures are a lower bound."
        return not_run(message, note("lower-bound", message, "For the whole figures, pass --references 4."))
    if summary is None:
        message = f"No attack calibrated on reference models ran. {results.why_few_references}"
        return Answer.blocked("no-references", message, "Let a scan finish with reference models, which a pass needs.")
    distance = max(summary.member_distance, summary.non_member_distance or 0)
    lie = f"their margins lie {distance:.2f} standard deviations from its own; {summary.tolerance:.2f} is tolerated."
    if summary.matched:
        return Answer(f"{summary.count} reference models imitate the model: {lie}")
    remedy = (
        "Pass the true --epochs, --learning-rate and --batch-size, or none for a search. If they are true, training"
        " varies from run to run: raise --references."
    )
    message = f"The reference models don't imitate the model: {lie} The attacks that rest on them are weakened."
    return Answer.blocked("references-mismatch", message, remedy)


CHECK = Check(
    "references",
    "The attacks were tuned to this model",
    "Reference models were trained, and they imitate the model.",
    run,
    of_attacks=True,
)
