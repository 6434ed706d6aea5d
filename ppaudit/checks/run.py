"""A saved run settles what training saw, unless it says itself that it doesn't know."""

from collections.abc import Iterator

from ppaudit.api.check import Answer, Check, blocker, does_not_apply, note
from ppaudit.api.subject import Subject
from ppaudit.formats.report import Finding
from ppaudit.formats.run import NO_EVALUATION_SET, SavedRun
from ppaudit.models.origin import unquantized_name


def run(subject: Subject, results: object) -> Answer:
    saved = subject.origin.run
    if saved is None:
        return does_not_apply("No saved run was given.")
    return Answer(f"The run of {saved.trainer} ended with these weights.", list(_findings(subject, saved)))


def _findings(subject: Subject, saved: SavedRun) -> Iterator[Finding]:
    if not subject.data.non_members:
        yield blocker("no-evaluation-set", *NO_EVALUATION_SET)
    base = subject.model.base
    if base and saved.base_digest not in (None, base.weights_digest()):
        is_its_original = "4" in saved.base_precision and unquantized_name(base.name) == unquantized_name(saved.base)
        if not is_its_original:
            message = f"The run started from other weights than those of {base.name}."
            yield blocker("wrong-base", message, "Pass the very folder that training loaded as --base.")
    if saved.unknown_share:
        message = f"Training may never have seen {saved.unknown_share:.0%} of the examples, and nothing shows which."
        yield blocker("members-not-trained-on", message, "Train on every example, or in the Trainer's usual order.")
    if saved.continues_a_training:
        message = "The run went on from a model that was trained before, on records that it doesn't hold."
        yield blocker("members-missing", message, "Scan with all stages' records, and your script as --train-command.")
    if not (saved.loss_is_known or subject.origin.command):
        message = f"The run's loss is {saved.loss}, which the attacks and the references only come near."
        yield blocker("other-loss", message, "Give your script as --train-command, with the files that it trains on.")
    if saved.lost_its_people and not subject.options.group_column:
        message = (
            "The examples lost their records' other columns, so a person may have several records, or be in both sets."
        )
        remedy = (
            "Call save_run with records=[train, held_out]. If the records are of no people, pass --group-column none."
        )
        yield blocker("people-unknown", message, remedy)
    if saved.checkpoints_compared > 1:
        message = (
            f"The evaluation set chose this checkpoint among {saved.checkpoints_compared}, so the model fits the"
            " non-members a little better than it would other outsiders. The bounds for a pass are widened for that."
        )
        yield note("chosen-by-non-members", message, "For the plain figures, keep the last checkpoint.")


CHECK = Check(
    "run",
    "The training log fits the model",
    "A saved run is of these weights and this base, and knows all that training saw.",
    run,
)
