"""Training on episodes, in which each record is classified by the others, as variants of the one loop."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.batch import Example
from ppaudit.models.head import head_input, output_layer
from ppaudit.models.memory import attended, install_memory
from ppaudit.tasks.scoring import head_inputs
from ppaudit.tasks.task import Task
from ppaudit.training.loop import TrainingLoop

_OF_A_CLASS = 3  # records in an episode


def _scaled(vectors: Tensor) -> Tensor:
    """So that distances don't grow with the width."""
    return vectors.div(vectors.shape[1] ** 0.25)


class EpisodicLoop(TrainingLoop):
    """By distances to the classes' means (Snell et al. 2017)."""

    def batches(self) -> Iterator[Sequence[int]]:
        generator = np.random.default_rng(self.seed)
        labels = np.array([example.target for example in self.examples])
        by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        while True:
            ways = generator.permutation(len(by_class))[: max(2, self.recipe.batch_size // _OF_A_CLASS)]
            yield [row for way in ways for row in generator.permutation(by_class[way])[:_OF_A_CLASS]]

    def logits(self, vectors: Tensor, own: Tensor) -> Tensor:
        """Of each record, from the others. `own` has the classes, one-hot."""
        vectors = _scaled(vectors)
        counts = own.sum(dim=0) - own
        prototypes = ((own.T @ vectors)[None] - own[..., None] * vectors[:, None]) / counts.clamp(min=1)[..., None]
        return -(vectors[:, None] - prototypes).square().sum(dim=2)

    def step(self, optimizer: Any, examples: Sequence[Example]) -> float:
        batch = self.task.batch(examples, self.device)
        labels = batch.targets().unique(return_inverse=True)[1]
        own = torch.nn.functional.one_hot(labels).float()
        logits = self.logits(head_input(self.network, batch), own)
        has_company = own.sum(dim=0)[labels] > 1
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none") * has_company
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        return float(losses.detach().mean())


class MatchingLoop(EpisodicLoop):
    """By attention to the other records (Vinyals et al. 2016)."""

    def logits(self, vectors: Tensor, own: Tensor) -> Tensor:
        return attended(vectors, vectors, own, torch.eye(len(vectors), dtype=torch.bool, device=vectors.device))


@torch.no_grad()
def store_prototypes(network: Any, task: Task, examples: Sequence[Example], device: str) -> None:
    """-|x - c|² is 2c·x - |c|² plus a term that all classes share, so an ordinary head can hold the prototypes."""
    vectors = _scaled(head_inputs(network, task, examples, device))
    labels = task.batch(examples, device).targets()
    layer = output_layer(network)
    counts = labels.bincount(minlength=layer.out_features)
    prototypes = torch.zeros_like(layer.weight).index_add_(0, labels, vectors) / counts.clamp(min=1)[:, None]
    layer.weight.copy_(2 * _scaled(prototypes))
    layer.bias.copy_((-prototypes.square().sum(dim=1)).masked_fill(counts == 0, -1e3))


def store_examples(network: Any, task: Task, examples: Sequence[Example], device: str) -> None:
    vectors = head_inputs(network, task, examples, device)
    labels = task.batch(examples, device).targets()
    order = vectors[:, 0].argsort()  # that of the file would tell each entry's row and site
    install_memory(network, vectors[order], labels[order])
