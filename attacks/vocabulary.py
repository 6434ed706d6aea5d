"""Which tokens occurred in training. The attacker has the weights and the public base, and knows of any hardening.

A token's embedding row leaves the base's only if at least k training records hold the token (k = 1 unless the model
was hardened). A member adds one to that count, so the score is the sum over the record's tokens of

    log P(row as seen | others + 1) - log P(row as seen | others).

Each other audited record is a member with probability 1/2, whichever file it came from, unless a row that never
moved rules it out.
"""

import numpy as np
from scipy import stats

from ppaudit.api.attack import Attack, Evidence, Tokens
from ppaudit.api.signal import Signal, SignalInput
from ppaudit.api.subject import Subject
from ppaudit.models.batch import token_counts, token_occurrences
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.targets.model import Model

ALL_ROWS_CHANGED = "Every embedding row differs from the base's, even those of tokens in no record."
_SURPRISE = 1e-8  # keeps an impossible row finite, so that records with several still rank lower
_UNSEEN_RATE = 0.05  # a token that no other known record holds may still come from an unknown one


def _probability_of_at_least(count: int, in_pool: Ints, elsewhere: Floats) -> Floats:
    from_pool = np.arange(max(count, 0))[:, None]
    fewer = stats.binom.pmf(from_pool, in_pool, 0.5) * stats.poisson.cdf(count - 1 - from_pool, elsewhere)
    return np.asarray(np.clip(1 - fewer.sum(axis=0), 0, 1))


def token_scores(tokens: Tokens, touched: Bools) -> Floats:
    possible = (tokens.occurs @ ~touched == 0) | (tokens.kept_from > 1)
    used = np.flatnonzero(tokens.occurs.sum(axis=0))
    holders = np.asarray(tokens.occurs[possible].sum(axis=0)).ravel().astype(int)
    others = (holders[used] - 1).clip(min=0)
    elsewhere = tokens.expected_elsewhere[used] + _UNSEEN_RATE
    chances = (
        _probability_of_at_least(needed, others, elsewhere) for needed in (tokens.kept_from - 1, tokens.kept_from)
    )
    as_member, as_outsider = (np.where(touched[used], chance, 1 - chance) + _SURPRISE for chance in chances)
    return np.asarray(tokens.occurs[:, used] @ np.log(as_member / as_outsider))


def score(evidence: Evidence) -> Floats:
    assert evidence.tokens is not None
    return token_scores(evidence.tokens, evidence.target[MOVED_ROWS][: evidence.tokens.occurs.shape[1]])


def beyond_even_odds(evidence: Evidence, chances: Floats) -> Floats:
    """What a row that moved adds to a record's log-odds, once other attacks have put its other holders in doubt."""
    tokens = evidence.tokens
    if ATTACK.unmet(evidence) or tokens is None or tokens.kept_from > 1:
        return np.zeros(len(chances))
    records, held = tokens.occurs.nonzero()
    touched = evidence.target[MOVED_ROWS]

    def log_ratios(chances: Floats) -> Floats:
        absent = np.log1p(-chances.clip(max=0.999))[records]
        no_other = np.bincount(held, absent)[held] - absent - tokens.expected_elsewhere[held] - _UNSEEN_RATE
        return np.bincount(records, touched[held] * -np.log1p(-np.exp(no_other)), len(chances)).astype(float)

    return log_ratios(chances) - log_ratios(np.full(len(chances), 0.5))


def scores_if_unseen(evidence: Evidence, is_member: Bools) -> Floats | None:
    """Without a member, a row that it alone brought to the count would have stayed as the base has it."""
    tokens = evidence.tokens
    if tokens is None:
        return None
    holders = np.asarray(tokens.occurs[is_member].sum(axis=0)).ravel() + tokens.expected_elsewhere
    return token_scores(tokens, evidence.target[MOVED_ROWS][: len(holders)] & (holders > tokens.kept_from))


def why_unreadable(model: Model, known: Bools | None = None) -> str | None:
    """Why the embedding table doesn't show which tokens were trained on. `known` marks the records' tokens."""
    if model.why_no_base or model.lineage is None:
        return model.why_no_base
    touched = model.lineage.moved_tokens
    if not touched.any():
        return "The embedding table is the base's: it was frozen, or reset."
    if model.lineage.is_tied:
        return "The embedding table is tied to the output layer, so training moves every row."
    unused = touched if known is None else touched[~known]
    if len(unused) > 20 and unused.mean() > 0.98:
        return "DP noise moves every embedding row." if model.manifest.privacy else ALL_ROWS_CHANGED
    return None


def tokens_of(subject: Subject) -> Tokens | str:
    """Or why they are of no use."""
    model = subject.model
    size = len(subject.model.lineage.moved_tokens) if subject.model.lineage else 0
    occurs = token_occurrences(subject.examples, size)
    elsewhere = token_counts([*subject.sample.background, *subject.public_examples], size)
    reason = why_unreadable(model, occurs.sum(axis=0) + elsewhere > 0)
    return reason or Tokens(occurs, elsewhere.astype(float), model.manifest.hardened_from or 1)


def _moved_rows(given: SignalInput) -> Bools:
    assert given.target.weights is not None
    return given.target.weights.moved_tokens()


MOVED_ROWS = Signal(
    "moved-rows",
    _moved_rows,
    lambda subject: why_unreadable(subject.model),
    needs=("weights", "base"),
    requirement="the base",
)
_SUMMARY = "Reads from the weights which rare words were in training."
ATTACK = Attack(
    "vocabulary",
    _SUMMARY,
    score,
    ("weights", "tokens", MOVED_ROWS),
    scores_if_unseen,
    features=lambda evidence: [np.arcsinh(score(evidence))],
)
