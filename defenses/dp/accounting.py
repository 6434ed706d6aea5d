"""From noise, sampling rate and steps to ε, and back."""

import warnings
from functools import cache

from opacus.accountants import PRVAccountant, RDPAccountant
from opacus.accountants.utils import get_noise_multiplier

from ppaudit.formats.guarantee import Account
from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Recipe


def epsilon_of(account: Account, delta: float) -> float:
    if not account.steps or not account.noise_multiplier:
        return float("inf") if account.steps else 0.0
    rough, tight = RDPAccountant(), PRVAccountant()
    rough.history = tight.history = [(account.noise_multiplier, account.sampling_rate, account.steps)]
    with warnings.catch_warnings(action="ignore"):
        bound = float(rough.get_epsilon(delta))
        if bound > 200:  # the tight accountant's grid would fill the memory, and the claim is void anyway
            return bound
        return float(tight.get_epsilon(delta, eps_error=max(min(0.01, bound / 200), 1e-4)))


def plan_account(recipe: Recipe, records: int, epsilon: float, delta: float, repeats: int = 1) -> Account:
    """The steps of one training, with the noise that lets `repeats` such trainings spend ε together."""
    rate = min(1.0, recipe.batch_size / records)
    steps = max(1, round(recipe.epochs / rate))
    return Account(noise_multiplier=_noise(epsilon, delta, rate, steps * repeats), sampling_rate=rate, steps=steps)


@cache
def _noise(epsilon: float, delta: float, rate: float, steps: int) -> float:
    with warnings.catch_warnings(action="ignore"):
        target = {"target_epsilon": epsilon, "target_delta": delta, "epsilon_tolerance": epsilon / 200}
        try:
            return float(get_noise_multiplier(**target, sample_rate=rate, steps=steps, accountant="prv"))
        except (ValueError, RuntimeError):
            raise InputError(f"No noise gives ε = {epsilon:g} at δ = {delta:g}. Raise --epsilon.") from None
