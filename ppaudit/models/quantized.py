"""Quantized weights, through transformers' own loaders."""

from importlib.util import find_spec
from typing import Any

import torch
import transformers
from torch import Tensor

from ppaudit.models.folder import GGUF, ModelFolder
from ppaudit.runtime.errors import InputError

BITSANDBYTES = "bitsandbytes"
BEFORE_QUANTIZATION = "Scan the model from before quantization. Quantizing it with public texts then adds no risk."
_PACKAGES = {BITSANDBYTES: "bitsandbytes", "compressed-tensors": "compressed_tensors", GGUF: "gguf"}
_BLOCK_SIZES = (256, 128, 64, 32, 16)  # of the weights that share a scale, besides a whole row
_OFF_THE_GRID = 0.1  # of a step, as rounding in half precision may put a weight
_MOST_BLOCKS = 0.8


def loading_options(folder: ModelFolder, config: Any) -> dict[str, Any]:
    """What `from_pretrained` takes besides, for this folder. The `config` is changed in place."""
    method = folder.quantization
    if method is None:
        return {}
    if method not in _PACKAGES:
        raise InputError(f"{folder.name}: is quantized by {method}, which ppaudit doesn't read. {BEFORE_QUANTIZATION}")
    if not (find_spec(_PACKAGES[method]) and find_spec("accelerate")):
        raise InputError(f"{folder.name}: is quantized by {method}. Run `pip install 'ppaudit[quantized]'`.")
    if method == GGUF:  # left packed, it would fetch kernels from the hub
        return {"gguf_file": folder.root.name, "quantization_config": transformers.GgufConfig(dequantize=True)}
    config.quantization_config = folder.json("config.json")["quantization_config"]
    if method == BITSANDBYTES:
        return {"device_map": "cpu"}
    return {"quantization_config": transformers.CompressedTensorsConfig(dequantize=True)}


def unpacked(weight: Tensor) -> Tensor:
    """The values that a weight of bitsandbytes stands for. Any other is returned as it is."""
    if type(weight).__name__ not in ("Params4bit", "Int8Params"):
        return weight
    from transformers.integrations.bitsandbytes import dequantize_bnb_weight

    values: Tensor = dequantize_bnb_weight(weight, weight)
    return values


def as_plain_network(network: Any, auto_class: str, config: Any, dtype: torch.dtype) -> Any:
    """With the same values in ordinary layers. A format's scales, and its rounding of activations, are left behind."""
    vars(config).pop("quantization_config", None)
    plain = getattr(transformers, auto_class).from_config(config, dtype=dtype)
    weights = dict(network.named_parameters(remove_duplicate=False))
    with torch.no_grad():
        for name, weight in plain.named_parameters():
            weight.copy_(unpacked(weights[name]))
    return plain


@torch.no_grad()
def round_like_quantization(base: Any, network: Any) -> None:
    """Round the base, in place, to the values that the model's format could store.

    Its rounding is mostly far larger than training's change. Rounded alike, the two differ only where that change
    carried a weight over to the next value. The values are read off the model's own weights, so any format serves.
    """
    weights = dict(network.named_parameters())
    for name, before in base.named_parameters():
        after = weights.get(name)
        if after is not None and after.dim() == 2 and after.shape == before.shape:
            before.copy_(_rounded_like(before, after.cpu()))


def _rounded_like(before: Tensor, after: Tensor) -> Tensor:
    width = after.shape[1]
    for size in (size for size in (width, *_BLOCK_SIZES) if width % size == 0):
        blocks = after.reshape(-1, size)
        levels = blocks.sort(dim=1).values
        gaps = levels.diff(dim=1)
        step = gaps.where(gaps > 0, torch.inf).amin(dim=1, keepdim=True).nan_to_num(posinf=1)
        is_even = (((gaps / step + 0.5) % 1 - 0.5).abs() < _OFF_THE_GRID).all(dim=1, keepdim=True)
        start = before.reshape(-1, size)
        if is_even.float().mean() > _MOST_BLOCKS:  # whole numbers times a scale
            return (blocks - step * ((blocks - start) / step).round()).where(is_even, start).view_as(before)
        if size >= 64 and (gaps > 0).sum(dim=1).max() < 16:  # 4 bits with uneven steps, as NF4 has
            nearest = torch.searchsorted((levels[:, 1:] + levels[:, :-1]) / 2, start.contiguous())
            return levels.gather(1, nearest).view_as(before)
    return before
