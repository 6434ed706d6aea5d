"""A linear classifier from noisy sums of unit vectors.

The class names give a start. Three kinds of sum then read the records: their mean, each class's sum, and a few
gradients of the loss, in which a record counts the more the worse it is classified. Unlabelled public texts choose the
directions that get the budget, and draw the result toward their clusters. No record or person moves a sum by more than
1, and Gaussian sums compose exactly, so all of them together are one Gaussian mechanism (Dong et al. 2022).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.spreading import Neighbourhood
from ppaudit.defenses.dp.units import Units
from ppaudit.formats.guarantee import Account

MEAN_SHARE = 0.03  # of μ², for the mean
SUMS_SHARE = 0.4  # for the classes' sums
STEPS = 8  # of gradient ascent, which share the rest
_LEAST_DIFFERENCE = 0.01
_NAMES = 25.0  # a class's name counts as so many records
_SUMS = 0.8  # a record in its class's sum as so many
_PUBLIC = 0.3  # a public text as so many
_SHARPNESS = 20.0  # from cosines to logits
_PUBLIC_SHARPNESS = 30.0  # the same, where public texts are dealt to classes
_LEAST_ERROR = 0.3  # a record with less counts in proportion, and any other in full
_USUAL_NOISE = 2.8  # what the default limits take; with less, the steps go further
_MOST_RATE = 4.0  # but at most this many times as far
_CONSTANT = 0.2  # the part of a record's length that goes to the bias
_DIRECTIONS = 128  # of the public texts, that get the budget
_WHITENING = 0.1  # the power of their variances by which those are scaled down
_FEWEST_PUBLIC = 500  # texts
_ALIKE = 0.05  # squared distance between the means of the public and the private texts


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True, repr=False)
class Problem:
    """Every text is a vector of length 1."""

    vectors: Tensor
    targets: Tensor  # a row of 0s and 1s for each
    units: Units
    names: Tensor  # zeros where the classes have none
    public: Tensor
    several_labels: bool = False

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood.of(self.public)


def clipped_sum(left: Tensor, right: Tensor, units: Units) -> Tensor:
    """Of the records' outer products, with each unit's part cut to a norm of at most 1."""
    factors = torch.zeros(len(left))
    for size, alike in groupby(sorted(units, key=len), key=len):
        rows = torch.tensor(list(alike))
        ours = left[rows]
        theirs = right[rows]
        few = size**2 < left.shape[1] * right.shape[1]  # then the records' inner products take less room than their sum
        squares = (ours @ ours.mT) * (theirs @ theirs.mT) if few else (ours.mT @ theirs).square()
        factors[rows] = squares.sum(dim=(1, 2)).clamp(min=1).rsqrt()[:, None]
    return (left * factors[:, None]).T @ right


@dataclass
class NoisySums:
    """The only way from the records to the head."""

    units: Units
    account: Account
    randomness: Randomness
    spent: float = 0.0

    def deviation(self, share: float) -> float:
        return self.account.noise_multiplier / math.sqrt(share)

    def of(self, left: Tensor, right: Tensor, share: float) -> Tensor:
        self.spent += share
        assert self.spent < 1 + 1e-9
        return self.randomness.noised(clipped_sum(left, right, self.units), self.deviation(share))


@dataclass(frozen=True, repr=False)
class _Space:
    """Where classes are compared: about the texts' centre, and scaled so that a usual text has length 1."""

    centre: Tensor
    axes: Tensor
    public: Tensor

    @staticmethod
    def about(centre: Tensor, error: float = 0.0) -> "_Space":
        """With an `error` in the centre's length, the texts may seem much nearer to it than they are."""
        usual_length = (1 - centre.square().sum()).clamp(min=max(4 * error, 1e-3)).sqrt()
        return _Space(centre, torch.eye(len(centre)) / usual_length, torch.zeros(0, len(centre)))

    @staticmethod
    def of_public(public: Tensor) -> "_Space":
        spread = public - public.mean(dim=0)
        variances, axes = torch.linalg.eigh(spread.T @ spread)
        axes = (axes * variances.clamp(min=1e-4 * variances[-1]) ** -_WHITENING)[:, -_DIRECTIONS:]
        return _Space(public.mean(dim=0), axes / (spread @ axes).norm(dim=1).mean(), normalize(spread @ axes))

    def placed(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) @ self.axes

    def start(self, names: Tensor) -> Tensor:
        """Names that the encoder can't tell apart differ only by rounding, which mustn't be scaled up to a start."""
        return _NAMES * normalize((names - names.mean(dim=0)) @ self.axes, eps=_LEAST_DIFFERENCE)

    def head(self, problem: Problem, sums: Tensor, bias: Tensor, shares: Tensor) -> Head:
        means = normalize(sums)
        by_public = len(self.public) and not problem.several_labels
        for _ in range(2 if by_public else 0):
            means = normalize(sums + _PUBLIC * (_PUBLIC_SHARPNESS * self.public @ means.T).softmax(1).T @ self.public)
        weight = _SHARPNESS * means @ self.axes.T
        head = Head(weight, bias - weight @ self.centre)
        return Head(*problem.neighbourhood.taught(*head, shares)) if by_public else head


