"""What a membership attack is, and what it may look at. Who is a member is not part of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from ppaudit.api.signal import Observation, Signal
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import Outputs

Need = Literal[
    "references", "weights", "tokens", "variants", "base", "correct", "entropy", "pooled", "least_likely", "by_token"
]


@dataclass(frozen=True, repr=False)
class Tokens:
    occurs: Any  # sparse, records by tokens: 1 where the record holds the token
    expected_elsewhere: Floats  # for each token, the training records outside the audit set expected to hold it
    kept_from: int = 1  # rows of tokens in fewer training records were reset


@dataclass(frozen=True, repr=False)
class Evidence:
    """The signals of the target and of each reference, with what anyone can tell of the records."""

    target: Observation
    lengths: Ints
    classes: Ints | None
    seed: int
    out_of_fold: Callable[[Any], Floats]  # from features to scores, by a classifier that never saw the record
    references: Sequence[Observation] = ()
    trained_on: Bools = field(default_factory=lambda: np.zeros((0, 0), dtype=bool))  # references by records
    tokens: Tokens | None = None
    base: Outputs | None = None  # where the untouched base can do the task
    compressed_sizes: Ints | None = None  # of each text, by zlib
    missing: Mapping[Need | Signal, str] = field(default_factory=dict)  # why a need isn't met

    def reference_margins(self) -> Floats:
        return np.stack([reference.outputs.margin for reference in self.references])

    def means(self, values: Floats) -> tuple[Floats, Floats]:
        """Each record's mean over the references that trained on it, and over the others."""
        inside, outside = self.trained_on, ~self.trained_on
        return (values * inside).sum(0) / inside.sum(0), (values * outside).sum(0) / outside.sum(0)

    def as_target(self, index: int) -> "Evidence":
        """The evidence as if reference `index` were the target. Its pair goes too, since it gives the answer away."""
        others = [other for other in range(len(self.references)) if other // 2 != index // 2]
        references = [self.references[other] for other in others]
        return replace(self, target=self.references[index], references=references, trained_on=self.trained_on[others])

    rehearsal = as_target  # its name in release 0.1


@dataclass(frozen=True)
class Attack:
    """A formula from signals to one score a record; higher means member. It runs where all its `needs` are met.

    ATTACK = Attack("fit", "Flags what fits well.", lambda evidence: evidence.target.outputs.margin)
    """

    name: str
    summary: str
    score: Callable[[Evidence], Floats]
    needs: tuple[Need | Signal, ...] = ()
    # The scores that these records would get had they been left out of training, where the attack can tell.
    scores_if_unseen: Callable[[Evidence, Bools], Floats | None] | None = None
    uses: tuple[Signal, ...] = ()  # taken where they apply; the attack runs without them too
    left_out: InitVar[Any] = None  # `scores_if_unseen` in release 0.1
    why_not: Callable[[Evidence], str | None] = lambda evidence: None  # it applies, though its needs are met

    def __post_init__(self, left_out: Any) -> None:
        if unknown := [need for need in self.needs if not isinstance(need, Signal) and need not in get_args(Need)]:
            known = ", ".join(get_args(Need))
            raise InputError(f"The attack {self.name} needs '{unknown[0]}', which is no Signal, nor one of {known}.")
        object.__setattr__(self, "scores_if_unseen", self.scores_if_unseen or left_out)

    def unmet(self, evidence: Evidence) -> str | None:
        return next((evidence.missing[need] for need in self.needs if need in evidence.missing), None) or self.why_not(
            evidence
        )
