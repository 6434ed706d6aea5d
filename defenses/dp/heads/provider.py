"""The provider that fits a private head on a frozen encoder."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.dp.provable import USUAL_LENGTH, Provable
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.progress import portion, reported_to
from ppaudit.training.recipe import Recipe

if TYPE_CHECKING:
    from ppaudit.defenses.dp.heads.kinds import OfTexts
    from ppaudit.defenses.dp.heads.problem import Problem
    from ppaudit.defenses.dp.units import Units
    from ppaudit.formats.guarantee import Account
    from ppaudit.formats.options import TrainOptions
    from ppaudit.formats.policy import Limits
    from ppaudit.formats.report import Noise
    from ppaudit.records.labels import Classes
    from ppaudit.runtime.arrays import Floats
    from ppaudit.targets.model import Model
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.training.inputs import TrainingInputs

ENCODER = "nomic-ai/modernbert-embed-base"
WORDS_AND_NUMBERS_ENCODER = "sentence-transformers/all-mpnet-base-v2"
QUICK_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAIR_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_TAGGING = "token-classification"
_METHOD = 5
_FULL_WIDTH = 768  # of a base whose words say as much as the usual encoder's


class PrivateHead(Provable):
    """Fit a linear head on a frozen encoder from noisy sums. By default the noise proves the policy's limits."""

    name = "private-head"
    candidate_name = "private-head"
    example = "--proxy public.csv"
    tasks = ("classification", "multi-label", "regression", _TAGGING)
    default_base = ENCODER
    trains_quickly = True
    embeds_every_record: ClassVar[bool] = False
    settled_by_a_run = frozenset({"method", "proxy_ignored"})

    with_proxy: bool = False
    proxy_ignored: Literal["too-few", "unlike"] | None = None
    descriptions: tuple[tuple[str, ...], ...] = ()  # of each class, and public examples of it
    method: int = 1  # by which it was fitted. Only a head of the present one can be made again, to measure its noise.

    @classmethod
    def unused_options(cls) -> list[str]:
        return [*super().unused_options(), *Recipe.model_fields]

    @classmethod
    def defaults_for(cls, limits: Limits, given: Mapping[str, Any]) -> dict[str, Any]:
        from ppaudit.stats.tradeoff import proving_mu

        return {} if "epsilon" in given else {"mu": proving_mu(limits)}

    def read_inputs(self, options: TrainOptions, classes: Classes | None = None) -> TrainingInputs:
        from ppaudit.training.inputs import from_base

        inputs = from_base(options, classes, for_a_head=True)
        if options.max_length or options.task == _TAGGING:  # a tagger must answer for every word
            return inputs
        return replace(inputs, max_length=min(inputs.max_length, USUAL_LENGTH))

    def candidate_inputs(self, options: TrainOptions, encoder: str | None, classes: Classes | None) -> TrainingInputs:
        return self.read_inputs(options.replace(base=encoder or self.base_for(options)), classes)

    def base_for(self, options: TrainOptions) -> str:
        return _usual_encoder(options)

    def quick_encoder(self, options: TrainOptions) -> str | None:
        return QUICK_ENCODER if self.base_for(options) in (ENCODER, WORDS_AND_NUMBERS_ENCODER) else None

    def fitted_to(self, inputs: TrainingInputs, options: TrainOptions) -> Self:
        from ppaudit.defenses.dp.public_parts import public_descriptions

        return self.replace(with_proxy=options.proxy is not None, descriptions=public_descriptions(inputs, options))

    @property
    def needs_public(self) -> bool:
        return self.with_proxy

    @property
    def further_public_parts(self) -> list[str]:
        return ["the classes' descriptions and examples"] if self.descriptions else []

    @property
    def why_no_proxy(self) -> str:
        from ppaudit.defenses.dp.heads.problem import FEWEST_PUBLIC

        if self.proxy_ignored == "too-few":
            return f"A head needs {FEWEST_PUBLIC} public texts, and a tagger {FEWEST_PUBLIC} words."
        return "Its texts are too unlike the records to help." if self.proxy_ignored else ""

    def settled(self, factory: ModelFactory) -> Self:
        if not self.can_do(factory.task.name):
            raise InputError(f"A private head can't do {factory.task.name}. Use `train dp --adapter-rank 4`.")
        return self

    def records_seen(self, private: int, public: int) -> float:
        return (private + public) / 3

    def train(self, training: Training) -> Release:
        return self._release(training, left_out=())

    def stand_in_stats(self, training: Training, left_out: Sequence[int]) -> Floats:
        """From the vectors of all members, which are in the cache."""
        network = self._release(training, set(left_out)).network
        return self.utility_stats(training, network, training.examples)[list(left_out)]

    def _release(self, training: Training, left_out: Collection[int]) -> Release:
        from ppaudit.defenses.dp.accounting import Budget
        from ppaudit.defenses.dp.heads.kinds import head_for
        from ppaudit.defenses.dp.heads.sums import NoisySums
        from ppaudit.defenses.dp.sgd import randomness_of
        from ppaudit.defenses.dp.units import names_people, units_of

        network = training.fresh_network()
        kind = head_for(training, network)
        units = [unit for unit in units_of(training.examples, training.records) if unit[0] not in left_out]
        problem = self._problem(kind, units)
        randomness = randomness_of(training, 0)
        budget = Budget(self.epsilon, self.mu, self.delta)
        count = budget.counted(len(units), randomness)
        budget = budget.for_count(count)
        account = budget.account(count)
        head, by_texts = kind.fit(problem, NoisySums(problem.units, account, randomness))
        kind.install(network, head)
        guarantee = budget.guarantee([account], by_person=names_people(training.records))
        ignored = None
        if self.with_proxy and not by_texts:
            ignored = "unlike" if problem.public.has_texts else "too-few"
        return Release(network, self.replace(method=_METHOD, proxy_ignored=ignored), guarantee)

    def _problem(self, kind: OfTexts, units: Units) -> Problem:
        training = kind.training
        public_share = len(training.public) / max(len(training.examples) + len(training.public), 1)
        with reported_to(training.progress):
            with portion(0, public_share):
                public = kind.public(self.descriptions)
            with portion(public_share, 1):
                return kind.problem(units, public)

    def without_records(self, training: Training) -> tuple[str, Any] | None:
        from ppaudit.defenses.dp.heads.classes import without_records
        from ppaudit.defenses.dp.heads.kinds import head_for

        if training.task.name not in ("classification", "multi-label"):
            return None
        network = training.factory.untouched()
        kind = head_for(training, network)
        public = kind.public(self.descriptions)
        if not public.names.any():
            return None
        kind.install(network, without_records(public, several_labels=training.task.name == "multi-label"))
        return "descriptions alone" if self.descriptions else "class names alone", network

    def utility_stats(self, training: Training, network: Any, examples: Examples) -> Floats:
        from ppaudit.defenses.dp.heads.kinds import head_for

        return head_for(training, network).utility_stats(network, examples)

    def belied_by(self, model: Model, proxy: Examples) -> str | None:
        from ppaudit.models.pooling import last_layer

        assert model.lineage is not None
        moved = len(list(model.network.parameters())) - len(model.lineage.frozen)
        in_head = len(list(last_layer(model.network).parameters()))
        return "The encoder isn't the base's" if moved > in_head else None

    def measured_noise(self, training: Training, network: Any, account: Account) -> Noise | None:
        from ppaudit.defenses.dp.heads.kinds import head_for
        from ppaudit.defenses.dp.heads.replay import noise_in
        from ppaudit.defenses.dp.units import units_of

        if self.method != _METHOD:
            return None
        kind = head_for(training, training.fresh_network())
        problem = self._problem(kind, units_of(training.examples, training.records))
        if self.proxy_ignored:  # noise decided that, and replays that decide otherwise can't be compared with it
            problem = problem.without_texts()
        return noise_in(kind.weight_of(network), kind.fit, problem, account)


def _usual_encoder(options: TrainOptions) -> str:
    """It follows from the task and the layout of the file, and never from how many records there are."""
    from ppaudit.models.configs import load_config
    from ppaudit.models.folder import locate
    from ppaudit.models.pooling import encoder_families
    from ppaudit.models.publicity import base_origin
    from ppaudit.tasks.kinds import kind_named
    from ppaudit.training.inputs import read_members

    if options.task == _TAGGING and options.base:  # the team's own may know their language or their field
        base = locate(options.base, role="base")
        config = load_config(base)
        is_public = base_origin(base, declared=options.public_base) is not None
        can_tag = config.model_type in encoder_families(for_words=True)
        if is_public and can_tag and config.hidden_size >= _FULL_WIDTH:
            return options.base
    members = read_members(options, kind_named(options.task or "classification"))
    if members[0].pair is not None:
        return PAIR_ENCODER
    return WORDS_AND_NUMBERS_ENCODER if options.task in (_TAGGING, "regression") else ENCODER
