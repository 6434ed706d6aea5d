"""Step 3: the metric in which the gradients are white.

K-FAC takes the Fisher matrix of a layer as B ⊗ A, with B the covariance of its backprops and A that of its
activations. With whiteners L Lᵀ = B⁻¹ and R Rᵀ = A⁻¹, a gradient g whitens to Lᵀ g R. The regression only needs inner
products of whitened matrices,

    ⟨Lᵀ g R, Lᵀ h R⟩ = ⟨g, B⁻¹ h A⁻¹⟩,

so the stored factors stay as they are, and the inverses are applied to one matrix h at a time.

A table's activations are one-hot, so its A and R are diagonal. They are kept as vectors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ppaudit.attacks.decoding.gradients import Gradients
from ppaudit.attacks.decoding.settings import DecodingSettings
from ppaudit.models.fast.kernels import product

TINY = 1e-30  # keeps a divisor from being 0


class GradientProducts(Protocol):
    """All that the regression asks of the gradients g₁ … gₙ."""

    def dot(self, matrix: Tensor) -> Tensor:
        """⟨gᵢ, matrix⟩ for every i."""

    def weighted_sum(self, coefficients: Tensor) -> Tensor:
        """Σᵢ cᵢ gᵢ."""


class Moments(NamedTuple):
    """Uncentred sums over tokens with activation a and backprop δ. Their scale doesn't matter."""

    activation_covariance: Tensor  # A = Σ ‖δ‖²ᵖ a aᵀ, where p is `token_weight_power`
    backprop_covariance: Tensor  # B = Σ δ δᵀ
    squared_gradient: Tensor  # Σ δ² (a²)ᵀ, which stands in for Adam's v


@dataclass(frozen=True, repr=False)
class Preconditioned:
    """One block's part of the regression. Below, g̃ᵢ is a whitened gradient and Δ̃ the whitened change."""

    gradients: GradientProducts
    left_metric: Tensor  # L Lᵀ: B⁻¹, with any second whitening and the block's scale
    right_metric: Tensor  # R Rᵀ: A⁻¹
    preconditioned_change: Tensor  # L Δ̃ Rᵀ, whose product with gᵢ is ⟨g̃ᵢ, Δ̃⟩
    squared_norms: Tensor  # about ⟨g̃ᵢ, g̃ᵢ⟩

    def products_with_change(self) -> Tensor:
        """⟨g̃ᵢ, Δ̃⟩ for every i."""
        return self.gradients.dot(self.preconditioned_change)

    def kernel_times(self, coefficients: Tensor) -> Tensor:
        """Σⱼ ⟨g̃ᵢ, g̃ⱼ⟩ cⱼ for every i."""
        total = self.gradients.weighted_sum(coefficients)
        return self.gradients.dot(product(self.left_metric, _times(total, self.right_metric)))


def moments_of(gradients: Gradients, settings: DecodingSettings) -> Moments:
    if gradients.block.kind == "table":
        return _moments_of_table(gradients)
    change = gradients.block.change
    outputs, inputs = change.shape
    activation_covariance = change.new_zeros(inputs, inputs)
    backprop_covariance = change.new_zeros(outputs, outputs)
    squared_gradient = change.new_zeros(outputs, inputs)
    stride = gradients.store.tokens(gradients.module) // settings.covariance_tokens + 1
    for chunk in gradients.chunks():
        activations = chunk.activations[::stride]
        backprops = chunk.backprops[::stride]
        squared_gradient += product(backprops.square().T, activations.square())
        backprops = backprops.float()
        weighted = activations.float() * backprops.norm(dim=1, keepdim=True) ** settings.token_weight_power
        activation_covariance += product(weighted.T, weighted)
        backprop_covariance += product(backprops.T, backprops)
    return Moments(activation_covariance, backprop_covariance, squared_gradient)


