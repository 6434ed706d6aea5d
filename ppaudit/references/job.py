"""Training and measuring one reference model: the unit of work that is cached and sent to workers."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ppaudit.api.provider import Provider, Training
from ppaudit.api.signal import Observation, Queries, Signal, SignalInput
from ppaudit.models.batch import Example
from ppaudit.models.devices import choose_device, torch_threads
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Array, Bools, Ints
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.targets.target import Target
from ppaudit.tasks.factory import ModelFactory


def _drift(given: SignalInput) -> Array:
    assert given.target.weights is not None
    return np.array(given.target.weights.drift())


DRIFT = Signal("drift", _drift)
# torch's seed and thread count belong to the process, and a Dask worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, repr=False)
class Workload:
    """What all references of one scan have in common."""

    factory: ModelFactory
    queries: Queries
    in_file_order: Ints  # the rows of `queries.examples`, as training takes them
    background: Sequence[Example]
    records: Sequence[Record]  # the audited ones, then the background
    public: Sequence[Example]
    hardened_from: int | None
    device: str
    signals: Sequence[Signal] = field(compare=False)

    @cached_property
    def key(self) -> str:
        return content_key(self, [signal.name for signal in self.signals], code_version())


@dataclass(frozen=True, repr=False)
class Job:
    workload: Workload
    provider: Provider
    trained_on: Bools  # over the audit set
    seed: int
    threads: int = 1
    teachers: Cache | None = None
    scratch: Path | None = None
    device: str | None = None  # one of those that the workload's stands for

    @property
    def key(self) -> str:
        return content_key(self.workload.key, self.provider, self.trained_on, self.seed)


@dataclass(frozen=True, repr=False)
class Reference:
    observation: Observation
    trained_on: Bools


def training_record(record: Record) -> Record:
    """As it is sent to a worker. Whose it is stays here, unless the user's script needs its whole row."""
    return replace(
        record, row=0, group=None, group_as_written=None, slice=None, sensitive=None, origin=None, identifiers=()
    )


def run_job(job: Job) -> dict[str, Array]:
    work = job.workload
    device = choose_device(job.device or work.device)
    known = [*work.queries.examples, *work.background]
    rows = [row for row in work.in_file_order if job.trained_on[row]]
    rows += range(len(work.queries.examples), len(known))
    training = Training(
        factory=work.factory,
        examples=work.factory.with_base_fit(_with_sites([known[row] for row in rows], job.seed), device),
        seed=job.seed,
        device=device,
        public=work.public,
        cache=job.teachers,
        seeded_noise=True,
        records=[work.records[row] for row in rows],
    )
    with _ONE_AT_A_TIME, torch_threads(job.threads):
        network = job.provider.train(training).network
        target = Target.of_training(network, work.factory, device, job.provider.private_layers)
        assert target.weights is not None
        if work.hardened_from:
            target.weights.reset_rare_rows(training.examples, work.hardened_from)
        given = SignalInput(target, work.queries, job.scratch)
        arrays: dict[str, Array] = {}
        for signal in (*work.signals, DRIFT):
            arrays |= signal.arrays(given)
        return arrays


def _with_sites(examples: list[Example], seed: int) -> list[Example]:
    """Non-members may come without a site. They are spread over the sites as the members are."""
    sites = [example.site for example in examples if example.site is not None]
    if not sites:
        return examples
    drawn = np.random.default_rng(seed).integers(len(sites), size=len(examples))
    return [replace(example, site=example.site or sites[row]) for example, row in zip(examples, drawn, strict=True)]