def _first_bias(problem: Problem) -> Tensor:
    """Among several labels, one is first given from a cosine of a quarter."""
    return torch.full((len(problem.names),), -_SHARPNESS / 4 if problem.several_labels else 0.0)


def without_records(problem: Problem) -> Head:
    has_public = len(problem.public) >= _FEWEST_PUBLIC
    space = _Space.of_public(problem.public) if has_public else _Space.about(problem.names.mean(dim=0))
    return space.head(problem, space.start(problem.names), _first_bias(problem), torch.ones(len(problem.names)))


def _space(problem: Problem, sums: NoisySums) -> _Space:
    """Public texts on another subject would spend the budget on the wrong directions."""
    count = sums.account.count or 1
    width = problem.vectors.shape[1]
    mean = sums.of(_shares_of_units(problem), problem.vectors, MEAN_SHARE)[0] / count
    noise = width * (sums.deviation(MEAN_SHARE) / count) ** 2
    if len(problem.public) >= _FEWEST_PUBLIC:
        apart = (mean - problem.public.mean(dim=0)).square().sum() - noise
        if apart < _ALIKE + 3 * noise * math.sqrt(2 / width):
            return _Space.of_public(problem.public)
    guess = problem.names.mean(dim=0)
    centre = guess + (mean - guess) * (1 - noise / (mean - guess).square().sum().clamp(min=1e-12)).clamp(min=0)
    return _Space.about(centre / centre.norm().clamp(min=1), math.sqrt(noise / width))


def _shares_of_units(problem: Problem) -> Tensor:
    shares = torch.zeros(len(problem.vectors))
    units = problem.units
    shares[[row for rows in units for row in rows]] = torch.tensor([1 / len(rows) for rows in units for _ in rows])
    return shares[:, None]


def fit_head(problem: Problem, account: Account, randomness: Randomness) -> Head:
    noisy = NoisySums(problem.units, account, randomness)
    space = _space(problem, noisy)
    targets = problem.targets
    placed = space.placed(problem.vectors)
    bias = _first_bias(problem)
    inputs = pad(normalize(placed) * math.sqrt(1 - _CONSTANT**2), (0, 1), value=_CONSTANT)
    by_class = noisy.of(normalize(targets), inputs, SUMS_SHARE)
    sums = space.start(problem.names) + _SUMS * by_class[:, :-1]
    sizes = (by_class[:, -1] / _CONSTANT).clamp(min=0)
    share = (1 - MEAN_SHARE - SUMS_SHARE) / STEPS
    bias_rates = sizes / (sizes**2 + (4 * noisy.deviation(share) / _CONSTANT) ** 2 + 1)  # a small class's is all noise
    rate = min(max(_USUAL_NOISE / max(account.noise_multiplier, 1e-9), 1), _MOST_RATE) / STEPS
    for _ in range(STEPS):
        logits = _SHARPNESS * placed @ normalize(sums).T + bias
        errors = targets - (logits.sigmoid() if problem.several_labels else logits.softmax(dim=1))
        gradients = noisy.of(errors / errors.norm(dim=1, keepdim=True).clamp(min=_LEAST_ERROR), inputs, share)
        sums = sums + rate * gradients[:, :-1]
        bias = bias + (bias_rates * gradients[:, -1] / _CONSTANT).clamp(-1.5, 1.5)
    return space.head(problem, sums, bias, _believed(sizes, noisy.deviation(SUMS_SHARE) / _CONSTANT))


def _believed(sizes: Tensor, noise: float) -> Tensor:
    """The classes' sizes, drawn toward their mean by as much of their spread as the noise explains."""
    real = (1 - noise**2 / sizes.var().clamp(min=1e-9)).clamp(min=0)
    return torch.lerp(sizes.mean(), sizes, real).clamp(min=noise / 2 + 1)
