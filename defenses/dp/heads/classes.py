"""A classifier's head: a direction for each class, which starts at its description and moves by noisy sums.

The sums are the records' mean, the classes' sizes, each class's sum, and a few gradients of the loss, in which a record
counts the more the worse it is classified. A small class's sums are mostly noise, so it stays near its description.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ppaudit.defenses.dp.heads.problem import Problem, Public, noisy_mean, principal_axes
from ppaudit.defenses.dp.heads.sums import Head, NoisySums

MEAN_SHARE = 0.03  # of μ², for the mean
SIZES_SHARE = 0.04
SUMS_SHARE = 0.33
STEPS = 8  # of gradient ascent, which share the rest
_LEAST_DIFFERENCE = 0.01
_NAMES = 22.0  # a class's description counts as so many records
_USUAL_SIZE = 50.0  # in a class of so many
_NAMES_POWER = 0.5  # and by this power of its size less in a larger one
_SUMS = 0.9  # a record in its class's sum counts as so many
_PUBLIC = 1.0  # a public text as so many
_SHARPNESS = 20.0  # from cosines to logits
_SHARPNESS_OF_TEXTS = 12.0  # the same along the public texts' directions, where less noise shrinks the cosines
_PUBLIC_SHARPNESS = 30.0  # the same, where public texts are dealt to classes
_LEAST_ERROR = 0.3  # a record with less counts in proportion, and any other in full
_RATE = 1.1
_USUAL_NOISE = 2.8  # what the default limits take; with less, the steps go further
_MOST_RATE = 4.0  # but at most this many times as far
_CONSTANT = 0.18  # the part of a record's length that goes to the bias
_BIAS_RATE = 0.8
_SIZE_BIAS = 0.8  # the power of its size by which a class is likelier at the start
_DIRECTIONS = 128  # of the public texts, that get the budget
_WHITENING = 0.1  # the power of their variances by which those are scaled down
_FAINT_DIRECTION = 0.1  # of the descriptions' mean variance; a direction with less is hardly theirs
_MANY_WEIGHTS = 10.0  # for each person; from so many, the descriptions' directions count twice as much as the others
_ENOUGH = 0.7  # records for each unit of the noise's length, with which a class learns the other directions by half


@dataclass(frozen=True, repr=False)
class _Space:
    """Where classes are compared: about the texts' centre, and scaled so that a usual text has length 1."""

    centre: Tensor
    axes: Tensor
    known: Tensor  # projects onto the directions in which classes are known to differ
    public: Tensor

    @staticmethod
    def of_names(public: Public, centre: Tensor, error: float = 0.0, stretch: float = 0.0) -> "_Space":
        """With an `error` in the centre's length, the texts may seem much nearer to it than they are."""
        if "names" not in public.worked_out:
            spread = public.names - public.names.mean(dim=0)
            squares, axes = torch.linalg.eigh(spread.T @ spread)
            squares = squares.clamp(min=0)
            faint = _FAINT_DIRECTION * squares.sum() / len(spread) + _LEAST_DIFFERENCE**2
            public.worked_out["names"] = ((axes * squares / (squares + faint)) @ axes.T,)
        (known,) = public.worked_out["names"]
        stretched_share = min(float(known.trace()) / 100, 0.5)  # of a usual text's square
        growth = 1 + stretched_share * ((1 + stretch) ** 2 - 1)
        usual_length = (growth * (1 - centre.square().sum()).clamp(min=max(4 * error, 1e-3))).sqrt()
        axes = (torch.eye(len(centre)) + stretch * known) / usual_length
        return _Space(centre, axes, known, torch.zeros(0, len(centre)))

    @staticmethod
    def of_texts(public: Public) -> "_Space":
        if "texts" not in public.worked_out:
            variances, axes = principal_axes(public.covariance)
            axes = (axes * variances**-_WHITENING)[:, :_DIRECTIONS]
            placed = (public.vectors - public.centre) @ axes
            public.worked_out["texts"] = (axes / placed.norm(dim=1).mean(), normalize(placed))
        axes, placed = public.worked_out["texts"]
        return _Space(public.centre, axes, torch.eye(axes.shape[1]), placed)

    @property
    def sharpness(self) -> float:
        return _SHARPNESS_OF_TEXTS if len(self.public) else _SHARPNESS

    def first_bias(self, sizes: Tensor, several_labels: bool) -> Tensor:
        """Among several labels, one is first given from a cosine of a quarter."""
        if several_labels:
            return torch.full_like(sizes, -self.sharpness / 4)
        return _SIZE_BIAS * (sizes / sizes.mean()).log()

    def placed(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) @ self.axes

    def start(self, names: Tensor) -> Tensor:
        """Names that the encoder can't tell apart differ only by rounding, which mustn't be scaled up to a start."""
        return _NAMES * normalize((names - names.mean(dim=0)) @ self.axes, eps=_LEAST_DIFFERENCE)

    def trusted(self, sums: Tensor, sizes: Tensor, noise: float) -> Tensor:
        """Outside the known directions, a class takes the less of its noisy sum the smaller it is."""
        enough = _ENOUGH * noise * math.sqrt(len(self.known))
        return torch.lerp(sums @ self.known, sums, (sizes**2 / (sizes**2 + enough**2))[:, None])

    def head(self, public: Public, sums: Tensor, bias: Tensor, shares: Tensor | None) -> Head:
        """With the classes' `shares`, it is drawn toward the clusters of the public texts."""
        means = normalize(sums)
        if shares is None or not len(self.public):
            return self._of_vectors(means, bias)
        for _ in range(2):
            means = normalize(sums + _PUBLIC * (_PUBLIC_SHARPNESS * self.public @ means.T).softmax(1).T @ self.public)
        return Head(*public.neighbourhood.taught(*self._of_vectors(means, bias), shares))

    def _of_vectors(self, means: Tensor, bias: Tensor) -> Head:
        weight = self.sharpness * means @ self.axes.T
        return Head(weight, bias - weight @ self.centre)


