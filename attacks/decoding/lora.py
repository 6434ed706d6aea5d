"""The same regression for a language model's LoRA, in the adapter's own weights.

Only `up` is read, since it starts at zero. A record's gradient of it is as small as `up` itself, however many tokens
the record has. So the gradients are written out, their covariances are exact, and no token is ever dropped.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppaudit.attacks.decoding.blocks import Unread
from ppaudit.attacks.decoding.kfac import TINY, Preconditioned, whitener
from ppaudit.attacks.decoding.ridge import regress
from ppaudit.attacks.decoding.settings import DecodingSettings
from ppaudit.attacks.decoding.store import BYTES_PER_VALUE, RowStore
from ppaudit.models.batch import Examples, all_windows, at_rows
from ppaudit.models.devices import in_batches, tokens_that_fit
from ppaudit.models.fast.kernels import product
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.progress import portion, tracked
from ppaudit.targets.lora import LoraChange
from ppaudit.tasks.task import Task

_MEMORY_BYTES = 2**26  # for gradients; the rest go to disk, so that memory doesn't grow with the records


class Part(NamedTuple):
    """Some outputs of one layer's `up`. A tall one is read in parts, whose covariances are far smaller."""

    layer: str
    start: int
    stop: int


class _Written(NamedTuple):
    """One row for each window of a record."""

    transposed: Tensor  # its gradient, as rank by outputs
    owners: Tensor  # the record's position


@dataclass(frozen=True, repr=False)
class _Gradients:
    """The gradients g₁ … gₙ of one part, each as outputs by rank."""

    store: RowStore[_Written]
    key: str
    change: Tensor
    count: int  # n

    def chunks(self) -> Iterator[_Written]:
        for transposed, owners in self.store.read(self.key):
            yield _Written(transposed.float(), owners)

    def dot(self, matrix: Tensor) -> Tensor:
        totals = self.change.new_zeros(self.count)
        for transposed, owners in self.chunks():
            totals.index_add_(0, owners, transposed.flatten(1) @ matrix.T.flatten())
        return totals

    def weighted_sum(self, coefficients: Tensor) -> Tensor:
        total = torch.zeros_like(self.change)
        for transposed, owners in self.chunks():
            total += torch.tensordot(coefficients[owners], transposed, dims=1).T
        return total


