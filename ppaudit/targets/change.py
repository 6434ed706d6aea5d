"""How training changed one network: its weights less its base's, module by module."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ppaudit.models.pooling import CUT_ENCODER, MEAN_POOLED
from ppaudit.models.quiet import quietly
from ppaudit.models.rows import touched_rows
from ppaudit.models.weights import body_parameters, embedding_block, token_table
from ppaudit.runtime.arrays import Bools
from ppaudit.targets.adapter import LowRank

_NEW_HEAD_COSINE = 0.3  # a trained matrix keeps a cosine near 1 with its start, and an unrelated one has about 0
_DECAY_SHARE = 0.05  # of a change's squared norm; a smaller part along the base's weights is taken for chance
_MOST_RANK = 128  # of an adapter that was merged before it was saved
_RANK_GAP = 10  # the ratio of two neighbouring singular values that marks the end of a low rank


class MatrixChange(NamedTuple):
    """One matrix less the base's."""

    values: Tensor  # outputs by inputs or, where there is a basis, by its columns
    input_basis: Tensor | None = None  # of a change with a low rank: inputs by rank, with orthonormal columns


@dataclass(frozen=True, repr=False)
class Change:
    """A trained network beside the base that it started from. Both name their modules alike."""

    network: Any
    base: Any
    low_rank: Mapping[str, LowRank] = field(default_factory=dict)  # an adapter's own factors, by module

    def plain_modules(self) -> Iterator[tuple[str, Any]]:
        """The linear layers and norms that see every token in its order, unlike experts and the output table."""
        output_table = self.network.get_output_embeddings()
        for name, module in self.network.named_modules():
            is_usual = isinstance(module, torch.nn.Linear | Conv1D | torch.nn.LayerNorm)
            if is_usual and "expert" not in name and module is not output_table:
                yield name, module

    @cached_property
    def linear_layers(self) -> list[str]:
        return [name for name, module in self.plain_modules() if not isinstance(module, torch.nn.LayerNorm)]

    @cached_property
    def weights_in_a_pass(self) -> int:
        """Those that every token is multiplied by."""
        layers = (module for module in self.network.modules() if isinstance(module, torch.nn.Linear | Conv1D))
        return max(sum(layer.weight.numel() for layer in layers), 1)

    @cached_property
    def new_layers(self) -> list[str]:
        """Those of a new head. They started at random values, which nobody keeps."""
        found = []
        for name in self.linear_layers:
            after = self.trained_matrix(name).flatten()
            before = self.base_matrix(name).flatten()
            # Zeros have no cosine, even with themselves.
            if not torch.equal(after, before) and torch.cosine_similarity(after, before, dim=0) < _NEW_HEAD_COSINE:
                found.append(name)
        return found

    @property
    def has_private_head(self) -> bool:
        """Whether its head was fitted from a few noisy sums, as `train private-head` does."""
        return any(getattr(self.network.config, mark, False) for mark in (MEAN_POOLED, CUT_ENCODER))

    def trained_matrix(self, name: str) -> Tensor:
        return _as_outputs_by_inputs(self.network.get_submodule(name))

    def base_matrix(self, name: str) -> Tensor:
        return _as_outputs_by_inputs(self.base.get_submodule(name))

    def has_moved(self, name: str) -> bool:
        """Whether a linear layer got a gradient, and not just weight decay."""
        return bool(touched_rows(self.trained_matrix(name), self.base_matrix(name)).any())

    def of_matrix(self, name: str) -> MatrixChange:
        """A linear layer's change, without weight decay."""
        if name in self.low_rank:
            up, down = self.low_rank[name]
            return _within_rank(up @ down, len(down))
        return _within_rank(_without_decay(self.trained_matrix(name), self.base_matrix(name)))

    def of_bias(self, name: str) -> Tensor | None:
        """A module's change of bias as a column, or None where it has none that moved."""
        bias = self.network.get_submodule(name).bias
        if bias is None:
            return None
        after: Tensor = bias.detach().cpu()[None]
        before: Tensor = self.base.get_submodule(name).bias.detach().cpu()[None]
        return (after - before).T if touched_rows(after, before) else None

    def moved_tokens(self) -> Bools:
        """The embedding rows that got a gradient."""
        return touched_rows(token_table(self.network), token_table(self.base))

    def of_token_table(self) -> Tensor:
        """The table's change, as width by tokens, with zeros for the rows that only decayed."""
        difference = token_table(self.network).detach().cpu() - token_table(self.base).detach().cpu()
        return (difference * torch.from_numpy(self.moved_tokens())[:, None]).T

    @torch.no_grad()
    def squared_distance(self) -> tuple[float, int]:
        """From the base, summed over the layers' matrices that moved; and how many weights those have."""
        base_weights = dict(self.base.named_parameters(remove_duplicate=False))
        in_layers = body_parameters(self.network) - embedding_block(self.network)
        squares = 0.0
        count = 0
        for name, weight in self.network.named_parameters():
            if name in in_layers and weight.dim() == 2:
                distance = float((weight.cpu() - base_weights[name].cpu()).square().sum())
                squares += distance
                count += weight.numel() if distance else 0
        return squares, count

    @contextmanager
    def at(self, share: float, *, head_only: bool = False) -> Iterator[Any]:
        """The network this share of the way from the base to the trained weights. It must only be read.

        It shares every weight that didn't change. A new head has no known start and stays as trained, unless it is
        all that moved (`head_only`): its last layer then grows from zero.
        """
        base_weights = dict(self.base.named_parameters(remove_duplicate=False))
        replacements: dict[int, Any] = {}
        for name, parameter in self.network.named_parameters():
            weight = parameter.detach()
            layer = name.rpartition(".")[0]
            start = base_weights[name].detach().to(weight.device)
            if layer not in self.new_layers and not torch.equal(weight, start):
                weight = weight.lerp(start, 1 - share)
            elif head_only and [layer] == self.new_layers[-1:]:
                weight = weight * share
            replacements[id(parameter)] = torch.nn.Parameter(weight, requires_grad=False)
        between = deepcopy(self.network, replacements).eval()
        replacements.clear()
        with quietly():  # the fused kernel's backward pass takes as long as all the rest
            between.set_attn_implementation("eager")
        try:
            yield between
        finally:
            between.to("meta")  # frees its weights, whoever still holds the module


