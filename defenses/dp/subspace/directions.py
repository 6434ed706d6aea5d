"""A change of some matrices that has few weights: a small core between fixed input and output directions.

The directions are the top eigenvectors of K-FAC's two covariances on public texts (Martens and Grosse 2015), each
scaled by its variance, so that a gradient of the cores is near a natural gradient.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ppaudit.api.provider import Examples, Training
from ppaudit.models.adapters import body_matrices
from ppaudit.models.batch import Batch, at_rows
from ppaudit.models.devices import in_batches
from ppaudit.runtime.errors import InputError

_MATRICES = 6
_OUTPUTS_AN_INPUT = 5  # directions; a model's activations vary in fewer than their backprops do
_TOKENS_AT_ONCE = 512
_DAMPING = 1e-4  # as a share of the largest variance


@dataclass(frozen=True, repr=False)
class Directions:
    """The cores of all matrices, joined, are one vector."""

    training: Training
    network: Any
    layers: list[Any]
    inputs: list[Tensor]  # for each layer, a column a direction
    outputs: list[Tensor]

    @staticmethod
    def of(training: Training, network: Any, texts: Examples, weights: int) -> "Directions":
        """With about so many weights in all. The network is frozen, and on the training's device."""
        layers = _writing_layers(network, training.factory.width)
        count = max(round(math.sqrt(weights / len(layers) / _OUTPUTS_AN_INPUT)), 1)
        activations, backprops = _covariances(training, network, layers, texts)
        inputs = [_whitened_axes(covariance, count) for covariance in activations]
        outputs = [_whitened_axes(covariance, _OUTPUTS_AN_INPUT * count) for covariance in backprops]
        return Directions(training, network, layers, inputs, outputs)

    @property
    def sizes(self) -> list[int]:
        return [ins.shape[1] * outs.shape[1] for ins, outs in zip(self.inputs, self.outputs, strict=True)]

    def gradients(self, examples: Examples) -> Tensor:
        """Of each example's loss by the cores, at the network as it is. None depends on another example."""
        table = torch.zeros(len(examples), sum(self.sizes))
        for rows, activations, backprops in _passes(self.training, self.network, self.layers, examples):
            factors = zip(activations, self.inputs, backprops, self.outputs, strict=True)
            cores = [(given @ ins).mT @ (back @ outs) for given, ins, back, outs in factors]
            table[rows] = torch.cat([core.flatten(1) for core in cores], dim=1).cpu()
        return table

    @torch.no_grad()
    def move(self, step: Tensor) -> None:
        for layer, ins, outs, core in zip(self.layers, self.inputs, self.outputs, step.split(self.sizes), strict=True):
            change = ins @ core.view(ins.shape[1], -1).to(ins.device) @ outs.T
            layer.weight += change if isinstance(layer, Conv1D) else change.T


def _shape(layer: Any) -> tuple[int, int]:
    """Its inputs and outputs."""
    rows, columns = layer.weight.shape
    return (rows, columns) if isinstance(layer, Conv1D) else (columns, rows)


def _writing_layers(network: Any, width: int) -> list[Any]:
    """The feed-forward blocks' last matrices, evenly over the depth."""
    layers = [network.get_submodule(name) for name in body_matrices(network)]
    narrowing = [layer for layer in layers if _shape(layer)[0] > _shape(layer)[1] == width] or layers
    places = torch.linspace(len(narrowing) - 1, 0, _MATRICES).round().long().unique()
    return [narrowing[place] for place in places.tolist()]


def _passes(
    training: Training, network: Any, layers: list[Any], examples: Examples
) -> Iterator[tuple[list[int], list[Tensor], list[Tensor]]]:
    """For each batch: its rows, and each layer's activations and backprops, shaped as examples, tokens and values."""

    def of_batch(rows: list[int]) -> tuple[list[int], list[Tensor], list[Tensor]]:
        batch = training.task.batch(at_rows(examples, rows), training.device)
        return rows, *_factors(partial(training.task.losses, network), layers, batch)

    return in_batches(of_batch, examples, _TOKENS_AT_ONCE)


def _factors(losses: Callable[[Batch], Tensor], layers: list[Any], batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
    seen: dict[Any, tuple[Tensor, Tensor]] = {}

    def keep(layer: Any, given: tuple[Tensor, ...], output: Tensor) -> None:
        seen[layer] = (given[0].detach(), output.requires_grad_())

    with ExitStack() as hooks, torch.enable_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        total = losses(batch).sum()
    shape = (len(batch.examples), max(len(example.ids) for example in batch.examples))
    # A layer that gets only some tokens, or gets them in another order, would mix the records' gradients.
    if not all(layer in seen and seen[layer][0].shape[:-1] in (shape, (math.prod(shape),)) for layer in layers):
        raise InputError(
            "This architecture's gradients can't be split by record here. Use `train dp --adapter-rank 4`."
        )
    backprops = torch.autograd.grad(total, [seen[layer][1] for layer in layers])

    def by_example(values: Tensor) -> Tensor:
        return values.reshape(*shape, -1)

    return [by_example(seen[layer][0]) for layer in layers], [by_example(each) for each in backprops]


def _covariances(
    training: Training, network: Any, layers: list[Any], texts: Examples
) -> tuple[list[Tensor], list[Tensor]]:
    """A token counts by the length of its backprop, so padding doesn't count."""
    of_activations = [torch.zeros(_shape(layer)[0], _shape(layer)[0], device=training.device) for layer in layers]
    of_backprops = [torch.zeros(_shape(layer)[1], _shape(layer)[1], device=training.device) for layer in layers]
    for _, activations, backprops in _passes(training, network, layers, texts):
        for at, (given, back) in enumerate(zip(activations, backprops, strict=True)):
            weighted = (given * back.norm(dim=2, keepdim=True)).flatten(0, 1)
            of_activations[at] += weighted.T @ weighted
            of_backprops[at] += back.flatten(0, 1).T @ back.flatten(0, 1)
    return [each / whole.trace() for each, whole in zip(of_activations, of_backprops, strict=True)], of_backprops


def _whitened_axes(covariance: Tensor, count: int) -> Tensor:
    count = min(count, len(covariance))
    axes, variances, _ = torch.svd_lowrank(covariance, q=min(2 * count + 8, len(covariance)), niter=4)
    return axes[:, :count] / (variances[:count] + _DAMPING * variances[0]).sqrt()
