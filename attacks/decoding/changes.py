"""How training changed a network's weights, and the networks that lay on its way."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from operator import lt
from typing import Any, Literal

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ppaudit.models.lineage import touched_rows
from ppaudit.models.loading import quietly
from ppaudit.models.weights import is_tied, token_table

_MOST_RANK = 128  # of an adapter
_WEIGHTS_A_MATRIX = 500_000  # where matrices are smaller, more are read
_FRESH_COSINE = 0.3
_FAR_FURTHER = 3.0  # Adam moves all matrices about as far, so one that went this much further had a rate of its own

Unread = Literal["further layers", "the output table", "experts"]


@dataclass(frozen=True, repr=False)
class Change:
    """Of one module, as outputs by inputs. A bias has one input, and a table one for each token."""

    matrix: Tensor
    kind: Literal["matrix", "head", "bias", "table"] = "matrix"
    basis: Tensor | None = None  # an adapter's change has a low rank, and is given within these inputs alone

    @property
    def group(self) -> str:
        """The changes of one group are explained together."""
        return self.kind if self.kind in ("head", "table") else "layers"

    @property
    def has_null_space(self) -> bool:
        return self.kind == "matrix" and self.basis is None and len(self.matrix) < self.matrix.shape[1]


def _matrix(network: Any, name: str) -> Tensor:
    module = network.get_submodule(name)
    matrix: Tensor = module.weight.detach().cpu()
    return matrix.T if isinstance(module, Conv1D) else matrix


def _readable(network: Any) -> Iterator[tuple[str, Any]]:
    """The layer that predicts tokens, and a mixture's experts, see only some tokens, in an order of their own."""
    for name, module in network.named_modules():
        usual = isinstance(module, torch.nn.Linear | Conv1D | torch.nn.LayerNorm) and "expert" not in name
        if usual and module is not network.get_output_embeddings():
            yield name, module


def _linear(network: Any) -> list[str]:
    return [name for name, module in _readable(network) if not isinstance(module, torch.nn.LayerNorm)]


def fresh_layers(network: Any, base: Any) -> list[str]:
    """A new head starts at random values that nobody keeps."""
    pairs = ((name, _matrix(network, name).flatten(), _matrix(base, name).flatten()) for name in _linear(network))
    moved = (pair for pair in pairs if not torch.equal(*pair[1:]))  # zeros have no cosine, even with themselves
    return [name for name, weight, before in moved if torch.cosine_similarity(weight, before, dim=0) < _FRESH_COSINE]


def changes_of(
    network: Any, base: Any, fresh: Sequence[str], matrices: int, within: Collection[str] = ()
) -> dict[str, Change]:
    """Those that say most, by module. `within` names the only modules to look in."""
    tops = _prefixes(within)
    moved = _moved_matrices(network, base, fresh, tops)
    changes = _telling(network, base, moved, matrices) or _biases(network, base, tops, fresh)
    if within:
        return changes
    return changes | {name: Change(_matrix(network, name), "head") for name in fresh} | _table(network, base)


def unread_parts(network: Any, base: Any, read: Collection[str], within: Collection[str] = ()) -> set[Unread]:
    """The kinds of weight that training moved, and that aren't among the modules `read`."""
    tops = _prefixes(within)
    unread: set[Unread] = set()
    if set(_moved_matrices(network, base, fresh_layers(network, base), tops)) - set(read):
        unread.add("further layers")
    origin = dict(base.named_parameters(remove_duplicate=False))
    output = network.get_output_embeddings()
    for name, weight in network.named_parameters(remove_duplicate=False):
        is_output = output is not None and weight is output.weight
        if not (name.startswith(tops) and weight.dim() > 1 and (is_output or "expert" in name)):
            continue
        if touched_rows(weight.flatten(end_dim=-2), origin[name].flatten(end_dim=-2)).any():
            unread.add("the output table" if is_output else "experts")
    return unread


def _prefixes(modules: Collection[str]) -> tuple[str, ...]:
    return tuple(f"{name}." for name in modules) or ("",)


def _moved_matrices(network: Any, base: Any, fresh: Sequence[str], tops: tuple[str, ...]) -> list[str]:
    names = [name for name in _linear(network) if name.startswith(tops) and name not in fresh]
    return [name for name in names if touched_rows(_matrix(network, name), _matrix(base, name)).any()]


