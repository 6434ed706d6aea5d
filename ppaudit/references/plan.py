"""Planning the reference models, finding their recipe, and training as many as the time allows."""

import logging
import math
import time
from dataclasses import dataclass, field, replace
from functools import cached_property

import psutil
import torch

from ppaudit.api.provider import Provider
from ppaudit.api.signal import BARE_OUTPUTS, OUTPUTS, Queries, Signal, work_of
from ppaudit.api.subject import Subject
from ppaudit.defenses.teacher import Teacher
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import WORST_OFF, References
from ppaudit.formats.run import RUN
from ppaudit.models.devices import spread_over, torch_threads
from ppaudit.models.folder import TRAINER_STATE
from ppaudit.references.as_recorded import AsRecorded
from ppaudit.references.job import Reference, Workload, run_job, training_record
from ppaudit.references.match import match
from ppaudit.references.recipe import SEARCHABLE, KnownRecipe
from ppaudit.references.runner import Runner
from ppaudit.references.search import FIRST_EPOCHS, ROUNDS, TRIALS_A_ROUND, Search, Trial
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.executors import cores, warm_up
from ppaudit.runtime.progress import duration, log
from ppaudit.training.pace import scoring_seconds, training_seconds
from ppaudit.training.recipe import Recipe
from ppaudit.training.trainer_state import from_trainer_state

_WORKER_START_SECONDS = 6
_LARGE = 10**8  # weights


@dataclass(frozen=True, repr=False)
class Trainer:
    """What trained a scan's references, and can train more like them."""

    runner: Runner
    provider: Provider


@dataclass(frozen=True)
class ReferenceSet:
    references: list[Reference] = field(default_factory=list)
    summary: References | None = None
    why_missing: str = ""  # why there are none, or fewer than asked for
    out_of_time: bool = False
    pending: bool = False  # they are still to be trained, or never will be, and no other slow attack is to run
    has_failed_early: bool = False  # the model did, so none are trained
    trainer: Trainer | None = None


_NO_TIME = ReferenceSet(why_missing="The time budget left no room for reference models.", out_of_time=True)


def are_asked_for(options: ScanOptions) -> bool:
    """Otherwise references are trained only where the verdict needs them."""
    is_named = "references" in options.model_fields_set and options.references > 0
    return is_named or WORST_OFF in (*options.threats, *options.limits.threats)


def why_no_references(subject: Subject) -> str | None:
    if subject.options.references == 0:
        return "No reference models were asked for (--references 0)."
    if subject.by_proof and not are_asked_for(subject.options):
        return "A proof needs no reference models. --references 4 trains them all the same."
    if subject.origin.command:
        return subject.model.why_no_base
    if subject.provider and subject.provider.needs_private_teacher:
        return "References can't imitate a distilled model, since they lack its teacher. Scan that."
    if subject.provider and subject.provider.needs_public and not subject.data.public:
        return "References for this model go through its public set too. Pass --proxy."
    if subject.provider and subject.provider.trains_by_site and subject.members[0].site is None:
        return "References for this model are trained by site. Pass --site-column."
    return "Swaps of the population serve as the control." if subject.sample.swap_control else subject.model.why_no_base


