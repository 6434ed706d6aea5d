"""Training and measuring one reference model: the unit of work that is cached and sent to workers."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ppaudit.api.provider import Provider, Training
from ppaudit.api.signal import Observation, Queries, Signal, Specimen
from ppaudit.models.adapters import merged
from ppaudit.models.batch import Example
from ppaudit.models.devices import choose_device, torch_threads
from ppaudit.models.hardening import reset_rare_rows
from ppaudit.models.lineage import drift, round_like_training
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Array, Bools
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.tasks.factory import ModelFactory

DRIFT = Signal("drift", lambda specimen: np.array(drift(specimen.network, specimen.base)))
# torch's seed and thread count belong to the process, and a Dask worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, repr=False)
class Workload:
    """What all references of one scan have in common."""

    factory: ModelFactory
    queries: Queries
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

    @property
    def key(self) -> str:
        return content_key(self.workload.key, self.provider, self.trained_on, self.seed)


@dataclass(frozen=True, repr=False)
class Reference:
    observation: Observation
    trained_on: Bools


def run_job(job: Job) -> dict[str, Array]:
    work, device = job.workload, choose_device(job.workload.device)
    known = [*work.queries.examples, *work.background]
    rows = [*np.flatnonzero(job.trained_on).tolist(), *range(len(job.trained_on), len(known))]
    examples, records = _with_sites([known[row] for row in rows], job.seed), [work.records[row] for row in rows]
    training = Training(work.factory, examples, job.seed, device, work.public, records=records)
    training = replace(training, cache=job.teachers, seeded_noise=True)
    with _ONE_AT_A_TIME, torch_threads(job.threads):
        network, base = merged(job.provider.train(training).network), work.factory.untouched().eval()
        round_like_training(base, network)
        if work.hardened_from:
            reset_rare_rows(network, base, examples, work.hardened_from)
        layers = job.provider.private_layers(network)
        specimen = Specimen(network, base, work.factory.task, work.queries, device, layers, job.scratch)
        return {name: values for signal in (*work.signals, DRIFT) for name, values in signal.arrays(specimen).items()}


def _with_sites(examples: list[Example], seed: int) -> list[Example]:
    """Non-members may come without a site. They are spread over the sites as the members are."""
    sites = [example.site for example in examples if example.site is not None]
    if not sites:
        return examples
    drawn = np.random.default_rng(seed).integers(len(sites), size=len(examples))
    return [replace(example, site=example.site or sites[row]) for example, row in zip(examples, drawn, strict=True)]
