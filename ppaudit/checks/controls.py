"""The non-members must be real, and like the members."""

from ppaudit.api.check import Answer, Check, Results, blocker, note, warning
from ppaudit.api.subject import Subject


def run(subject: Subject, results: Results) -> Answer:
    counts = subject.audited.counts
    adjustment = results.adjustment
    findings = []
    if not subject.audited.has_outsiders:
        message = "The negatives are altered copies of the members, whose words were trained on too, so nothing passes."
        judged = f"Attacks are judged {adjustment.how}." if adjustment.how else "With no control, nothing fails either."
        remedy = "Pass real --non-members." + ("" if adjustment.how else " For a control, pass --base or --population.")
        return Answer.blocked("swapped-negatives", f"{message} {judged}", remedy)
    shared = counts.overlap_exact + counts.overlap_near
    if shared:
        how = f"{counts.overlap_exact:,} exactly, {counts.overlap_near:,} nearly"
        message = f"{shared:,} non-members overlap with the members ({how}), and were left out."
        findings.append(note("overlap", message, "Remove repeats before splitting."))
    if adjustment.how is None:
        return Answer("Without the model, the two sets can't be told apart.", findings)
    control = max(results.controls, key=lambda control: control.auc.value)
    message = (
        f"There is a shift between members and non-members: the {control.name} control tells them apart without the"
        f" model (AUC {control.auc.value:.2f}), which raw figures partly measure. Attacks are judged {adjustment.how}."
    )
    remedy = "Draw members and non-members at random from one source, as `ppaudit split` does."
    most_are_matched = adjustment.kept is not None and adjustment.kept.mean() >= 0.5
    if most_are_matched:
        return Answer(message, [warning("distribution-shift", message, remedy), *findings])
    return Answer(message, [blocker("distribution-shift", message, remedy), *findings])


CHECK = Check(
    "controls",
    "The comparison was fair",
    "The non-members are real, and most members have like ones.",
    run,
    of_attacks=True,
)
