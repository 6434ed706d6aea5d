"""Noisy gradient descent on a linear head, with every unit in every step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ppaudit.defenses.dp.heads.problem import Fit, Problem, noisy_mean, principal_axes
from ppaudit.defenses.dp.heads.sums import Head, NoisySums, clipped_block

STEPS = 40
_MEAN_SHARE = 0.05  # of μ²
_MOMENTUM = 0.8
_CONSTANT = 0.3  # the input that stands for the bias
_WHITENING = 0.15  # the power of their variances by which the public directions are scaled down
_DIRECTIONS_A_STRENGTH = 0.75  # more units pay for more directions
_DIRECTIONS = (48, 384)  # the fewest and the most

Errors = Callable[[Tensor, Tensor], Tensor]  # from outputs and targets to minus the loss's gradient, in clips


@dataclass(frozen=True, repr=False)
class Space:
    """Vectors about their centre, along these axes, or else as they are."""

    centre: Tensor
    axes: Tensor | None = None

    @staticmethod
    def of(problem: Problem, sums: NoisySums) -> "Space":
        public = problem.public
        mean, noise = noisy_mean(problem, sums, _MEAN_SHARE)
        if not public.is_like(mean, noise):
            believed = (1 - len(mean) * noise / mean.square().sum().clamp(min=1e-12)).clamp(min=0)
            return Space(mean * believed)
        if "axes" not in public.worked_out:
            public.worked_out["axes"] = principal_axes(public.covariance)
        variances, axes = public.worked_out["axes"]
        fewest, most = _DIRECTIONS
        count = min(max(round(_DIRECTIONS_A_STRENGTH * sums.strength), fewest), most)
        scales = variances[:count] ** -_WHITENING
        usual_length = (public.covariance.trace() * (variances[:count] * scales**2).sum()).sqrt()
        return Space(public.centre, axes[:, :count] * scales / usual_length.clamp(min=1e-6))

    @cached_property
    def width(self) -> int:
        return len(self.centre) if self.axes is None else self.axes.shape[1]

    def blocks(self, problem: Problem) -> list[Tensor]:
        """The inputs of the problem's blocks. Along public axes, every head that an audit fits has the same."""
        if self.axes is None:
            return [self._inputs(problem.vectors[rows]) for rows in problem.blocks]
        if self.width not in problem.worked_out:
            problem.worked_out[self.width] = [self._inputs(problem.vectors[rows]) for rows in problem.blocks]
        return problem.worked_out[self.width]

    def _inputs(self, vectors: Tensor) -> Tensor:
        placed = vectors - self.centre
        return pad(placed if self.axes is None else placed @ self.axes, (0, 1), value=_CONSTANT)

    def head(self, weights: Tensor, bias: Tensor) -> Head:
        """The same function, of the vectors themselves."""
        weight = weights[:, :-1] if self.axes is None else weights[:, :-1] @ self.axes.T
        return Head(weight, bias + _CONSTANT * weights[:, -1] - weight @ self.centre)


def descend(problem: Problem, sums: NoisySums, errors: Errors, bias: Tensor, rate: float) -> Fit:
    """It spends what is left of the budget. The result is the mean of the later half of the steps."""
    space = Space.of(problem, sums)
    blocks = list(zip(space.blocks(problem), (problem.targets[rows] for rows in problem.blocks), strict=True))
    share = (1 - sums.spent) / STEPS
    weights = torch.zeros(len(bias), space.width + 1)
    velocity = torch.zeros_like(weights)
    visited = []
    for _ in range(STEPS):
        total = torch.zeros_like(weights)
        for inputs, targets in blocks:
            total += clipped_block(errors(inputs @ weights.T + bias, targets), inputs)
        velocity = _MOMENTUM * velocity + sums.noised(total, share) / sums.count
        weights = weights + rate * velocity
        visited.append(weights)
    head = space.head(torch.stack(visited[STEPS // 2 :]).mean(dim=0), bias)
    return Fit(head, by_texts=space.axes is not None)
