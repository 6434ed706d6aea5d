"""Noisy steps along the cores' gradient, each as long as the curvature on public texts says is best."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.api.provider import Examples, Training
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.subspace.directions import Directions
from ppaudit.defenses.dp.subspace.public import public_texts, writes_texts
from ppaudit.defenses.dp.units import Units
from ppaudit.formats.guarantee import Account
from ppaudit.runtime.arrays import IGNORED
from ppaudit.runtime.progress import portion

_STAGES = 3  # where the model writes the public texts
_RECORDS_A_PERSON = 4  # at most, in one step
_UNITS_AT_ONCE = 256
_CLIP = 1.0  # times the usual length of a public text's gradient
_DAMPING = 0.8  # of Newton's step
_MOST_DIVERGENCE = 0.1  # nats a token, of one step


def descend_in_stages(
    training: Training, network: Any, weights: int, units: Units, account: Account, randomness: Randomness
) -> None:
    """The noisy steps make the model's own texts more like the records, so new ones give better directions for free."""
    count = min(_STAGES if writes_texts(training) else 1, account.steps)
    for stage, steps in enumerate(np.array_split(range(account.steps), count)):
        with portion(stage / count, (stage + 1) / count):
            texts = public_texts(training, network)
            with portion(0, 0.1):
                directions = Directions.of(training, network, texts, weights)
            with portion(0.1, 1):
                _descend(directions, texts, units, account.replace(steps=len(steps)), randomness)


def _descend(directions: Directions, texts: Examples, units: Units, account: Account, randomness: Randomness) -> None:
    """Each step draws every unit with the account's chance."""
    tokens = torch.tensor([float((text.target != IGNORED).sum()) for text in texts])
    with portion(0, 0.1):
        public = directions.gradients(texts)
    clip = _CLIP * float(public.norm(dim=1).median())
    # A text's loss is a mean over its tokens, so the square of its gradient is their Fisher matrix over their number.
    of_fisher = public * (tokens / len(texts)).sqrt()[:, None]
    expected = account.sampling_rate * (account.count or 1)
    for step in range(account.steps):
        is_drawn = randomness.uniform(len(units)) < account.sampling_rate
        drawn = [_some_of(unit, randomness) for unit, is_in in zip(units, is_drawn, strict=True) if is_in]
        with portion(0.1 + 0.9 * step / account.steps, 0.1 + 0.9 * (step + 1) / account.steps):
            total = clipped_sum(directions, drawn, clip)
        gradient = randomness.noised(total, account.noise_multiplier) * clip / expected
        noise = len(gradient) * (account.noise_multiplier * clip / expected) ** 2
        directions.move(-_step_length(gradient, noise, of_fisher) * gradient)


def _some_of(unit: Sequence[int], randomness: Randomness) -> list[int]:
    return [unit[at] for at in randomness.uniform(len(unit)).argsort()[:_RECORDS_A_PERSON].tolist()]


def clipped_sum(directions: Directions, units: Units, clip: float) -> Tensor:
    """Of each unit's mean gradient, in clips and cut to length 1. It is all that a step takes from the records."""
    examples = directions.training.examples
    total = torch.zeros(sum(directions.sizes))
    for start in range(0, len(units), _UNITS_AT_ONCE):
        some = units[start : start + _UNITS_AT_ONCE]
        with portion(start / len(units), (start + len(some)) / len(units)):
            gradients = directions.gradients([examples[row] for unit in some for row in unit]).nan_to_num(0, 0, 0)
        means = torch.stack([own.mean(dim=0) for own in gradients.split(list(map(len, some)))])
        total += (means / means.norm(dim=1, keepdim=True).clamp(min=clip)).sum(dim=0)
    return total


def _step_length(gradient: Tensor, noise: float, of_fisher: Tensor) -> float:
    """The loss falls only by the part of the gradient's square that isn't `noise`."""
    slope = max(float(gradient.square().sum()) - noise, 0.0)
    curvature = max(float((of_fisher @ gradient).square().sum()), 1e-30)
    return float(min(_DAMPING * slope / curvature, (2 * _MOST_DIVERGENCE / curvature) ** 0.5))
