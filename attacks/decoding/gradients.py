"""Step 2: every record's gradient of a module, as its tokens' activations and backprops, and products with those."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppaudit.attacks.decoding.blocks import Block
from ppaudit.attacks.decoding.store import Factors, FactorStore
from ppaudit.models.batch import Examples, all_windows, at_rows
from ppaudit.models.devices import in_batches, tokens_that_fit
from ppaudit.models.fast.kernels import product
from ppaudit.models.fast.packed import first_token_only
from ppaudit.tasks.task import Task


class _Call(NamedTuple):
    """One call of a module in a forward pass. A module that layers share is called several times."""

    module: str
    inputs: Tensor
    outputs: Tensor


def token_factors(
    network: Any, task: Task, examples: Examples, blocks: Mapping[str, Block], device: str, most_tokens: int
) -> Iterator[tuple[str, Factors]]:
    """A module's name with its factors, batch by batch. A token's owner is its example's position.

    A long record is read in several windows. Of each, the `most_tokens` with the largest backprops are kept.
    """
    windows = all_windows(examples)
    owners = torch.tensor([row for row, example in enumerate(examples) for _ in example.windows], device=device)
    # A batch that isn't `plain` may go through fused kernels, which skip the layers' modules and so their hooks.
    needs_plain_batches = any(name.startswith(f"{network.base_model_prefix}.") for name in blocks)
    batch_tokens = tokens_that_fit(network, task.batch_tokens * (1 if device == "cpu" else 4), device)
    calls: list[_Call] = []

    def record_call(name: str, module: object, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        if not outputs.requires_grad:  # the weights are frozen, so the graph starts at the first hooked module
            outputs.requires_grad_()
        calls.append(_Call(name, inputs[0].detach(), outputs))
        return outputs.clone()  # some layers go on in place

    def of_batch(rows: list[int]) -> list[tuple[str, Factors]]:
        found = []
        calls.clear()
        batch = task.batch(at_rows(windows, rows), device, plain=needs_plain_batches)
        # One forward pass, or for a masked language model several with other masks.
        for losses in task.expected_losses(network, batch):
            if not losses.requires_grad:  # no hooked module bears on the loss
                break
            fit = -losses.sum()
            all_backprops = torch.autograd.grad(fit, [call.outputs for call in calls], materialize_grads=True)
            for call, backprops in zip(calls, all_backprops, strict=True):
                activations = _activations(call.inputs, backprops, blocks[call.module])
                factors = Factors(activations, backprops, owners[rows])
                kept = _one_row_per_token(factors, most_tokens, may_be_time_major=task.pad_left)
                if kept and len(kept.owners):
                    found.append((call.module, kept))
            calls.clear()
        return found

    # A BERT classifier's head reads only the first token, so its last layer can skip the others with no loss.
    with ExitStack() as hooks, torch.enable_grad(), first_token_only(network):
        for name in blocks:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(record_call, name)))
        for found in in_batches(of_batch, windows, batch_tokens):
            yield from found


def _activations(inputs: Tensor, backprops: Tensor, block: Block) -> Tensor:
    if block.kind == "table":
        return inputs[..., None]
    if block.kind == "bias":
        return torch.ones_like(backprops[..., :1])
    if block.input_basis is not None:
        return inputs @ block.input_basis.to(inputs)
    return inputs


def _one_row_per_token(batch: Factors, most_tokens: int, *, may_be_time_major: bool) -> Factors | None:
    """From windows by tokens by width. Padding has no backprop, and drops out."""
    activations, backprops, owners = batch
    if may_be_time_major and activations.dim() == 3 and activations.shape[1] == len(owners):  # as XLNet is
        activations = activations.transpose(0, 1)
        backprops = backprops.transpose(0, 1)
    if len(activations) % len(owners):  # an input that the whole batch shares, such as relative positions
        return None
    activations = activations.reshape(len(owners), -1, activations.shape[-1])
    backprops = backprops.reshape(len(owners), -1, backprops.shape[-1])
    norms = torch.linalg.vector_norm(backprops, ord=1, dim=2, dtype=torch.float32)
    least_kept = norms.topk(min(most_tokens, norms.shape[1]), dim=1).values[:, -1:]
    kept = (norms > 0) & (norms >= least_kept)
    return Factors(activations[kept], backprops[kept], owners[:, None].expand_as(kept)[kept])


@dataclass(frozen=True, repr=False)
class Gradients:
    """The gradients g₁ … gₙ of one module's weights, each as outputs by inputs. None is ever written out."""

    store: FactorStore
    module: str
    block: Block
    count: int  # n

    def chunks(self) -> Iterator[Factors]:
        return self.store.read(self.module)

    def sum_over_tokens(self, of_tokens: Callable[[Factors], Tensor]) -> Tensor:
        """For each gradient, the sum of a number that `of_tokens` gives for each of its tokens."""
        totals = self.block.change.new_zeros(self.count)
        for chunk in self.chunks():
            totals.index_add_(0, chunk.owners, of_tokens(chunk).float())
        return totals

    def dot(self, matrix: Tensor) -> Tensor:
        """⟨gᵢ, matrix⟩ for every i. A token adds backpropᵀ · matrix · activation."""
        matrix = matrix.to(self.store.precision)

        def of_tokens(chunk: Factors) -> Tensor:
            if self._is_tall:
                return product(chunk.backprops, matrix).mul_(chunk.activations).sum(dim=1)
            return product(chunk.activations, matrix.T).mul_(chunk.backprops).sum(dim=1)

        return self.sum_over_tokens(of_tokens)

    def weighted_sum(self, coefficients: Tensor) -> Tensor:
        """Σᵢ cᵢ gᵢ."""
        total = self.block.change.new_zeros(self.block.change.shape)
        coefficients = coefficients.to(self.store.precision)[:, None]
        for activations, backprops, owners in self.chunks():
            if self._is_tall:
                total += product(backprops.T, activations * coefficients[owners])
            else:
                total += product((backprops * coefficients[owners]).T, activations)
        return total

    @property
    def _is_tall(self) -> bool:
        """Both orders of a product give the same. The one with the narrower intermediate result is faster."""
        outputs, inputs = self.block.change.shape
        return outputs > inputs


class TableGradients(Gradients):
    """The same for a table of embeddings. Its activations are one-hot, and are stored as token ids."""

    def dot(self, matrix: Tensor) -> Tensor:
        rows = matrix.T.contiguous()
        return self.sum_over_tokens(lambda chunk: (rows[chunk.activations[:, 0]] * chunk.backprops).sum(dim=1))

    def weighted_sum(self, coefficients: Tensor) -> Tensor:
        rows = self.block.change.new_zeros(self.block.change.T.shape)
        for token_ids, backprops, owners in self.chunks():
            rows.index_add_(0, token_ids[:, 0], backprops * coefficients[owners, None])
        return rows.T
