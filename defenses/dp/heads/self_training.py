"""Teaching a head its own answers on public texts, made surer and held to the classes' sizes.

It reads only the noisy head, the noisy sizes and the public texts, so it costs no privacy. Its constants were found
with those of `settings.py`.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.defenses.dp.heads.sums import Head

_ROUNDS = 3
_SOFTER = 0.68  # times the head's logits
_SURER = 2.86  # the power of its chances
_BALANCINGS = 4
_BALANCING_POWER = 0.41
_MOST_LOG_FACTOR = 4.0  # a class that the public texts lack mustn't be given others' texts at any price
_KEPT = 0.75  # of the noisy weights, in each round
_STEPS = 8
_RATE = 0.021
_BIAS_RATE = 0.38
_MOMENTUM = 0.5
_DAMPING = 2.4e-4  # added to each direction's variance
_FEW_TEXTS = 5.0  # added to each class's
_CALIBRATION = 1.35  # so few steps leave the head less sure than it is right


def self_trained(head: Head, texts: Tensor, sizes: Tensor) -> Head:
    """The texts are placed along their principal axes. Each round starts from the noisy head, with better answers."""
    start = Head(_KEPT * head.weight, head.bias)
    for _ in range(_ROUNDS):
        answers = balanced(head.outputs(texts), sizes)
        head = _taught(start, texts, answers)
    return Head(_CALIBRATION * head.weight, _CALIBRATION * head.bias)


def balanced(logits: Tensor, sizes: Tensor) -> Tensor:
    """Each text's chances. Large classes would swallow small ones, so each is drawn toward its share of the sizes."""
    chances = ((_SOFTER * logits).softmax(dim=1) + 1e-9) ** _SURER
    due = sizes / sizes.sum() * len(chances)
    log_factors = torch.zeros(len(sizes))
    for _ in range(_BALANCINGS):
        given = normalize(chances * log_factors.exp(), p=1, dim=1).sum(dim=0)
        log_factors = log_factors + _BALANCING_POWER * (due / (given + 1)).log()
        log_factors = _MOST_LOG_FACTOR * (log_factors / _MOST_LOG_FACTOR).tanh()
    return normalize(chances * log_factors.exp(), p=1, dim=1)


def _taught(head: Head, texts: Tensor, answers: Tensor) -> Head:
    weight, bias = head
    counts = answers.sum(dim=0) + _FEW_TEXTS
    curvature = counts[:, None] * (texts.square().mean(dim=0) + _DAMPING)
    velocity = torch.zeros_like(weight)
    for _ in range(_STEPS):
        errors = answers - (texts @ weight.T + bias).softmax(dim=1)
        velocity = _MOMENTUM * velocity + _RATE * errors.T @ texts / curvature
        weight = weight + velocity
        bias = bias + _BIAS_RATE * errors.sum(dim=0) / counts
    return Head(weight, bias)
