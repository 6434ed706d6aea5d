"""Teaching a head its own answers on public texts, once neighbours have agreed on them (Zhou et al. 2004).

It reads only the noisy head and the public texts, so it costs no privacy.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

_MOST_TEXTS = 10_000
_NEIGHBOURS = 3
_FROM_NEIGHBOURS = 0.9  # the share of a text's answer that its neighbours give
_ROUNDS = 10
_BALANCINGS = 3
_SHARPER = 1.5  # times the head's logits
_REACH = 10.0  # scales the texts, and so how far the head can turn
_PULL_BACK = 3.0  # the penalty on that turn
_STEPS = 20


@dataclass(frozen=True, repr=False)
class Neighbourhood:
    texts: Tensor
    links: Tensor  # each text's nearest others
    strengths: Tensor

    @staticmethod
    def of(public: Tensor) -> "Neighbourhood":
        texts = public[:: -(-len(public) // _MOST_TEXTS)]
        placed = normalize(texts - texts.mean(dim=0))
        nearest = [(block @ placed.T).topk(_NEIGHBOURS + 1) for block in placed.split(1024)]  # the first is itself
        cosines, links = (torch.cat(parts)[:, 1:] for parts in zip(*nearest, strict=True))
        return Neighbourhood(texts, links, cosines.clamp(min=1e-3) ** 3)

    def _summed(self, values: Tensor) -> Tensor:
        """Over each text's links, both ways."""
        outward = (self.strengths[..., None] * values[self.links]).sum(dim=1)
        return outward.index_add(0, self.links.flatten(), (self.strengths[..., None] * values[:, None]).flatten(0, 1))

    def agreed(self, logits: Tensor, shares: Tensor) -> Tensor:
        """Large classes would swallow small ones, so each is held to its share."""
        chances = own = (_SHARPER * logits).softmax(dim=1)
        degrees = self._summed(torch.ones(len(own), 1))
        for _ in range(_ROUNDS):
            chances = torch.lerp(own, self._summed(chances) / degrees, _FROM_NEIGHBOURS)
        for _ in range(_BALANCINGS):
            chances = normalize(normalize(chances, p=1, dim=0) * shares, p=1, dim=1)
        return normalize(chances**2, p=1, dim=1)

    def taught(self, weight: Tensor, bias: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.texts @ weight.T + bias
        centre = self.texts.mean(dim=0)
        targets = self.agreed(logits, shares)
        inputs = _REACH * (self.texts - centre)
        turn, shift = (torch.zeros_like(part, requires_grad=True) for part in (weight, bias))
        optimizer = torch.optim.LBFGS([turn, shift], max_iter=_STEPS, line_search_fn="strong_wolfe")

        def misfit() -> Tensor:
            optimizer.zero_grad()
            loss = cross_entropy(logits + inputs @ turn.T + shift, targets, reduction="sum")
            loss = loss + _PULL_BACK * (turn.square().sum() + shift.square().sum())
            loss.backward()
            return loss.detach()

        optimizer.step(misfit)
        return weight + _REACH * turn.detach(), bias + shift.detach() - _REACH * turn.detach() @ centre
