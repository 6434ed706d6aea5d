"""One copy of a base in memory, in the precision that it is stored in, under any number of adapters.

A processor computes in float32 all the same: each matrix is upcast a slice at a time, for the forward pass and again
for the backward pass, so no float32 copy is kept. A GPU computes in the stored precision.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ppaudit.models.fast.kernels import product
from ppaudit.models.folder import ModelFolder
from ppaudit.models.quantized import unpacked

_HALF_PRECISION = {"float16": torch.float16, "bfloat16": torch.bfloat16}
_SLICE_VALUES = 2**22


def stored_dtype(folder: ModelFolder) -> torch.dtype:
    config = folder.json("config.json")
    return _HALF_PRECISION.get(str(config.get("dtype") or config.get("torch_dtype")), torch.float32)


class _FrozenProduct(torch.autograd.Function):
    """rows · matrixᵀ, for a matrix of outputs by inputs that gets no gradient."""

    @staticmethod
    def forward(context: Any, rows: Tensor, stored: Callable[[], Tensor]) -> Tensor:
        context.stored = stored
        matrix = stored()
        slices = _slices(matrix)
        if len(slices) == 1:
            return product(rows, matrix.float().T)
        result = rows.new_empty(len(rows), len(matrix))
        for outputs in slices:
            result[:, outputs] = product(rows, matrix[outputs].float().T)
        return result

    @staticmethod
    def backward(context: Any, backprops: Tensor) -> tuple[Tensor, None]:
        matrix = context.stored()
        parts = (product(backprops[:, outputs].contiguous(), matrix[outputs].float()) for outputs in _slices(matrix))
        total = next(parts)
        for part in parts:
            total += part
        return total, None


def _slices(matrix: Tensor) -> list[slice]:
    size = len(matrix) if matrix.dtype == torch.float32 else max(_SLICE_VALUES // matrix.shape[1], 1)
    return [slice(start, start + size) for start in range(0, len(matrix), size)]


def _frozen_linear(inputs: Tensor, stored: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
    if not inputs.is_cpu or torch.is_autocast_enabled("cpu"):
        matrix = stored()
        outputs = torch.nn.functional.linear(inputs.to(matrix.dtype), matrix).to(inputs.dtype)
    else:
        rows = inputs.reshape(-1, inputs.shape[-1]).float()
        outputs = _FrozenProduct.apply(rows, stored)  # type: ignore[no-untyped-call]
        outputs = outputs.unflatten(0, inputs.shape[:-1])
    return outputs if bias is None else outputs + bias


class _FrozenLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _frozen_linear(input, lambda: self.weight, self.bias)


class _FrozenConv1D(Conv1D):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return _frozen_linear(x, lambda: self.weight.T, self.bias)


@cache
def _frozen_4bit(linear_4bit: type) -> type:
    """On some processors, bitsandbytes' own forward pass repacks a weight so that no backward pass can follow."""

    def forward(self: Any, x: Tensor) -> Tensor:
        if x.is_cpu:
            with torch.autocast("cpu", enabled=False):
                return _frozen_linear(x, lambda: unpacked(self.weight), self.bias)
        outputs: Tensor = linear_4bit.forward(self, x)  # type: ignore[attr-defined]
        return outputs

    return type("_Frozen4bit", (linear_4bit,), {"forward": forward})


_FROZEN_TYPES: dict[type, type] = {torch.nn.Linear: _FrozenLinear, Conv1D: _FrozenConv1D}


def _in_float32(module: object, inputs: object, outputs: Tensor) -> Tensor:
    return outputs.float()


def freeze(network: Any) -> Any:
    """In place. Matrices and tables keep their precision, and all that passes between them becomes float32."""
    network.requires_grad_(False)
    kept = set()
    for module in network.modules():
        if type(module) in _FROZEN_TYPES:
            module.__class__ = _FROZEN_TYPES[type(module)]
            kept.add(id(module.weight))
        elif type(module).__name__ == "Linear4bit":
            module.__class__ = _frozen_4bit(cast(Any, type(module)))
            kept.add(id(module.weight))
        elif isinstance(module, torch.nn.Embedding):
            module.register_forward_hook(_in_float32)
            kept.add(id(module.weight))
    for weight in network.parameters():
        if id(weight) not in kept and weight.is_floating_point():
            weight.data = weight.data.float()
    if not _answers(network):  # the architecture reads some matrix without calling its layer
        network.float()
    return network.eval()


@torch.no_grad()
def _answers(network: Any) -> bool:
    try:
        network(input_ids=torch.zeros(1, 2, dtype=torch.long), use_cache=False)
    except RuntimeError:
        return False
    return True


def twin_of(network: Any) -> Any:
    """New modules around the very same weights, so that an adapter can be put in and leave `network` as it is."""
    shared = {id(weight): weight for weight in network.parameters()}
    twin = deepcopy(network, shared)
    twin.__dict__["_original"] = network  # not as a submodule; it keeps the one copy in the process's cache
    return twin
