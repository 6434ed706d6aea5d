"""A private classifier on a frozen sentence encoder. `noisy_head.py` has the method."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.dp.provable import USUAL_LENGTH, Provable
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.progress import portion, reported_to
from ppaudit.training.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ppaudit.defenses.dp.noisy_head import Problem
    from ppaudit.formats.guarantee import Account
    from ppaudit.formats.options import TrainOptions
    from ppaudit.formats.policy import Limits
    from ppaudit.formats.report import Noise
    from ppaudit.records.labels import Classes
    from ppaudit.targets.model import Model
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.training.inputs import TrainingInputs

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAIR_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


class PrivateHead(Provable):
    """Fit a linear head on a frozen encoder from noisy sums. By default the noise proves the policy's limits."""

    name = "private-head"
    candidate_name = "private-head"
    example = "--proxy public.csv"
    tasks = ("classification", "multi-label")
    default_base = ENCODER
    trains_quickly = True
    embeds_every_record: ClassVar[bool] = False

    with_proxy: bool = False

    @classmethod
    def unused_options(cls) -> list[str]:
        return [*super().unused_options(), *Recipe.model_fields]

    @classmethod
    def defaults_for(cls, limits: Limits, given: Mapping[str, Any]) -> dict[str, Any]:
        from ppaudit.stats.tradeoff import proving_mu

        return {} if "epsilon" in given else {"mu": proving_mu(limits)}

    def read_inputs(self, options: TrainOptions, classes: Classes | None = None) -> TrainingInputs:
        from ppaudit.training.inputs import from_base

        inputs = from_base(options, classes, pooled=True)
        return replace(inputs, max_length=options.max_length or min(inputs.max_length, USUAL_LENGTH))

    def candidate_inputs(self, options: TrainOptions, encoder: str | None, classes: Classes | None) -> TrainingInputs:
        from ppaudit.tasks.kinds import kind_named
        from ppaudit.training.inputs import read_members

        members = read_members(options, kind_named(options.task or "classification"))
        usual = ENCODER if members[0].pair is None else PAIR_ENCODER
        return self.read_inputs(options.replace(base=encoder or usual), classes)

    def fitted_to(self, inputs: TrainingInputs, options: TrainOptions) -> Self:
        return self.replace(with_proxy=options.proxy is not None)

    @property
    def needs_public(self) -> bool:
        return self.with_proxy

    def settled(self, factory: ModelFactory) -> Self:
        if not self.can_do(factory.task.name):
            raise InputError(f"A private head can't do {factory.task.name}. Use `train dp --adapter-rank 4`.")
        return self

    def records_seen(self, private: int, public: int) -> float:
        return (private + public) / 3

    def train(self, training: Training) -> Release:
        network = training.fresh_network()
        return self.fit(training, network, self.problem(training, network))

    def problem(self, training: Training, network: Any) -> Problem:
        """The records, the class names and the public texts, as the encoder's vectors."""
        import numpy as np
        import torch

        from ppaudit.defenses.dp.noisy_head import Problem
        from ppaudit.defenses.dp.units import units_of
        from ppaudit.models.loading import load_tokenizer
        from ppaudit.records.record import Record

        task = training.task
        spoken = [name.replace("_", " ") for name in task.classes.names]
        named = task.encode([Record(name) for name in spoken], load_tokenizer(training.factory.base), 32)
        private_share = len(training.examples) / max(len(training.examples) + len(training.public), 1)
        with reported_to(training.progress):
            with portion(0, private_share):
                vectors = _vectors(training, network, training.examples)
            with portion(private_share, 1):
                public = _vectors(training, network, training.public)
            names = _vectors(training, network, named)
        if task.classes.unnamed or not any(letter.isalpha() for letter in "".join(spoken)):
            names = torch.zeros_like(names)
        several = task.name == "multi-label"
        rows = [example.target if several else np.arange(len(names)) == example.target for example in training.examples]
        targets = torch.from_numpy(np.array(rows, dtype=np.float32).reshape(-1, len(names)))
        return Problem(vectors, targets, units_of(training.examples, training.records), names, public, several)

    def fit(self, training: Training, network: Any, problem: Problem) -> Release:
        """Set the network's head from the problem's units."""
        from ppaudit.defenses.dp.accounting import Budget
        from ppaudit.defenses.dp.noisy_head import fit_head
        from ppaudit.defenses.dp.sgd import randomness_of
        from ppaudit.defenses.dp.units import names_people
        from ppaudit.models.pooling import set_head

        randomness = randomness_of(training, 0)
        budget = Budget(self.epsilon, self.mu, self.delta)
        count = budget.counted(len(problem.units), randomness)
        budget = budget.for_count(count)
        account = budget.account(count)
        set_head(network, *fit_head(problem, account, randomness))
        return Release(network, privacy=budget.guarantee([account], by_person=names_people(training.records)))

    def stand_in(self, training: Training, left_out: Collection[int]) -> Any:
        """From the vectors of all members, which are in the cache."""
        network = training.fresh_network()
        problem = self.problem(training, network)
        kept = [unit for unit in problem.units if unit[0] not in left_out]
        return self.fit(training, network, replace(problem, units=kept)).network

    def without_records(self, training: Training) -> tuple[str, Any] | None:
        from ppaudit.defenses.dp.noisy_head import without_records
        from ppaudit.models.pooling import set_head

        network = training.factory.untouched()
        problem = self.problem(replace(training, examples=(), records=()), network)
        if not problem.names.any():
            return None
        set_head(network, *without_records(problem))
        return "class names alone", network

    def belied_by(self, model: Model, proxy: Examples) -> str | None:
        from ppaudit.models.pooling import last_layer

        assert model.lineage is not None
        moved = len(list(model.network.parameters())) - len(model.lineage.frozen)
        in_head = len(list(last_layer(model.network).parameters()))
        return "The encoder isn't the base's" if moved > in_head else None

    def measured_noise(self, training: Training, network: Any, account: Account) -> Noise:
        from ppaudit.defenses.dp.replay import noise_in
        from ppaudit.models.pooling import head_weight

        return noise_in(head_weight(network), self.problem(training, training.fresh_network()), account)


def _vectors(training: Training, network: Any, examples: Examples) -> Tensor:
    import torch

    from ppaudit.runtime.cache import code_version, content_key
    from ppaudit.tasks.scoring import read_vectors

    if not examples:
        return torch.zeros(0, training.factory.width)
    tokens = [(example.ids, example.types) for example in examples]
    key = content_key(training.factory.base_digest, tokens, code_version())
    stored = training.cache.get("vectors", key) if training.cache else None
    if not stored:
        stored = {"vectors": read_vectors(network, training.task, examples, training.device)}
        if training.cache:
            training.cache.put("vectors", key, stored)
    return torch.nn.functional.normalize(torch.from_numpy(stored["vectors"]))
