"""The public texts that are on the records' subjects. Others would waste directions, and be taken for some class's.

The texts are grouped into subjects without any record. Each person then votes for the nearest, in one noisy sum.
"""

import warnings
from dataclasses import replace

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.defenses.dp.heads.problem import Problem, Public
from ppaudit.defenses.dp.heads.sums import NoisySums

FEWEST_RELEVANT = 300  # public texts; fewer don't span the records' directions
_ROUNDS = 3
_MOST_KEPT = 0.8  # of the texts. Where fewer lack votes, that is as likely noise, or the subject of a rare class.
_SUBJECTS = (4, 32)  # the fewest and the most
_VOTES_A_SUBJECT = 3.0  # standard deviations of their noise
_DECISIVE = 50.0  # times the cosines
_LEAST_DENSITY = 0.2  # of votes among a subject's texts, against that of the usual record's subject
_SURE = 2.5  # standard deviations


def with_relevant_texts(problem: Problem, noisy: NoisySums, share: float) -> Problem:
    """Each round takes this share of μ². Texts that are all on the records' subjects need only one."""
    for _ in range(_ROUNDS):
        public = problem.public
        kept = public.vectors[_voted_for(problem, noisy, share)]
        if len(kept) > _MOST_KEPT * len(public.vectors):
            break
        problem = replace(problem, public=Public(public.names, kept))
        if len(kept) < FEWEST_RELEVANT:
            break
    return problem


def _voted_for(problem: Problem, noisy: NoisySums, share: float) -> Tensor:
    """For each public text, whether enough people write on its subject."""
    public = problem.public
    deviation = noisy.deviation(share)
    fewest, most = _SUBJECTS
    voters_a_subject = max(_VOTES_A_SUBJECT * deviation, 1)
    count = min(max(int(noisy.count / voters_a_subject), fewest), most)
    centres, subjects = _subjects(public, count)
    cosines = normalize(problem.vectors - public.centre) @ centres.T
    # With a hard vote, rounding that depends on the batch could flip another person's record.
    votes = noisy.of_means((_DECISIVE * cosines).softmax(dim=1), share)
    is_relevant = _is_relevant(votes, torch.bincount(subjects, minlength=count), deviation)
    return is_relevant[subjects]


def _subjects(public: Public, count: int) -> tuple[Tensor, ...]:
    """Their centres, and each text's subject."""
    key = ("subjects", count)
    if key not in public.worked_out:
        texts = normalize(public.sample - public.centre)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of texts that are all copies
            clusters = KMeans(count, n_init=1, random_state=0).fit(texts.numpy())
        centres = normalize(torch.from_numpy(clusters.cluster_centers_))
        public.worked_out[key] = (centres, ((public.vectors - public.centre) @ centres.T).argmax(dim=1))
    return public.worked_out[key]


def _is_relevant(votes: Tensor, texts: Tensor, deviation: float) -> Tensor:
    """All subjects but those with far fewer votes than are due to their texts."""
    densities, order = (votes / texts.clamp(min=1)).sort()
    voters = votes[order].clamp(min=0).cumsum(dim=0)
    usual_density = densities[torch.searchsorted(voters, voters[-1] / 2)]  # where the median voter is
    due = usual_density * texts
    return (votes >= _LEAST_DENSITY * due) | (due - votes < _SURE * deviation)
