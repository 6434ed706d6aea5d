"""A run of DP-SGD from outside ppaudit, as the user declares it. References get the same noise, sampling and steps."""

import math
from typing import Any, ClassVar, Self

from ppaudit.api.provider import Provider, Release, Training
from ppaudit.defenses.dp.accounting import epsilon_of
from ppaudit.defenses.dp.sgd import fit_privately
from ppaudit.formats.guarantee import DECLARED, Account, Guarantee
from ppaudit.formats.options import ScanOptions
from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Dropout, Schedule


class Declared(Provider):
    name = "declared-dp"
    is_private: ClassVar[bool] = True
    embeds_every_record: ClassVar[bool] = False

    account: Account
    delta: float
    schedule: Schedule = "constant"
    dropout: Dropout = False

    @classmethod
    def of(cls, options: ScanOptions, members: int) -> Self | None:
        figures = {name: getattr(options, name) for name in ("dp_noise", "dp_sampling_rate", "dp_steps")}
        if not any((*figures.values(), options.dp_delta)):
            return None
        lacking = [f"--{name.replace('_', '-')}" for name, value in figures.items() if value is None]
        if lacking:
            raise InputError(f"A declared run of DP-SGD also needs {' and '.join(lacking)}.")
        noise, rate, steps = figures.values()
        if (options.dp_delta or 0) * members >= 1:
            raise InputError(f"--dp-delta: isn't under 1/{members:,}, so whole records could leak. Lower it.")
        account = Account(noise_multiplier=noise, sampling_rate=rate, steps=steps)
        recipe = {"epochs": steps * rate, "batch_size": max(1, round(rate * members))}
        return cls(account=account, delta=options.dp_delta or min(1e-5, 0.1 / max(members, 1)), **recipe)

    def guarantee(self) -> Guarantee:
        epsilon = epsilon_of(self.account, self.delta)
        if not math.isfinite(epsilon):
            raise InputError("--dp-noise: is too little for any guarantee. Scan without declaring it.")
        stated = math.ceil(epsilon * 1000) / 1000
        return Guarantee(epsilon=stated, delta=self.delta, noise_source=DECLARED, accounts=(self.account,))

    def private_recipe(self) -> dict[str, Any]:
        return self.model_dump(exclude={"account"})

    def records_seen(self, private: int, public: int) -> float:
        return 3 * super().records_seen(private, public)

    def train(self, training: Training) -> Release:
        """Adam's steps hardly depend on the clip, as long as most gradients are longer."""
        network = training.fresh_network()
        account = self.account.replace(count=len(training.examples))
        fit_privately(training, network, self.recipe(), account, clip=1.0)
        return Release(network)
