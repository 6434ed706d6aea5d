"""Every stored tensor must be part of what was audited, and what training did to them must have been read."""

import numpy as np

from ppaudit.api.check import Answer, Check, Results, blocker, does_not_apply, note, warning
from ppaudit.api.subject import Subject
from ppaudit.attacks import weight_change
from ppaudit.attacks.vocabulary import ALL_ROWS_CHANGED, why_unreadable
from ppaudit.models.quantized import BEFORE_QUANTIZATION


def run(subject: Subject, results: Results | None) -> Answer:
    model = subject.model
    findings = []
    if subject.target.files is None:
        return does_not_apply("The weights don't ship (--access api).")
    unused = model.unused_tensors
    if unused:
        message = f"The weights file holds {len(unused)} tensors that the model doesn't use, which weren't audited."
        findings.append(blocker("unused-tensors", message, "Ship the copy that `ppaudit harden` writes."))
    if model.folder.quantization:
        message = (
            "The weights are quantized. The rounding hides part of their change, which a better attack may recover."
        )
        findings.append(blocker("quantized", message, BEFORE_QUANTIZATION))
    if subject.by_proof:
        return Answer("Every stored tensor is part of the model, and so covered by the proof.", findings)
    reason = results.evidence.missing.get("tokens") if isinstance(results, Results) else why_unreadable(model)
    if reason == ALL_ROWS_CHANGED:
        remedy = "Pass as --base the result of any earlier training. Noise, or L2 in plain Adam, moves all rows too."
        findings.append(blocker("unreadable-vocabulary", f"{reason} Another attack might read it.", remedy))
    elif not reason and model.lineage and not (subject.provider and subject.provider.is_student()):
        touched = np.flatnonzero(model.lineage.moved_tokens).tolist()
        least = model.manifest.hardened_from
        message = f"Anyone with the base can list the {len(touched):,} tokens that occurred in"
        message += f" at least {least} training records." if least else " training."
        if subject.options.show_text:
            message += f" Among them: {', '.join(model.tokenizer.convert_ids_to_tokens(touched[-20:]))}."
        remedy = "Use `ppaudit protect`. Frozen or hardened embeddings leave the records in the other weights."
        findings.append((note if least else warning)("recoverable-vocabulary", message, remedy))
    if not isinstance(results, Results):
        return Answer("Every stored tensor is part of the model.", findings)
    unread = weight_change.ATTACK.unmet(results.evidence)
    if (
        not unread
        and model.lineage
        and model.lineage.layers_moved
        and not weight_change.has_read(results.evidence, "layers")
    ):
        unread = "Training moved parts of the layers that can't be decoded."
    if unread:
        remedy = "Pass the true --base. If only unusual parts were trained, share just the answers (--access api)."
        findings.append(blocker("weights-unread", f"No attack read how the weights changed. {unread}", remedy))
    share = weight_change.listed_share(subject)
    whole = f"Every stored tensor is the model's. Their change was decoded with a list of {share:.0%} of the members."
    return Answer(whole, findings)


CHECK = Check(
    "weights",
    "All of the model was examined",
    "The weights file holds only the audited model, and an attack read what was trained.",
    run,
    needs_records=False,
)
