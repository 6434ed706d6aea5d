"""Where a classifier's classes are compared, and how far they are expected to differ in each direction.

Public texts on the records' subject choose the directions. Without those, the classes' descriptions do.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.defenses.dp.heads.problem import Public, principal_axes
from ppaudit.defenses.dp.heads.settings import BY_NAMES, BY_TEXTS, Settings
from ppaudit.defenses.dp.heads.sums import Head

_LEAST_DIFFERENCE = 0.01  # between names; a smaller one is rounding, which mustn't be scaled up
_TINY = 1e-12

_TEXTS_AXES = 256
_FADING_AXIS = 82  # from about this one on, the texts' axes count ever less
_WHITENING = 0.06  # the power of their variances by which they are scaled down
_TEXTS_SPREAD = 0.57  # the variance of a class's mean, over all axes
_SPREAD_POWER = 0.22  # of the texts' variance, by which an axis takes its part of that

_FAINT = 0.0024  # of the descriptions' mean variance; a direction with less is hardly theirs
_STRETCH = 1.94  # of their directions, which the noise then drowns the less
_STRETCH_POWER = -2.2  # of the evidence
_READING_POWER = -0.12  # of the stretch, which a class's direction sheds again in the logits
_CLASSES_THAT_SPAN = 150  # with so many, a text would lie wholly in their directions
_MOST_SPANNED = 0.4
_NAMES_SPREAD = 0.057  # the variance of a class's mean, over the descriptions' directions
_OTHER_SPREAD = 1.39  # and over all directions

_USUAL_OFFSET = 0.14  # the squared distance from the descriptions' mean to the records', as a share of 1 - its square
_OFFSET_DOUBT = 0.015  # the variance of that share
_PLAIN = 3.0  # standard deviations of the noise in that distance
_OFFSET_IN_NAMES = 0.87  # a further share of it in the descriptions' directions
_OFFSET_IN_LENGTH = 0.29  # and along their mean


@dataclass(frozen=True, repr=False)
class Space:
    """It lies about the texts' centre, and a usual text has length 1 in it."""

    settings: Settings
    evidence: float  # a class's people for each ten units of noise
    centre: Tensor
    projection: Tensor  # from the encoder's vectors
    axes: Tensor  # as orthonormal columns
    spread: Tensor  # the variance of a class's mean about its description, along each axis
    other_spread: float  # the same in any other direction
    reading: Tensor  # how much each axis of a class's mean counts in its logit

    def placed(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) @ self.projection

    def directions(self, names: Tensor) -> Tensor:
        """Of each class's description, at length 1; 0 where it doesn't differ from the others."""
        differences = names - names.mean(dim=0)
        is_distinct = (differences.norm(dim=1, keepdim=True) / _LEAST_DIFFERENCE).square().clamp(max=1)
        directions: Tensor = is_distinct * normalize(differences @ self.projection)
        return directions

    def believed(self, residuals: Tensor, sizes: Tensor, noise: float) -> Tensor:
        """How far each class's mean moves, by Bayes' rule, for a sum of its residuals with noise of this variance."""
        sizes = sizes[:, None]
        along_axes = sizes * self.spread / (sizes**2 * self.spread + noise + _TINY)
        elsewhere = sizes * self.other_spread / (sizes**2 * self.other_spread + noise + _TINY)
        return _scaled(residuals, self.axes, along_axes, elsewhere)

    def read(self, means: Tensor) -> Tensor:
        """As they count in the logits."""
        return _scaled(means, self.axes, self.reading, 1.0)

    def first_head(self, directions: Tensor, sizes: Tensor, *, several_labels: bool) -> Head:
        weight = self.sharpness * directions.norm(dim=1, keepdim=True) * normalize(self.read(directions))
        if several_labels:
            return Head(weight, torch.full_like(sizes, -self.sharpness * self.settings.label_cosine))
        return Head(weight, self.settings.first_size_power * (sizes / sizes.mean()).log())

    @property
    def sharpness(self) -> float:
        return float(self.settings.sharpness * self.evidence**self.settings.sharpness_power)

    def of_vectors(self, head: Head) -> Head:
        """The same head, on the encoder's vectors."""
        weight = head.weight @ self.projection.T
        return Head(weight, head.bias - weight @ self.centre)


