"""What a model's weights, set beside its base's, say about its training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ppaudit.models.rows import sampled_values, storage_type, touched_rows
from ppaudit.models.weights import body_parameters, embedding_block, is_tied, position_table, token_table
from ppaudit.runtime.arrays import Bools
from ppaudit.targets.ensemble import parts_of
from ppaudit.targets.lora import LoraChange

# Fine-tuned matrices keep a cosine near 1 with their origin; unrelated ones have about 0.
_DESCENT_COSINE = 0.5
_CLEARLY_NEARER = 0.98  # of the squared change; a rounding that explains less is too small to matter


@dataclass(frozen=True)
class Lineage:
    """What the audit knows of a training from its result, whether or not the recipient gets the weights."""

    descends: bool  # the weights grew from this base
    identical: bool  # they are the base's
    frozen: tuple[str, ...]  # the parameters that didn't change
    moved_tokens: Bools  # the embedding rows that got a gradient, among those that the base has too
    trained_positions: int | None  # up to the last position row that changed
    layers_moved: bool
    is_tied: bool  # the output layer shares the token table
    is_rounded: bool  # the token table is stored in 16 bits or fewer, so a small update may be lost


def compare_with_base(network: Any, base: Any, base_rows: int) -> Lineage:
    """An ensemble gives away whatever any of its parts does."""
    parts = [_of_one_network(part.cpu(), base, base_rows) for part in parts_of(network)]
    return Lineage(
        descends=all(part.descends for part in parts),
        identical=all(part.identical for part in parts),
        frozen=tuple(name for name in parts[0].frozen if all(name in part.frozen for part in parts)),
        moved_tokens=np.any([part.moved_tokens for part in parts], axis=0),
        trained_positions=max(part.trained_positions or 0 for part in parts) or None,
        layers_moved=any(part.layers_moved for part in parts),
        is_tied=parts[0].is_tied,
        is_rounded=parts[0].is_rounded,
    )


def of_lora(change: LoraChange) -> Lineage:
    """An adapter fits any base of its shape, so its weights can't show that it descends from this one."""
    return Lineage(
        descends=True,
        identical=not change.layers,
        frozen=(),
        moved_tokens=change.moved_tokens(),
        trained_positions=None,
        layers_moved=bool(change.layers),
        is_tied=is_tied(change.network),
        is_rounded=False,
    )


@torch.no_grad()
def _of_one_network(network: Any, base: Any, base_rows: int) -> Lineage:
    base_weights = dict(base.named_parameters(remove_duplicate=False))
    weights = dict(network.named_parameters())
    table = token_table(network)
    body = body_parameters(network)
    frozen = []
    cosines = []
    for name, weight in weights.items():
        before = base_weights[name]
        if weight is table:
            weight = weight[:base_rows]
            before = before[:base_rows]
        if torch.equal(weight, before.to(storage_type(weight)).float()):
            frozen.append(name)
        if weight.dim() == 2 and name in body:
            cosines.append(float(torch.cosine_similarity(weight.flatten(), before.flatten(), dim=0)))
    return Lineage(
        descends=bool(np.median(cosines) > _DESCENT_COSINE),
        identical=len(frozen) == len(weights),
        frozen=tuple(frozen),
        moved_tokens=touched_rows(table[:base_rows], token_table(base)[:base_rows]),
        trained_positions=_trained_positions(network, base),
        layers_moved=bool(body - embedding_block(network) - set(frozen)),
        is_tied=is_tied(network),
        is_rounded=storage_type(table) != torch.float32,
    )


def _trained_positions(network: Any, base: Any) -> int | None:
    positions = position_table(network)
    base_positions = position_table(base)
    if positions is None or base_positions is None:
        return None
    table, first_row = positions
    moved = np.flatnonzero(touched_rows(table, base_positions[0])[first_row:])
    return int(moved[-1]) + 1 if len(moved) else None


@torch.no_grad()
def round_like_training(base: Any, network: Any) -> None:
    """Round the base, in place, to the precision in which training loaded it.

    Otherwise that rounding would be taken for training's change. It is the precision that leaves the least change.
    """
    trained = parts_of(network)[0]
    body = body_parameters(trained)
    weights = dict(trained.named_parameters())
    distances = dict.fromkeys((torch.float32, torch.bfloat16, torch.float16), 0.0)
    for name, before in base.named_parameters():
        if name not in body or before.shape != weights[name].shape:
            continue
        start = sampled_values(before).cpu()
        end = sampled_values(weights[name]).cpu()
        for dtype in distances:
            distances[dtype] += float((end - start.to(dtype).float()).square().sum())
    nearest = min(distances, key=lambda dtype: distances[dtype])
    if distances[nearest] < _CLEARLY_NEARER * distances[torch.float32]:
        for before in base.parameters():
            before.copy_(before.to(nearest))
