"""A classifier's head: a mean for each class, which starts at its description and moves by noisy sums.

The main sums are the classes' sizes, each class's sum, and a few gradients of the loss, in which a record counts the
more the worse it is classified. A small class's sums are mostly noise, so it stays near its description.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ppaudit.defenses.dp.heads import spaces
from ppaudit.defenses.dp.heads.likeness import better_of, is_covered
from ppaudit.defenses.dp.heads.problem import Problem, Public, noisy_mean
from ppaudit.defenses.dp.heads.self_training import self_trained
from ppaudit.defenses.dp.heads.spaces import Space
from ppaudit.defenses.dp.heads.sums import Head, NoisySums

_MEAN_SHARE = 0.03  # of μ²
_COVER_SHARE = 0.01
_CHOICE_SHARE = 0.02
_STEPS = 6  # of gradient ascent
_LEAST_EVIDENCE = 0.22  # the settings were found between these two
_MOST_EVIDENCE = 20.0
_MOST_BIAS_STEP = 1.5


def without_records(public: Public, *, several_labels: bool = False) -> Head:
    guess = public.names.mean(dim=0)
    space = spaces.of_texts(public, evidence=1) if public.has_texts else spaces.of_names(public, guess, 0, evidence=1)
    sizes = torch.ones(len(public.names))
    head = Head(space.weight(space.start(public.names)), space.first_bias(sizes, several_labels=several_labels))
    if public.has_texts and not several_labels:
        head = self_trained(head, space.placed(public.sample), sizes)
    return space.of_vectors(head)


def fit(problem: Problem, noisy: NoisySums) -> Head:
    public = problem.public
    evidence = min(max(noisy.strength / len(public.names) / 10, _LEAST_EVIDENCE), _MOST_EVIDENCE)
    by_texts = public.has_texts and is_covered(problem, noisy, _COVER_SHARE)
    if by_texts:
        space = spaces.of_texts(public, evidence)
    else:
        mean, noise = noisy_mean(problem, noisy, _MEAN_SHARE)
        space = spaces.of_names(public, mean, noise, evidence)
    sizes = _sizes(problem, noisy, space.settings.sizes_share)
    placed = space.placed(problem.vectors)
    fitting = _Fitting(problem, noisy, space, placed, sizes)
    if not by_texts or problem.several_labels:
        return space.of_vectors(fitting.head())
    head = fitting.head(reserve=_CHOICE_SHARE)
    taught = self_trained(head, space.placed(public.sample), sizes)
    return space.of_vectors(better_of(head, taught, placed, problem.targets, noisy, _CHOICE_SHARE))


def _sizes(problem: Problem, noisy: NoisySums, share: float) -> Tensor:
    """Of the classes, drawn toward their mean by as much of their spread as the noise explains."""
    counts = noisy.of(normalize(problem.targets), torch.ones(len(problem.targets), 1), share)[:, 0]
    deviation = noisy.deviation(share)
    real = (1 - deviation**2 / counts.var().clamp(min=1e-9)).clamp(min=0)
    return torch.lerp(counts.mean(), counts, real).clamp(min=deviation / 2 + 1)


@dataclass(frozen=True, repr=False)
class _Fitting:
    problem: Problem
    noisy: NoisySums
    space: Space
    placed: Tensor  # the records
    sizes: Tensor

    def head(self, reserve: float = 0.0) -> Head:
        """It spends all of the budget but this share."""
        means = self._means()
        weight, bias = self._ascended(means, (1 - self.noisy.spent - reserve) / _STEPS)
        if self.problem.several_labels:
            return Head(weight, bias)
        return Head(weight, bias - self.space.settings.rare_power * self.sizes.log())

    def _means(self) -> Tensor:
        share = self.space.settings.sums_share
        start = self.space.start(self.problem.public.names)
        sums = self.noisy.of(normalize(self.problem.targets), normalize(self.placed), share)
        residuals = sums - self.sizes[:, None] * start
        return start + self.space.believed(residuals, self.sizes, self.noisy.deviation(share) ** 2)

    def _ascended(self, means: Tensor, share: float) -> Head:
        """Each step takes this share."""
        space = self.space
        settings = space.settings
        constant = settings.constant
        inputs = pad(normalize(self.placed) * math.sqrt(1 - constant**2), (0, 1), value=constant)
        noise = self.noisy.deviation(share) ** 2
        noise_of_all_steps = settings.gradients_noise * noise / _STEPS
        rate = settings.rate * space.evidence**settings.rate_power / _STEPS
        bias_rates = settings.bias_rate * self.sizes / (self.sizes**2 + settings.bias_noise * noise / constant**2 + 1)
        bias = space.first_bias(self.sizes, several_labels=self.problem.several_labels)
        for _ in range(_STEPS):
            gradients = self.noisy.of(self._errors(Head(space.weight(means), bias)), inputs, share)
            means = means + rate * space.believed(gradients[:, :-1], self.sizes, noise_of_all_steps)
            bias = bias + (bias_rates * gradients[:, -1] / constant).clamp(-_MOST_BIAS_STEP, _MOST_BIAS_STEP)
        return Head(space.weight(means), bias)

    def _errors(self, head: Head) -> Tensor:
        """Of each record, at a length of nearly 1 unless it is very small."""
        logits = head.outputs(self.placed)
        errors = self.problem.targets - (logits.sigmoid() if self.problem.several_labels else logits.softmax(dim=1))
        return errors / (errors.square().sum(dim=1, keepdim=True) + self.space.settings.least_error**2).sqrt()