@dataclass(frozen=True, repr=False)
class LoraDecoder:
    """What will be read of an adapter. It answers as `Decoder` does."""

    change: LoraChange
    parts: list[Part]
    settings: DecodingSettings

    @staticmethod
    def of(change: LoraChange, settings: DecodingSettings) -> "LoraDecoder":
        return LoraDecoder(change, _choose_parts(change, settings), settings)

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(part.layer for part in self.parts))

    def decode(
        self,
        task: Task,
        candidates: Examples,
        device: str = "cpu",
        *,
        scratch: Path | None = None,
        most_bytes: float = math.inf,
    ) -> dict[str, Floats]:
        if not self.layers:
            return {}
        with RowStore(_Written, scratch, device, _MEMORY_BYTES) as store:
            with portion(0, 0.9), self.change.at(self.settings.lora_point) as network:
                for gradients, owners in self._gradients(network.to(device), task, candidates, device):
                    for part in (part for part in self.parts if part.layer in gradients):
                        store.add(str(part), _Written(gradients[part.layer][..., part.start : part.stop], owners))
            reached = [part for part in self.parts if store.tokens(str(part))]  # no text passes an image tower
            if not reached:
                return {}
            with portion(0.9, 1):
                stored = [
                    _Gradients(store, str(part), _change_of(self.change, part), len(candidates)) for part in reached
                ]
                regression = regress([_precondition(each, self.settings) for each in tracked(stored)], self.settings)
        return {f"layers/{name}": np.asarray(values.cpu().double()) for name, values in regression._asdict().items()}

    def bytes_needed(self, candidates: Examples) -> float:
        weights = sum(_change_of(self.change, part).numel() for part in self.parts)
        return float(BYTES_PER_VALUE * weights * len(all_windows(candidates)))

    @property
    def passes(self) -> float:
        """Its cost, in forward passes over the candidates. A fifth is for going back through the head."""
        return 1.2 + self._share_of_depth if self.layers else 0

    @property
    def _share_of_depth(self) -> float:
        return 1 - list(self.change.layers).index(self.layers[0]) / len(self.change.layers)

    def drops_tokens(self, candidates: Examples, most_bytes: float) -> bool:
        return False

    def unread(self) -> set[Unread]:
        return {"further layers"} if len(self.parts) < len(_all_parts(self.change, self.settings)) else set()

    def _gradients(
        self, network: Any, task: Task, candidates: Examples, device: str
    ) -> Iterator[tuple[Mapping[str, Tensor], Tensor]]:
        """Batch by batch. The backward pass ends at the first layer that is read."""
        windows = all_windows(candidates)
        owners = torch.tensor([row for row, example in enumerate(candidates) for _ in example.windows], device=device)
        found: dict[str, Tensor] = {}
        batch_size = 0

        def keep(layer: str, activations: Tensor, backprops: Tensor) -> None:
            # Some layers take all windows' tokens end to end.
            activations = activations.reshape(batch_size, -1, activations.shape[-1]).float()
            backprops = backprops.reshape(batch_size, -1, backprops.shape[-1]).float()
            found[layer] = found.get(layer, 0) + activations.mT @ backprops

        def watch(layer: str, module: Any, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
            activations = inputs[0].detach()
            if module.bias is not None:
                activations = torch.nn.functional.pad(activations, (0, 1), value=1)
            outputs = outputs + anchor
            outputs.register_hook(partial(keep, layer, activations))
            return outputs

        def of_batch(rows: list[int]) -> tuple[Mapping[str, Tensor], Tensor]:
            nonlocal batch_size
            batch_size = len(rows)
            found.clear()
            for losses in task.expected_losses(network, task.batch(at_rows(windows, rows), device)):
                if losses.requires_grad:
                    torch.autograd.grad(-losses.sum(), anchor)
            return dict(found), owners[rows]

        # Every weight is frozen. Asking for the gradient of this zero sends backprops through each watched layer.
        anchor = torch.zeros((), device=device, requires_grad=True)
        tokens = tokens_that_fit(
            network, task.batch_tokens * (1 if device == "cpu" else 4), device, self._share_of_depth
        )
        with ExitStack() as hooks, torch.enable_grad():
            for layer in self.layers:
                hooks.enter_context(self.change.up_module(layer).register_forward_hook(partial(watch, layer)))
            yield from in_batches(of_batch, windows, tokens)


def _all_parts(change: LoraChange, settings: DecodingSettings) -> list[Part]:
    parts = []
    for layer in change.layers:
        outputs = len(change.of_up(layer))
        size = math.ceil(outputs / math.ceil(outputs / settings.lora_outputs))
        parts += [Part(layer, start, min(start + size, outputs)) for start in range(0, outputs, size)]
    return parts


def _change_of(change: LoraChange, part: Part) -> Tensor:
    return change.of_up(part.layer)[part.start : part.stop]


def _choose_parts(change: LoraChange, settings: DecodingSettings) -> list[Part]:
    """Of the last layers, up to a budget of weights: they say most, and need the shortest backward pass.

    An earlier part is read too if it moved much further than those, since the records may then lie there alone.
    """
    changes = {part: _change_of(change, part) for part in _all_parts(change, settings)}
    last_first = list(changes)[::-1]
    late = math.ceil(settings.lora_depth * len(last_first))
    shuffled = [last_first[at] for at in np.random.default_rng(0).permutation(late)]
    chosen = []
    weights = 0
    for part in (*shuffled, *last_first[late:]):
        if weights < settings.lora_weights:
            chosen.append(part)
            weights += changes[part].numel()
    distances = {part: float(values.square().mean().sqrt()) for part, values in changes.items()}
    threshold = settings.outlier_distance * max((distances[part] for part in chosen), default=0)
    return [part for part in changes if part in chosen or distances[part] > threshold]


def _precondition(gradients: _Gradients, settings: DecodingSettings) -> Preconditioned:
    """As `kfac.precondition` does, but from whole gradients: A = Σ gᵀg, and B = Σ g A⁻¹ gᵀ.

    Undoing Adam's scaling gains nothing here, so the change is taken as it is.
    """
    change = gradients.change
    outputs, rank = change.shape
    activation_covariance = change.new_zeros(rank, rank)
    for transposed, _ in gradients.chunks():
        activation_covariance += (transposed @ transposed.mT).sum(dim=0)
    right = whitener(activation_covariance, settings.lora_activation_damping)

    backprop_covariance = change.new_zeros(outputs, outputs)
    for transposed, _ in gradients.chunks():
        rows = (right.T @ transposed).flatten(end_dim=1)
        backprop_covariance += product(rows.T, rows)
    left = whitener(backprop_covariance, settings.lora_backprop_damping)

    # Most of the change lies along a few directions of the rank, in which all records pushed alike.
    white_change = left.T @ change @ right
    further = whitener(white_change.T @ white_change, settings.change_damping)
    right = right @ further
    white_change = white_change @ further

    squared_norms = change.new_zeros(gradients.count)
    for transposed, owners in gradients.chunks():
        white = product((right.T @ transposed).flatten(end_dim=1), left)
        squared_norms.index_add_(0, owners, white.square().view(len(owners), -1).sum(dim=1))

    white_change /= white_change.square().mean().sqrt().clamp(min=TINY)
    scale = change.numel() / squared_norms.mean().clamp(min=TINY)
    return Preconditioned(
        gradients=gradients,
        left_metric=product(left, left.T) * scale,
        right_metric=right @ right.T,
        preconditioned_change=left @ white_change @ right.T * scale.sqrt(),
        squared_norms=squared_norms * scale,
    )
