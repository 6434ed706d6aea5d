"""Step 4: regressing the whitened change on the whitened gradients.

With the gradients scaled to norm 1, K their kernel and b their inner products with the change, the coefficients solve

    (K + ridge · I) c = b.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ppaudit.attacks.decoding.kfac import TINY, Preconditioned
from ppaudit.attacks.decoding.settings import DecodingSettings
from ppaudit.runtime.progress import tracked

_NEGLIGIBLE = 1e-6  # of the mean norm; a smaller gradient is rounding error, and gets a coefficient of 0


class Regression(NamedTuple):
    """One value for each gradient."""

    single: Tensor  # b, which an attacker gets from one record alone
    listed: Tensor  # c, which takes out what the other candidates on the attacker's list explain
    norm: Tensor  # of the whitened gradient, which is large for a record that is unlike the others


def regress(blocks: Sequence[Preconditioned], settings: DecodingSettings) -> Regression:
    """A record's gradients of all blocks count as one long vector, so inner products add up over the blocks."""
    norms = _total([block.squared_norms for block in blocks]).sqrt()
    to_unit_norm = torch.where(norms > _NEGLIGIBLE * norms.mean(), 1 / norms, 0)

    def system_times(coefficients: Tensor) -> Tensor:
        by_kernel = _total([block.kernel_times(coefficients * to_unit_norm) for block in blocks]) * to_unit_norm
        return by_kernel + settings.ridge * coefficients

    single = _total([block.products_with_change() for block in blocks]) * to_unit_norm
    listed = conjugate_gradients(system_times, single, settings.solver_steps)
    return Regression(single, listed, norms)


def _total(vectors: list[Tensor]) -> Tensor:
    return torch.stack(vectors).sum(dim=0)


def conjugate_gradients(matrix_times: Callable[[Tensor], Tensor], right_side: Tensor, steps: int) -> Tensor:
    """Approximately solve M x = right_side, for a positive definite M that is known only by its products."""
    solution = torch.zeros_like(right_side)
    residual = right_side
    direction = right_side
    for _ in tracked(range(steps)):
        image = matrix_times(direction)
        squared_residual = residual @ residual
        step_size = squared_residual / (direction @ image).clamp(min=TINY)
        solution = solution + step_size * direction
        residual = residual - step_size * image
        direction = residual + (residual @ residual) / squared_residual.clamp(min=TINY) * direction
    return solution
