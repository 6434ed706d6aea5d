"""Getting references: from the cache where they are there, else by training them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ppaudit.api.provider import Provider
from ppaudit.api.signal import Observation
from ppaudit.records.audit_set import AuditSet
from ppaudit.references.job import Job, Reference, Workload, run_job
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.executors import cores, run_all
from ppaudit.runtime.progress import log, reported_to, working_on


@dataclass(frozen=True, repr=False)
class Runner:
    workload: Workload
    audited: AuditSet
    seed: int
    cache: Cache
    workers: int  # 0 trains in this process
    scheduler: str | None = None
    deadline: float | None = None
    share_teachers: bool = False
    least_threads: int = 1
    devices: Sequence[str] = ()  # on a cluster, each worker chooses its own

    @property
    def threads(self) -> int:
        """The same for 1 worker as for 4, since sums in another order would train another model."""
        return max(self.least_threads, cores() // max(4, self.workers))

    def job(self, provider: Provider, index: int) -> Job:
        shares_teachers = (self.share_teachers or provider.needs_teacher) and not self.scheduler
        return Job(
            workload=self.workload,
            provider=provider,
            trained_on=self.audited.trained_on(index, self.seed),
            seed=(self.seed * 1009 + index + 1) % 2**30,
            threads=self.threads,
            teachers=self.cache if shares_teachers else None,
            device=self.devices[index % len(self.devices)] if self.devices else None,
            scratch=None if self.scheduler else self.cache.folder,
        )

    def cached(self, job: Job) -> Reference | None:
        stored = self.cache.get("reference", job.key)
        return None if stored is None else Reference(Observation(stored), job.trained_on)

    def run(self, jobs: Sequence[Job], what: str, seconds_each: float | None = None) -> list[Reference | None]:
        """None stands for a job that the time budget cut off."""
        results = [self.cached(job) for job in jobs]
        missing = [position for position, result in enumerate(results) if result is None]
        if not missing:
            return results
        todo = [jobs[position] for position in missing]
        at_once = max(self.workers, 1)
        turns = math.ceil(len(todo) / at_once)
        finished = run_all(run_job, todo, workers=self.workers, scheduler=self.scheduler, deadline=self.deadline)
        with working_on(f"Training {what}", seconds_each and seconds_each * turns) as work, reported_to(None):
            for count, (number, result) in enumerate(finished, 1):
                self.cache.put("reference", todo[number].key, result)
                results[missing[number]] = Reference(Observation(result), todo[number].trained_on)
                work.advance(count // at_once, turns)
                log.info("  %d of %d %s done", len(jobs) - len(todo) + count, len(jobs), what)
        return results
