"""What a guarantee takes as public gets no noise, so it is refused where it looks private."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ppaudit.api.provider import Provider
from ppaudit.defenses.dp.sgd import NO_GUARANTEE_IN_BATCH
from ppaudit.formats.manifest import MANIFEST
from ppaudit.formats.options import TrainOptions
from ppaudit.models.configs import load_config
from ppaudit.models.publicity import START_AGAIN, base_origin, not_known_public
from ppaudit.records.class_list import read_class_list
from ppaudit.records.overlap import text_key
from ppaudit.records.public import quotations
from ppaudit.records.reading import rows_named
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error
from ppaudit.targets.base_knowledge import how_base_knows
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.task import Task
from ppaudit.training.inputs import TrainingInputs

FEWEST_HOLDERS = 5  # of a class whose name is taken from the records


def check_public_parts(provider: Provider, factory: ModelFactory, members: Sequence[Record], *, declared: bool) -> None:
    """`declared` says that the class names are the user's own list, and weren't taken from the records."""
    problems = list(_private_base(factory))
    if not declared:
        problems += _rare_classes(factory.task, members)
    if factory.task.couples_records:
        problems.append(NO_GUARANTEE_IN_BATCH)
    people = len({record.group or text_key(record) for record in members})
    delta = provider.stated_delta
    if delta and delta >= 1 / people:
        problems.append(f"--delta {delta:g}: isn't under 1/{people:,}, so whole records could leak. Lower it.")
    if problems:
        raise InputError(*problems)


def check_public_base(
    factory: ModelFactory,
    tokenizer: Any,
    members: Sequence[Record],
    unseen: Sequence[Record],
    device: str,
    *,
    declared: bool,
) -> None:
    origin = base_origin(factory.base, declared=declared)
    if origin is None:
        raise InputError(" ".join(not_known_public(factory.base)))
    knows = how_base_knows(factory, tokenizer, members, unseen, device) if origin == "declared" else None
    if knows:
        raise InputError(f"{knows} {START_AGAIN}")


def public_descriptions(inputs: TrainingInputs, options: TrainOptions) -> tuple[tuple[str, ...], ...]:
    """Of each class, from --labels. They ship in the manifest, so none may be taken from a private record."""
    if options.labels is None:
        return ()
    texts = read_class_list(options.labels).texts_of(inputs.factory.task.classes)
    named = [
        (name, text) for name, each in zip(inputs.factory.task.classes.names, texts, strict=False) for text in each
    ]
    copied = [named[at][0] for at in quotations([text for _, text in named], inputs.members)]
    if copied:
        problem = f"a description or example of '{copied[0]}' is taken from a private record. Write a public one."
        raise path_error(options.labels, problem, "--labels")
    return texts


def _rare_classes(task: Task, members: Sequence[Record]) -> Iterator[str]:
    holders = defaultdict[int, dict[str, int]](dict)
    for record in () if task.classes.unnamed else members:
        for label in task.classes_of(record):
            holders[label].setdefault(record.group or text_key(record), record.row)
    rows = sorted({row for held in holders.values() if len(held) < FEWEST_HOLDERS for row in held.values()})
    if rows:
        who = "people" if members[0].group else "records"
        yield (
            f"{rows_named(rows)}: under {FEWEST_HOLDERS} {who} hold the class, so its name in config.json would give"
            " them away. Pass --labels FILE with the classes that you would list whoever was in the records."
        )


def _private_base(factory: ModelFactory) -> Iterator[str]:
    base = factory.base
    ours = set(factory.task.classes.names)
    has_our_head = not factory.task.classes.unnamed and set(load_config(base).id2label.values()) == ours
    if base.json(MANIFEST).get("provider") or (has_our_head and not base.from_hub):
        yield (
            f"base {base.name}: looks fine-tuned on private records, which no noise added later would hide."
            " Name the public model that it started from."
        )
