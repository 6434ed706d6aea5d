"""A language model's logits, a block of positions at a time. A whole batch's would take gigabytes."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ppaudit.models.configs import text_config

BLOCK_VALUES = 2**24
# Whether a network's logits follow from its head's input by `_head_of`. Some scale them, or add a bias, on the way.
_HAS_USUAL_HEAD: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class Logits:
    """At some positions of a batch, end to end. They are computed when they are asked for."""

    states: Tensor  # positions by width, or by the vocabulary where `head` changes nothing
    head: Callable[[Tensor], Tensor]
    block_size: int
    output: Any  # the network's own

    def blocks(self, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for states, wanted in zip(self.states.split(self.block_size), targets.split(self.block_size), strict=True):
            yield self.head(states), wanted

    def losses(self, targets: Tensor) -> Tensor:
        """The cross-entropy at each position. A frozen head's gradient is taken at once, so no logits are kept."""
        if self.head is Tensor.float or not self.states.requires_grad:
            return torch.cat([_cross_entropy(*block) for block in self.blocks(targets)])
        losses = []
        gradients = []
        for states, wanted in zip(self.states.split(self.block_size), targets.split(self.block_size), strict=True):
            leaf = states.detach().requires_grad_()
            loss = _cross_entropy(self.head(leaf), wanted)
            gradients += torch.autograd.grad(loss.sum(), leaf)
            losses.append(loss.detach())
        # The second term is 0, and has the loss's gradient.
        return torch.cat(losses) + ((self.states - self.states.detach()) * torch.cat(gradients)).sum(dim=1)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def logits_at(network: Any, inputs: dict[str, Any], wanted: Tensor, *, plain: bool) -> Logits:
    """`wanted` marks the positions. With `plain`, the network runs as transformers has it."""
    layer = None if plain else network.get_output_embeddings()
    inputs = inputs | {"output_hidden_states": not torch.is_grad_enabled()}
    block_size = max(BLOCK_VALUES // text_config(network.config).vocab_size, 1)
    if layer is not None and wanted.sum() > block_size and _can_wait(network, layer):
        put_off = _without_the_head(network, layer, inputs, wanted, block_size)
        if put_off:
            return put_off
    # The head is most of a small model's work, so it gets only the positions that count.
    with nullcontext() if layer is None else layer.register_forward_pre_hook(lambda _, given: given[0][wanted]):
        output = network(**inputs)
    logits = output.logits if output.logits.dim() == 2 else output.logits[wanted]
    return Logits(logits, Tensor.float, max(len(logits), 1), output)


def _can_wait(network: Any, layer: Any) -> bool:
    is_trained = torch.is_grad_enabled() and any(weight.requires_grad for weight in layer.parameters())
    return not is_trained and _HAS_USUAL_HEAD.get(network, True)


def _without_the_head(
    network: Any, layer: Any, inputs: dict[str, Any], wanted: Tensor, block_size: int
) -> Logits | None:
    """The network's own head gets one position, which shows whether ours gives the same."""
    kept: list[Tensor] = []

    def keep(_: object, given: tuple[Tensor, ...]) -> Tensor:
        kept.append(given[0][wanted])
        return kept[0][:1].detach()

    with layer.register_forward_pre_hook(keep):
        output = network(**inputs)
    head = _head_of(network, layer)
    if network not in _HAS_USUAL_HEAD:
        ours = head(kept[0][:1].detach()) if kept else None
        is_same = ours is not None and ours.shape == output.logits.shape and torch.allclose(ours, output.logits.float())
        _HAS_USUAL_HEAD[network] = is_same
    return Logits(kept[0], head, block_size, output) if _HAS_USUAL_HEAD[network] else None


def _head_of(network: Any, layer: Any) -> Callable[[Tensor], Tensor]:
    cap = getattr(text_config(network.config), "final_logit_softcapping", None)  # as Gemma 2 has

    def head(states: Tensor) -> Tensor:
        logits: Tensor = layer(states)
        return (cap * (logits / cap).tanh() if cap else logits).float()

    return head
