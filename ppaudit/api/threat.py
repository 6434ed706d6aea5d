"""What an attack beyond membership is, and what such attacks share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from ppaudit.api.check import Measured
from ppaudit.api.federation import Federation
from ppaudit.api.provider import Training
from ppaudit.api.signal import Observation
from ppaudit.api.subject import Subject
from ppaudit.formats.report import Interval, Threat
from ppaudit.models.batch import Example, Examples, at_rows
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Array, Bools, Floats, Ints
from ppaudit.stats.interval import mean_interval
from ppaudit.stats.roc import Roc
from ppaudit.tasks.outputs import Outputs

NO_OUTSIDERS = "It needs real non-members."


class NotApplicable(Exception):
    """Its message is the reason that the report gives for skipping the attack."""


@dataclass(frozen=True, repr=False)
class ByRecord:
    """A column for the confidential `records.csv`, with NaN where a record has no value."""

    name: str
    values: Floats


@dataclass(frozen=True, repr=False)
class ReferencePair:
    """Two further reference models, which trained on complementary halves of some records."""

    observations: Sequence[Observation]  # of those records
    trained_on: Bools  # the two references by those records
    clusters: Ints  # shared by a person's records
    model_margins: Floats  # the audited model's on them. It saw all of them or none, so it can calibrate.
    training_size: int  # records that each trained on


class Lab(Protocol):
    """What a running scan does for a threat. A method that can't do its work raises `NotApplicable`."""

    @property
    def results(self) -> Measured:
        """So far. It is a `Results` where the membership attacks ran."""

    def read(self, examples: Examples, *, of_base: bool = False) -> Outputs:
        """The model's or its base's outputs, through the cache."""

    def remembered(self, name: str, inputs: object, work: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        """What `work` gives, from the cache if it was done for this model and these `inputs`."""

    def attack(self, members: Sequence[Record], non_members: Sequence[Record]) -> Mapping[str, Roc]:
        """The curve of each membership attack that needs no reference, on other records than the audited ones."""

    def references_with(self, planted: Sequence[Record]) -> ReferencePair:
        """References that train on all members, and each on half of these further records."""

    def references_without(self, count: int) -> ReferencePair:
        """References that each leave out other members, about so many."""


@dataclass(frozen=True)
class ThreatAttack:
    """An attack that asks something else than membership, or asks it of other records.

    Attributes:
        name: as `--threats` names it.
        run: gives its results, or raises `NotApplicable` with the reason.
        results: the name of each result, with what it means if that result is high, in a sentence for the report's
            first screen. With an empty sentence, the result is only named there, and only if it is over a limit.
            A result may add a kind to its name, as in "read-back/phone".
        runs_by_default: whether it runs without being asked for.
        negatives: what it needs besides the members: "real" non-members, "any", which may be swapped copies, or "none".
        exposes_members: its results are shares of members, which the TPR limit applies to by default.
        abuses: those of its results that show a way to abuse the model, and no leak of records.
        is_quick: it also runs for a provisional report, and once the time budget is spent.
    """

    name: str
    run: Callable[[Subject, Lab], Sequence[Threat | ByRecord]]
    results: Mapping[str, str]
    runs_by_default: Callable[[Subject, Measured], bool] = lambda subject, results: False
    negatives: Literal["real", "any", "none"] = "any"
    exposes_members: bool = False
    abuses: tuple[str, ...] = ()
    is_quick: bool = False


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NotApplicable(reason)


def applicable(subject: Subject, *attacks: Callable[[Subject], Threat]) -> list[Threat]:
    """The results of those that apply. If none does, the first one's reason is given."""
    found = []
    reasons = []
    for attack in attacks:
        try:
            found.append(attack(subject))
        except NotApplicable as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return found


def training_of(subject: Subject) -> Training:
    if subject.training is None:
        raise NotApplicable("It trains from the base model. Pass --base.")
    return subject.training


def federation_of(subject: Subject) -> Federation:
    if not isinstance(subject.provider, Federation):
        raise NotApplicable("The model's manifest names no federated provider, so there are no clients.")
    return subject.provider


def outsiders_of(subject: Subject) -> list[Example]:
    return at_rows(subject.examples, subject.audited.other_rows)


def unrelated_texts(subject: Subject) -> list[Example]:
    return list(subject.queries.population or subject.encode(subject.data.public))


def some_rows(subject: Subject, eligible: Bools, most: int) -> Array:
    """Of the audit set: up to `most` eligible members, and then as many non-members."""
    audited = subject.audited
    order = audited.in_file_order[np.random.default_rng(subject.options.seed).permutation(len(eligible))]
    order = order[eligible[order]]
    members = order[audited.is_member[order]][:most]
    others = order[~audited.is_member[order]][:most]
    require(min(len(members), len(others)) >= MIN_RECORDS, "Too few records have what it needs.")
    return np.concatenate([members, others])


def rates(subject: Subject, rows: Array, successes: Array) -> list[Interval]:
    """The share of successes among members, and among non-members."""
    is_member = subject.audited.is_member[rows]
    clusters = subject.audited.clusters[rows]
    return [mean_interval(successes[side], clusters[side]) for side in (is_member, ~is_member)]