def of_texts(public: Public, evidence: float) -> Space:
    if "texts" not in public.worked_out:
        shares, axes = principal_axes(public.covariance)
        shares = shares[:_TEXTS_AXES]
        ranks = torch.arange(1, len(shares) + 1)
        scales = shares**-_WHITENING / (1 + (ranks / _FADING_AXIS) ** 2).sqrt()
        variances = public.covariance.trace().clamp(min=_TINY) * shares * scales**2
        projection = axes[:, :_TEXTS_AXES] * scales / variances.sum().sqrt()
        public.worked_out["texts"] = (projection, _TEXTS_SPREAD * normalize(variances**_SPREAD_POWER, p=1, dim=0))
    projection, spread = public.worked_out["texts"]
    width = len(spread)
    return Space(BY_TEXTS, evidence, public.centre, projection, torch.eye(width), spread, 0.0, torch.ones(width))


def of_names(public: Public, mean: Tensor, noise: float, evidence: float) -> Space:
    """`mean` is that of the records, with noise of this variance in each value."""
    classes, width = public.names.shape
    axes, known = _names_axes(public)
    centre = _centre(public, mean, noise)
    stretches = 1 + _STRETCH * evidence**_STRETCH_POWER * known
    spanned = min(classes / _CLASSES_THAT_SPAN, _MOST_SPANNED)
    growth = 1 + spanned * (stretches**2 - 1).sum() / classes
    # With an error in the centre's length, the texts may seem much nearer to it than they are.
    about_centre = (1 - centre.square().sum()).clamp(min=2 * math.sqrt(noise) + 1e-3)
    projection = _scaled(torch.eye(width), axes, stretches, 1.0) / (growth * about_centre).sqrt()
    other_spread = _OTHER_SPREAD / width
    spread = other_spread + _NAMES_SPREAD * known / classes
    return Space(BY_NAMES, evidence, centre, projection, axes, spread, other_spread, stretches**_READING_POWER)


def _names_axes(public: Public) -> tuple[Tensor, ...]:
    """The directions in which the descriptions differ, and for each, from 0 to 1, how far it is theirs."""
    if "names" not in public.worked_out:
        _, lengths, axes = torch.linalg.svd(public.names - public.names.mean(dim=0), full_matrices=False)
        squares = lengths**2
        faint = _FAINT * (squares.sum() / len(public.names) + _LEAST_DIFFERENCE**2)
        public.worked_out["names"] = (axes.T, squares / (squares + faint))
    return public.worked_out["names"]


def _centre(public: Public, mean: Tensor, noise: float) -> Tensor:
    """Between the descriptions' mean and the records' noisy one, by Bayes' rule in each direction."""
    classes, width = public.names.shape
    axes, known = _names_axes(public)
    guess = public.names.mean(dim=0)
    offset = mean - guess
    room = 1 - guess.square().sum()
    measured = (offset.square().sum() - width * noise).clamp(min=0)
    trust = 1 / (1 + 2 * width * noise**2 / (_OFFSET_DOUBT * room**2 + 1e-9))
    # Descriptions that are all alike leave no room, and yet the records may plainly lie elsewhere.
    least = (measured - _PLAIN * noise * math.sqrt(2 * width)).clamp(min=_TINY)
    square = torch.lerp(_USUAL_OFFSET * room, measured, trust).clamp(min=least)

    def believed(variance: Tensor) -> Tensor:
        return variance / (variance + noise)

    elsewhere = square / width
    along_axes = elsewhere + square * _OFFSET_IN_NAMES * known / classes
    moved = _scaled(offset, axes, believed(along_axes), believed(elsewhere))
    outward = normalize(guess, dim=0)
    left_over = (offset - moved) @ outward
    return guess + moved + believed(_OFFSET_IN_LENGTH * square) * left_over * outward


def _scaled(rows: Tensor, axes: Tensor, along_axes: Tensor, elsewhere: Tensor | float) -> Tensor:
    return rows * elsewhere + ((rows @ axes) * (along_axes - elsewhere)) @ axes.T
