"""DP-SGD (Abadi et al. 2016) through Opacus, as a variant of the one loop."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from opacus.grad_sample import GradSampleModule, GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping
from opacus.utils.uniform_sampler import UniformWithReplacementSampler

from ppaudit.api.provider import Examples, Training
from ppaudit.formats.guarantee import Account
from ppaudit.models.batch import at_rows, by_length
from ppaudit.models.fast.packed import first_token_only
from ppaudit.models.weights import is_tied, token_table
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe

_GRADIENT_FLOATS = 2**26  # of per-record gradients at once, which bounds memory whatever the batch size
_CPU_TOKENS = 1024  # small parts of a batch have little padding
_TWISTER_WORDS = slice(24, 24 + 624 * 8)  # within the state of torch's CPU generator


def secret_generator(device: str) -> torch.Generator:
    generator = torch.Generator(device).manual_seed(int.from_bytes(os.urandom(8)))
    if generator.device.type == "cpu":  # which keeps just 32 bits of a seed, few enough to try them all
        state = generator.get_state()
        words = np.frombuffer(os.urandom(624 * 4), dtype=np.uint32).astype(np.uint64)
        state[_TWISTER_WORDS] = torch.from_numpy(words.view(np.uint8))
        generator.set_state(state)
    return generator


def fit_privately(
    training: Training, network: Any, examples: Examples, recipe: Recipe, account: Account, clip: float, seed: int
) -> None:
    recipe = recipe.replace(frozen=(*recipe.frozen, *without_record_gradients(network)))
    # One record must be one term of the sum, so a long one counts by its first window.
    single = [replace(example, rest=()) for example in examples]
    privacy: dict[str, Any] = {"account": account, "clip": clip, "seeded_noise": training.seeded_noise}
    PrivateLoop(network, training.task, single, recipe, seed, training.device, **privacy).run(training.progress)


def without_record_gradients(network: Any) -> list[str]:
    """Parameters that Opacus can't split by record: tables read once for the batch, and a head's tied bias."""
    leaves = {module for module in network.modules() if not list(module.children())}
    owners = [module for module in network.modules() if isinstance(module, torch.nn.Embedding) or module not in leaves]
    held = {id(weight) for module in owners for weight in module.parameters(recurse=False)} - {id(token_table(network))}
    return [name for name, weight in network.named_parameters() if id(weight) in held]


@dataclass(kw_only=True)
class PrivateLoop(TrainingLoop):
    account: Account
    clip: float
    seeded_noise: bool = False
    ghost: bool | None = None  # None: wherever Opacus can, since it measured faster
    shortcuts: bool = False
    wrapped: Any = None

    def steps(self) -> int:
        return self.account.steps

    def _generator(self, device: str, stream: int) -> torch.Generator:
        seed = 2 * self.seed + stream
        return torch.Generator(device).manual_seed(seed) if self.seeded_noise else secret_generator(device)

    def batches(self) -> Iterator[Sequence[int]]:
        sampling = {"num_samples": len(self.examples), "sample_rate": self.account.sampling_rate, "steps": self.steps()}
        yield from UniformWithReplacementSampler(**sampling, generator=self._generator("cpu", 0))

    def set_mode(self) -> None:
        super().set_mode()
        for module in self.network.modules():  # Opacus only hooks layers in training mode
            module.training |= next(module.children(), None) is None and next(module.parameters(), None) is not None

    @contextmanager
    def optimizing(self) -> Iterator[Any]:
        if self.ghost is None:
            self.ghost = not (is_tied(self.network) and token_table(self.network).requires_grad)
        ghost_module = partial(GradSampleModuleFastGradientClipping, max_grad_norm=self.clip)
        # torch warns of the hooks that Opacus needs.
        with super().optimizing() as plain, first_token_only(self.network), warnings.catch_warnings(action="ignore"):
            self.wrapped = (ghost_module if self.ghost else GradSampleModule)(self.network, loss_reduction="sum")
            optimizer = DPOptimizerFastGradientClipping if self.ghost else DPOptimizer
            noise = {"noise_multiplier": self.account.noise_multiplier, "generator": self._generator(self.device, 1)}
            size = math.ceil(self.account.sampling_rate * len(self.examples))
            try:
                yield optimizer(plain, max_grad_norm=self.clip, expected_batch_size=size, **noise)
            finally:
                self.wrapped.to_standard_module()

    def step(self, optimizer: Any, examples: Examples) -> float:
        # An empty batch still gets its noise: a stand-in record with no weight carries the step.
        weight, examples = (1.0, examples) if examples else (0.0, self.examples[:1])
        sizes = [parameter.numel() for parameter in optimizer.params]
        dense = [size for size in sizes if size != token_table(self.network).numel()] or [1]
        most = max(1, _GRADIENT_FLOATS // (max(dense) if self.ghost else sum(sizes)))
        tokens = min(self.tokens_at_once, _CPU_TOKENS) if self.device == "cpu" else self.tokens_at_once
        parts = [rows[at : at + most] for rows in by_length(examples, tokens) for at in range(0, len(rows), most)]
        for rows in parts:
            optimizer.zero_grad(set_to_none=True)
            optimizer.signal_skip_step(do_skip=rows is not parts[-1])
            batch = self.task.batch(at_rows(examples, rows), self.device, plain=True)
            losses = weight * self.task.losses(self.network, batch)
            loss = DPTensorFastGradientClipping(self.wrapped, optimizer, losses, "sum") if self.ghost else losses.sum()
            loss.backward()
            optimizer.step()
        return math.nan  # the loss isn't covered by the accounting
