"""The probe as Youssef et al. 2023 ran it: 100 members, 100 negatives, 4-fold logistic regression, accuracy."""

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.attacks.swap.corpus import Corpus
from ppaudit.audit.sample import visibly_swapped
from ppaudit.formats.report import Identification, Interval
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.folds import out_of_fold_scores
from ppaudit.stats.interval import mean_interval
from ppaudit.tasks.scoring import read_outputs

_A_SIDE = 100


def identification(subject: Subject, vectors: Floats | None) -> Identification | None:
    """The negatives are swapped copies wherever there is a tagger, as in the paper."""
    if vectors is None or not subject.ships_weights:
        return None
    audited, seed, size = subject.audited, subject.options.seed, subject.audited.size
    drawn = np.random.default_rng(seed).permutation(size)
    members, negatives, twins = drawn[:_A_SIDE], vectors[size + drawn[:_A_SIDE]], audited.swapped
    if subject.entities and not audited.swapped:
        corpus = Corpus(audited.records, subject.entities)
        swaps = {row: example for row, _, example in visibly_swapped(subject, corpus, seed)}
        if len(swappable := [row for row in drawn if row in swaps][:_A_SIDE]) >= 8:
            model, members, twins = subject.model, np.array(swappable), True
            copies = [swaps[row] for row in swappable]
            outputs = read_outputs(model.network, model.task, copies, subject.device, embedding=True)
            negatives = np.asarray(outputs.embedding)
    features, is_member = np.concatenate([vectors[members], negatives]), np.arange(2 * len(members)) < len(members)
    clusters = np.concatenate([audited.clusters[members], audited.clusters[members if twins else size + members]])

    def accuracy(folds_by: Ints) -> Interval:
        return mean_interval((out_of_fold_scores(features, is_member, folds_by, seed) > 0) == is_member, clusters)

    split, kind = accuracy(np.arange(len(features))) if twins else None, "swapped" if twins else "non-members"
    return Identification(negatives=kind, accuracy=accuracy(clusters), with_twins_split=split)
