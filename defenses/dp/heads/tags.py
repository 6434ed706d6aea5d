"""A tagger's head: each word's type of entity, or none, from its first token's vector.

It doesn't learn where an entity begins. Under this much noise that splits more entities than it parts.
"""

import math

import torch
from torch import Tensor

from ppaudit.defenses.dp.heads.descent import descend
from ppaudit.defenses.dp.heads.problem import Fit, Problem
from ppaudit.defenses.dp.heads.sums import NoisySums

_CLIP = 0.5  # of a unit's gradient, over all of its words
_ENTITY_WEIGHT = 2.5  # most words are of none, and would else take the budget
_OUTSIDE_ODDS = 7.0  # of a word being of no entity, at the start
_RATE = 0.16  # times the root of the strength
_MOST_RATE = 6.0


def fit(problem: Problem, sums: NoisySums) -> Fit:
    """The targets' first column is that of words outside any entity."""

    def errors(logits: Tensor, targets: Tensor) -> Tensor:
        weights = torch.where(targets[..., :1] > 0, 1.0, _ENTITY_WEIGHT)
        return (targets - logits.softmax(dim=-1)) * weights / _CLIP

    bias = torch.zeros(problem.targets.shape[1])
    bias[0] = math.log(_OUTSIDE_ODDS * max(len(bias) - 1, 1))
    return descend(problem, sums, errors, bias, min(_RATE * math.sqrt(sums.strength), _MOST_RATE))
