"""What a recipient gets, behind one interface for a whole model, an adapter, an ensemble and every reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.batch import Examples, token_counts
from ppaudit.models.folder import ModelFolder
from ppaudit.models.memory import memory_of
from ppaudit.models.weights import token_table
from ppaudit.runtime.arrays import Bools, Floats
from ppaudit.targets.adapter import LowRank, low_rank_factors, merged, without_wrapper
from ppaudit.targets.change import Change
from ppaudit.targets.ensemble import parts_of
from ppaudit.targets.lineage import round_like_training
from ppaudit.targets.lora import LoraChange, lora_layers
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.scoring import head_inputs, read_logits, read_outputs
from ppaudit.tasks.task import Task

# "weights": the recipient gets more than answers. "base": the public model that training started from is known.
Access = Literal["weights", "base"]
PrivateLayers = Callable[[Any], tuple[str, ...]]  # from a network to the only modules that private records trained
NO_WEIGHTS = "The recipient gets no weights (--access api)."


@dataclass(frozen=True, repr=False)
class Weights:
    """How a target's weights differ from its base's."""

    changes: Sequence[Change | LoraChange]  # one, or one for each part of an ensemble
    private_layers: tuple[str, ...] = ()  # the only modules that private records trained, if not all

    @staticmethod
    def between(
        network: Any, base: Any, private_layers: tuple[str, ...] = (), low_rank: Mapping[str, LowRank] | None = None
    ) -> "Weights":
        if lora_layers(network):
            return Weights([LoraChange(network)])
        return Weights([Change(part, base, low_rank or {}) for part in parts_of(network)], private_layers)

    def moved_tokens(self) -> Bools:
        """The embedding rows that got a gradient."""
        return np.asarray(np.any([change.moved_tokens() for change in self.changes], axis=0))

    def drift(self) -> float:
        """How far training moved the layers' matrices: the root mean square of the change."""
        squares, count = np.sum([change.squared_distance() for change in self.changes], axis=0)
        return float(np.sqrt(squares / max(1, count)))

    @torch.no_grad()
    def reset_rare_rows(self, examples: Examples, min_records: int) -> None:
        """Put the embedding rows of tokens in fewer examples back to the base's, in place.

        Rows that were never used go back too: their weight decay would set them apart from the reset ones.
        """
        for change in self.changes:
            if isinstance(change, Change):  # a LoRA's table is the base's
                origin = token_table(change.base).cpu()
                rare = torch.from_numpy(token_counts(examples, len(origin)) < min_records)
                table = token_table(change.network)
                table[rare.to(table.device)] = origin[rare].to(table.device)


@dataclass(frozen=True, repr=False)
class Target:
    """A model as its recipient has it. It always answers, and may come with `weights` and `files`."""

    network: Any  # a torch module that is called as transformers' models are
    task: Task
    device: str = "cpu"
    base: "Target | None" = None  # the public model that training started from
    weights: Weights | None = None  # None where either kind of access is lacking
    files: ModelFolder | None = None  # None where no folder ships
    lacking: Mapping[Access, str] = field(default_factory=dict)  # why the recipient lacks each

    @staticmethod
    def of_training(network: Any, factory: ModelFactory, device: str, private_layers: PrivateLayers) -> "Target":
        """Of a network that a provider just trained. An adapter is kept or merged as the audited model's is."""
        base = factory.untouched().eval()
        low_rank = {}
        if factory.keeps_adapter and lora_layers(network):
            network = without_wrapper(network).requires_grad_(False)
        else:
            low_rank = low_rank_factors(network)
            network = merged(network)
            round_like_training(base, network)
        weights = Weights.between(network, base, private_layers(base), low_rank)
        return Target(network, factory.task, device, Target(base, factory.task, device), weights)

    def why_not(self, *needs: Access) -> str | None:
        """The reason for the first of these that the recipient lacks, or None where they have them all."""
        for need in needs:
            if need in self.lacking:
                return self.lacking[need]
        return None

    def read(self, examples: Examples, *, embedding: bool = False) -> Outputs:
        """The model's fit to each example, in their order. With `embedding`, also its last layer's vector."""
        return read_outputs(self.network, self.task, examples, self.device, embedding=embedding)

    def logits(self, examples: Examples) -> Floats:
        """A classifier's answers, as examples by classes. The examples need no targets."""
        return read_logits(self.network, self.task, examples, self.device)

    def head_inputs(self, examples: Examples) -> Tensor:
        """What a classifier's last layer reads, as examples by width."""
        return head_inputs(self.network, self.task, examples, self.device).cpu()

    @cached_property
    def stored_examples(self) -> Tensor | None:
        """The unit vectors of training records that a matching network ships with."""
        memory = memory_of(self.network)
        return None if memory is None else memory.keys.cpu()
