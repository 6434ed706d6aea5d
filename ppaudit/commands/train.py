"""Training a model with a provider, into an ordinary Hugging Face folder with a manifest."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppaudit.api.federation import Federation
from ppaudit.api.provider import Examples, Provider, Release, Training
from ppaudit.audit.preflight import read_proxy, with_targets
from ppaudit.commands.model_folder import save_model
from ppaudit.commands.public_parts import check_public_base, check_public_parts, taken_as_public
from ppaudit.commands.training_inputs import TrainingInputs, from_base, from_private_teacher, from_teacher
from ppaudit.defenses.dp.head import USUAL_LENGTH, PrivateHead
from ppaudit.defenses.federated.vertical import Vertical
from ppaudit.formats.guarantee import Guarantee
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import TrainOptions
from ppaudit.models.devices import choose_device
from ppaudit.models.folder import locate
from ppaudit.records.people import may_name_people
from ppaudit.records.reading import Columns, read_records
from ppaudit.records.record import Record
from ppaudit.references.recipe import from_trainer_state
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.files import check_new_folder, check_outside_models, display_path, is_inside, write_file
from ppaudit.runtime.progress import log, progress_bar
from ppaudit.tasks.chat import forms_for
from ppaudit.tasks.task import Task
from ppaudit.training.canaries import Canary, CanaryList, invent_canaries
from ppaudit.training.distillation import answered

_FOR_A_STUDENTS_CANARIES = "Plant them in the teacher, and give its list to the student's scan."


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
        factory, provider = self.inputs.factory, self.provider
        return Manifest(
            base=factory.base.name,
            base_digest=factory.base_digest,
            task=factory.task.name,
            max_length=self.inputs.max_length,
            max_target_length=self.options.max_target_length,
            loss_on=self.options.loss_on,
            form=forms_for(self.inputs.tokenizer)[0] if self.inputs.members[0].turns else None,
            records=None if provider.is_private else len(self.inputs.members),
            provider=provider.name,
            settings=provider.model_dump(mode="json"),
            seed=self.options.seed,
            canaries=self.options.canaries or None,
        )

    def release(self, title: str) -> Release:
        def keep_round(number: int, network: Any) -> None:
            assert self.options.keep_rounds is not None
            save_model(self.options.keep_rounds / f"round-{number:05}", network, self.inputs.tokenizer, self.manifest)

        with progress_bar(title) as progress:
            after_round = keep_round if self.options.keep_rounds else None
            return self.provider.train(replace(self.training, progress=progress, after_round=after_round))

    def save(self, release: Release, out: Path) -> None:
        settings, canaries = (release.provider or self.provider).model_dump(mode="json"), list(self.canaries)
        rule = getattr(release.network, "rule", None)
        manifest = self.manifest.replace(settings=settings, privacy=self._guarantee(release), ensemble=rule)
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

    def _guarantee(self, release: Release) -> Guarantee | None:
        public, teacher = taken_as_public(self.provider, self.training.task), self.inputs.teacher
        if self.provider.needs_private_teacher and teacher and (kept := teacher.manifest.privacy):
            return kept.replace(public=tuple(dict.fromkeys((*kept.public, *public))))
        column = self.inputs.person_column if self.provider.protects_people else None
        return release.privacy and release.privacy.replace(public=public, group_column=column)


def canary_file(options: TrainOptions) -> Path:
    assert options.out is not None
    return options.canary_file or options.out.absolute().with_name(f"{options.out.absolute().name}.canaries.json")


def kept_file(out: Path) -> Path:
    return out.absolute().with_name(f"{out.absolute().name}.columns.json")


def train(provider: Provider, options: TrainOptions) -> None:
    out = _checked(provider, options)
    prepared = prepare(provider, options, _inputs(provider, options))
    learns_from = prepared.training.public if prepared.inputs.teacher else prepared.training.examples
    log.info("Training %s on %s records.", display_path(out), f"{len(learns_from):,}")
    prepared.save(prepared.release("Training"), out)


def _inputs(provider: Provider, options: TrainOptions) -> TrainingInputs:
    if provider.needs_private_teacher:
        return from_private_teacher(options)
    return (
        from_teacher(options)
        if provider.needs_teacher
        else from_base(options, pooled=isinstance(provider, PrivateHead))
    )


def prepare(
    provider: Provider, options: TrainOptions, inputs: TrainingInputs, unseen: Sequence[Record] = ()
) -> Prepared:
    """`unseen` are records like the members, by which a base that is declared public is tested."""
    if isinstance(provider, PrivateHead):
        provider = provider.replace(with_proxy=options.proxy is not None)
        inputs = replace(inputs, max_length=options.max_length or min(inputs.max_length, USUAL_LENGTH))
    factory, task, tokenizer = inputs.factory, inputs.factory.task, inputs.tokenizer
    provider = _fitted(provider, inputs).settled(factory)
    members, device = with_targets(task, inputs.members, options.members), choose_device(options.device)
    if provider.is_private:  # a student's classes are its teacher's, which were checked then
        if inputs.repeating_ids and not inputs.teacher:
            raise InputError(" ".join(may_name_people(inputs.repeating_ids)))
        check_public_parts(provider, factory, members, declared=inputs.declares_classes)
        check_public_base(factory, tokenizer, members, unseen, device, declared=options.public_base)
    canaries = invent_canaries(options.canaries, task, tokenizer) if options.canaries else []
    planted = [c.record(members[at * 7919 % len(members)].site) for at, c in enumerate(canaries) if c.planted]
    proxy = read_proxy(task, options, provider, inputs.members) if provider.needs_public else []
    sets = (members + planted, proxy, _validation(options, task))
    private, public, validation = (task.encode(records, tokenizer, inputs.max_length) for records in sets)
    if provider.needs_private_teacher:
        training = Training(factory, (), options.seed, device, _taught(inputs, proxy, public, device))
    else:
        training = Training(factory, private, options.seed, device, public, validation, records=members + planted)
        training = replace(training, teacher=inputs.teacher and inputs.teacher.network)
    return Prepared(provider, options, inputs, training, canaries)


def _taught(inputs: TrainingInputs, proxy: Sequence[Record], public: Examples, device: str) -> Examples:
    """The student's tokens with the teacher's answers. The teacher reads the texts with a tokenizer of its own."""
    teacher = inputs.teacher
    assert teacher is not None
    asked = teacher.task.encode(proxy, teacher.tokenizer, teacher.manifest.max_length or teacher.window)
    answers = answered(teacher.network, teacher.task, asked, device, soft=True)
    return [replace(example, target=answer.target) for example, answer in zip(public, answers, strict=True)]


def _checked(provider: Provider, options: TrainOptions) -> Path:
    problems, learns = Problems(), provider.needs_teacher or provider.needs_private_teacher
    needed = {"out": True, "members": True, "teacher": learns, "base": not provider.needs_teacher}
    needed["proxy"] = provider.needs_public
    for name in (name for name, wanted in needed.items() if wanted and getattr(options, name) is None):
        why = " The proxy is checked against them." if name == "members" and learns else ""
        problems.add(f"--{name} is missing. {TrainOptions.model_fields[name].description}{why}")
    unusable = {"teacher": not learns, "canaries": learns}
    unusable |= {"keep_rounds": not hasattr(provider, "rounds"), "validation": not hasattr(provider, "eval_every")}
    for name in (name for name, refused in unusable.items() if refused and getattr(options, name)):
        remedy = _FOR_A_STUDENTS_CANARIES if name == "canaries" else "Drop it."
        problems.add(f"--{name.replace('_', '-')}: the {provider.name} provider has no use for it. {remedy}")
    if options.out:
        with problems.gathered():
            check_new_folder(options.out)
        secrets = {"--canary-file": options.canaries and canary_file(options), "--keep-rounds": options.keep_rounds}
        secrets["The file"] = kept_file(options.out) if options.label_file and isinstance(provider, Vertical) else None
        for role, path in ((role, path) for role, path in secrets.items() if path):
            with problems.gathered():
                check_outside_models(path, role, options.out)
                if is_inside(path, options.out) or path.is_file():
                    problem = "exists, or is inside --out and would ship. Name another."
                    raise InputError(f"{role} {display_path(path)}: {problem}")
                check_new_folder(path, role)
    with problems.gathered():
        choose_device(options.device)
    problems.raise_any()
    assert options.out is not None
    return options.out


def _fitted(provider: Provider, start: TrainingInputs) -> Provider:
    """With what the inputs settle: how the teacher was made, and whether the clients are sites."""
    if provider.needs_teacher and (teacher := start.teacher):
        assert teacher.lineage is not None
        guessed = from_trainer_state(teacher.folder.json("trainer_state.json"), len(start.members))
        settings = teacher.manifest.settings or guessed | {"frozen": list(teacher.lineage.frozen)}
        return provider.replace(teacher_provider=teacher.manifest.provider or "teacher", teacher_settings=settings)
    if isinstance(provider, Vertical):
        return provider.replace(columns=start.further_columns)
    has_sites = start.members[0].site is not None
    if isinstance(provider, Federation) and has_sites and "split" not in provider.model_fields_set:
        return provider.replace(split="site", clients=len({record.site for record in start.members}))
    return provider


def _validation(options: TrainOptions, task: Task) -> list[Record]:
    path, columns = options.validation, Columns.of(options).without_people()
    return with_targets(task, read_records(path, task.layout, columns).records, path) if path else []
