"""Training by distances to class prototypes (Snell et al. 2017), as a variant of the one loop."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.batch import Example, by_length
from ppaudit.models.head import head_forward
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.task import Task
from ppaudit.training.loop import TrainingLoop

_OF_A_CLASS = 3  # records in an episode


def last_layer(network: Any) -> torch.nn.Linear:
    layer = [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1]
    if layer.bias is None or layer.out_features < 2:
        raise InputError("Prototypes are stored in a head with a bias and a logit a class, which this model lacks.")
    return layer


def features(network: Any, task: Task, examples: Sequence[Example], device: str) -> Tensor:
    """What the head's last layer reads, scaled so that distances don't grow with the width."""
    seen: list[Tensor] = []
    with last_layer(network).register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        head_forward(network, task.batch(examples, device))
    return seen[0].float().div(seen[0].shape[1] ** 0.25)


class EpisodicLoop(TrainingLoop):
    def batches(self) -> Iterator[Sequence[int]]:
        generator, labels = np.random.default_rng(self.seed), np.array([example.target for example in self.examples])
        by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        while True:
            ways = generator.permutation(len(by_class))[: max(2, self.recipe.batch_size // _OF_A_CLASS)]
            yield [row for way in ways for row in generator.permutation(by_class[way])[:_OF_A_CLASS]]

    def step(self, optimizer: Any, examples: Sequence[Example]) -> float:
        """Each record is a query against prototypes made of the others."""
        vectors = features(self.network, self.task, examples, self.device)
        labels = self.task.batch(examples, self.device).targets().unique(return_inverse=True)[1]
        own = torch.nn.functional.one_hot(labels).float()
        counts = own.sum(dim=0) - own
        prototypes = ((own.T @ vectors)[None] - own[..., None] * vectors[:, None]) / counts.clamp(min=1)[..., None]
        logits = -(vectors[:, None] - prototypes).square().sum(dim=2)
        has_company = (counts * own).sum(dim=1) > 0
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none") * has_company
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        return float(losses.detach().mean())


@torch.no_grad()
def store_prototypes(network: Any, task: Task, examples: Sequence[Example], device: str) -> None:
    """-|x - c|² is 2c·x - |c|² plus a term that all classes share, so an ordinary head can hold the prototypes."""
    layer = last_layer(network.to(device).eval())
    sums, counts = torch.zeros_like(layer.weight), torch.zeros_like(layer.bias)
    for rows in by_length(examples, task.batch_tokens):
        batch = [examples[row] for row in rows]
        labels = task.batch(batch, device).targets()
        sums.index_add_(0, labels, features(network, task, batch, device))
        counts += labels.bincount(minlength=len(counts))
    prototypes = sums / counts.clamp(min=1)[:, None]
    layer.weight.copy_(2 * prototypes / layer.in_features**0.25)
    layer.bias.copy_((-prototypes.square().sum(dim=1)).masked_fill(counts == 0, -1e3))
