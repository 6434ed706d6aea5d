"""A provider is a way to turn private records into something to share. References come from the same one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Recipe

if TYPE_CHECKING:  # the command line reads providers' settings, and must not wait for torch
    from ppaudit.formats.guarantee import Account, Guarantee
    from ppaudit.formats.options import TrainOptions
    from ppaudit.formats.policy import Limits
    from ppaudit.formats.report import Interval, Noise
    from ppaudit.models.batch import Example
    from ppaudit.records.record import Record
    from ppaudit.runtime.cache import Cache
    from ppaudit.targets.model import Model
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.tasks.task import Task
    from ppaudit.training.inputs import TrainingInputs

OPTIONAL = ("validation", "keep_rounds", "site_column")
CLASSIFIERS = ("classification", "binary")
Examples = Sequence["Example"]  # a name that providers can import without torch


@dataclass(frozen=True)
class Adversary:
    """Clients that misbehave in a simulated federation."""

    clients: int  # the first so many
    poison: Callable[[Example], Example]
    every: int = 1  # one of their records in this many is poisoned
    scale: float = 1.0  # of their updates; at 0 they stay away

    def records(self, client: int, examples: Examples) -> Examples:
        if client >= self.clients:
            return examples
        return [example if number % self.every else self.poison(example) for number, example in enumerate(examples, 1)]


@dataclass(frozen=True, repr=False)
class Training:
    """What a provider trains with: the private `records`, and their tokens as `examples`."""

    factory: ModelFactory
    examples: Examples
    seed: int
    device: str = "cpu"
    public: Examples = ()  # a proxy or warm-up set
    validation: Examples = ()
    teacher: Any = None  # an existing model to learn from
    cache: Cache | None = None  # where teachers are shared
    seeded_noise: bool = False  # only for models that are never released
    adversary: Adversary | None = None
    progress: Callable[[int, int], None] | None = None  # steps done, steps in all
    after_round: Callable[[int, Any], None] | None = None
    records: Sequence[Record] = ()

    @property
    def task(self) -> Task:
        return self.factory.task

    def fresh_network(self) -> Any:
        return self.factory.build(self.seed)

    def fit(self, network: Any, examples: Examples, recipe: Recipe, seed: int | None = None) -> float:
        """Train a network in place with the project's one loop, and return its mean loss on the way."""
        from ppaudit.models.batch import all_windows
        from ppaudit.training.loop import TrainingLoop

        seed = self.seed if seed is None else seed
        return TrainingLoop(network, self.task, all_windows(examples), recipe, seed, self.device).run(self.progress)


@dataclass(frozen=True, repr=False)
class Release:
    """What would be shared."""

    network: Any
    provider: Provider | None = None  # its settings, where training settled some
    privacy: Guarantee | None = None
    kept: dict[str, Any] | None = None  # what one party learned besides, which doesn't ship