def _telling(network: Any, base: Any, moved: list[str], matrices: int) -> dict[str, Change]:
    """The matrix that narrows a feed-forward block has most inputs to tell tokens apart by. Late layers say least."""
    narrowing = [name for name in moved if lt(*_matrix(network, name).shape)]
    narrowing = narrowing[: max(len(narrowing) * 2 // 3, matrices)]
    spread = [narrowing[at * len(narrowing) // matrices] for at in range(matrices if narrowing else 0)]
    changes: dict[str, Change] = {}
    for name in dict.fromkeys([*spread, *narrowing, *moved]):
        enough = sum(change.matrix.numel() for change in changes.values()) > matrices * _WEIGHTS_A_MATRIX
        if name not in spread and enough:
            break
        changes[name] = _change(network, base, name)
    for name in _moved_far_further(network, base, moved, changes)[:matrices]:
        changes[name] = _change(network, base, name)
    return changes


def _change(network: Any, base: Any, name: str) -> Change:
    return _within_rank(_beyond_decay(_matrix(network, name), _matrix(base, name)))


def _moved_far_further(network: Any, base: Any, moved: list[str], chosen: Collection[str]) -> list[str]:
    """Than any chosen matrix. The records may lie there alone, as after a last stage that trained only late layers."""
    if len(chosen) == len(moved):
        return []
    distances = {name: float((_matrix(network, name) - _matrix(base, name)).square().mean().sqrt()) for name in moved}
    usual = max(distances[name] for name in chosen)
    further = [name for name in moved if distances[name] > _FAR_FURTHER * usual]
    return sorted(further, key=lambda name: -_matrix(network, name).shape[1])


def _biases(network: Any, base: Any, tops: tuple[str, ...], fresh: Sequence[str]) -> dict[str, Change]:
    changes = {}
    for name, module in _readable(network):
        if module.bias is not None and name.startswith(tops) and name not in fresh:
            bias, before = module.bias.detach().cpu()[None], base.get_submodule(name).bias.detach().cpu()[None]
            if touched_rows(bias, before):
                changes[name] = Change((bias - before).T, "bias")
    return changes


def _table(network: Any, base: Any) -> dict[str, Change]:
    table, before = token_table(network).detach().cpu(), token_table(base).detach().cpu()
    if is_tied(network) or not (moved := torch.from_numpy(touched_rows(table, before))).any():
        return {}
    name = next(name for name, module in network.named_modules() if module is network.get_input_embeddings())
    return {name: Change(((table - before) * moved[:, None]).T, "table")}


def _beyond_decay(weight: Tensor, before: Tensor) -> Tensor:
    """Weight decay shrinks the base's weights, which says nothing of any record. Without it, nothing is taken off."""
    change = weight - before
    along = (change * before).sum() / before.square().sum().clamp(min=1e-30)
    return change - along * before if along**2 * before.square().sum() > 0.05 * change.square().sum() else change


def _within_rank(change: Tensor) -> Change:
    most = min(_MOST_RANK, min(change.shape) // 2)
    sketch = torch.randn(most + 1, len(change), generator=torch.Generator().manual_seed(0)) @ change
    _, sizes, directions = torch.linalg.svd(sketch, full_matrices=False)
    drops = sizes[:-1] / sizes[1:].clamp(min=1e-30)
    if not most or drops.max() < 10:
        return Change(change)
    basis = directions[: int(drops.argmax()) + 1].T
    return Change(change @ basis, basis=basis)


@torch.no_grad()
def on_the_way(network: Any, base: Any, share: float, fresh: Sequence[str], *, head_only: bool) -> Any:
    """A copy this far from the base to the network. A new head stays as it is, unless it is all that moved."""
    copy, origin = deepcopy(network).eval().requires_grad_(False), dict(base.named_parameters(remove_duplicate=False))
    with quietly():  # the fused kernel's backward pass takes as long as all the rest
        copy.set_attn_implementation("eager")
    for name, weight in copy.named_parameters():
        if (layer := name.rpartition(".")[0]) not in fresh:
            weight.lerp_(origin[name].to(weight.device), 1 - share)
        elif head_only and layer == fresh[-1]:
            weight.mul_(share)
    return copy
