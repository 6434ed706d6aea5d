"""What a membership attack is, and what it may look at. Who is a member is not part of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from ppaudit.api.signal import Observation, Signal
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import Outputs

Need = Literal["references", "weights", "tokens", "variants", "base", "correct", "entropy", "least_likely", "by_token"]


@dataclass(frozen=True, repr=False)
class Tokens:
    occurs: Any  # sparse, records by tokens: 1 where the record holds the token
    expected_elsewhere: Floats  # for each token, the training records outside the audit set expected to hold it
    kept_from: int = 1  # rows of tokens in fewer training records were reset


@dataclass(frozen=True, repr=False)
class Evidence:
    """The signals of the target and of each reference, with what anyone can tell of the records.

    Every array has one entry for each audited record, in an order that says nothing of who is a member.
    """

    target: Observation
    lengths: Ints  # in tokens
    classes: Ints | None  # where each record has one
    seed: int
    out_of_fold: Callable[[Any], Floats]  # from features to scores, by a classifier that never saw the record
    references: Sequence[Observation] = ()
    trained_on: Bools = field(default_factory=lambda: np.zeros((0, 0), dtype=bool))  # references by records
    tokens: Tokens | None = None
    base: Outputs | None = None  # where the untouched base can do the task
    compressed_sizes: Ints | None = None  # of each text, by zlib
    missing: Mapping[Need | Signal, str] = field(default_factory=dict)  # why a need isn't met

    def reference_margins(self) -> Floats:
        """As references by records."""
        return np.stack([reference.outputs.margin for reference in self.references])

    def means(self, values: Floats) -> tuple[Floats, Floats]:
        """From references by records: each record's mean over those that trained on it, and over the others."""
        inside = self.trained_on
        outside = ~self.trained_on
        return (values * inside).sum(0) / inside.sum(0), (values * outside).sum(0) / outside.sum(0)

    def as_target(self, index: int) -> "Evidence":
        """The evidence as if reference `index` were the target. Its pair goes too, since it gives the answer away."""
        others = [other for other in range(len(self.references)) if other // 2 != index // 2]
        references = [self.references[other] for other in others]
        return replace(self, target=self.references[index], references=references, trained_on=self.trained_on[others])


@dataclass(frozen=True)
class Attack:
    """A formula from signals to one score for each record. Higher means member.

        ATTACK = Attack("fit", "Flags what fits well.", lambda evidence: evidence.target.outputs.margin)

    Attributes:
        summary: one sentence for the report.
        needs: it runs only where all of these are met.
        scores_if_unseen: the scores that the marked records would get had they been left out of training, where the
            attack can tell. They stand in for non-members that are unlike the members.
        uses: signals that are taken where they apply. The attack runs without them too.
        why_not: gives a reason where it doesn't apply although its needs are met.
        features: what it adds to the attack `combined`, as arrays that rise with membership. They must follow from
            `evidence.target` and not from the references, since each reference plays the target in turn.
        calibrates_features: whether `combined` also sets them against each record's own values on the references.
        learns_direction: it is fitted to known members, so its lowest scores needn't be tried as members too.
    """

    name: str
    summary: str
    score: Callable[[Evidence], Floats]
    needs: tuple[Need | Signal, ...] = ()
    scores_if_unseen: Callable[[Evidence, Bools], Floats | None] | None = None
    uses: tuple[Signal, ...] = ()
    why_not: Callable[[Evidence], str | None] = lambda evidence: None
    features: Callable[[Evidence], Sequence[Floats]] | None = None
    calibrates_features: bool = False
    learns_direction: bool = False

    def __post_init__(self) -> None:
        for need in self.needs:
            if not isinstance(need, Signal) and need not in get_args(Need):
                known = ", ".join(get_args(Need))
                raise InputError(f"The attack {self.name} needs '{need}', which is no Signal, nor one of {known}.")

    @property
    def needs_weights(self) -> bool:
        """Whether sharing only the model's answers would stop it."""
        return any("weights" in need.needs if isinstance(need, Signal) else need == "weights" for need in self.needs)

    def unmet(self, evidence: Evidence) -> str | None:
        """Why it can't run, or None."""
        for need in self.needs:
            if need in evidence.missing:
                return evidence.missing[need]
        return self.why_not(evidence)
