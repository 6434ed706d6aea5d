"""From a network and its base to figures for each record. Who is a member plays no part."""

import math
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.attacks.decoding.changes import Change, changes_of, fresh_layers, on_the_way
from ppaudit.attacks.decoding.gradients import FactorStore, record_factors
from ppaudit.attacks.decoding.regression import Gradients, TableGradients, regress
from ppaudit.models.batch import Examples, all_windows
from ppaudit.models.pooling import MEAN_POOLED
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.tasks.task import Task


@dataclass(frozen=True)
class Effort:
    """A path holds shares of the way from the base to the model, at which the gradients are taken."""

    path: tuple[float, ...] = (0.15, 1.0)
    small_path: tuple[float, ...] = (0.05, 0.4, 0.8)  # where few weights moved, which then had to go far
    matrices: int = 4
    steps: int = 8
    moment_tokens: int = 60_000


FULL, QUICK = Effort(), Effort((0.4,), (0.5,), matrices=2, steps=4, moment_tokens=20_000)
_FEW_WEIGHTS = 1_000_000
_FEWEST_TOKENS = 8  # a window, whatever they take
_BYTES_A_VALUE = 2


@dataclass(frozen=True, repr=False)
class Decoding:
    """What `decode` reads of a network, and where on the way from its base it takes the gradients."""

    changes: dict[str, Change]
    fresh: list[str]  # layers that the base lacks
    path: tuple[float, ...]

    @staticmethod
    def of(network: Any, base: Any, within: Collection[str] = (), effort: Effort = FULL) -> "Decoding":
        fresh = fresh_layers(network, base)
        changes = changes_of(network, base, fresh, effort.matrices, within)
        weights = sum(change.matrix.numel() for change in changes.values() if change.kind != "table")
        decoding = Decoding(changes, fresh, effort.small_path if weights < _FEW_WEIGHTS else effort.path)
        if decoding.head_only and getattr(network.config, MEAN_POOLED, False):
            return replace(decoding, path=(0.4,))  # a private head is a few sums, not a long descent
        # A new head turns the gradients as it learns. Without one, a single point describes the way.
        return decoding if fresh else replace(decoding, path=(0.5,))

    @property
    def head_only(self) -> bool:
        return all(change.kind == "head" for change in self.changes.values())

    def bytes_needed(self, examples: Examples) -> float:
        """To keep the gradients of every token."""
        return float(self._bytes_a_token * _tokens_by_window(examples).sum())

    def most_tokens(self, examples: Examples, room: float) -> int:
        """How many tokens of each window can be kept in `room` bytes."""
        tokens = _tokens_by_window(examples)

        def bytes_kept(most: int) -> float:
            return float(self._bytes_a_token * tokens.clip(max=most).sum())

        fitting = bisect_right(range(1, int(tokens.max()) + 1), room, key=bytes_kept)
        return sys.maxsize if fitting == tokens.max() else max(fitting, _FEWEST_TOKENS)

    @property
    def _bytes_a_token(self) -> int:
        changes = self.changes.values()
        widths = [len(change.matrix) if change.kind == "table" else sum(change.matrix.shape) for change in changes]
        return _BYTES_A_VALUE * sum(widths) * len(self.path)


def _tokens_by_window(examples: Examples) -> Ints:
    """A sequence-to-sequence target may be longer than its source."""
    return np.array([max(len(window.ids), window.target.size) for window in all_windows(examples)])


def decode(
    network: Any,
    base: Any,
    task: Task,
    examples: Examples,
    device: str = "cpu",
    *,
    scratch: Path | None = None,
    within: Collection[str] = (),
    effort: Effort = FULL,
    room: float = math.inf,
) -> dict[str, Floats]:
    """`regress` for each group of changes, as in "layers/listed", and "row-space". What didn't move is left out.

    Where the gradients would take over `room` bytes, each window keeps only the tokens with the largest ones.
    """
    decoding = Decoding.of(network, base, within, effort)
    if not decoding.changes:
        return {}
    changes, fresh, path, head_only = decoding.changes, decoding.fresh, decoding.path, decoding.head_only
    count = len(examples)
    most_tokens = decoding.most_tokens(examples, room)
    with FactorStore(scratch, device) as store:
        for point, share in enumerate(path):
            walker = on_the_way(network, base, share, fresh, head_only=head_only).to(
                device, torch.float32 if head_only else store.precision
            )
            for name, factors in record_factors(walker, task, examples, changes, device, most_tokens):
                store.add(name, factors._replace(owners=factors.owners + point * count))
            del walker
        found = _explained(store, changes, count * len(path), device, effort)
    # Each record has a gradient at each point, and a share for each: a member's is largest near its own steps.
    return {name: np.asarray(values.view(-1, count).mean(dim=0).cpu().double()) for name, values in found.items()}


def _explained(
    store: FactorStore, changes: Mapping[str, Change], count: int, device: str, effort: Effort
) -> dict[str, Tensor]:
    groups, row_spaces = defaultdict[str, list[Gradients]](list), []
    for name, change in ((name, change) for name, change in changes.items() if store.tokens(name)):
        kind, matrix = TableGradients if change.kind == "table" else Gradients, change.matrix.to(device)
        gradients = kind(store, name, matrix, count, effort.moment_tokens, wide=change.has_null_space)
        groups[change.group].append(gradients)
        if change.has_null_space:
            row_spaces.append(gradients.in_row_space(matrix))
    solved = {group: regress(matrices, effort.steps) for group, matrices in groups.items()}
    found = {f"{group}/{name}": values for group in solved for name, values in solved[group].items()}
    return found | ({"row-space": torch.stack(row_spaces).mean(dim=0)} if row_spaces else {})
