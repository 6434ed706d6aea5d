"""What `protect` will train. All is read and checked first, and no setting follows from the private records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ppaudit.api.provider import Provider
from ppaudit.audit.preflight import preflight, read_proxy, with_targets
from ppaudit.commands.public_parts import check_public_base
from ppaudit.commands.train import Prepared, prepare
from ppaudit.commands.training_inputs import TrainingInputs, from_base
from ppaudit.defenses.dp.head import ENCODER, PAIR_ENCODER, USUAL_LENGTH, PrivateHead
from ppaudit.defenses.dp.provider import Private
from ppaudit.formats.options import ModelOptions, ProtectOptions, TrainOptions
from ppaudit.models.ensemble import parts_of
from ppaudit.models.folder import locate
from ppaudit.models.publicity import base_origin, not_known_public
from ppaudit.records.audit_set import MIN_RECORDS, draw_audit_set, sample_by_person, strangers
from ppaudit.records.labels import Classes, read_classes
from ppaudit.records.reading import Columns, read_records
from ppaudit.records.record import Record
from ppaudit.references.pace import scoring_seconds
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.stats.tradeoff import proving_mu
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.kinds import classifier_kind, kind_named
from ppaudit.tasks.model import Model, describe, open_model
from ppaudit.tasks.task import Task

USUAL_MINUTES = 10.0  # for all that is optional, where no --time-budget is given
ADAPTER = {"adapter_rank": 4, "epochs": 4, "batch_size": 200}
_SHARE_FOR_TRAINING, _PASSES_A_STEP = 0.5, 3.0  # of a time budget; and forward passes that a private step is worth


@dataclass(frozen=True, repr=False)
class Plan:
    options: ProtectOptions
    private: Prepared  # the one training that reads the members
    student: TrainingInputs | str  # the user's own architecture, or why it can't be taught
    original: Model | None
    others: list[Record]  # the non-members, or else the population, with their targets
    unseen: list[Record]  # those of them whose people aren't members, if there are enough

    @property
    def members(self) -> Sequence[Record]:
        return self.private.training.records

    @property
    def mu(self) -> float:
        return float(self.private.provider.model_dump()["mu"])

    @property
    def task(self) -> Task:
        return self.private.training.task

    @property
    def name(self) -> str:
        return "private-head" if isinstance(self.private.provider, PrivateHead) else "dp-adapter"

    @property
    def seconds(self) -> float:
        return 60 * (self.options.time_budget or USUAL_MINUTES)


def plan(name: str | None, options: ProtectOptions, cache: Cache) -> Plan:
    if options.members is None:
        raise InputError("--members is missing. Name the file of private records to learn from.")
    mu = proving_mu(options.limits) / math.sqrt(options.releases)
    original = _original(name, options) if name else None
    shared = {field: getattr(options, field) for field in ModelOptions.model_fields}
    training = TrainOptions(**shared | {"task": (task := _task(original, options))})
    training = training.replace(base=options.base or (original.base.address if original and original.base else None))
    classes = _classes(original, options)
    if by_head := training.task in (PrivateHead.tasks or ()):
        provider: Provider = PrivateHead(mu=mu)
        usual = ENCODER if _members(options, kind_named(task))[0].pair is None else PAIR_ENCODER
        inputs = from_base(training.replace(base=options.encoder or usual), classes, pooled=True)
    else:
        provider, inputs = Private(mu=mu, **ADAPTER), _adapter_inputs(training, classes, options)
    _refuse_own_weights(inputs, original)
    others = _others(inputs, options)
    private = prepare(provider, training if by_head else training.replace(proxy=None), inputs, others)
    private = replace(private, training=replace(private.training, cache=cache))
    if not by_head:
        read_proxy(private.training.task, training, provider, inputs.members)  # the audit will read it
    if options.time_budget and not by_head:
        trainings = 1 if others else 2  # a second one then stands in, to measure usefulness
        private = _within(private, 60 * options.time_budget * _SHARE_FOR_TRAINING / trainings)
    unseen = sample_by_person(strangers(others, inputs.members), options.max_records, options.seed)
    unseen = unseen if len(unseen) >= MIN_RECORDS else []
    student = _student(private, original, unseen) if by_head else ""
    found = Plan(options, private, student, original, others, unseen)
    _check_min_utility(found)
    return found


def _student(private: Prepared, original: Model | None, unseen: list[Record]) -> TrainingInputs | str:
    options, training = private.options, private.training
    if not (options.proxy and options.base):
        return "It needs a --proxy of public texts, and the --base to teach."
    if not unseen:
        return "It needs --non-members who are other people, to be judged by."
    student = from_base(options, training.task.classes)
    _refuse_own_weights(student, original)
    if base_origin(student.factory.base, declared=options.public_base) is None:
        return " ".join(not_known_public(student.factory.base))
    check_public_base(
        student.factory, student.tokenizer, training.records, unseen, training.device, declared=options.public_base
    )
    return student


def _original(name: str, options: ProtectOptions) -> Model:
    if options.non_members:
        return preflight(name, options.for_scan())[0].model
    described = describe(locate(name), options)
    return open_model(described, options, _members(options, described.kind()))


def _members(options: ProtectOptions, kind: type[Task]) -> list[Record]:
    assert options.members is not None
    return read_records(options.members, kind.layout, Columns.of(options)).records


def _task(original: Model | None, options: ProtectOptions) -> str:
    name = original.task.name if original else options.task
    if name is None:
        return classifier_kind(None, None, _members(options, Classification)).name
    return "classification" if name == "binary" else kind_named(name).name


def _classes(original: Model | None, options: ProtectOptions) -> Classes | None:
    """The original's, in its order, so that the new model can stand in for it."""
    if options.labels:
        return read_classes(options.labels)
    has_classes = original and not (original.task.base_is_reference or original.task.name == "question-answering")
    return original.task.classes if original and has_classes else None


