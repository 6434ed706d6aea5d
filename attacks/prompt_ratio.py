"""`base-ratio` on the prompts. They carried no loss, but the answers were learned from them."""

from dataclasses import replace

import numpy as np

from ppaudit.api.attack import Attack
from ppaudit.api.signal import Signal, SignalInput
from ppaudit.api.subject import Subject
from ppaudit.models.batch import Example
from ppaudit.runtime.arrays import IGNORED, Floats


def _prompts(example: Example) -> Example:
    following = np.append(example.ids[1:], IGNORED)
    following[: example.padding] = IGNORED
    return replace(example, target=np.where(example.target == IGNORED, following, IGNORED), rest=())


def _gain(given: SignalInput) -> Floats:
    prompts = list(map(_prompts, given.examples))
    assert given.target.base is not None
    return given.target.base.read(prompts).loss - given.read(prompts).loss


def _why_missing(subject: Subject) -> str | None:
    if subject.model.task.has_several_rows:
        return "It doesn't apply to this kind of model."
    if not any(each.predicts_next and (each.target[each.padding : -1] == IGNORED).any() for each in subject.examples):
        return "No record has a prompt that the other attacks leave out."
    return None


SIGNAL = Signal("prompts", _gain, _why_missing, passes=2, needs=("base",), requirement="prompts that carried no loss")
ATTACK = Attack(
    "prompt-ratio",
    "Flags prompts that fine-tuning made more likely.",
    lambda evidence: evidence.target[SIGNAL],
    (SIGNAL,),
    features=lambda evidence: [evidence.target[SIGNAL]],
)
