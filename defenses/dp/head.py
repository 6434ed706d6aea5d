"""A private classifier on a frozen sentence encoder."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import model_validator

from ppaudit.api.provider import Examples, Provider, Release, Training
from ppaudit.defenses.dp.provider import Delta, Epsilon, Mu
from ppaudit.runtime.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from ppaudit.defenses.dp.noisy_head import Problem
    from ppaudit.formats.guarantee import Account
    from ppaudit.tasks.factory import ModelFactory

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAIR_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_REPLAYS = 24
USUAL_LENGTH = 128  # that such encoders were trained at


class PrivateHead(Provider):
    """Fit a linear head on a frozen encoder from noisy sums. By default the noise proves the policy's limits."""

    name = "private-head"
    example = "--proxy public.csv"
    tasks = ("classification", "multi-label")
    protects_people = True
    is_private: ClassVar[bool] = True
    embeds_every_record: ClassVar[bool] = False

    epsilon: Epsilon = None
    mu: Mu = None
    delta: Delta = None
    with_proxy: bool = False

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        if (self.epsilon is None) == (self.mu is None):
            raise ValueError("give one budget: --epsilon, or --mu")
        return self

    @property
    def needs_public(self) -> bool:
        return self.with_proxy

    def settled(self, factory: "ModelFactory") -> Self:
        if factory.task.name not in (self.tasks or ()):
            raise InputError(f"A private head can't do {factory.task.name}. Use `train dp --adapter-rank 4`.")
        return self

    def records_seen(self, private: int, public: int) -> float:
        return (private + public) / 3

    def problem(self, training: Training, network: Any) -> "Problem":
        import numpy as np
        import torch

        from ppaudit.defenses.dp.noisy_head import Problem
        from ppaudit.defenses.dp.units import units_of
        from ppaudit.models.loading import load_tokenizer
        from ppaudit.records.record import Record

        task, spoken = training.task, [name.replace("_", " ") for name in training.task.classes.names]
        named = task.encode([Record(name) for name in spoken], load_tokenizer(training.factory.base), 32)
        sets = (training.examples, named, training.public)
        vectors, names, public = (_vectors(training, network, examples) for examples in sets)
        if task.classes.unnamed or not any(letter.isalpha() for letter in "".join(spoken)):
            names = torch.zeros_like(names)
        several = task.name == "multi-label"
        rows = [example.target if several else np.arange(len(names)) == example.target for example in training.examples]
        targets = torch.from_numpy(np.array(rows, dtype=np.float32).reshape(-1, len(names)))
        return Problem(vectors, targets, units_of(training.examples, training.records), names, public, several)

    def train(self, training: Training) -> Release:
        network = training.fresh_network()
        return self.fit(training, network, self.problem(training, network))

    def fit(self, training: Training, network: Any, problem: "Problem") -> Release:
        """Set the network's head from the problem's units."""
        from ppaudit.defenses.dp.accounting import Budget
        from ppaudit.defenses.dp.noisy_head import fit_head
        from ppaudit.defenses.dp.sgd import randomness_of
        from ppaudit.defenses.dp.units import names_people
        from ppaudit.models.pooling import set_head

        randomness = randomness_of(training, 0)
        budget = Budget(self.epsilon, self.mu, self.delta)
        count = budget.counted(len(problem.units), randomness)
        account = (budget := budget.for_count(count)).account(count)
        set_head(network, *fit_head(problem, account, randomness))
        return Release(network, privacy=budget.guarantee([account], by_person=names_people(training.records)))

    def distances(self, training: Training, network: Any, account: "Account") -> list[list[float]]:
        """From the mean of heads with this account's noise: first the network's own head, then those of others.

        Once as the heads are, and once by their directions alone.
        """
        import torch

        from ppaudit.defenses.dp.noise import Randomness
        from ppaudit.defenses.dp.noisy_head import fit_head
        from ppaudit.models.pooling import head_weight

        problem = self.problem(training, training.fresh_network())
        heads = torch.stack([fit_head(problem, account, Randomness([seed])).weight for seed in range(2 * _REPLAYS)])
        heads = torch.cat([head_weight(network)[None], heads]).flatten(1)
        forms = (heads, torch.nn.functional.normalize(heads))
        return [
            ((each[: _REPLAYS + 1] - each[_REPLAYS + 1 :].mean(dim=0)).norm(dim=1) + 1e-9).tolist() for each in forms
        ]


def _vectors(training: Training, network: Any, examples: Examples) -> "Tensor":
    import torch

    from ppaudit.runtime.cache import code_version, content_key
    from ppaudit.tasks.scoring import read_vectors

    if not examples:
        return torch.zeros(0, training.factory.width)
    cache, tokens = training.cache, [(example.ids, example.types) for example in examples]
    key = content_key(training.factory.base_digest, tokens, code_version())
    if not (stored := cache and cache.get("vectors", key)):
        stored = {"vectors": read_vectors(network, training.task, examples, training.device, training.progress)}
        if cache:
            cache.put("vectors", key, stored)
    return torch.nn.functional.normalize(torch.from_numpy(stored["vectors"]))
