"""Every stored tensor must be part of what was audited."""

import numpy as np

from ppaudit.api.check import Answer, Check, Results, blocker, does_not_apply, note, ok_unless, warning
from ppaudit.api.subject import Subject
from ppaudit.attacks.vocabulary import ALL_ROWS_CHANGED, why_unreadable


def run(subject: Subject, results: Results | None) -> Answer:
    model, findings = subject.model, []
    if not subject.ships_weights:
        return does_not_apply("The weights don't ship (--access api).")
    if unused := model.unused_tensors:
        message = f"The weights file holds {len(unused)} tensors that the model doesn't use, which weren't audited."
        findings.append(blocker("unused-tensors", message, "Ship the copy that `ppaudit harden` writes."))
    reason = results.evidence.missing.get("tokens") if results else why_unreadable(model)
    if reason == ALL_ROWS_CHANGED:
        remedy = "Pass as --base the result of any earlier training. Noise, or L2 in plain Adam, moves all rows too."
        findings.append(blocker("unreadable-vocabulary", f"{reason} Another attack might read it.", remedy))
    elif not reason and model.lineage and not (subject.provider and subject.provider.needs_teacher):
        touched, least = np.flatnonzero(model.lineage.touched_tokens).tolist(), model.manifest.hardened_from
        message = f"Anyone with the base can list the {len(touched):,} tokens that occurred in"
        message += f" at least {least} training records." if least else " training."
        if subject.options.show_text:
            message += f" Among them: {', '.join(model.tokenizer.convert_ids_to_tokens(touched[-20:]))}."
        remedy = "Freeze the embeddings when training" + ("." if least else ", or run `ppaudit harden`.")
        findings.append((note if least else warning)("recoverable-vocabulary", message, remedy))
    return ok_unless(findings, "Every stored tensor is part of the audited model.")


CHECK = Check("weights", "The weights file holds nothing but the audited model.", run, False)
