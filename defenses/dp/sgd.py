"""DP-SGD (Abadi et al. 2016), as a variant of the one loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ppaudit.api.provider import Examples, Training
from ppaudit.defenses.dp.clipping import (
    Clipping,
    ClippingMethod,
    fastest_with_opacus,
    suits_opacus,
    without_record_gradients,
)
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.units import Units, units_of
from ppaudit.formats.guarantee import Account
from ppaudit.runtime.errors import InputError
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe

NO_GUARANTEE_IN_BATCH = "With in-batch negatives one record moves every other's gradient, so DP-SGD gives no guarantee."
_CPU_TOKENS = 1024  # small parts of a batch have little padding


def randomness_of(training: Training, stream: int) -> Randomness:
    return Randomness((training.seed, stream) if training.seeded_noise else None)


def fit_privately(training: Training, network: Any, recipe: Recipe, account: Account, clip: float) -> None:
    if training.task.couples_records:
        raise InputError(NO_GUARANTEE_IN_BATCH)
    method: ClippingMethod | None = (
        None if suits_opacus(network, training.task, dropout=recipe.dropout) else "one-by-one"
    )
    if method is None:
        recipe = recipe.replace(frozen=(*recipe.frozen, *without_record_gradients(network)))
    # One record must be one term of the sum, so a long one counts by its first window.
    single = [replace(example, rest=()) for example in training.examples]
    privacy: dict[str, Any] = {
        "account": account,
        "clip": clip,
        "method": method,
        "randomness": randomness_of(training, 1),
    }
    privacy["units"] = units_of(single, training.records)
    PrivateLoop(network, training.task, single, recipe, training.seed, training.device, **privacy).run(
        training.progress
    )


@dataclass(kw_only=True)
class PrivateLoop(TrainingLoop):
    account: Account
    clip: float
    units: Units
    method: ClippingMethod | None = None  # None: the faster of Opacus's two
    randomness: Randomness = field(default_factory=Randomness)
    shortcuts: bool = False
    _steps_done: int = 0

    def steps(self) -> int:
        return self.account.steps

    def batches(self) -> Iterator[Sequence[int]]:
        """Poisson sampling of the units. A person who is drawn gives one of their records, at random."""
        for _ in range(self.steps()):
            drawn = (self.randomness.uniform(len(self.units)) < self.account.sampling_rate).nonzero()[:, 0].tolist()
            picks = zip(drawn, self.randomness.uniform(len(drawn)).tolist(), strict=True)
            yield [self.units[unit][int(pick * len(self.units[unit]))] for unit, pick in picks]

    def set_mode(self) -> None:
        super().set_mode()
        for module in self.network.modules() if self.method != "one-by-one" else ():  # Opacus needs training mode
            module.training |= next(module.children(), None) is None and next(module.parameters(), None) is not None

    @contextmanager
    def optimizing(self) -> Iterator[Any]:
        tokens = min(self.tokens_at_once, _CPU_TOKENS) if self.device == "cpu" else self.tokens_at_once
        method = self.method or fastest_with_opacus(self.network)
        self._clipping = Clipping(self.network, self.task, self.clip, method, self.device, tokens)
        with super().optimizing() as optimizer, self._clipping.attached():
            yield optimizer

    def clipped_sum(self, examples: Examples) -> list[Tensor]:
        """All that a step takes from the records."""
        return self._clipping.summed(examples, lambda each: self.randomness.seed_for(self._steps_done, each.content[0]))

    def step(self, optimizer: Any, examples: Examples) -> float:
        expected = self.account.sampling_rate * (self.account.count or 1)
        for weight, total in zip(self._clipping.weights, self.clipped_sum(examples), strict=True):
            weight.grad = self.randomness.noised(total, self.account.noise_multiplier * self.clip).div_(expected)
        optimizer.step()
        self._steps_done += 1
        return math.nan  # the loss isn't covered by the accounting