def _moments_of_table(gradients: Gradients) -> Moments:
    """A token's summed squared backprops serve both as its entry of A's diagonal and as v for its whole row."""
    change = gradients.block.change
    width, vocabulary = change.shape
    backprop_covariance = change.new_zeros(width, width)
    by_token = change.new_zeros(vocabulary)
    for chunk in gradients.chunks():
        backprops = chunk.backprops.float()
        backprop_covariance += product(backprops.T, backprops)
        by_token.index_add_(0, chunk.activations[:, 0], backprops.square().sum(dim=1))
    by_token /= by_token[by_token > 0].median()  # most of the vocabulary never occurs, so the mean would say little
    return Moments(by_token, backprop_covariance, by_token)


def whitener(covariance: Tensor, damping: float) -> Tensor:
    """R with R Rᵀ = (covariance / its mean variance + damping)⁻¹."""
    identity = torch.eye(len(covariance), device=covariance.device)
    damped = covariance / covariance.diag().mean().clamp(min=TINY) + damping * identity
    inverse_factor: Tensor = torch.linalg.solve_triangular(torch.linalg.cholesky(damped), identity, upper=False)
    return inverse_factor.T


def precondition(gradients: Gradients, moments: Moments, settings: DecodingSettings) -> Preconditioned:
    block = gradients.block
    if block.kind == "table":
        left = whitener(moments.backprop_covariance, settings.table_backprop_damping)
        right = (moments.activation_covariance + settings.activation_damping).rsqrt()
        weights = int(block.change.any(dim=0).sum()) * len(block.change)  # in the rows that moved
    else:
        left = whitener(moments.backprop_covariance, settings.backprop_damping)
        right = whitener(moments.activation_covariance, settings.activation_damping)
        weights = block.change.numel()

    # Undo Adam's division by √v, which leaves a sum of plain gradients, and whiten that.
    adam_scale = (moments.squared_gradient / moments.squared_gradient.mean().clamp(min=TINY)).sqrt()
    white_change = product(left.T, _times(block.change * adam_scale, right))
    if block.is_wide:
        # Its many columns show along which outputs all records pushed alike. Those tell no record from another.
        further = whitener(product(white_change, white_change.T), settings.change_damping)
        left = product(left, further)
        white_change = product(further.T, white_change)

    # Scale the change and a usual gradient to 1 for each weight, so that all weights of all blocks count alike.
    white_change /= white_change.square().mean().sqrt().clamp(min=TINY)
    squared_norms = _squared_norms(gradients, left, right, settings)
    scale = weights / squared_norms.mean()  # of ⟨g̃, g̃⟩, so that ⟨g̃, Δ̃⟩ takes its root
    return Preconditioned(
        gradients=gradients,
        left_metric=product(left, left.T) * scale,
        right_metric=_times(right, right.t()),
        preconditioned_change=product(left, _times(white_change, right.t())) * scale.sqrt(),
        squared_norms=squared_norms * scale,
    )


def _times(matrix: Tensor, factor: Tensor) -> Tensor:
    """matrix · factor, where a vector stands for a diagonal factor."""
    if factor.dim() == 1:
        return matrix * factor
    return product(matrix, factor)


def _squared_norms(gradients: Gradients, left: Tensor, right: Tensor, settings: DecodingSettings) -> Tensor:
    """Of the whitened gradients. Whitened tokens are nearly orthogonal, so their squared norms add up."""
    of_backprops = _squared_norm_under(left, gradients.store.precision, settings.sketch_width)
    of_activations = _squared_norm_under(right, gradients.store.precision, settings.sketch_width)
    return gradients.sum_over_tokens(lambda chunk: of_backprops(chunk.backprops) * of_activations(chunk.activations))


def _squared_norm_under(whitening: Tensor, precision: torch.dtype, sketch_width: int) -> Callable[[Tensor], Tensor]:
    """A function from rows to their squared norms once whitened."""
    if whitening.dim() == 1:
        return lambda token_ids: whitening[token_ids[:, 0]].square()
    projection = whitening
    if len(whitening) > sketch_width:
        directions = torch.randn(len(whitening), sketch_width, generator=torch.Generator().manual_seed(0))
        projection = product(whitening, directions.to(whitening) / math.sqrt(sketch_width))
    projection = projection.to(precision)
    return lambda rows: product(rows, projection).square().sum(dim=1).float()
