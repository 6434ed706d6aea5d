"""Whether the public texts serve the records, each time from one noisy number, which costs little of the budget."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.defenses.dp.heads.problem import Problem
from ppaudit.defenses.dp.heads.sums import Head, NoisySums

_NEIGHBOUR = 5  # nearer ones may be the same person's texts, or copies
_LEAST_RANK = -0.35  # from -1 to 1; records of the texts' own source have 0
_ROWS_AT_ONCE = 1024
_DECISIVE = 10.0  # times the logits
_BENEFIT_OF_DOUBT = 1.0  # standard deviations of the noise


def is_covered(problem: Problem, noisy: NoisySums, share: float) -> bool:
    """Whether the records have public texts about as near to them as those have among themselves."""
    if "ranks" not in problem.worked_out:
        problem.worked_out["ranks"] = [_ranks(problem)]
    (ranks,) = problem.worked_out["ranks"]
    return float(noisy.of_means(ranks, share)) / noisy.count > _LEAST_RANK


def _ranks(problem: Problem) -> Tensor:
    """Of each record's nearness to the public texts, among their own. None depends on another record."""
    public = problem.public
    texts = normalize(public.sample - public.centre)
    usual = _nearness(texts, texts, _NEIGHBOUR + 1).sort().values  # the first is itself
    own = _nearness(normalize(problem.vectors - public.centre), texts, _NEIGHBOUR)
    return (2 * torch.searchsorted(usual, own) / len(usual) - 1)[:, None]


def _nearness(rows: Tensor, texts: Tensor, neighbour: int) -> Tensor:
    return torch.cat([(block @ texts.T).topk(neighbour).values[:, -1] for block in rows.split(_ROWS_AT_ONCE)])


def better_of(before: Head, after: Head, placed: Tensor, targets: Tensor, noisy: NoisySums, share: float) -> Head:
    """Public texts that lack some classes teach a head to forget those. Each head counts by its chance to be better."""

    def right(head: Head) -> Tensor:
        """Nearly 0 or 1. With a hard step, rounding that depends on the batch could flip another person's record."""
        answers = (_DECISIVE * head.outputs(placed)).softmax(dim=1)
        return (answers * targets).sum(dim=1, keepdim=True)

    lead = noisy.of_means(right(after) - right(before), share)
    chance = torch.special.ndtr(lead / max(noisy.deviation(share), 1e-9) + _BENEFIT_OF_DOUBT)
    return Head(torch.lerp(before.weight, after.weight, chance), torch.lerp(before.bias, after.bias, chance))
