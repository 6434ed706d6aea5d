"""A classifier's head, which starts at the classes' descriptions and moves by noisy sums.

The main sums are the classes' sizes and a few gradients of the loss. A small class's gradients are mostly noise, so it
stays near its description.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.defenses.dp.heads import spaces
from ppaudit.defenses.dp.heads.ascent import Ascent
from ppaudit.defenses.dp.heads.likeness import better_of, is_covered
from ppaudit.defenses.dp.heads.problem import Fit, Problem, Public, noisy_mean
from ppaudit.defenses.dp.heads.relevance import FEWEST_RELEVANT, with_relevant_texts
from ppaudit.defenses.dp.heads.self_training import self_trained
from ppaudit.defenses.dp.heads.spaces import Space
from ppaudit.defenses.dp.heads.sums import Head, NoisySums

_MEAN_SHARE = 0.03  # of μ²
_RELEVANCE_SHARE = 0.02
_COVER_SHARE = 0.01
_CHOICE_SHARE = 0.02
_LEAST_EVIDENCE = 0.22  # the settings were found between these two
_MOST_EVIDENCE = 20.0


def without_records(public: Public, *, several_labels: bool = False) -> Head:
    guess = public.names.mean(dim=0)
    space = spaces.of_texts(public, evidence=1) if public.has_texts else spaces.of_names(public, guess, 0, evidence=1)
    sizes = torch.ones(len(public.names))
    head = space.first_head(space.directions(public.names), sizes, several_labels=several_labels)
    if public.has_texts and not several_labels:
        head = self_trained(head, space.placed(public.sample), sizes)
    return space.of_vectors(head)


def fit(problem: Problem, noisy: NoisySums) -> Fit:
    by_texts = problem.public.has_texts
    if by_texts:
        problem = with_relevant_texts(problem, noisy, _RELEVANCE_SHARE)
        by_texts = len(problem.public.vectors) >= FEWEST_RELEVANT and is_covered(problem, noisy, _COVER_SHARE)
    public = problem.public
    evidence = _evidence(noisy, classes=len(public.names))
    if by_texts:
        space = spaces.of_texts(public, evidence)
    else:
        mean, noise = noisy_mean(problem, noisy, _MEAN_SHARE)
        space = spaces.of_names(public, mean, noise, evidence)
    sizes = _sizes(problem, noisy, space.settings.sizes_share)
    placed = space.placed(problem.vectors)
    if problem.several_labels:
        head = Ascent(problem, noisy, space, sizes, placed, None).head(1 - noisy.spent)
        return Fit(space.of_vectors(head), by_texts)

    texts = space.placed(public.sample) if by_texts else None
    reserve = _CHOICE_SHARE if by_texts else 0.0
    head = Ascent(problem, noisy, space, sizes, placed, texts).head(1 - noisy.spent - reserve)
    head = _fairer(head, sizes, space)
    if texts is not None:
        taught = self_trained(head, texts, sizes)
        head = better_of(head, taught, placed, problem.targets, noisy, _CHOICE_SHARE)
    return Fit(space.of_vectors(head), by_texts)


def _evidence(noisy: NoisySums, classes: int) -> float:
    """A class's people for each ten units of noise."""
    return min(max(noisy.strength / classes / 10, _LEAST_EVIDENCE), _MOST_EVIDENCE)


def _fairer(head: Head, sizes: Tensor, space: Space) -> Head:
    """To the rare classes."""
    return Head(head.weight, head.bias - space.settings.rare_power * (sizes / sizes.mean()).log())


def _sizes(problem: Problem, noisy: NoisySums, share: float) -> Tensor:
    """Of the classes, drawn toward their mean by as much of their spread as the noise explains."""
    counts = noisy.of(normalize(problem.targets), torch.ones(len(problem.targets), 1), share)[:, 0]
    deviation = noisy.deviation(share)
    real = (1 - deviation**2 / counts.var().clamp(min=1e-9)).clamp(min=0)
    return torch.lerp(counts.mean(), counts, real).clamp(min=deviation / 2 + 1)
