"""A regression's head. The labels' centre and spread are private too, so noisy sums find those first."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ppaudit.defenses.dp.heads.descent import descend
from ppaudit.defenses.dp.heads.problem import Fit, Problem
from ppaudit.defenses.dp.heads.sums import Head, NoisySums

_MEDIAN_SHARE = 0.1  # of μ²
_HALVINGS = 20
_REACH = 42.0  # asinh of the largest label that is read
_SPREAD_SHARE = 0.08
_OCTAVES = (-20, 60)  # the least and the most, of a label's distance from the median
_SEEN = 4.0  # standard deviations of the noise, from which a count is believed
_FEW = 0.03  # of the units; so many may be outliers
_CLIP = 0.4  # of a unit's gradient, where the labels lie between -1 and 1
_RATE = 1.5e-3  # times the strength
_MOST_RATE = 3.0


def fit(problem: Problem, sums: NoisySums) -> Fit:
    centre = _medians(problem.targets, sums)
    spread = _spreads(problem.targets - centre, sums)
    scaled = replace(problem, targets=((problem.targets - centre) / spread).clamp(-2, 2))
    rate = min(_RATE * sums.strength, _MOST_RATE)
    head, by_texts = descend(scaled, sums, _errors, torch.zeros(len(centre)), rate)
    return Fit(Head(head.weight * spread[:, None], head.bias * spread + centre), by_texts)


def _errors(outputs: Tensor, targets: Tensor) -> Tensor:
    return (targets - outputs) / _CLIP


def _medians(labels: Tensor, sums: NoisySums) -> Tensor:
    """By bisection on a scale that is linear near 0 and logarithmic far from it."""
    guess = torch.zeros(labels.shape[1])
    step = _REACH / 2
    for _ in range(_HALVINGS):
        guess += step * sums.of_means((labels - guess.sinh()).sign(), _MEDIAN_SHARE / _HALVINGS).sign()
        step /= 2
    return guess.sinh()


def _spreads(deviations: Tensor, sums: NoisySums) -> Tensor:
    """The highest power of two under which a noisy histogram shows that some lie."""
    least, most = _OCTAVES
    octaves = deviations.abs().log2().ceil().clamp(least, most).long() - least
    bins = one_hot(octaves, most - least + 1).flatten(1).float()
    counts = sums.of_means(bins, _SPREAD_SHARE).view(deviations.shape[1], -1)
    enough = max(_SEEN * sums.deviation(_SPREAD_SHARE), _FEW * sums.count / deviations.shape[1] ** 0.5)
    is_seen = counts >= counts.amax(dim=1, keepdim=True).clamp(max=enough)
    return 2.0 ** (least + (is_seen * torch.arange(counts.shape[1])).amax(dim=1))
