"""With the wrong base, the references and the attacks on the weights measure another model's training."""

from ppaudit.api.check import Answer, Check
from ppaudit.api.subject import Subject

_REMEDY = "Pass the model that fine-tuning started from as --base."


def run(subject: Subject, results: object) -> Answer:
    model = subject.model
    base = subject.model.base
    if base is None or model.lineage is None:
        return Answer.blocked("unknown-base", model.no_base, _REMEDY)
    if not model.lineage.descends:
        return Answer.blocked("wrong-base", f"The weights don't descend from {base.name}.", _REMEDY)
    if model.lineage.identical:
        message = f"The weights are those of {base.name}, so these records don't look trained on."
        return Answer.blocked("same-as-base", message, _REMEDY)
    if model.other_base:
        return Answer.blocked("wrong-base", model.other_base, f"{_REMEDY} If this is it, correct the folder's record.")
    return Answer(f"The weights descend from {base.name}.")


CHECK = Check(
    "base",
    "The model's origin is known",
    "The weights descend from the base, which is the one that the folder records.",
    run,
    needs_records=False,
)
