"""The sum of a batch's gradients, each clipped on its own. One record more moves it by at most one clip."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ppaudit.models.batch import Example, Examples, at_rows, by_length
from ppaudit.models.devices import is_out_of_memory
from ppaudit.models.fast.packed import first_token_only
from ppaudit.models.weights import is_tied, token_table
from ppaudit.tasks.task import Task

ClippingMethod = Literal["ghost", "hooks", "one-by-one"]
# Opacus is tested on these. Elsewhere it may crash or, worse, take another axis for the batch.
OPACUS_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "electra", "gpt2", "t5", "llama")
_LAYERS = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
_GRADIENT_FLOATS = 2**26  # of per-record gradients at once, which bounds memory whatever the batch size
_FEW_WEIGHTS = 2_000_000  # an adapter's gradients are cheaper to write out than a second backward pass


def without_record_gradients(network: Any) -> list[str]:
    """Parameters that Opacus can't split by record: tables read once for the batch, and a head's tied bias."""
    leaves = {module for module in network.modules() if not list(module.children())}
    owners = [module for module in network.modules() if isinstance(module, torch.nn.Embedding) or module not in leaves]
    held = {id(weight) for module in owners for weight in module.parameters(recurse=False)} - {id(token_table(network))}
    return [name for name, weight in network.named_parameters() if id(weight) in held]


def suits_opacus(network: Any, task: Task, *, dropout: bool) -> bool:
    """Masks and dropout are drawn for a whole batch, so that one record more would change every other's gradient."""
    trained = (m for m in network.modules() if any(weight.requires_grad for weight in m.parameters(recurse=False)))
    usual = all(isinstance(m, _LAYERS) or "Norm" in type(m).__name__ or list(m.children()) for m in trained)
    if task.has_several_rows:  # Opacus would clip each row apart
        return False
    return usual and network.config.model_type in OPACUS_FAMILIES and not dropout and not task.draws_at_random


def fastest_with_opacus(network: Any) -> ClippingMethod:
    trained = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
    is_adapter = hasattr(network, "peft_config") and trained < _FEW_WEIGHTS
    return "hooks" if is_adapter or (is_tied(network) and token_table(network).requires_grad) else "ghost"


@dataclass
class Clipping:
    network: Any
    task: Task
    clip: float
    method: ClippingMethod
    device: str = "cpu"
    tokens_at_once: int = 1024
    _wrapped: Any = None

    @property
    def weights(self) -> list[Tensor]:
        return [weight for weight in self.network.parameters() if weight.requires_grad]

    @contextmanager
    def attached(self) -> Iterator[None]:
        if self.method == "one-by-one":
            yield
            return
        with first_token_only(self.network), warnings.catch_warnings(action="ignore"):  # torch warns of the hooks
            self._wrap()
            try:
                yield
            finally:
                self._wrapped.to_standard_module()

    def _wrap(self) -> None:
        from opacus import grad_sample

        if self.method == "ghost":
            wrap = grad_sample.GradSampleModuleFastGradientClipping
            self._wrapped = wrap(self.network, loss_reduction="sum", max_grad_norm=self.clip)
        else:
            self._wrapped = grad_sample.GradSampleModule(self.network, loss_reduction="sum")

    def summed(self, examples: Examples, seed_of: Callable[[Example], int]) -> list[Tensor]:
        """Where the device runs out of memory, it starts again in smaller parts, which give the same sum."""
        while True:
            try:
                return self._summed(examples, seed_of)
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.method == "one-by-one" or self.tokens_at_once == 1:
                    raise
            self.tokens_at_once //= 2
            self._forget_the_unfinished_pass()

    def _forget_the_unfinished_pass(self) -> None:
        """Opacus would add what its hooks had gathered to the next records' gradients."""
        self._wrapped.to_standard_module()
        for holder in (*self.network.modules(), *self.network.parameters()):
            for name in ("activations", "max_batch_len", "_current_grad_sample", "_norm_sample"):
                vars(holder).pop(name, None)
        self._wrap()

    def _summed(self, examples: Examples, seed_of: Callable[[Example], int]) -> list[Tensor]:
        totals = [torch.zeros_like(weight) for weight in self.weights]
        if self.method == "one-by-one":
            parts = (self._alone(example, seed_of(example)) for example in examples)
        else:
            parts = (self._by_opacus(at_rows(examples, rows)) for rows in self._parts(examples))
        for part in parts:
            torch._foreach_add_(totals, list(part))
        return totals

    def _losses(self, examples: Examples) -> Tensor:
        return self.task.losses(self.network, self.task.batch(examples, self.device, plain=self.method != "one-by-one"))

    def _alone(self, example: Example, seed: int) -> Sequence[Tensor]:
        torch.manual_seed(seed)
        gradients = torch.autograd.grad(self._losses([example]).sum(), self.weights, materialize_grads=True)
        factor = self.clip / (torch.nn.utils.get_total_norm(gradients) + 1e-6)
        return torch._foreach_mul(gradients, factor.clamp(max=1))

    def _parts(self, examples: Examples) -> list[list[int]]:
        sizes = [weight.numel() for weight in self.weights]
        dense = [size for size in sizes if size != token_table(self.network).numel()] or [1]
        most = max(1, _GRADIENT_FLOATS // (max(dense) if self.method == "ghost" else sum(sizes)))
        batches = by_length(examples, self.tokens_at_once)
        return [rows[at : at + most] for rows in batches for at in range(0, len(rows), most)]

    def _by_opacus(self, examples: Examples) -> Sequence[Tensor]:
        self._wrapped.zero_grad(set_to_none=True)
        weights = self.weights
        losses = self._losses(examples)
        losses.sum().backward(retain_graph=self.method == "ghost")
        if self.method == "hooks":
            gradients = [weight.grad_sample for weight in weights]  # type: ignore[attr-defined]
            norms = torch.stack([each.flatten(1).norm(dim=1) for each in gradients]).norm(dim=0)
            factors = (self.clip / (norms + 1e-6)).clamp(max=1)
            return [torch.tensordot(factors, each, dims=1) for each in gradients]
        clipped = (self._wrapped.get_clipping_coef() * losses).sum()
        self._wrapped.disable_hooks()
        total = torch.autograd.grad(clipped, weights, materialize_grads=True)
        self._wrapped.enable_hooks()
        return total
