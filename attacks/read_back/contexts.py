"""Running a causal model on many contexts that begin alike, with each shared token computed once.

The contexts form a tree. It is laid out as one sequence, in which a token attends only to its ancestors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ppaudit.models.logits import logits_at

Context = tuple[int, ...]
_MOST_TOKENS = 768  # in one pass; attention costs their square
_PROBE: list[Context] = [(5, 6, 7), (5, 6, 8), (5, 9, 7), (6, 5)]


@dataclass(frozen=True, repr=False)
class Layout:
    """Some contexts as a network's inputs."""

    rows: list[int]  # which of all contexts these are
    inputs: dict[str, Any]
    ends: Tensor  # the place of each one's last token, counted through the whole batch

    def at_ends(self, values: Tensor) -> Tensor:
        """From batch by tokens by width."""
        return values.reshape(-1, values.shape[-1])[self.ends]

    def states(self, network: Any) -> Tensor:
        """What the output table reads at each context's end."""
        kept = []

        def keep(_: object, given: tuple[Tensor, ...]) -> Tensor:
            kept.append(self.at_ends(given[0]).float())
            return given[0][:1, :1]

        with network.get_output_embeddings().register_forward_pre_hook(keep):
            network(**self.inputs)
        return kept[0]

    def log_probabilities(self, network: Any) -> Tensor:
        """Of every next token."""
        places, order = self.ends.unique(return_inverse=True)
        wanted = torch.zeros_like(self.inputs["input_ids"], dtype=torch.bool)
        wanted.view(-1)[places] = True
        blocks = logits_at(network, self.inputs, wanted, plain=False).blocks(places)
        return torch.cat([logits.log_softmax(dim=1) for logits, _ in blocks])[order]


def laid_out(contexts: Sequence[Context], device: str, *, as_tree: bool) -> list[Layout]:
    order = sorted(range(len(contexts)), key=lambda row: contexts[row])
    return list(_trees(contexts, order, device) if as_tree else _batches(contexts, order, device))


def _trees(contexts: Sequence[Context], order: Sequence[int], device: str) -> Iterator[Layout]:
    nodes: dict[Context, int] = {}
    rows: list[int] = []
    for row in order:
        starts = [contexts[row][:length] for length in range(1, len(contexts[row]) + 1)]
        if rows and len(nodes) + sum(start not in nodes for start in starts) > _MOST_TOKENS:
            yield _tree(nodes, rows, contexts, device)
            nodes = {}
            rows = []
        for start in starts:
            nodes.setdefault(start, len(nodes))
        rows.append(row)
    yield _tree(nodes, rows, contexts, device)


def _tree(nodes: dict[Context, int], rows: list[int], contexts: Sequence[Context], device: str) -> Layout:
    sees = torch.eye(len(nodes), dtype=torch.bool)
    for start, place in nodes.items():
        if len(start) > 1:
            sees[place] |= sees[nodes[start[:-1]]]
    inputs = {
        "input_ids": torch.tensor([[start[-1] for start in nodes]]),
        "position_ids": torch.tensor([[len(start) - 1 for start in nodes]]),
        "attention_mask": torch.where(sees, 0.0, torch.finfo(torch.float32).min)[None, None],
    }
    ends = torch.tensor([nodes[contexts[row]] for row in rows], device=device)
    return Layout(rows, {name: values.to(device) for name, values in inputs.items()} | {"use_cache": False}, ends)


def _batches(contexts: Sequence[Context], order: Sequence[int], device: str) -> Iterator[Layout]:
    """Nothing looks ahead, so what pads a context on the right doesn't matter."""
    width = max(map(len, contexts))
    size = max(_MOST_TOKENS // width, 1)
    for rows in (list(order[start : start + size]) for start in range(0, len(order), size)):
        ids = torch.tensor([contexts[row] + (0,) * (width - len(contexts[row])) for row in rows], device=device)
        ends = [line * width + len(contexts[row]) - 1 for line, row in enumerate(rows)]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
        yield Layout(rows, inputs, torch.tensor(ends, device=device))


@torch.no_grad()
def takes_trees(network: Any, device: str) -> bool:
    """Recurrent layers, and some kinds of position, pay no heed to the mask."""
    (plain,) = laid_out(_PROBE, device, as_tree=False)
    (tree,) = laid_out(_PROBE, device, as_tree=True)
    wanted = plain.states(network)
    try:
        return bool((tree.states(network) - wanted).norm() < 1e-3 * wanted.norm())
    except (RuntimeError, ValueError, TypeError, IndexError):
        return False


def in_order(layouts: Sequence[Layout], parts: Sequence[Tensor]) -> Tensor:
    """A row for each context, from a tensor for each layout."""
    return torch.cat(list(parts))[torch.tensor([row for layout in layouts for row in layout.rows]).argsort()]
