"""A membership attack with a signal of its own, which is taken alike from the model and from each reference."""

from dataclasses import replace

import numpy as np

from ppaudit import Attack, Evidence, Signal


def margin_without_a_token(given):
    shortened = [replace(example, ids=example.ids.copy()) for example in given.examples]
    for example in shortened:
        example.ids[len(example.ids) // 2] = given.task.pad_id
    return given.read(shortened).margin


BLANKED = Signal("blanked-margin", margin_without_a_token)


def score(evidence: Evidence) -> np.ndarray:
    """One number a record, higher meaning member."""
    return evidence.target[BLANKED] - np.mean([reference[BLANKED] for reference in evidence.references], axis=0)


ATTACK = Attack("blanked", "Flags records that still fit with a token blanked.", score, (BLANKED, "references"))
