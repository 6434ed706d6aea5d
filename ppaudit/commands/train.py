"""Training a model with a provider, into an ordinary Hugging Face folder with a manifest."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppaudit.api.federation import Federation
from ppaudit.api.provider import Provider, Training
from ppaudit.audit.preflight import read_proxy, with_targets
from ppaudit.commands.model_folder import save_model
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import TrainOptions
from ppaudit.models.devices import choose_device
from ppaudit.models.folder import locate
from ppaudit.models.loading import load_config, load_tokenizer, window
from ppaudit.records.labels import read_classes
from ppaudit.records.reading import Columns, read_records
from ppaudit.records.record import Record
from ppaudit.references.recipe import from_trainer_state
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.files import check_new_folder, check_outside_models, display_path, is_inside, write_file
from ppaudit.runtime.progress import heartbeat, log
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.kinds import architectures, classifier_kind, kind_named
from ppaudit.tasks.language import with_target_length
from ppaudit.tasks.length import find_length
from ppaudit.tasks.model import Model, describe, open_model
from ppaudit.tasks.task import Task
from ppaudit.training.canaries import CanaryList, invent_canaries

_FOR_A_STUDENTS_CANARIES = "Plant them in the teacher, and give its list to the student's scan."


@dataclass(frozen=True, repr=False)
class TrainingInputs:
    """What training starts from."""

    factory: ModelFactory
    tokenizer: Any
    members: list[Record]  # as the file has them
    max_length: int
    teacher: Model | None = None


def canary_file(options: TrainOptions) -> Path:
    assert options.out is not None
    return options.canary_file or options.out.absolute().with_name(f"{options.out.absolute().name}.canaries.json")


def train(provider: Provider, options: TrainOptions) -> None:
    out = _checked(provider, options)
    start = _from_teacher(options) if provider.needs_teacher else _from_base(options)
    factory, task, tokenizer = start.factory, start.factory.task, start.tokenizer
    provider = _fitted(provider, start).settled(factory)
    members = with_targets(task, start.members, options.members)
    canaries = invent_canaries(options.canaries, task, tokenizer) if options.canaries else []
    planted = [c.record(members[at * 7919 % len(members)].site) for at, c in enumerate(canaries) if c.planted]
    manifest = Manifest(
        base=factory.base.name,
        base_digest=factory.base_digest,
        task=task.name,
        max_length=start.max_length,
        max_target_length=options.max_target_length,
        records=len(members),
        provider=provider.name,
        settings=provider.model_dump(mode="json"),
        seed=options.seed,
        canaries=options.canaries or None,
    )
    status = ["starting"]

    def progress(done: int, total: int) -> None:
        status[0] = f"{done / total:.0%} trained"

    def keep_round(number: int, network: Any) -> None:
        assert options.keep_rounds is not None
        save_model(options.keep_rounds / f"round-{number:05}", network, tokenizer, manifest)

    proxy = read_proxy(task, options, provider, start.members) if provider.needs_public else []
    sets, device = (members + planted, proxy, _validation(options, task)), choose_device(options.device)
    private, public, validation = (task.encode(records, tokenizer, start.max_length) for records in sets)
    training = Training(factory, private, options.seed, device, public, validation, records=members + planted)
    teacher, after_round = start.teacher and start.teacher.network, keep_round if options.keep_rounds else None
    training = replace(training, teacher=teacher, progress=progress, after_round=after_round)
    log.info("Training %s on %s records.", display_path(out), f"{len(public if provider.needs_teacher else private):,}")
    with heartbeat(lambda: status[0]):
        release = provider.train(training)
    settings = (release.provider or provider).model_dump(mode="json")
    if canaries:  # first, so that no model is ever left without its list
        write_file(canary_file(options), CanaryList(canaries=canaries).model_dump_json(), private=True)
    rule = getattr(release.network, "rule", None)
    manifest = manifest.replace(settings=settings, privacy=release.privacy, ensemble=rule)
    save_model(out, release.network.cpu(), tokenizer, manifest)
    if canaries:
        listed = CanaryList(weights_digest=locate(out).weights_digest(), canaries=canaries)
        write_file(canary_file(options), listed.model_dump_json(), private=True)


def _checked(provider: Provider, options: TrainOptions) -> Path:
    problems = Problems()
    needed = ["out", "members", "teacher" if provider.needs_teacher else "base"]
    needed += ["proxy"] if provider.needs_public else []
    for name in (name for name in needed if getattr(options, name) is None):
        why = " The proxy is checked against them." if name == "members" and provider.needs_teacher else ""
        problems.add(f"--{name} is missing. {TrainOptions.model_fields[name].description}{why}")
    unusable = {"teacher": not provider.needs_teacher, "canaries": provider.needs_teacher}
    unusable |= {"keep_rounds": not hasattr(provider, "rounds"), "validation": not hasattr(provider, "eval_every")}
    for name in (name for name, refused in unusable.items() if refused and getattr(options, name)):
        remedy = _FOR_A_STUDENTS_CANARIES if name == "canaries" else "Drop it."
        problems.add(f"--{name.replace('_', '-')}: the {provider.name} provider has no use for it. {remedy}")
    if options.out:
        with problems.gathered():
            check_new_folder(options.out)
        secrets = {"--canary-file": options.canaries and canary_file(options), "--keep-rounds": options.keep_rounds}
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


def _columns(options: TrainOptions) -> Columns:
    return Columns(options.text_column, options.pair_column, options.label_column, site=options.site_column)


def _from_base(options: TrainOptions) -> TrainingInputs:
    assert options.members is not None and options.base is not None
    kind, problems = kind_named(options.task) if options.task else Classification, Problems()
    with problems.gathered():
        members = read_records(options.members, kind.layout, _columns(options)).records
        kind = kind if options.task else classifier_kind(None, None, members)
        classes = read_classes(options.labels) if options.labels else kind.classes_for(members)
    with problems.gathered():
        base = locate(options.base, role="base")
        config, tokenizer = load_config(base), load_tokenizer(base)
        if config.model_type not in architectures(kind):
            raise InputError(f"base {base.name}: a {config.model_type} model can't be trained for {kind.name}.")
    problems.raise_any()
    config.update(kind.head_settings(classes))
    task = kind.of(config, tokenizer, classes)
    config.pad_token_id = task.pad_id
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(task.pad_id)
    factory = ModelFactory.of(base, config, task)
    network = factory.untouched(0)
    factory = replace(factory, task=with_target_length(task, network, tokenizer, options.max_target_length))
    most = window(network, tokenizer)
    if (options.max_length or 0) > most:
        raise InputError(f"--max-length {options.max_length}: {base.name} reads at most {most} tokens.")
    return TrainingInputs(factory, tokenizer, members, options.max_length or most)


def _from_teacher(options: TrainOptions) -> TrainingInputs:
    assert options.members is not None and options.teacher is not None
    described = describe(locate(options.teacher), options)
    members = read_records(options.members, described.kind().layout, _columns(options)).records
    teacher = open_model(described, options, members)
    if teacher.factory is None or teacher.why_no_base:
        raise InputError(f"teacher {teacher.folder.name}: the student starts from its base. {teacher.why_no_base}")
    length = find_length(teacher, options.max_length).tokens
    return TrainingInputs(replace(teacher.factory, adapter=None), teacher.tokenizer, members, length, teacher)


def _fitted(provider: Provider, start: TrainingInputs) -> Provider:
    """With what the inputs settle: how the teacher was made, and whether the clients are sites."""
    if teacher := start.teacher:
        assert teacher.lineage is not None
        guessed = from_trainer_state(teacher.folder.json("trainer_state.json"), len(start.members))
        settings = teacher.manifest.settings or guessed | {"frozen": list(teacher.lineage.frozen)}
        return provider.replace(teacher_provider=teacher.manifest.provider or "teacher", teacher_settings=settings)
    has_sites = start.members[0].site is not None
    if isinstance(provider, Federation) and has_sites and "split" not in provider.model_fields_set:
        return provider.replace(split="site", clients=len({record.site for record in start.members}))
    return provider


def _validation(options: TrainOptions, task: Task) -> list[Record]:
    path, columns = options.validation, replace(_columns(options), site=None)
    return with_targets(task, read_records(path, task.layout, columns).records, path) if path else []
