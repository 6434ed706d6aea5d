"""From a budget to the noise that spends it, and from the noise back to ε."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy import optimize

from ppaudit.defenses.dp.noise import Randomness
from ppaudit.formats.guarantee import CRYPTOGRAPHIC, PERSON, RECORD, Account, Guarantee
from ppaudit.runtime.errors import InputError
from ppaudit.stats.tradeoff import Mechanism, gaussian_limits, tradeoff
from ppaudit.training.recipe import Recipe

_NOISES = (0.05, 1e6)  # the range that is searched
_PRECISION = 5e-4  # as a share of the noise
_LEAST_COUNT_NOISE = 2.0


def epsilon_of(account: Account, delta: float) -> float:
    """By Opacus, and so independently of the accountant that set the noise."""
    from opacus.accountants import PRVAccountant, RDPAccountant

    if not account.history or not all(noise for noise, _, _ in account.history):
        return float("inf") if account.history else 0.0
    rough = RDPAccountant()
    tight = PRVAccountant()
    rough.history = tight.history = account.history
    with warnings.catch_warnings(action="ignore"):
        bound = float(rough.get_epsilon(delta))
        if bound > 200:  # the tight accountant's grid would fill the memory, and the claim is void anyway
            return bound
        return float(tight.get_epsilon(delta, eps_error=max(min(0.01, bound / 200), 1e-4)))


@dataclass(frozen=True)
class Budget:
    """Either ε at δ, or the μ of Gaussian DP. Whether a record is there shows in the count, so that gets noise too."""

    epsilon: float | None
    mu: float | None = None
    delta: float | None = None

    @property
    def count_noise(self) -> float:
        """It takes about a hundredth of the budget."""
        return max(10 / self.mu if self.mu else 35 / (self.epsilon or 1), _LEAST_COUNT_NOISE)

    def counted(self, units: int, randomness: Randomness) -> int:
        return max(1, round(float(randomness.noised(torch.tensor(float(units)), self.count_noise))))

    def for_count(self, count: int) -> "Budget":
        return replace(self, delta=self.delta or min(1e-4, 0.1 / count))

    def account(self, count: int, rate: float = 1.0, steps: int = 1, repeats: int = 1) -> Account:
        """With the noise that lets `repeats` runs of these steps spend the budget together."""
        noise = _least_noise(self, rate, steps * repeats)
        return Account(
            noise_multiplier=noise, sampling_rate=rate, steps=steps, count=count, count_noise=self.count_noise
        )

    def account_of_sgd(self, count: int, recipe: Recipe, repeats: int = 1, most_steps: int | None = None) -> Account:
        rate = min(1.0, recipe.batch_size / count)
        steps = max(1, round(recipe.epochs / rate))
        return self.account(count, rate, min(steps, most_steps or steps), repeats)

    def overspent_by(self, mechanisms: Sequence[Mechanism]) -> float:
        """Positive where they reveal more than the budget allows."""
        assert self.delta is not None
        curve = tradeoff(mechanisms)
        if self.mu:
            limits = gaussian_limits(self.mu)
            return max(curve.auc - limits.auc, curve.at() - limits.tpr)
        return math.log1p(curve.epsilon(self.delta)) - math.log1p(self.epsilon or 0)

    def guarantee(self, accounts: Sequence[Account], *, by_person: bool = False) -> Guarantee:
        assert self.delta is not None
        epsilon = self.epsilon or max(epsilon_of(account, self.delta) for account in accounts)  # as a scan will
        unit = PERSON if by_person else RECORD
        stated = self.epsilon or math.ceil(epsilon * 1000) / 1000
        return Guarantee(
            epsilon=stated, delta=self.delta, unit=unit, noise_source=CRYPTOGRAPHIC, accounts=tuple(accounts)
        )


@cache
def _least_noise(budget: Budget, rate: float, steps: int) -> float:
    def overspent(log_noise: float) -> float:
        return budget.overspent_by([(budget.count_noise, 1.0, 1), (math.exp(log_noise), rate, steps)])

    least, most = np.log(_NOISES)
    if overspent(most) > 0:
        raise InputError("No noise gives so little risk. Raise --epsilon or --delta, or loosen the limits.")
    if overspent(least) <= 0:
        return _NOISES[0]
    log_noise = optimize.brentq(overspent, least, most, xtol=_PRECISION)
    while overspent(log_noise) > 0:  # the root may lie on either side
        log_noise += _PRECISION
    return math.exp(log_noise)
