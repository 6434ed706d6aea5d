"""What `protect` will train. All is read and checked first, and no setting follows from the private records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppaudit.defenses.dp.distill import Distill
from ppaudit.defenses.dp.heads.provider import PrivateHead
from ppaudit.defenses.dp.one_layout import check_one_kind_of_label
from ppaudit.defenses.dp.provable import Provable
from ppaudit.defenses.dp.provider import Private
from ppaudit.defenses.dp.public_parts import check_public_base
from ppaudit.defenses.dp.subspace.provider import PrivateSubspace
from ppaudit.defenses.preparation import Prepared, prepare, read_proxy
from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ModelOptions, ProtectOptions, TrainOptions
from ppaudit.models.publicity import base_origin, not_known_public
from ppaudit.records.audit_set import MIN_RECORDS, draw_audit_set, sample_by_person, strangers
from ppaudit.records.class_list import read_class_list
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Columns, read_records
from ppaudit.records.record import Record
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.stats.tradeoff import proving_mu
from ppaudit.targets.model import Model
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.kinds import classifier_kind, kind_named
from ppaudit.tasks.task import Task
from ppaudit.training.inputs import TrainingInputs, from_base, read_members, with_targets
from ppaudit.training.pace import scoring_seconds

PROVIDERS: tuple[type[Provable], ...] = (PrivateHead, PrivateSubspace, Private)  # the first that can is taken
USUAL_MINUTES = 10.0  # for all that is optional, where no --time-budget is given
_SHARE_FOR_TRAINING = 0.5  # of a time budget
_PASSES_A_STEP = 3.0  # the forward passes that a step of DP-SGD is worth


@dataclass(frozen=True, repr=False)
class Plan:
    """One run of `protect`, before anything is trained."""

    options: ProtectOptions
    mu: float  # this release's budget, as the μ of Gaussian DP
    noisy_training: Prepared  # the one training that reads the members
    original: Model | None  # the user's model that failed, which is only compared with
    held_out: list[Record]  # the non-members, or else the population, whole. Some may be of members' people.
    # A sample of the held-out records whose people aren't members; empty if they are too few. It depends on the
    # members, so it only serves confidential figures and refusals.
    strangers: list[Record]
    student_inputs: TrainingInputs | None = None  # the user's own architecture, to distil the private model into
    why_no_student: str = ""  # empty too where this task can't be distilled at all

    @property
    def provider(self) -> Provable:
        assert isinstance(self.noisy_training.provider, Provable)
        return self.noisy_training.provider

    @property
    def members(self) -> Sequence[Record]:
        return self.noisy_training.training.records

    @property
    def task(self) -> Task:
        return self.noisy_training.training.task

    @property
    def name(self) -> str:
        """Of the private model."""
        return self.provider.candidate_name

    def with_provider(self, provider: Provable) -> "Plan":
        return replace(self, noisy_training=replace(self.noisy_training, provider=provider))

    @property
    def budget_seconds(self) -> float:
        return 60 * (self.options.time_budget or USUAL_MINUTES)


def make_plan(original: Model | None, options: ProtectOptions, cache: Cache, resumed: Sequence[Manifest] = ()) -> Plan:
    """`resumed` are the manifests of the models that an earlier run left in --out, whose defaults then hold."""
    # Gaussian guarantees add up in μ², so each of n releases gets 1/√n of the μ that proves the limits.
    mu = proving_mu(options.limits) / math.sqrt(options.releases)
    train_options = _train_options(original, options)
    able = [kind for kind in PROVIDERS if kind.can_do(str(train_options.task))]
    begun = [kind for kind in able if any(manifest.provider == kind.name for manifest in resumed)]
    provider = (begun or able)[0].as_candidate(mu)
    encoder = _encoder(provider, options, train_options, resumed)
    inputs = provider.candidate_inputs(train_options, encoder, _classes(original, options))
    _refuse_original_as_base(inputs, original)
    held_out = _held_out(inputs, options)

    non_members = held_out if options.non_members else []
    private = prepare(provider, train_options, inputs, held_out, non_members)
    private = replace(private, training=replace(private.training, cache=cache))
    if not private.provider.needs_public:  # the audit reads a proxy all the same, so a bad one is refused now
        read_proxy(private.training.task, train_options, provider, inputs.members, non_members)

    unseen = sample_by_person(strangers(held_out, inputs.members), options.max_records, options.seed)
    plan = Plan(options, mu, private, original, held_out, unseen if len(unseen) >= MIN_RECORDS else [])
    plan = _with_student(_within_time_budget(plan))
    _check_min_utility(plan)
    _check_min_recall(plan)
    return plan


def _train_options(original: Model | None, options: ProtectOptions) -> TrainOptions:
    """The task and the base are the original's, unless the user names a base or there is no original."""
    shared = {name: getattr(options, name) for name in ModelOptions.model_fields}
    task = original.task.name if original else options.task
    if task is None:
        members = read_members(options, Classification)
        check_one_kind_of_label(members)
        task = classifier_kind(None, None, members).name
    shared["task"] = "classification" if task == "binary" else kind_named(task).name
    if not options.base and original and original.base:
        shared["base"] = original.base.address
    return TrainOptions(**shared)