def _as_outputs_by_inputs(module: Any) -> Tensor:
    matrix: Tensor = module.weight.detach().cpu()
    return matrix.T if isinstance(module, Conv1D) else matrix


def _without_decay(after: Tensor, before: Tensor) -> Tensor:
    """Weight decay shrinks the base's weights, which says nothing of any record."""
    change = after - before
    squared_norm = before.square().sum()
    along_base = (change * before).sum() / squared_norm.clamp(min=1e-30)
    if along_base**2 * squared_norm > _DECAY_SHARE * change.square().sum():
        return change - along_base * before
    return change


def _within_rank(change: Tensor, rank: int | None = None) -> MatrixChange:
    """The change in a basis of the inputs that it acts on, if those are few. A `rank` that isn't given is sought."""
    most = min(_MOST_RANK, min(change.shape) // 2)
    if not most or (rank or 0) > most:
        return MatrixChange(change)
    sketch = torch.randn(most + 1, len(change), generator=torch.Generator().manual_seed(0)) @ change
    _, singular_values, directions = torch.linalg.svd(sketch, full_matrices=False)
    if rank is None:
        gaps = singular_values[:-1] / singular_values[1:].clamp(min=1e-30)
        if gaps.max() < _RANK_GAP:
            return MatrixChange(change)
        rank = int(gaps.argmax()) + 1
    basis = directions[:rank].T
    return MatrixChange(change @ basis, basis)