def without_records(public: Public, *, several_labels: bool = False) -> Head:
    space = _Space.of_texts(public) if public.has_texts else _Space.of_names(public, public.names.mean(dim=0))
    sizes = torch.ones(len(public.names))
    bias = space.first_bias(sizes, several_labels)
    return space.head(public, space.start(public.names), bias, None if several_labels else sizes)


def _space(problem: Problem, sums: NoisySums) -> _Space:
    public = problem.public
    mean, noise = noisy_mean(problem, sums, MEAN_SHARE)
    if public.is_like(mean, noise):
        return _Space.of_texts(public)
    guess = public.names.mean(dim=0)
    believed = (1 - len(mean) * noise / (mean - guess).square().sum().clamp(min=1e-12)).clamp(min=0)
    centre = guess + (mean - guess) * believed
    weights_a_person = public.names.numel() / (sums.strength * _USUAL_NOISE)
    stretch = min(weights_a_person / _MANY_WEIGHTS, 1)
    return _Space.of_names(public, centre / centre.norm().clamp(min=1), math.sqrt(noise), stretch)


def fit(problem: Problem, noisy: NoisySums) -> Head:
    space = _space(problem, noisy)
    targets = problem.targets
    placed = space.placed(problem.vectors)
    inputs = pad(normalize(placed) * math.sqrt(1 - _CONSTANT**2), (0, 1), value=_CONSTANT)
    counts = noisy.of(normalize(targets), torch.ones(len(targets), 1), SIZES_SHARE)[:, 0]
    sizes = _believed(counts, noisy.deviation(SIZES_SHARE))
    trusted = partial(space.trusted, sizes=sizes, noise=noisy.account.noise_multiplier)

    sums = space.start(problem.public.names) * (_USUAL_SIZE / sizes[:, None]) ** _NAMES_POWER
    sums = sums + _SUMS * trusted(noisy.of(normalize(targets), inputs[:, :-1], SUMS_SHARE))
    bias = space.first_bias(sizes, problem.several_labels)
    share = (1 - noisy.spent) / STEPS
    bias_rates = _BIAS_RATE * sizes / (sizes**2 + (4 * noisy.deviation(share) / _CONSTANT) ** 2 + 1)
    rate = _RATE * min(max(_USUAL_NOISE / max(noisy.account.noise_multiplier, 1e-9), 1), _MOST_RATE) / STEPS
    for _ in range(STEPS):
        logits = space.sharpness * placed @ normalize(sums).T + bias
        errors = targets - (logits.sigmoid() if problem.several_labels else logits.softmax(dim=1))
        errors = errors / errors.norm(dim=1, keepdim=True).clamp(min=_LEAST_ERROR)
        gradients = noisy.of(errors, inputs, share)
        sums = sums + rate * trusted(gradients[:, :-1])
        bias = bias + (bias_rates * gradients[:, -1] / _CONSTANT).clamp(-1.5, 1.5)
    return space.head(problem.public, sums, bias, None if problem.several_labels else sizes)


def _believed(sizes: Tensor, noise: float) -> Tensor:
    """The classes' sizes, drawn toward their mean by as much of their spread as the noise explains."""
    real = (1 - noise**2 / sizes.var().clamp(min=1e-9)).clamp(min=0)
    return torch.lerp(sizes.mean(), sizes, real).clamp(min=noise / 2 + 1)
