"""Every member must have been judged. A score that says nothing looks exactly like privacy."""

import shlex

import numpy as np

from ppaudit.api.check import Answer, Check, Results
from ppaudit.api.subject import Subject
from ppaudit.formats.options import NO_COLUMN
from ppaudit.stats.interval import TAIL
from ppaudit.stats.limits import status
from ppaudit.tasks.causal import CausalLM

_LEAST_SPREAD = 1e-6
_SAY_IT = "Scan a run that `ppaudit.save_run` saved, or give the very text of training as prompt and completion."


def _unread(subject: Subject) -> list[str]:
    """`--pair-column none` speaks of the one column that could be a pair's second text, and of no other."""
    fields = subject.data.unread_fields
    is_no_pair = (subject.options.pair_column or "").casefold() == NO_COLUMN
    return [] if is_no_pair and len(fields) == 1 and fields[0].is_flat else [field.name for field in fields]


def run(subject: Subject, results: Results) -> Answer:
    audited = subject.audited
    limits = subject.options.limits
    adjustment = results.adjustment
    unread = _unread(subject)
    if unread:
        message = f"The members' file has text that wasn't audited, in {', '.join(unread)}. The model may leak it."
        remedy = (
            "If training used it, scan a saved run, name it with --pair-column, or join the fields as training did."
        )
        ignored = shlex.quote(",".join([*subject.options.ignore_columns, *unread]))
        return Answer.blocked("unread-columns", message, f"{remedy} If not, say so with --ignore-columns {ignored}.")
    task = subject.model.task
    if isinstance(task, CausalLM) and task.form_is_a_guess:
        message = (
            f"The model has no chat template, so the records were put in the form '{task.form}', which is a guess."
        )
        return Answer.blocked("guessed-form", message, _SAY_IT)
    unlabelled = sum(file.unlabelled / file.rows for file in subject.data.files if file.role == "members")
    if unlabelled > limits.tpr and subject.model.manifest.records != len(subject.members):
        message = f"{unlabelled:.0%} of the members' rows have no agreed label, so they weren't audited."
        return Answer.blocked(
            "members-unjudged", message, "Give them the labels of training or, if it skipped them, cut them."
        )
    unscored = np.array([not subject.model.task.scores_any_token(example) for example in subject.examples])
    lost = sum(example.is_cut for example, empty in zip(subject.examples, unscored, strict=True) if empty)
    if lost:
        message = f"At a length of {subject.length.tokens} tokens, {lost:,} records have no token left to score."
        return Answer.blocked(
            "nothing-scored", message, "Pass the --max-length of training, or leave such records out."
        )
    if subject.data.open_readings and all(attack.status == "under" for attack in results.attacks):
        message = f"Training may as well have read the records with {subject.data.open_readings[0]}."
        return Answer.blocked("open-reading", f"{message} The limits aren't shown to hold for that.", _SAY_IT)
    margin = results.evidence.target.outputs.margin
    classes = results.evidence.classes
    groups = [margin] if classes is None else [margin[classes == label] for label in np.unique(classes)]
    if max(np.ptp(group) for group in groups) < _LEAST_SPREAD:
        message = "The model gives all records the same score, whatever their text, so the attacks saw nothing."
        return Answer.blocked("nothing-scored", message, "Check --text-column, --max-length and the tokenizer.")
    # Members that matching dropped count as judged if all members are under the limits without it: against themselves
    # had they been left out, and under the attacks that are calibrated record by record.
    whole = [*adjustment.if_unseen.values(), *filter(None, map(results.raw.get, ("lira", "combined")))]
    cleared = "loss" in adjustment.if_unseen and all(status(curve, limits, TAIL) == "under" for curve in whole)
    unjudged = unscored | (False if adjustment.kept is None or cleared else ~adjustment.kept)
    share = unjudged[audited.is_member].mean()
    rate = max(attack.judged.tpr.high if attack.judged.tpr else 0 for attack in results.attacks)
    if share > limits.tpr or share + (1 - share) * rate > limits.tpr >= rate:
        message = f"{share:.1%} of the members have no token to score or no like non-member, and all of them may leak."
        return Answer.blocked(
            "members-unjudged", message, "Hold out records of every kind and site that was trained on."
        )
    return Answer(f"{1 - share:.1%} of the {audited.size:,} audited members were judged.")


CHECK = Check(
    "coverage",
    "Every record's text was examined",
    "Every audited member has a score that depends on its text, and is judged.",
    run,
    of_attacks=True,
)
