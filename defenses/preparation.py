"""From a provider and its inputs to a model folder: checking, encoding, training and saving."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppaudit.api.provider import Examples, Provider, Release, Training
from ppaudit.defenses.dp import guarantee
from ppaudit.defenses.dp.one_layout import check_one_form, check_one_kind_of_label
from ppaudit.defenses.dp.public_parts import check_public_base, check_public_parts
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ModelOptions, TrainOptions
from ppaudit.models.devices import choose_device
from ppaudit.models.folder import locate
from ppaudit.records.people import may_name_people
from ppaudit.records.public import read_public
from ppaudit.records.reading import Columns, read_records
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import write_file
from ppaudit.runtime.progress import log, reported_to, working_on
from ppaudit.targets.model import Model
from ppaudit.targets.saving import save_model
from ppaudit.targets.target import Target
from ppaudit.tasks.chat import first_form
from ppaudit.tasks.task import Task
from ppaudit.training.canaries import Canary, CanaryList, invent_canaries
from ppaudit.training.distillation import answered
from ppaudit.training.inputs import TrainingInputs, with_targets


@dataclass(frozen=True, repr=False)
class Prepared:
    """Everything is read and checked, and nothing is trained yet."""

    provider: Provider
    options: TrainOptions
    inputs: TrainingInputs
    training: Training
    canaries: Sequence[Canary] = ()

    @property
    def manifest(self) -> Manifest:
        factory = self.inputs.factory
        first = self.inputs.members[0]
        return Manifest(
            base=factory.base.name,
            base_digest=factory.base_digest,
            task=factory.task.name,
            max_length=self.inputs.max_length,
            max_target_length=self.options.max_target_length,
            loss_on=self.options.loss_on,
            form=first_form(first, self.inputs.tokenizer) if first.turns else None,
            records=None if self.provider.is_private else len(self.inputs.members),
            provider=self.provider.name,
            settings=self.provider.model_dump(mode="json"),
            seed=self.options.seed,
            canaries=self.options.canaries or None,
        )

    @contextmanager
    def shown_as(self, title: str) -> Iterator[Training]:
        """The training, with its progress shown under this title."""
        with working_on(title) as work, reported_to(None):
            yield replace(self.training, progress=work.advance)

    def release(self, title: str) -> Release:
        with self.shown_as(title) as training:
            after_round = self._keep_round if self.options.keep_rounds else None
            return self.provider.train(replace(training, after_round=after_round))

    def _keep_round(self, number: int, network: Any) -> None:
        assert self.options.keep_rounds is not None
        save_model(self.options.keep_rounds / f"round-{number:05}", network, self.inputs.tokenizer, self.manifest)

    def save(self, release: Release, out: Path) -> None:
        canaries = list(self.canaries)
        manifest = self.manifest.replace(
            settings=(release.provider or self.provider).model_dump(mode="json"),
            privacy=guarantee.as_stated(release.privacy, self.provider, self.inputs),
        )
        with ExitStack() as undo:  # these come first, so that no model is ever left without them
            if canaries:
                write_file(canary_file(self.options), CanaryList(canaries=canaries).model_dump_json(), private=True)
                undo.callback(canary_file(self.options).unlink)
            if release.kept:
                write_file(kept_file(out), json.dumps(release.kept, indent=1), private=True)
                undo.callback(kept_file(out).unlink)
                log.info("The further columns' weights stay with the labels' holder, in %s.", kept_file(out).name)
            save_model(out, release.network.cpu(), self.inputs.tokenizer, manifest)
            undo.pop_all()
        if canaries:
            listed = CanaryList(weights_digest=locate(out).weights_digest(), canaries=canaries)
            write_file(canary_file(self.options), listed.model_dump_json(), private=True)


def canary_file(options: TrainOptions) -> Path:
    assert options.out is not None
    return options.canary_file or _beside(options.out, "canaries.json")


def kept_file(out: Path) -> Path:
    return _beside(out, "columns.json")


def _beside(out: Path, ending: str) -> Path:
    return out.absolute().with_name(f"{out.absolute().name}.{ending}")


def prepare(
    provider: Provider,
    options: TrainOptions,
    inputs: TrainingInputs,
    unseen: Sequence[Record] = (),
    non_members: Sequence[Record] = (),
) -> Prepared:
    """A base that is declared public is tested by the `unseen` records, and the proxy against any `non_members`."""
    factory = inputs.factory
    task = factory.task
    provider = provider.fitted_to(inputs, options).settled(factory)
    members = with_targets(task, inputs.members, options.members)
    device = choose_device(options.device)
    if provider.is_private:
        if inputs.repeating_ids and not inputs.teacher:  # a student's unit is its teacher's
            raise InputError(" ".join(may_name_people(inputs.repeating_ids)))
        check_public_parts(provider, factory, members, declared=inputs.declares_classes)
        check_one_form(members, inputs.tokenizer)
        if not options.task:
            check_one_kind_of_label(members)
        check_public_base(factory, inputs.tokenizer, members, unseen, device, declared=options.public_base)

    def encoded(records: Sequence[Record]) -> Examples:
        return factory.with_base_fit(task.encode(records, inputs.tokenizer, inputs.max_length), device)

    canaries = invent_canaries(options.canaries, task, inputs.tokenizer) if options.canaries else []
    proxy = read_proxy(task, options, provider, inputs.members, non_members) if provider.needs_public else []
    if provider.needs_private_teacher:
        assert inputs.teacher is not None
        taught = _taught(inputs.teacher, proxy, encoded(proxy), device)
        return Prepared(provider, options, inputs, Training(factory, (), options.seed, device, taught))
    records = members + _planted(canaries, members)
    training = Training(
        factory=factory,
        examples=encoded(records),
        seed=options.seed,
        device=device,
        public=encoded(proxy),
        validation=encoded(_validation(options, task)),
        teacher=inputs.teacher.network if inputs.teacher else None,
        records=records,
    )
    return Prepared(provider, options, inputs, training, canaries)


def read_proxy(
    task: Task,
    options: ModelOptions,
    provider: Provider | None,
    members: Sequence[Record],
    held_out: Sequence[Record] = (),
) -> list[Record]:
    if options.proxy is None or not members:
        return []
    labelled = bool(provider and provider.labels_public)
    whole = bool(provider and provider.is_private)
    columns = Columns.of(options)
    records = read_public(
        options.proxy, task.layout, columns, members, labelled=labelled, whole=whole, held_out=held_out
    )
    return with_targets(task, records, options.proxy) if labelled else records


def _planted(canaries: Sequence[Canary], members: Sequence[Record]) -> list[Record]:
    """Each goes to some member's site. A large prime spreads them over the file."""
    sites = [members[number * 7919 % len(members)].site for number in range(len(canaries))]
    return [canary.record(site) for canary, site in zip(canaries, sites, strict=True) if canary.planted]


def _taught(teacher: Model, proxy: Sequence[Record], public: Examples, device: str) -> Examples:
    """The student's tokens with the teacher's answers. The teacher reads the texts with a tokenizer of its own."""
    asked = teacher.task.encode(proxy, teacher.tokenizer, teacher.manifest.max_length or teacher.window)
    answers = answered(Target(teacher.network, teacher.task, device), asked, soft=True)
    return [replace(example, target=answer.target) for example, answer in zip(public, answers, strict=True)]


def _validation(options: TrainOptions, task: Task) -> list[Record]:
    if options.validation is None:
        return []
    records = read_records(options.validation, task.layout, Columns.of(options).without_people()).records
    return with_targets(task, records, options.validation)
