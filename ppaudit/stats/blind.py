"""Telling two sets of texts apart with no model. Whatever this finds is a shift between them, and no leak."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

from ppaudit.runtime.arrays import Floats, Ints

SHIFT_AUC = 0.55  # sets that are told apart better than this count as different
_MOST_CHARACTERS = 20_000


def blind_scores(texts: Sequence[str], classes: Ints | None, out_of_fold: Callable[[Any], Floats]) -> Floats:
    """From each text's words and word pairs, its length and its class."""
    hasher = HashingVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), alternate_sign=False, norm=None)
    counts = hasher.transform([text[:_MOST_CHARACTERS] for text in texts])
    in_several_texts = np.flatnonzero(np.bincount(counts.indices) > 1)
    features = []
    if len(in_several_texts):
        features.append(TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, in_several_texts]))
    length_rank = rankdata([len(text) for text in texts]) / len(texts)
    categories = [(length_rank * 9.999).astype(int)]
    if classes is not None:
        categories.append(classes)
    features.append(OneHotEncoder().fit_transform(np.column_stack(categories)) / 2)
    features.append(length_rank[:, None])
    return out_of_fold(sparse.hstack(features, format="csr"))
