"""Steps 1 to 4 together: from a change of weights and a list of candidates to figures for each candidate."""

import math
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ppaudit.attacks.decoding.blocks import Block, Group, Unread, choose_blocks, unread_parts
from ppaudit.attacks.decoding.gradients import Gradients, TableGradients, token_factors
from ppaudit.attacks.decoding.kfac import Preconditioned, moments_of, precondition
from ppaudit.attacks.decoding.lora import LoraDecoder
from ppaudit.attacks.decoding.ridge import regress
from ppaudit.attacks.decoding.row_space import share_in_row_space
from ppaudit.attacks.decoding.settings import FULL, DecodingSettings
from ppaudit.attacks.decoding.store import BYTES_PER_VALUE, FactorStore
from ppaudit.models.batch import Examples, all_windows
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.runtime.progress import portion, tracked
from ppaudit.targets.change import Change
from ppaudit.targets.lora import LoraChange
from ppaudit.targets.target import Weights
from ppaudit.tasks.task import Task

ROW_SPACE = "row-space"
_FEWEST_TOKENS = 8  # that a window keeps, however little room there is


@dataclass(frozen=True, repr=False)
class Decoder:
    """What will be read of one network's change. Making one is cheap, and `decode` does the work."""

    change: Change
    blocks: dict[str, Block]  # by module
    settings: DecodingSettings
    only_layers: Collection[str] = ()

    @staticmethod
    def of(change: Change, settings: DecodingSettings = FULL, only_layers: Collection[str] = ()) -> "Decoder":
        return Decoder(change, choose_blocks(change, settings, only_layers), settings, only_layers)

    def decode(
        self,
        task: Task,
        candidates: Examples,
        device: str = "cpu",
        *,
        scratch: Path | None = None,
        most_bytes: float = math.inf,
    ) -> dict[str, Floats]:
        """Figures with one value for each candidate, in their order. Empty where no readable weight moved.

        Each group of blocks gives the three of a `Regression`, as in "layers/listed". Wide matrices give "row-space".
        Factors that don't fit in memory go into the folder `scratch`. Where they would take over `most_bytes`, each
        window keeps only its tokens with the largest backprops.
        """
        if not self.blocks:
            return {}
        with FactorStore(scratch, device) as store:
            with portion(0, 0.5):
                self._take_gradients(store, task, candidates, device, self._tokens_that_fit(candidates, most_bytes))
            with portion(0.5, 1):
                figures = self._figures(store, len(self.points) * len(candidates), device)
        # Nobody knows which point is nearest to the steps that trained on a record, so all count alike.
        means = {name: values.view(len(self.points), -1).mean(dim=0) for name, values in figures.items()}
        return {name: np.asarray(values.cpu().double()) for name, values in means.items()}

    @property
    def points(self) -> tuple[float, ...]:
        """The shares of the way from the base to the trained weights at which gradients are taken."""
        if self._reads_only_the_head and self.change.has_private_head:
            return self.settings.points_for_private_head
        if not self.change.new_layers:
            return self.settings.points_without_new_head
        weights = sum(block.change.numel() for block in self.blocks.values() if block.kind != "table")
        if weights < self.settings.few_weights:
            return self.settings.points_for_few_weights
        return self.settings.points

    def bytes_needed(self, candidates: Examples) -> float:
        """To keep the factors of every token."""
        return float(self._bytes_per_token * _tokens_by_window(candidates).sum())

    @property
    def passes(self) -> float:
        """Its cost, in forward passes over the candidates: two for each point's gradients, and the regression's."""
        weights_read = sum(block.change.numel() for block in self.blocks.values() if block.kind != "table")
        products = 2 * self.settings.solver_steps + 4
        return len(self.points) * (2 + products * weights_read / self.change.weights_in_a_pass)

    def drops_tokens(self, candidates: Examples, most_bytes: float) -> bool:
        return self.bytes_needed(candidates) > most_bytes

    def unread(self) -> set[Unread]:
        return unread_parts(self.change, self.blocks, self.only_layers)

    @property
    def _reads_only_the_head(self) -> bool:
        return all(block.kind == "head" for block in self.blocks.values())

    def _take_gradients(
        self, store: FactorStore, task: Task, candidates: Examples, device: str, most_tokens: int
    ) -> None:
        """Each candidate gets a gradient, and so a coefficient, for each point."""
        head_only = self._reads_only_the_head
        precision = torch.float32 if head_only else store.precision  # a head alone is read by float32 kernels
        for point, share in enumerate(tracked(self.points)):
            with self.change.at(share, head_only=head_only) as network:
                network.to(device, precision)
                for module, factors in token_factors(network, task, candidates, self.blocks, device, most_tokens):
                    store.add(module, factors._replace(owners=point * len(candidates) + factors.owners))

    def _figures(self, store: FactorStore, count: int, device: str) -> dict[str, Tensor]:
        """With one value for each of the `count` gradients."""
        groups: dict[Group, list[Preconditioned]] = defaultdict(list)
        row_space_shares = []
        with portion(0, 0.3):
            for module, block in tracked(list(self.blocks.items())):
                if not store.tokens(module):
                    continue
                kind = TableGradients if block.kind == "table" else Gradients
                gradients = kind(store, module, replace(block, change=block.change.to(device)), count)
                moments = moments_of(gradients, self.settings)
                groups[block.group].append(precondition(gradients, moments, self.settings))
                if block.is_wide:
                    row_space_shares.append(share_in_row_space(gradients, moments, self.settings))
        figures = {}
        with portion(0.3, 1):  # nearly all of it is the first group's
            for group, blocks in groups.items():
                for name, values in regress(blocks, self.settings)._asdict().items():
                    figures[f"{group}/{name}"] = values
        if row_space_shares:
            figures[ROW_SPACE] = torch.stack(row_space_shares).mean(dim=0)
        return figures

    @property
    def _bytes_per_token(self) -> int:
        values = 0
        for block in self.blocks.values():
            outputs, inputs = block.change.shape
            values += outputs if block.kind == "table" else outputs + inputs
        return BYTES_PER_VALUE * values * len(self.points)

    def _tokens_that_fit(self, candidates: Examples, most_bytes: float) -> int:
        """The most tokens that each window may keep."""
        if self.bytes_needed(candidates) <= most_bytes:
            return sys.maxsize
        lengths = _tokens_by_window(candidates)

        def bytes_with(most_tokens: int) -> float:
            return float(self._bytes_per_token * lengths.clip(max=most_tokens).sum())

        fitting = bisect_right(range(1, int(lengths.max())), most_bytes, key=bytes_with)
        return max(fitting, _FEWEST_TOKENS)


def decoders_of(weights: Weights, settings: DecodingSettings = FULL) -> list[Decoder | LoraDecoder]:
    """One, or one for each part of an ensemble."""
    return [
        LoraDecoder.of(change, settings)
        if isinstance(change, LoraChange)
        else Decoder.of(change, settings, weights.private_layers)
        for change in weights.changes
    ]


def _tokens_by_window(examples: Examples) -> Ints:
    """A sequence-to-sequence target may be longer than its source."""
    return np.array([max(len(window.ids), window.target.size) for window in all_windows(examples)])
