"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ppaudit.models.batch import Example, by_length
from ppaudit.models.devices import is_out_of_memory, mixed_precision, tokens_that_fit
from ppaudit.models.fast.sparse_rows import only_rows_in_use
from ppaudit.models.weights import embedding_block
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.task import Task
from ppaudit.training.recipe import Recipe


@dataclass
class TrainingLoop:
    """Mini-batch AdamW. A subclass may change how batches are drawn and how one becomes a step."""

    network: Any
    task: Task
    examples: Sequence[Example] = field(repr=False)
    recipe: Recipe
    seed: int
    device: str = "cpu"
    shortcuts: bool = True
    all_rows: bool = False  # the network must be able to read any token between steps
    mixed: bool = True  # bfloat16 products, where the hardware has them
    tokens_at_once: int = 0  # a larger batch is split; 0 chooses by the device

    def run(self, after_step: Callable[[int, int], None] | None = None) -> float:
        """Returns the mean loss over the steps. `after_step` is told the steps done, and the steps in all."""
        self.network.to(self.device)
        batches = 2 if self.device == "cpu" else 16
        if self.task.couples_records:  # its batches can't be split without changing the loss
            batches = 64
        usual = self.task.batch_tokens * batches
        usual = usual if self.task.couples_records else tokens_that_fit(self.network, usual, self.device)
        self.tokens_at_once = self.tokens_at_once or usual
        steps = self.steps()
        last = max(1, round(steps * self.recipe.stop_at))
        rates = [self.recipe.learning_rate * self.recipe.rate_factor(step, steps) for step in range(last)]
        decay = math.prod(1 - rate * self.recipe.weight_decay for rate in rates)
        sparse = self.shortcuts and not self.all_rows
        shortcut = only_rows_in_use(self.network, self.examples, self.task.pad_id, decay) if sparse else nullcontext()
        torch.manual_seed(self.seed)
        total = 0.0
        with frozen(self.network, self.recipe), shortcut, self.optimizing() as optimizer:
            for step, (rate, rows) in enumerate(zip(rates, self.batches(), strict=False), 1):
                if self.network.training != self.recipe.dropout or step == 1:
                    self.set_mode()
                for group in optimizer.param_groups:
                    group["lr"] = rate
                total += self.step(optimizer, [self.examples[row] for row in rows])
                if after_step:
                    after_step(step, steps)
        self.network.eval()
        trained = (parameter for parameter in self.network.parameters() if parameter.requires_grad)
        if not all(parameter.sum().isfinite() for parameter in trained):
            raise InputError("Training diverged to weights that aren't numbers. Lower --learning-rate.")
        return total / last

    def steps(self) -> int:
        return self.recipe.steps(len(self.examples))

    def set_mode(self) -> None:
        self.network.train(self.recipe.dropout)

    @contextmanager
    def optimizing(self) -> Iterator[Any]:
        trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if not trainable:
            raise InputError("Every weight is frozen, so there is nothing to train.")
        yield torch.optim.AdamW(trainable, weight_decay=self.recipe.weight_decay, fused=self.shortcuts)
        self.network.zero_grad()

    def batches(self) -> Iterator[Sequence[int]]:
        """Shuffled as a plain loop does it. Batches of like length would be faster, but train another model."""
        generator = np.random.default_rng(self.seed)
        size = self.recipe.batch_size
        while True:
            order = generator.permutation(len(self.examples)).tolist()
            yield from (order[start : start + size] for start in range(0, len(order), size))

    def step(self, optimizer: Any, examples: Sequence[Example]) -> float:
        weights = self.task.loss_weights(examples).to(self.device)
        while True:
            optimizer.zero_grad()
            total = torch.zeros((), device=self.device)
            try:
                for rows in by_length(examples, self.tokens_at_once):
                    batch = self.task.batch([examples[row] for row in rows], self.device, plain=not self.shortcuts)
                    with mixed_precision(self.device, self.mixed):
                        loss = (self.task.losses(self.network, batch) * weights[rows]).sum()
                    loss.backward()
                    total += loss.detach()
                break
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.tokens_at_once == 1:
                    raise
                self.tokens_at_once //= 2
        optimizer.step()
        return float(total)


@contextmanager
def frozen(network: Any, recipe: Recipe) -> Iterator[None]:
    names = set(recipe.frozen) | (embedding_block(network) if recipe.freeze_embeddings else set())
    with ExitStack() as thawing:
        for name, parameter in network.named_parameters():
            if name in names and parameter.requires_grad:
                thawing.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
        yield