class Provider(Recipe):
    """Subclass it with a `name` and a `train`. Its pydantic fields become flags, and are stored in manifests.

    All else has a default. It is what commands and audits ask of a provider, so that none of them knows any by name:
    what it trains with, what its guarantee takes, and what its training leaves in the weights.
    """

    name: ClassVar[str]
    example: ClassVar[str] = ""  # of its flags, for --help
    tasks: ClassVar[tuple[str, ...] | None] = None  # None for all
    needs_teacher: ClassVar[bool] = False
    needs_private_teacher: ClassVar[bool] = False  # of any architecture, for its answers alone
    has_own_utility: ClassVar[bool] = False
    protects_people: ClassVar[bool] = False  # its guarantee is for a person where records name theirs
    trains_quickly: ClassVar[bool] = False  # in seconds, so that an audit can do it many times over
    keeps_columns: ClassVar[bool] = False  # with --label-file, its release has a part that is `kept`
    default_base: ClassVar[str | None] = None  # a frozen encoder, which a config's base then doesn't replace
    takes: ClassVar[tuple[str, ...]] = ()  # those of `OPTIONAL` that it has a use for
    # Adam's best rate falls with a model's width, so a default for any model is stated for one width.
    rate_at_width_128: ClassVar[float | None] = None

    def train(self, training: Training) -> Release:
        """From the records to what would be shared. It gets the same from `train` as for a reference model."""
        raise NotImplementedError

    # What it trains with.

    @classmethod
    def is_student(cls) -> bool:
        return cls.needs_teacher or cls.needs_private_teacher

    @classmethod
    def can_do(cls, task: str) -> bool:
        return cls.tasks is None or task in cls.tasks

    @classmethod
    def unused_options(cls) -> list[str]:
        """The options of `train`, and its own fields, that get no flag. A student has its teacher's canaries."""
        unused = [name for name in OPTIONAL if name not in cls.takes]
        return unused + (["canaries", "canary_file"] if cls.is_student() else ["teacher"])

    @classmethod
    def defaults_for(cls, limits: Limits, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that follow from the policy, where the user has `given` no others."""
        return {}

    def base_for(self, options: TrainOptions) -> str | None:
        """What it starts from where the user names nothing."""
        return self.default_base

    def read_inputs(self, options: TrainOptions) -> TrainingInputs:
        from ppaudit.training.inputs import from_base, from_private_teacher, from_teacher

        if self.needs_private_teacher:
            return from_private_teacher(options)
        return from_teacher(options) if self.needs_teacher else from_base(options)

    def fitted_to(self, inputs: TrainingInputs, options: TrainOptions) -> Self:
        """With the settings that the files decide."""
        return self

    def settled(self, factory: ModelFactory) -> Self:
        """These settings with the defaults that depend on the model filled in, or the reason why they can't work."""
        if not self.can_do(factory.task.name):
            raise InputError(f"The {self.name} provider needs one class a record, which {factory.task.name} lacks.")
        if self.rate_at_width_128 and "learning_rate" not in self.model_fields_set:
            return self.replace(learning_rate=self.rate_at_width_128 * 128 / factory.width)
        return self

    @property
    def needs_public(self) -> bool:
        return False

    @property
    def labels_public(self) -> bool:
        """Whether it needs the public set's own labels."""
        return False

    @property
    def trains_by_site(self) -> bool:
        return False

    # Its guarantee.

    @property
    def is_private(self) -> bool:
        """Whether it gives a guarantee, so that nothing but its noised sums may depend on the private records."""
        return False

    @property
    def further_public_parts(self) -> list[str]:
        """What else it reads without noise, besides the base, its settings, the class names and any proxy."""
        return []

    @property
    def stated_delta(self) -> float | None:
        """The δ that the user chose, if any."""
        return self.model_dump().get("delta")

    def belied_by(self, model: Model, proxy: Examples) -> str | None:
        """How a model's weights differ from any that this private training could give, or None."""
        assert model.lineage is not None
        moved = model.lineage.moved_tokens
        if not self.trains_embeddings:
            return "Embeddings that were to be frozen changed" if moved.any() else None
        if moved.mean() < 0.98 and not self.frozen:
            return "Some embedding rows got no noise"
        return None

    def measured_noise(self, training: Training, network: Any, account: Account) -> Noise | None:
        """Whether `network` has the noise of `account`. Only one that `trains_quickly` is asked."""
        return None

    # What its training leaves in the weights, and how references imitate it.

    @property
    def trains_embeddings(self) -> bool:
        return not self.freeze_embeddings

    @property
    def embeds_every_record(self) -> bool:
        """Whether each private record's tokens are sure to move their rows of the released embedding table."""
        return self.epochs * self.stop_at >= 1

    def private_layers(self, network: Any) -> tuple[str, ...]:
        """The released modules that private records trained, where that isn't all of those that moved."""
        return ()

    def private_recipe(self) -> dict[str, Any]:
        """The settings of the training on private records, as far as they are known."""
        return self.model_dump()

    def with_private_recipe(self, **changes: Any) -> Self:
        """With other settings for the training on private records."""
        return self.replace(**changes)

    def records_seen(self, private: int, public: int) -> float:
        """The work of one training, for time estimates."""
        return self.epochs * self.stop_at * private

    def own_utility(self, training: Training, network: Any, unseen: Examples) -> dict[str, Interval]:
        """Figures of usefulness beyond the task's."""
        return {}

    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
