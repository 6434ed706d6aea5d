"""A useless model isn't private. That is said beside the verdict, and `compare` never recommends one."""

from collections.abc import Mapping

from ppaudit.api.check import Answer, Check, Measured, does_not_apply, warning
from ppaudit.api.subject import Subject
from ppaudit.formats.report import Interval
from ppaudit.tasks.task import Task

USELESS = "useless-model"


def judged(task: Task, utility: Mapping[str, Interval], baseline: Mapping[str, float]) -> Answer:
    metric = "macro_f1" if "macro_f1" in baseline else task.headline_metric
    if metric not in baseline:
        return does_not_apply("This kind of model has no commonest answer to beat.")
    if utility[metric].low > baseline[metric]:
        return Answer("The model does better than always giving the commonest answer.")
    message = "The model does no better than always giving the commonest answer. Low risk is no merit in it."
    return Answer(message, [warning(USELESS, message, "Check the labels' mapping, or train it better.")])


def run(subject: Subject, results: Measured) -> Answer:
    if not results.utility:
        return does_not_apply(
            "Usefulness takes records of people who aren't members, as --non-members or --population."
        )
    return judged(subject.model.task, results.utility, results.utility_baseline)


CHECK = Check(
    "utility",
    "Its usefulness was measured",
    "Usefulness is measured against the commonest answer. It never blocks.",
    run,
)
