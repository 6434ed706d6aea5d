"""A signal is a measurement that is taken alike from the model and, inside the worker, from each reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppaudit.models.batch import Example
from ppaudit.runtime.arrays import Array, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.task import Task

if TYPE_CHECKING:
    from ppaudit.api.subject import Subject


@dataclass(frozen=True, repr=False)
class Altered:
    """Other forms of some of the audited records."""

    rows: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))  # whose form each example is
    examples: Sequence[Example] = ()


@dataclass(frozen=True, repr=False)
class Queries:
    """All that every network is asked about."""

    examples: Sequence[Example] = ()  # the audited records
    population: Sequence[Example] = ()
    variants: Altered = field(default_factory=Altered)  # with entities swapped
    others: Sequence[Example] = ()  # training records outside the audit set, for a list that holds the members
    readings: Mapping[str, Altered] = field(default_factory=dict)  # other ways in which training may have cut them
    first_look: bool = False  # only a fail will be believed, so a signal may trade power for speed
    gradient_bytes: float = 8e9  # of disk for reading the weights, beyond which tokens are dropped

    def work(self, signals: Sequence["Signal"]) -> float:
        """Of taking these signals, in records scored."""
        asked = (self.examples, self.population, *(part.examples for part in (self.variants, *self.readings.values())))
        return sum(map(len, asked)) + sum(signal.passes for signal in signals) * (len(self.examples) + len(self.others))


@dataclass(frozen=True, repr=False)
class Specimen:
    """A network to measure. A signal must leave it and its base as they were."""

    network: Any
    base: Any  # None where it is unknown
    task: Task
    queries: Queries
    device: str = "cpu"
    private_layers: tuple[str, ...] = ()  # the only modules that private records trained, if not all
    scratch: Path | None = None  # a private folder for what doesn't fit in memory

    @property
    def examples(self) -> Sequence[Example]:
        return self.queries.examples

    def read(self, examples: Sequence[Example], *, embedding: bool = False) -> Outputs:
        return read_outputs(self.network, self.task, examples, self.device, embedding=embedding)


@dataclass(frozen=True)
class Signal:
    """`take` gives an array, or several by name. `why_missing` gives a reason where the signal doesn't apply.

    LOSS = Signal("mean-loss", lambda specimen: specimen.read(specimen.examples).loss)
    """

    name: str
    take: Callable[[Specimen], Array | Mapping[str, Array]]
    why_missing: Callable[["Subject"], str | None] = lambda subject: None
    passes: float = 0  # its cost beyond the queries, in scorings of the records; for time estimates

    def arrays(self, specimen: Specimen) -> dict[str, Array]:
        taken = self.take(specimen)
        if not isinstance(taken, Mapping):
            return {self.name: np.asarray(taken)}
        return {f"{self.name}/{part}": values for part, values in taken.items()}


def _outputs(specimen: Specimen, *, embedding: bool) -> dict[str, Array]:
    arrays = specimen.read(specimen.examples, embedding=embedding).stored()
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise InputError("The outputs of the model or a reference aren't numbers. Train with a lower --learning-rate.")
    return arrays


OUTPUTS = Signal("outputs", lambda specimen: _outputs(specimen, embedding=True))
# Embeddings are most of what a reference would store, and are only of use where it serves as a control.
BARE_OUTPUTS = Signal("outputs", lambda specimen: _outputs(specimen, embedding=False))


@dataclass(frozen=True, repr=False, eq=False)
class Observation:
    """The signals of one model: `observation[SIGNAL]`."""

    arrays: Mapping[str, Array]

    def get(self, signal: Signal) -> Any:
        prefix = f"{signal.name}/"
        parts = {name.removeprefix(prefix): values for name, values in self.arrays.items() if name.startswith(prefix)}
        return parts or self.arrays.get(signal.name)

    def __getitem__(self, signal: Signal) -> Any:
        if (values := self.get(signal)) is None:
            raise InputError(f"An attack reads the signal {signal.name}, which isn't among its needs. Add it there.")
        return values

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs.from_stored(self[OUTPUTS])

    # The fields of release 0.1.
    signals = property(lambda self: self.outputs)
    touched_tokens = property(lambda self: self.arrays.get("moved-rows"))
    variant_margin = property(lambda self: self.arrays.get("variants"))
    population = property(lambda self: (taken := self.get(replace(OUTPUTS, name="population"))) and Outputs(**taken))
