"""The probe as Youssef et al. 2023 ran it: 100 members, 100 negatives, 4-fold logistic regression, accuracy."""

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.attacks.swap.corpus import Corpus
from ppaudit.audit.sample import visibly_swapped
from ppaudit.formats.report import Identification, Interval
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.folds import out_of_fold_scores
from ppaudit.stats.interval import mean_interval

_A_SIDE = 100


def identification(subject: Subject, vectors: Floats | None) -> Identification | None:
    """The negatives are swapped copies wherever there is a tagger, as in the paper."""
    if vectors is None or subject.target.why_not("weights"):
        return None
    audited = subject.audited
    seed = subject.options.seed
    drawn = np.random.default_rng(seed).permutation(audited.size)
    members = audited.member_rows[drawn[:_A_SIDE]]
    others = audited.other_rows[drawn[:_A_SIDE]]
    negatives = vectors[others]
    are_twins = not audited.has_outsiders
    if subject.sample.entities and audited.has_outsiders:
        swaps = visibly_swapped(subject, Corpus(audited.records, subject.sample.entities), seed)
        copies = {swap.row: swap.example for swap in swaps}
        swappable = [row for row in audited.member_rows[drawn] if row in copies][:_A_SIDE]
        if len(swappable) >= MIN_RECORDS:
            members = others = np.array(swappable)
            negatives = np.asarray(subject.target.read([copies[row] for row in swappable], embedding=True).embedding)
            are_twins = True

    features = np.concatenate([vectors[members], negatives])
    is_member = np.repeat([True, False], len(members))
    clusters = audited.clusters[np.concatenate([members, others])]

    def accuracy(folds_by: Ints) -> Interval:
        return mean_interval((out_of_fold_scores(features, is_member, folds_by, seed) > 0) == is_member, clusters)

    return Identification(
        negatives="swapped" if are_twins else "non-members",
        accuracy=accuracy(clusters),
        with_twins_split=accuracy(np.arange(len(features))) if are_twins else None,
    )
