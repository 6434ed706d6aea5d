"""Faster stand-ins for a few torch operations."""

from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

# torch's default BLAS leaves AVX-512 unused on AMD processors; oneDNN, which ships with torch, doesn't.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_MASK_BANK = 1 << 22  # values
_WORTH_ONEDNN = 1 << 22  # multiplications
_WORTH_A_COPY = 512  # columns


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    algorithm = "none" if then == "gelu" else ""
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, then, [], algorithm))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        by_weight = None
        if for_weight:  # the left factor gets copied, so let it be the narrower one
            narrow_output = gradient.shape[1] <= inputs.shape[1]
            by_weight = _product(gradient.T, inputs.T) if narrow_output else _product(inputs.T, gradient.T).T
        return _product(gradient, weight.T) if for_inputs else None, by_weight, gradient.sum(0) if for_bias else None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not _ONEDNN or inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return torch.nn.functional.linear(inputs, weight, bias)
    return cast(Tensor, _Linear.apply(inputs, weight, bias))  # type: ignore[no-untyped-call]


def linear_gelu(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _ONEDNN and inputs.dtype == torch.float32 and not torch.is_grad_enabled():
        return _product(inputs, weight, bias, "gelu")
    return torch.nn.functional.gelu(linear(inputs, weight, bias))


def product(left: Tensor, right: Tensor) -> Tensor:
    """oneDNN copies a transposed left factor, and is a hundred times slower where the right one has gaps."""
    large = left.numel() * right.shape[1] > _WORTH_ONEDNN and (left.is_contiguous() or right.shape[1] > _WORTH_A_COPY)
    if not (_ONEDNN and large and left.is_cpu and left.dtype == torch.float32):
        return left @ right
    return _product(left, right.T if right.T.is_contiguous() else right.contiguous().T)


@cache
def _mask_bank(rate: float, dtype: torch.dtype) -> Tensor:
    return ((torch.rand(_MASK_BANK, generator=torch.Generator().manual_seed(0)) >= rate) / (1 - rate)).to(dtype)


def dropout(values: Tensor, module: torch.nn.Dropout) -> Tensor:
    """Dropout whose mask is a random stretch of one long mask: drawing each anew costs as much as the products."""
    if not module.training or module.p == 0 or module.p == 1 or values.numel() > _MASK_BANK // 2:
        return cast(Tensor, module(values))
    start = int(torch.randint(_MASK_BANK - values.numel(), ()))
    return values * _mask_bank(module.p, values.dtype)[start : start + values.numel()].view(values.shape)
