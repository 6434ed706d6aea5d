"""The modules whose change is read, each in the metric that records like the members give it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppaudit.attacks.decoding.blocks import Block, matrix_block
from ppaudit.attacks.decoding.gradients import token_factors
from ppaudit.attacks.decoding.kfac import TINY, whitener
from ppaudit.attacks.read_back.settings import ReadingSettings
from ppaudit.models.batch import Examples
from ppaudit.models.fast.kernels import product
from ppaudit.targets.change import Change
from ppaudit.targets.lora import LoraChange
from ppaudit.targets.target import Target

_TOKEN_WEIGHT_POWER = 0.75  # as in `decoding/settings.py`


class Whitened(NamedTuple):
    """One module's change, ready to be read at any input."""

    basis: Tensor | None  # of a low-rank change, in which the inputs are then given
    whitener: Tensor  # R, with R Rᵀ the inverse of the inputs' damped covariance
    change: Tensor  # whitened inputs by outputs
    backprop_covariance: Tensor | None = None

    def at(self, inputs: Tensor, context_weight: float) -> Tensor:
        """For each context's input, the output by which training moved the module there.

        Adding the contexts to the covariance is, by Woodbury's identity, a ridge regression among them.
        """
        inputs = inputs if self.basis is None else inputs @ self.basis
        white = product(inputs, self.whitener)
        moved = product(white, self.change)
        kernel = product(white, white.T) * context_weight / inputs.square().mean().clamp(min=TINY) / len(inputs)
        solved: Tensor = torch.linalg.solve(torch.eye(len(kernel), device=kernel.device) + kernel, moved)
        return solved


def _blocks(change: Change | LoraChange, settings: ReadingSettings) -> dict[str, Block]:
    if isinstance(change, LoraChange):
        names = {module: name for name, module in change.network.named_modules()}
        late = list(change.layers)[int((1 - settings.low_rank_depth) * len(change.layers)) :]
        ups = [change.up_module(name) for name in late]
        blocks = {names[up]: Block(up.weight.detach().float(), "matrix") for up in ups}
    else:
        moved = [name for name in change.linear_layers if name not in change.new_layers and change.has_moved(name)]
        if not moved or change.of_matrix(moved[-1]).input_basis is None:
            wide = [name for name in moved if len(change.trained_matrix(name)) < change.trained_matrix(name).shape[1]]
            return {name: matrix_block(change, name) for name in (wide or moved)[-settings.matrices :]}
        blocks = {name: matrix_block(change, name) for name in moved[int((1 - settings.low_rank_depth) * len(moved)) :]}
    return {name: block for name, block in blocks.items() if len(block.change) <= settings.most_outputs}


def whitened(
    target: Target, change: Change | LoraChange, halfway: Any, similar: Examples, settings: ReadingSettings
) -> tuple[dict[str, Whitened], Whitened | None]:
    blocks = _blocks(change, settings)
    sums: dict[str, list[Tensor]] = {}
    states: list[Tensor] = []
    masks: list[Tensor] = []

    def keep_mask(_: object, __: object, given: dict[str, Any]) -> None:
        masks.append(given["attention_mask"] > 0)

    def keep_states(_: object, given: tuple[Tensor, ...]) -> None:
        states.append((given[0] if given[0].dim() == 2 else given[0][masks[-1]]).detach().float())

    with (
        halfway.register_forward_pre_hook(keep_mask, with_kwargs=True),
        halfway.get_output_embeddings().register_forward_pre_hook(keep_states),
    ):
        for name, factors in token_factors(halfway, target.task, similar, blocks, target.device, 2**30):
            moments = _moments(factors.activations.float(), factors.backprops.float())
            sums[name] = (
                [ours + more for ours, more in zip(sums[name], moments, strict=True)] if name in sums else moments
            )
    is_low_rank = isinstance(change, LoraChange)
    layers = {name: _layer(blocks[name], sums[name], settings, is_low_rank) for name in sums}
    return layers, None if isinstance(change, LoraChange) else _table(change, torch.cat(states), settings)


def _moments(activations: Tensor, backprops: Tensor) -> list[Tensor]:
    """Those of `decoding/kfac.py`, and the number of tokens."""
    weighted = activations * backprops.norm(dim=1, keepdim=True) ** _TOKEN_WEIGHT_POWER
    squared = product(activations.square().T, backprops.square())
    return [product(weighted.T, weighted), product(backprops.T, backprops), squared, torch.tensor(len(backprops))]


def _layer(block: Block, moments: Sequence[Tensor], settings: ReadingSettings, is_low_rank: bool) -> Whitened:
    activation_covariance, backprop_covariance, squared_gradient, tokens = moments
    right = whitener(activation_covariance, settings.activation_damping)
    left = whitener(backprop_covariance, settings.backprop_damping)
    moved = block.change.T.to(right)
    basis = None if block.input_basis is None else block.input_basis.to(right)
    if basis is None and not is_low_rank:  # this undoes Adam's scaling
        moved = moved * (squared_gradient / squared_gradient.mean().clamp(min=TINY)).sqrt()
    white = product(product(right.T, moved), product(left, left.T))
    return Whitened(basis, right, white, backprop_covariance / int(tokens))


def _table(change: Change, states: Tensor, settings: ReadingSettings) -> Whitened | None:
    """Adam's step for a rare token is about the sign of the state, so each feature is first scaled to 1."""
    after, before = (network.get_output_embeddings().weight.detach() for network in (change.network, change.base))
    moved = (after.to(states) - before.to(states)).T
    if not moved.any():
        return None
    scale = states.square().mean(dim=0).sqrt().clamp(min=TINY)
    right = whitener(product((states / scale).T, states / scale), settings.activation_damping)
    return Whitened(None, right / scale[:, None], product(right.T, moved))
