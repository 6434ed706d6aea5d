"""Reference models that train as a saved run did."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pydantic import Field

from ppaudit.api.provider import Provider, Release, Training
from ppaudit.formats.run import Optimizer
from ppaudit.models.batch import all_windows
from ppaudit.training.loop import TrainingLoop

_HALF_PRECISION = {"bfloat16": torch.bfloat16, "float16": torch.float16}


class AsRecorded(Provider):
    name = "saved-run"

    rates: tuple[float, ...] = Field((1.0,), min_length=1)  # at evenly spaced steps, as shares of the learning rate
    optimizer: Optimizer = "adamw"
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = Field(1e-8, gt=0)
    max_grad_norm: float = Field(0.0, ge=0)  # 0 clips nothing
    precision: str = "float32"  # of the weights that were trained

    def rate_factor(self, step: int, steps: int) -> float:
        return float(np.interp(step / max(steps - 1, 1), np.linspace(0, 1, len(self.rates)), self.rates))

    def train(self, training: Training) -> Release:
        network = training.fresh_network()
        examples = all_windows(training.examples)
        _Loop(network, training.task, examples, self, training.seed, training.device).run(training.progress)
        return Release(network)


class _Loop(TrainingLoop):
    recipe: AsRecorded

    @contextmanager
    def optimizing(self) -> Iterator[Any]:
        trained = [weight for weight in self.network.parameters() if weight.requires_grad]
        optimizer = self._optimizer(trained)

        def clip(*_: object) -> None:
            torch.nn.utils.clip_grad_norm_(trained, self.recipe.max_grad_norm)

        @torch.no_grad()
        def round_off(*_: object) -> None:
            for weight in trained:
                weight.copy_(weight.to(_HALF_PRECISION[self.recipe.precision]))

        if self.recipe.max_grad_norm:
            optimizer.register_step_pre_hook(clip)
        if self.recipe.precision in _HALF_PRECISION:  # it loses small updates
            optimizer.register_step_post_hook(round_off)
        yield optimizer
        self.network.zero_grad()

    def _optimizer(self, trained: list[torch.nn.Parameter]) -> Any:
        """As the Trainer makes it: with no decay on biases and norms."""
        from transformers.optimization import Adafactor

        recipe = self.recipe
        groups = [
            {"params": [weight for weight in trained if weight.dim() > 1], "weight_decay": recipe.weight_decay},
            {"params": [weight for weight in trained if weight.dim() <= 1], "weight_decay": 0.0},
        ]
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(groups, recipe.learning_rate)
        if recipe.optimizer == "adafactor":
            return Adafactor(groups, recipe.learning_rate, scale_parameter=False, relative_step=False)
        return torch.optim.AdamW(groups, betas=recipe.betas, eps=recipe.epsilon, fused=True)