@dataclass(frozen=True, repr=False)
class ReferencePlan:
    """How many references there will be, of which recipe, on how many workers and in how long."""

    subject: Subject
    signals: list[Signal]
    cache: Cache
    deadline: float | None = None
    share_teachers: bool = False
    trusts_its_record: bool = True  # a Trainer's state, and the rate of a LoRA whose scaling is unknown

    @cached_property
    def recorded(self) -> KnownRecipe:
        """From the manifest, a declaration or a Trainer's state, and over those from the flags."""
        model = self.subject.model
        provider = self.subject.provider
        command = self.subject.origin.command
        if command:
            return KnownRecipe().under({name: getattr(command, name) for name in SEARCHABLE}, "--train-command")
        run = self.subject.origin.run
        if run and not provider:
            return KnownRecipe().under(AsRecorded.parse(run.recipe, RUN).model_dump(exclude_unset=True), "saved run")
        if provider and model.manifest.provider:
            stored = provider.private_recipe()
            source = "an earlier search" if model.manifest.estimated else "manifest"
        elif provider:
            stored = provider.model_dump(include=provider.model_fields_set & Recipe.model_fields.keys())
            source = "flags"
        else:
            stored = from_trainer_state(model.folder.trainer_state(), len(self.subject.members))
            source = TRAINER_STATE
            if not self.trusts_its_record:
                stored = {"batch_size": stored.get("batch_size")}
        flags = self.subject.options.model_dump(include=set(Recipe.model_fields))
        if not (self.trusts_its_record or provider) and model.merged_lora:
            flags["learning_rate"] = None
        return KnownRecipe().under(stored, source).under(flags, "flags")

    @cached_property
    def provider(self) -> Provider:
        model = self.subject.model
        start = self.subject.origin.command or self.subject.provider
        run = self.subject.origin.run
        is_adapter = model.merged_lora or (run and run.adapter)
        start = start or (AsRecorded if run else Teacher)(frozen=() if is_adapter else model.frozen_in_training)
        return start.with_private_recipe(**self.recorded.settings)

    @property
    def records(self) -> int:
        return self.subject.audited.records_per_reference + len(self.subject.sample.background)

    @property
    def count(self) -> int:
        return self.subject.audited.references_needed(self.subject.options.references)

    @cached_property
    def workers(self) -> int:
        if self.subject.options.workers:
            return self.subject.options.workers
        fitting = int(psutil.virtual_memory().available / self.subject.model.footprint.of_a_worker)
        device = self.subject.device
        places = cores() // self._least_threads if device == "cpu" else len(spread_over(device))
        return max(1, min(places, self.count, fitting))

    @property
    def _least_threads(self) -> int:
        """A large model keeps two cores busy, in half of the memory that two workers would take.

        OMP_NUM_THREADS caps that, since threads that share a core with other work spend it waiting for each other.
        """
        is_large = self.subject.model.weight_count > _LARGE
        return min(2, cores(), torch.get_num_threads()) if is_large and not self.subject.options.workers else 1

    @cached_property
    def _runner(self) -> Runner:
        subject = self.subject
        audited = subject.audited
        signals = self.signals
        if audited.has_outsiders:
            signals = [BARE_OUTPUTS if signal is OUTPUTS else signal for signal in signals]
        workload = Workload(
            factory=subject.factory_for_training,
            queries=subject.queries,
            in_file_order=audited.in_file_order,
            background=subject.sample.background,
            records=[training_record(record) for record in (*audited.records, *audited.background)],
            public=subject.public_examples,
            hardened_from=subject.model.manifest.hardened_from,
            device=subject.options.device,
            signals=signals,
        )
        return Runner(
            workload=workload,
            audited=audited,
            seed=subject.options.seed,
            cache=self.cache,
            workers=self.workers,
            scheduler=subject.options.scheduler,
            deadline=self.deadline,
            share_teachers=self.share_teachers,
            least_threads=self._least_threads,
            devices=() if subject.options.scheduler else spread_over(subject.device),
        )

    @cached_property
    def runner(self) -> Runner:
        """Short work isn't worth starting processes for, but only a process can be stopped at a deadline."""
        if self.deadline or self.is_cached:
            return self._runner
        brief = not self.subject.options.workers and self.workers > 1 and self.seconds() < _WORKER_START_SECONDS
        return replace(self._runner, workers=0) if self.workers == 1 or brief else self._runner

    @cached_property
    def is_cached(self) -> bool:
        jobs = (self._runner.job(self.provider, index) for index in range(self.count))
        return not self.recorded.unknown and all(self._runner.cached(job) for job in jobs)

    @cached_property
    def _pace(self) -> tuple[float, float]:
        """Seconds for one record in one epoch, and for scoring all queries, in one worker."""
        model = self.subject.model
        device = self.subject.device
        threads = self._runner.threads
        factory = self.subject.factory_for_training
        training = training_seconds(factory, self.subject.examples, self.provider.recipe(), device, threads)
        with torch_threads(threads):
            scoring = scoring_seconds(model.network, model.task, self.subject.examples, device)
        return training, scoring * work_of(self.signals, self.subject)

    def seconds_each(self, provider: Provider) -> float:
        return self._pace[0] * provider.records_seen(self.records, len(self.subject.public_examples)) + self._pace[1]

    def seconds(self) -> float:
        """In all. With the epochs unknown, it assumes the longer first guess and two rounds of search."""
        unknown = self.recorded.unknown
        guess = self.provider.with_private_recipe(epochs=FIRST_EPOCHS[-1]) if "epochs" in unknown else self.provider
        trials = 2 * math.ceil(TRIALS_A_ROUND / self.workers) if unknown else 0
        return self.seconds_each(guess) * (trials + math.ceil(self.count / self.workers))

    def describe(self) -> str:
        if self.is_cached:
            return f"The {self.count} reference models are cached."
        where = "on the cluster" if self.subject.options.scheduler else f"{self.workers} at a time"
        plan = f"Training {self.count} reference models on {self.records:,} records, {where}"
        if self.subject.origin.command:
            return f"{plan}, with --train-command."
        estimate = f"about {duration(self.seconds())}"
        if not self.recorded.unknown:
            return f"{plan}: {estimate}."
        search = f"after up to {ROUNDS * TRIALS_A_ROUND} trials to find the recipe"
        longer = f"or more if the model trained for over {FIRST_EPOCHS[-1]:g} epochs"
        return f"{plan}, {search}: {estimate}, {longer}. --epochs and --learning-rate save the search."

    def warm_up(self) -> None:
        if not self.is_cached and self.runner.workers and not self.subject.options.scheduler:
            warm_up(self.runner.workers, run_job.__module__)

    def _fitting(self, provider: Provider) -> int:
        """How many references the time budget leaves room for."""
        if self.deadline is None:
            return self.count
        cached = sum(bool(self.runner.cached(self.runner.job(provider, index))) for index in range(self.count))
        left = self.deadline - time.monotonic() - _WORKER_START_SECONDS
        return min(self.count, (cached + max(0, int(left / self.seconds_each(provider))) * self.workers) // 2 * 2)

    def train(self, margins: Floats) -> ReferenceSet:
        """`margins` are the model's on the audited records. The references are to imitate them."""
        provider = self.provider
        trials: list[Trial] = []
        if self.recorded.unknown and self._fitting(provider):
            trials = self._search(margins)
            if not trials:
                return _NO_TIME
            provider = trials[0].provider
            log.info("Closest recipe: %(epochs)g epochs at a rate of %(learning_rate)g.", provider.private_recipe())

        references = self._whole_pairs(provider)
        if not references:
            return _NO_TIME
        fit = match(margins, self.subject.audited.is_member, references, searched=bool(trials))
        doubting = replace(self, trusts_its_record=False)
        if not fit.holds and not trials and doubting.recorded.unknown:
            log.info("The recipe at hand doesn't reproduce the model, so one is searched for.")
            return doubting.train(margins) if doubting._fitting(provider) else _NO_TIME

        sources = [*self.recorded.sources, "search"] if trials else self.recorded.sources
        summary = References(
            count=len(references),
            provider=provider.name,
            recipe={} if self.subject.origin.command else provider.model_dump(mode="json", exclude={"rates"}),
            source=" and ".join(dict.fromkeys(reversed(sources))),
            trials=len(trials),
            member_distance=fit.members,
            non_member_distance=fit.non_members,
            tolerance=fit.tolerance,
            matched=fit.holds,
        )
        trained = ReferenceSet(references, summary, trainer=Trainer(self.runner, provider))
        if len(references) < self.count:
            fewer = f"The time budget left room for {len(references)} of {self.count} reference models."
            return replace(trained, why_missing=fewer, out_of_time=True)
        return trained

    def _search(self, margins: Floats) -> list[Trial]:
        """The trials, best first. They get half of a time budget, and take no signal but the outputs."""
        workload = replace(self.runner.workload, queries=Queries(self.subject.examples), signals=[BARE_OUTPUTS])
        half_time = self.deadline and (self.deadline + time.monotonic()) / 2
        runner = replace(self.runner, workload=workload, deadline=half_time)
        drift = self.subject.model.weights().drift()
        return Search(runner, self.provider, self.recorded.unknown, margins, drift, self.records).run()

    def _whole_pairs(self, provider: Provider) -> list[Reference]:
        """Those up to the first that the time budget cut off."""
        jobs = [self.runner.job(provider, index) for index in range(self._fitting(provider))]
        is_timed = log.isEnabledFor(logging.INFO) and not (self.is_cached or self.subject.origin.command)
        finished = []
        for result in self.runner.run(jobs, "references", self.seconds_each(provider) if is_timed else None):
            if result is None:
                break
            finished.append(result)
        return finished[: len(finished) // 2 * 2]
