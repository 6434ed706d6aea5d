"""What training starts from: the network to build, its tokenizer, and the records as their file has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppaudit.formats.options import ModelOptions, TrainOptions
from ppaudit.models.configs import load_config
from ppaudit.models.folder import locate
from ppaudit.models.loading import load_tokenizer, window
from ppaudit.models.pooling import encoder_settings
from ppaudit.models.prompt import PROMPT, add_prompt, prompt_settings
from ppaudit.records.class_list import read_class_list
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Columns, read_records
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError, Problems, errors_of
from ppaudit.runtime.files import display_path
from ppaudit.targets.description import describe
from ppaudit.targets.length import find_length
from ppaudit.targets.model import Model, open_model
from ppaudit.tasks.causal import with_loss_on
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.kinds import architectures, classifier_kind, kind_named
from ppaudit.tasks.language import with_target_length
from ppaudit.tasks.task import Task


@dataclass(frozen=True, repr=False)
class TrainingInputs:
    factory: ModelFactory
    tokenizer: Any
    members: list[Record]
    max_length: int
    teacher: Model | None = None
    further_columns: tuple[str, ...] = ()  # of --label-file
    declares_classes: bool = False  # so their names aren't taken from the records
    person_column: str | None = None
    repeating_ids: str | None = None  # a column that may name people, where none plainly does


def read_members(options: ModelOptions, kind: type[Task]) -> list[Record]:
    assert options.members is not None
    return read_records(options.members, kind.layout, Columns.of(options)).records


def from_base(options: TrainOptions, classes: Classes | None = None, *, for_a_head: bool = False) -> TrainingInputs:
    assert options.members is not None and options.base is not None
    kind = kind_named(options.task) if options.task else Classification
    problems = Problems()
    declares_classes = bool(classes or options.labels)
    with problems.gathered():
        file = read_records(options.members, kind.layout, Columns.of(options))
        file.warn_of_unmatched_ids()
        members = file.with_cells() if options.label_file else file.records
        kind = kind if options.task else classifier_kind(None, None, members)
        classes = classes or (read_class_list(options.labels).classes if options.labels else kind.classes_for(members))
    with problems.gathered():
        base = locate(options.base, role="base")
        config = load_config(base)
        tokenizer = load_tokenizer(base)
        if config.model_type not in architectures(kind):
            raise InputError(f"base {base.name}: a {config.model_type} model can't be trained for {kind.name}.")
        if for_a_head:
            config.update(encoder_settings(config, base.name, for_words=kind.reads_words) | prompt_settings(base))
            add_prompt(tokenizer, getattr(config, PROMPT, None))
    problems.raise_any()
    assert classes is not None
    config.update(kind.head_settings(classes))
    task = with_loss_on(kind.of(config, tokenizer, classes), options.loss_on)
    config.pad_token_id = task.pad_id
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(task.pad_id)
    factory = ModelFactory.of(base, config, task)
    network = factory.untouched(0)
    factory = replace(factory, task=with_target_length(task, network, tokenizer, options.max_target_length))
    most = window(network, tokenizer)
    if (options.max_length or 0) > most:
        raise InputError(f"--max-length {options.max_length}: {base.name} reads at most {most} tokens.")
    further = set(file.table.joined) - {file.table.columns[at] for at in file.positions.values()}
    return TrainingInputs(
        factory,
        tokenizer,
        members,
        options.max_length or most,
        further_columns=tuple(sorted(further - {file.person_column})),
        declares_classes=declares_classes,
        person_column=file.person_column,
        repeating_ids=file.repeating_ids,
    )


def from_teacher(options: TrainOptions) -> TrainingInputs:
    assert options.teacher is not None
    described = replace(describe(locate(options.teacher), options), keeps_adapter=False)  # its layers are copied
    members = read_members(options, described.kind())
    teacher = open_model(described, options, members)
    if teacher.factory is None or teacher.why_no_base:
        raise InputError(f"teacher {teacher.folder.name}: the student starts from its base. {teacher.why_no_base}")
    length = find_length(teacher, options.max_length).tokens
    return TrainingInputs(replace(teacher.factory, adapter=None), teacher.tokenizer, members, length, teacher)


def from_private_teacher(options: TrainOptions) -> TrainingInputs:
    """The student has a base of its own, and only the teacher's classes."""
    assert options.teacher is not None
    as_saved = TrainOptions(device=options.device)
    teacher = open_model(describe(locate(options.teacher), as_saved), as_saved)
    if teacher.manifest.privacy is None or teacher.manifest.hardened_from:
        remedy = "Name a model from `ppaudit train private-head` or `dp`, or use `ppaudit train graft`."
        raise InputError(f"teacher {teacher.folder.name}: has no guarantee for the student to keep. {remedy}")
    return replace(from_base(options.replace(task=teacher.task.name), teacher.task.classes), teacher=teacher)


def with_targets(task: Task, records: Sequence[Record], path: Path | None) -> list[Record]:
    """Those with an agreed label, in the form that the task trains on. Errors name the file at `path`."""
    if not records:
        return []
    with errors_of(display_path(path or "")):
        if records[0].tokens:
            return [_with_label(task, record) for record in records]
        labelled = task.labelled(records)
        if not labelled:
            raise InputError("no row has an agreed label. Check --label-column.")
        return task.with_targets(labelled)


def _with_label(task: Task, record: Record) -> Record:
    with errors_of(f"row {record.row}"):
        return replace(record, label=task.label_of_tokens(record))