def _encoder(
    provider: Provable, options: ProtectOptions, train_options: TrainOptions, resumed: Sequence[Manifest]
) -> str | None:
    """None for the provider's usual one."""
    if options.encoder or not provider.default_base:
        return options.encoder
    for manifest in resumed:
        if manifest.provider == provider.name and "/" in (manifest.base or ""):  # a hub name
            return manifest.base
    is_hurried = options.time_budget is not None and options.time_budget < USUAL_MINUTES
    return provider.quick_encoder(train_options) if is_hurried else None


def _classes(original: Model | None, options: ProtectOptions) -> Classes | None:
    """The original's, in its order, so that the new model can stand in for it. It was opened with any --labels."""
    if original is None:
        return read_class_list(options.labels).classes if options.labels else None
    is_language_model = original.task.base_is_reference
    return None if is_language_model or original.task.name == "question-answering" else original.task.classes


def _refuse_original_as_base(inputs: TrainingInputs, original: Model | None) -> None:
    """The original saw the records, and no noise that is added later would hide them."""
    if original is None:
        return
    base = inputs.factory.base
    is_the_original = inputs.factory.base_digest == original.folder.weights_digest()
    # The two share a body if training changed only the head, but also if the base is the original less its head.
    # A declaration can't tell these apart. The hub can, and so can the manifest of the original's training.
    is_recorded_start = original.manifest.base_digest == inputs.factory.base_digest
    may_share_body = is_recorded_start or base_origin(base, declared=False) is not None
    if is_the_original or (not may_share_body and original.has_body_of(inputs.factory.untouched())):
        problem = f"base {base.name}: has the weights of {original.folder.name}, which saw the records"
        remedy = "Name the public model that it started from. If only its head was trained, run `protect` without it."
        raise InputError(f"{problem}. {remedy}")


def _held_out(inputs: TrainingInputs, options: ProtectOptions) -> list[Record]:
    path = options.non_members or options.population
    if path is None:
        return []
    task = inputs.factory.task
    columns = replace(Columns.of(options).without_subgroups(), group=inputs.person_column or options.group_column)
    records = with_targets(task, read_records(path, task.layout, columns, optional=["group"]).records, path)
    if options.non_members:  # the audit will draw from them, so what it would refuse is refused now
        draw_audit_set(inputs.members, records, limit=options.max_records, seed=options.seed)
    return records


def _within_time_budget(plan: Plan) -> Plan:
    """With no more steps than the user's budget has room for."""
    if not plan.options.time_budget or plan.provider.trains_quickly:
        return plan
    trainings = 1 if plan.held_out else 2  # without held-out records, a stand-in is trained too
    steps = int(plan.budget_seconds * _SHARE_FOR_TRAINING / trainings / step_seconds(plan.noisy_training))
    if steps < 2:
        raise InputError("--time-budget: leaves no room for two steps of training. Raise it, or lower --max-length.")
    return plan.with_provider(plan.provider.within_steps(steps))


def step_seconds(private: Prepared) -> float:
    """Measured on made-up records of the full length, since real ones would let their lengths into the settings."""
    task = private.training.task
    inputs = private.inputs
    made_up = task.canary(["the"] * inputs.max_length, np.random.default_rng(0))
    examples = task.encode([made_up] * 8, inputs.tokenizer, inputs.max_length)
    seconds_a_record = scoring_seconds(inputs.factory.untouched(), task, examples, private.training.device)
    return _PASSES_A_STEP * seconds_a_record * private.provider.batch_size


def _with_student(plan: Plan) -> Plan:
    options = plan.noisy_training.options
    if not Distill.can_do(str(options.task)):
        return plan
    if not (options.proxy and options.base):
        return replace(plan, why_no_student="It needs a --proxy of public texts, and the --base to teach.")
    if not plan.held_out:
        return replace(plan, why_no_student="It needs --non-members who are other people, to be judged by.")
    if not plan.strangers:  # going on without the student would let the model that ships tell of the members
        problem = f"Under {MIN_RECORDS} held-out records are of other people than the members"
        raise InputError(f"{problem}. Split by person with `ppaudit split`, or leave that file out.")
    student = from_base(options, plan.task.classes)
    _refuse_original_as_base(student, plan.original)
    if base_origin(student.factory.base, declared=options.public_base) is None:
        return replace(plan, why_no_student=" ".join(not_known_public(student.factory.base)))
    device = plan.noisy_training.training.device
    check_public_base(
        student.factory, student.tokenizer, plan.members, plan.strangers, device, declared=options.public_base
    )
    return replace(plan, student_inputs=student)


def _check_min_utility(plan: Plan) -> None:
    least = plan.options.min_utility
    if least is None:
        return
    metric = plan.task.headline_metric
    is_perplexity = "perplexity" in metric
    is_impossible = least < 1 if is_perplexity else least > 1
    if is_impossible:
        meaning = "the most perplexity, which is over 1" if is_perplexity else f"{metric} as a fraction"
        raise InputError(f"--min-utility {least:g}: is {meaning}. For 70%, write 0.7.")


def _check_min_recall(plan: Plan) -> None:
    known = plan.task.recalled_classes
    unknown = [name for name in plan.options.min_recall if name not in known]
    if unknown:
        listed = f"Use one of {', '.join(known[:8])}{', ...' * (len(known) > 8)}." if known else "This task has none."
        raise InputError(f"[min_recall]: '{unknown[0]}' is no class or type of entity. {listed}")