def _adapter_inputs(training: TrainOptions, classes: Classes | None, options: ProtectOptions) -> TrainingInputs:
    problems = Problems()
    if options.encoder:
        problems.add(f"--encoder: is for classifiers, and this task is {training.task}. Name the --base to adapt.")
    if training.base is None:
        problems.add(f"--base is missing. Name the public model to adapt for {training.task}.")
    problems.raise_any()
    inputs = from_base(training, classes)
    # The original's own length may have been read from its weights, and so from the longest private record.
    whole = options.max_length or training.task == "question-answering"
    return inputs if whole else replace(inputs, max_length=min(inputs.max_length, USUAL_LENGTH))


def _refuse_own_weights(inputs: TrainingInputs, original: Model | None) -> None:
    if original is None:
        return
    # A hub model is public even where the original is that very model with a new head.
    ours, theirs = inputs.factory.untouched().base_model.state_dict(), parts_of(original.network)[0].base_model
    shared = [(ours.get(name), weight) for name, weight in theirs.state_dict().items() if "pooler" not in name]
    same = not inputs.factory.base.from_hub and all(a is not None and torch.equal(a, b.cpu()) for a, b in shared)
    head_alone = original.base and not original.why_no_base and original.lineage and not original.lineage.layers_moved
    if inputs.factory.base_digest == original.folder.weights_digest() or (same and not head_alone):
        problem = f"base {inputs.factory.base.name}: has the weights of {original.folder.name}, which saw the records"
        raise InputError(f"{problem}. Name the public model that it started from.")


def step_seconds(private: Prepared) -> float:
    """Measured on made-up records of the full length, since real ones would let their lengths into the settings."""
    training, inputs = private.training, private.inputs
    words = ["the"] * inputs.max_length
    made_up = training.task.canary(words, np.random.default_rng(0))
    examples = training.task.encode([made_up] * 8, inputs.tokenizer, inputs.max_length)
    each = scoring_seconds(inputs.factory.untouched(), training.task, examples, training.device)
    return _PASSES_A_STEP * each * private.provider.batch_size


def _within(private: Prepared, seconds: float) -> Prepared:
    if (steps := int(seconds / step_seconds(private))) < 2:
        raise InputError("--time-budget: leaves no room for two steps of training. Raise it, or lower --max-length.")
    return replace(private, provider=private.provider.replace(most_steps=steps))


def _others(inputs: TrainingInputs, options: ProtectOptions) -> list[Record]:
    path, task = options.non_members or options.population, inputs.factory.task
    if path is None:
        return []
    columns = replace(Columns.of(options).without_subgroups(), group=inputs.person_column or options.group_column)
    records = with_targets(task, read_records(path, task.layout, columns, optional=["group"]).records, path)
    if options.non_members:  # the audit will draw from them, so what it would refuse is refused now
        draw_audit_set(inputs.members, records, limit=options.max_records, seed=options.seed)
    return records


def _check_min_utility(found: Plan) -> None:
    least, metric = found.options.min_utility, found.task.headline_metric
    if least is not None and (least < 1 if "perplexity" in metric else least > 1):
        meaning = "the most perplexity, which is over 1" if "perplexity" in metric else f"{metric} as a fraction"
        raise InputError(f"--min-utility {least:g}: is {meaning}. For 70%, write 0.7.")
