"""A signal is a measurement that is taken alike from the model and, inside the worker, from each reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppaudit.models.batch import Examples, tokens_in
from ppaudit.runtime.arrays import Array, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.targets.target import Access, Target
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Task

if TYPE_CHECKING:
    from ppaudit.api.subject import Subject


@dataclass(frozen=True, repr=False)
class Altered:
    """Other forms of some of the audited records."""

    rows: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))  # whose form each example is
    examples: Examples = ()


@dataclass(frozen=True, repr=False)
class Queries:
    """All that every network is asked about."""

    examples: Examples = ()  # the audited records
    population: Examples = ()
    variants: Altered = field(default_factory=Altered)  # with entities swapped
    others: Examples = ()  # training records outside the audit set, for a list that holds the members
    readings: Mapping[str, Altered] = field(default_factory=dict)  # other ways in which training may have cut them
    first_look: bool = False  # only a fail will be believed, so a signal may trade power for speed
    gradient_bytes: float = 8e9  # of disk for reading the weights, beyond which tokens are dropped


@dataclass(frozen=True, repr=False)
class SignalInput:
    """What a signal is taken from: the model or one reference, and the queries. It must leave them as they were."""

    target: Target
    queries: Queries
    scratch: Path | None = None  # a private folder for what doesn't fit in memory

    @property
    def examples(self) -> Examples:
        """The audited records as tokens, in the order of every array in the `Evidence`."""
        return self.queries.examples

    @property
    def network(self) -> Any:
        return self.target.network

    @property
    def base(self) -> Any:
        """The base's network, or None where that is unknown."""
        return self.target.base.network if self.target.base else None

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def device(self) -> str:
        return self.target.device

    def read(self, examples: Examples, *, embedding: bool = False) -> Outputs:
        return self.target.read(examples, embedding=embedding)


@dataclass(frozen=True)
class Signal:
    """A named measurement of a model.

        LOSS = Signal("mean-loss", lambda given: given.read(given.examples).loss)

    Attributes:
        take: gives an array, or several by name. Attacks get the same from `observation[SIGNAL]`.
        why_missing: gives a reason where the signal doesn't apply to a subject, and otherwise None.
        passes: its cost beyond reading the queries, in passes over the records. It serves time estimates.
        needs: what the recipient must have. With both kinds, `take` finds `target.weights`.
        is_for_a_pass: it can't make a model fail before there are references, so it is put off until then.
        requirement: all that it needs, in a few words for the manual.
    """

    name: str
    take: Callable[[SignalInput], Array | Mapping[str, Array]]
    why_missing: Callable[["Subject"], str | None] = lambda subject: None
    passes: float | Callable[["Subject"], float] = 0
    needs: tuple[Access, ...] = ()
    requirement: str = ""
    is_for_a_pass: bool = False

    def unmet(self, subject: "Subject") -> str | None:
        """Why it can't be taken, or None."""
        return self.why_missing(subject) or subject.target.why_not(*self.needs)

    def arrays(self, given: SignalInput) -> dict[str, Array]:
        """As they are cached and sent between processes: flat, and under the signal's name."""
        taken = self.take(given)
        if not isinstance(taken, Mapping):
            return {self.name: np.asarray(taken)}
        return {f"{self.name}/{part}": values for part, values in taken.items()}


def work_of(signals: Sequence[Signal], subject: "Subject") -> float:
    """Of taking these signals from one model, in audited records scored."""
    queries = subject.queries
    candidates = len(queries.examples) + len(queries.others)
    further = [*queries.variants.examples]
    if any(signal.is_for_a_pass for signal in signals):
        further += [*queries.population, *(each for reading in queries.readings.values() for each in reading.examples)]
    tokens_a_record = tokens_in(queries.examples) / max(len(queries.examples), 1)
    return (
        len(queries.examples) + tokens_in(further) / max(tokens_a_record, 1) + passes_of(signals, subject) * candidates
    )


def passes_of(signals: Sequence[Signal], subject: "Subject") -> float:
    return sum(signal.passes(subject) if callable(signal.passes) else signal.passes for signal in signals)


def _outputs(given: SignalInput, *, embedding: bool) -> dict[str, Array]:
    arrays = given.read(given.examples, embedding=embedding).stored()
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise InputError("The outputs of the model or a reference aren't numbers. Train with a lower --learning-rate.")
    return arrays


OUTPUTS = Signal("outputs", lambda given: _outputs(given, embedding=True))
# Embeddings are most of what a reference would store, and are only of use where it serves as a control.
BARE_OUTPUTS = Signal("outputs", lambda given: _outputs(given, embedding=False))


@dataclass(frozen=True, repr=False, eq=False)
class Observation:
    """The signals of one model. `observation[SIGNAL]` is what that signal's `take` gave."""

    arrays: Mapping[str, Array]

    def get(self, signal: Signal) -> Any:
        """None where the signal wasn't taken."""
        prefix = f"{signal.name}/"
        parts = {name.removeprefix(prefix): values for name, values in self.arrays.items() if name.startswith(prefix)}
        return parts or self.arrays.get(signal.name)

    def __getitem__(self, signal: Signal) -> Any:
        values = self.get(signal)
        if values is None:
            raise InputError(f"An attack reads the signal {signal.name}, which isn't among its needs. Add it there.")
        return values

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs.from_stored(self[OUTPUTS])
