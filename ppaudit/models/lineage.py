"""What a model's weights, set beside its base's, say about its training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ppaudit.models.ensemble import parts_of
from ppaudit.models.weights import embedding_block, position_table, token_table
from ppaudit.runtime.arrays import Bools

# Fine-tuned matrices keep a cosine near 1 with their origin; unrelated ones have about 0.
_DESCENT_COSINE = 0.5
# Weight decay in float32 rounds at every step, which adds up to well under this share of a weight.
_DECAY_ROUNDING = 1e-3
_CHUNK_ROWS = 8192
_CLEARLY_NEARER = 0.98  # of the squared change; a rounding that explains less is too small to matter


@dataclass(frozen=True)
class Lineage:
    descends: bool
    identical: bool
    frozen: tuple[str, ...]
    touched_tokens: Bools  # over the rows that the base has too
    trained_positions: int | None  # up to the last position row that changed
    layers_moved: bool


def compare_with_base(network: Any, base: Any, base_rows: int) -> Lineage:
    """An ensemble gives away whatever any of its parts does."""
    parts = [_of_part(part.cpu(), base, base_rows) for part in parts_of(network)]
    descends, identical = all(part.descends for part in parts), all(part.identical for part in parts)
    frozen = tuple(name for name in parts[0].frozen if all(name in part.frozen for part in parts))
    touched = np.any([part.touched_tokens for part in parts], axis=0)
    length = max(part.trained_positions or 0 for part in parts) or None
    return Lineage(descends, identical, frozen, touched, length, any(part.layers_moved for part in parts))


@torch.no_grad()
def _of_part(network: Any, base: Any, base_rows: int) -> Lineage:
    origin, weights = dict(base.named_parameters(remove_duplicate=False)), dict(network.named_parameters())
    frozen, cosines, body = [], [], _body(network)
    for name, weight in weights.items():
        before = origin[name]
        if weight is token_table(network):
            weight, before = weight[:base_rows], before[:base_rows]
        if torch.equal(weight, before.to(storage_type(weight)).float()):
            frozen.append(name)
        if weight.dim() == 2 and name in body:
            cosines.append(float(torch.cosine_similarity(weight.flatten(), before.flatten(), dim=0)))
    length = None
    if (positions := position_table(network)) and (base_positions := position_table(base)):
        moved = np.flatnonzero(touched_rows(positions[0], base_positions[0])[positions[1] :])
        length = int(moved[-1]) + 1 if len(moved) else None
    descends, identical = bool(np.median(cosines) > _DESCENT_COSINE), len(frozen) == len(weights)
    touched = touched_rows(token_table(network)[:base_rows], token_table(base)[:base_rows])
    return Lineage(
        descends, identical, tuple(frozen), touched, length, bool(body - embedding_block(network) - set(frozen))
    )


def _body(network: Any) -> set[str]:
    """The parameters that come from the base: not the head, nor the pooler, which a base may lack."""
    inner = {id(weight) for weight in network.base_model.parameters()}
    return {name for name, weight in network.named_parameters() if id(weight) in inner and ".pooler." not in f".{name}"}


def storage_type(weight: torch.Tensor) -> torch.dtype:
    """The narrowest type that holds these values: a half-precision model may have been saved again as float32."""
    sample = _sample(weight)
    narrow = (kind for kind in (torch.bfloat16, torch.float16) if torch.equal(sample.to(kind).float(), sample))
    return next(narrow, torch.float32)


@torch.no_grad()
def round_like_training(base: Any, network: Any) -> None:
    """Round the base, in place, to the precision in which training loaded it.

    Otherwise that rounding would be taken for training's change. It is the precision that leaves the least change.
    """
    trained = parts_of(network)[0]
    body = _body(trained)
    weights = dict(trained.named_parameters())
    distances = dict.fromkeys((torch.float32, torch.bfloat16, torch.float16), 0.0)
    for name, before in base.named_parameters():
        if name not in body or before.shape != weights[name].shape:
            continue
        start = _sample(before).cpu()
        end = _sample(weights[name]).cpu()
        for kind in distances:
            distances[kind] += float((end - start.to(kind).float()).square().sum())
    nearest = min(distances, key=lambda kind: distances[kind])
    if distances[nearest] < _CLEARLY_NEARER * distances[torch.float32]:
        for before in base.parameters():
            before.copy_(before.to(nearest))


def _sample(weight: torch.Tensor) -> torch.Tensor:
    return weight.flatten()[:: max(1, weight.numel() // 4099)]


@torch.no_grad()
def touched_rows(table: torch.Tensor, base: torch.Tensor) -> Bools:
    """The rows that got a gradient. Any other is a multiple of the base's, whatever the weight decay was."""
    kind = storage_type(table)
    storage = torch.finfo(kind)
    relative, absolute = _DECAY_ROUNDING + 1.5 * storage.eps, max(storage.tiny * storage.eps, 1e-9)
    touched = []
    for rows, before in zip(table.cpu().split(_CHUNK_ROWS), base.cpu().split(_CHUNK_ROWS), strict=True):
        decay = (rows * before).sum(dim=1) / before.square().sum(dim=1).clamp(min=1e-30)
        beyond_decay = (rows - decay[:, None] * before).abs() > relative * before.abs() + absolute
        # In half precision a whole update may be one step of rounding. Decay never makes a weight larger.
        grown = rows.abs() > before.to(kind).float().abs()
        touched.append((beyond_decay | (grown & (kind != torch.float32))).any(dim=1))
    return torch.cat(touched).numpy()


@torch.no_grad()
def drift(network: Any, base: Any) -> float:
    """How far training moved the layers' matrices: the root mean square of the change."""
    origin, squares, count = dict(base.named_parameters(remove_duplicate=False)), 0.0, 0
    for part in parts_of(network):
        layers = _body(part) - embedding_block(part)
        for name, weight in ((name, w) for name, w in part.named_parameters() if name in layers and w.dim() == 2):
            squares, count = squares + float((weight.cpu() - origin[name].cpu()).square().sum()), count + weight.numel()
    return float(np.sqrt(squares / max(1, count)))
