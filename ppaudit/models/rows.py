"""Telling what training did to a table's rows from what weight decay and rounding did."""

import torch
from torch import Tensor

from ppaudit.runtime.arrays import Bools

# Weight decay in float32 rounds at every step, which adds up to well under this share of a weight.
_DECAY_ROUNDING = 1e-3
_CHUNK_ROWS = 8192


def sampled_values(weight: Tensor) -> Tensor:
    return weight.flatten()[:: max(1, weight.numel() // 4099)]


def storage_type(weight: Tensor) -> torch.dtype:
    """The narrowest type that holds these values: a half-precision model may have been saved again as float32."""
    sample = sampled_values(weight)
    for dtype in (torch.bfloat16, torch.float16):
        if torch.equal(sample.to(dtype).float(), sample):
            return dtype
    return torch.float32


@torch.no_grad()
def touched_rows(table: Tensor, base: Tensor) -> Bools:
    """The rows that got a gradient. Any other is a multiple of the base's, whatever the weight decay was."""
    dtype = storage_type(table)
    storage = torch.finfo(dtype)
    relative = _DECAY_ROUNDING + 1.5 * storage.eps
    absolute = max(storage.tiny * storage.eps, 1e-9)
    touched = []
    for rows, before in zip(table.cpu().split(_CHUNK_ROWS), base.cpu().split(_CHUNK_ROWS), strict=True):
        decay = (rows * before).sum(dim=1) / before.square().sum(dim=1).clamp(min=1e-30)
        moved = (rows - decay[:, None] * before).abs() > relative * before.abs() + absolute
        if dtype != torch.float32:  # a whole update may then be one step of rounding, but decay never grows a weight
            moved |= rows.abs() > before.to(dtype).float().abs()
        touched.append(moved.any(dim=1))
    return torch.cat(touched).numpy()
