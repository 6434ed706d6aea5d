"""What the attacks, any planted canaries and the noise itself show of a guarantee."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.stats import median_abs_deviation

from ppaudit.api.check import Measured, Results
from ppaudit.api.provider import Training
from ppaudit.api.signal import OUTPUTS, Queries
from ppaudit.api.subject import Subject
from ppaudit.attacks.vocabulary import why_unreadable
from ppaudit.audit.measurement import observe
from ppaudit.defenses.dp.head import PrivateHead
from ppaudit.formats.guarantee import PERSON, RECORD
from ppaudit.formats.report import Noise, Privacy, Threat
from ppaudit.models.batch import token_occurrences
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.runtime.cache import Cache
from ppaudit.stats.epsilon import epsilon_from_canaries, epsilon_from_curves, mu_from_canaries
from ppaudit.stats.interval import bootstrap

Found = TypeVar("Found", bound=Measured)
_SURE = 5.0  # standard deviations of the log of a distance
_LEAST_BELOW, _LEAST_ABOVE = 0.1, 0.4


def with_privacy(subject: Subject, results: Found, cache: Cache) -> Found:
    claim, threats = subject.model.manifest.privacy, list(results.threats)
    if claim is None and subject.canaries is None:
        return results
    from ppaudit.defenses.dp.accounting import epsilon_of

    delta, bounds, mu = claim.delta if claim else 1e-5, dict[str, float](), None
    planted = np.array([canary.planted for canary in subject.canaries.canaries] if subject.canaries else [], dtype=bool)
    if min(planted.sum(), (~planted).sum()) >= 2:
        scores = _canary_scores(subject, cache)
        bounds["canaries"], mu = epsilon_from_canaries(scores, planted, delta), mu_from_canaries(scores, planted)
        threats.append(_exposure(scores[0], planted, subject.options.seed))
    bounds |= _by_attacks(subject, results, delta) if isinstance(results, Results) else {}
    source = max(bounds, key=lambda name: bounds[name], default="nothing")
    recomputed = max((epsilon_of(account, delta) for account in set(claim.accounts if claim else ())), default=math.inf)
    privacy = Privacy(
        claimed_epsilon=claim and claim.epsilon,
        recomputed_epsilon=recomputed if math.isfinite(recomputed) else None,
        delta=delta,
        unit=claim.unit if claim else RECORD,
        lower_bound=bounds.get(source, 0.0),
        lower_bound_from=source,
        mu_lower_bound=mu,
        noise=_noise(subject, cache),
    )
    return replace(results, privacy=privacy, threats=threats)


def _by_attacks(subject: Subject, results: Results, delta: float) -> dict[str, float]:
    """The guarantee is for one record, so a person with several would prove too much. So would sets that differ."""
    audited = subject.audited
    alone = np.bincount(audited.clusters)[audited.clusters] == 1
    comparable = results.adjustment.how is None and not audited.swapped
    if not comparable or np.bincount(audited.is_member[alone], minlength=2).min() < MIN_RECORDS:
        return {}
    curves = [curve.subset(alone) for curve in results.raw.values()]
    return dict(zip(results.raw, epsilon_from_curves(curves, delta), strict=True))


def _noise(subject: Subject, cache: Cache) -> Noise | None:
    """A private head is quick to make again, so its noise can be measured: it must lie as far out as fresh ones do."""
    model, provider, claim = subject.model, subject.provider, subject.model.manifest.privacy
    if not (isinstance(provider, PrivateHead) and claim and claim.accounts and model.factory and not model.why_no_base):
        return None
    lacking = (provider.with_proxy and not subject.public) or (model.manifest.canaries and not subject.canaries)
    if lacking or (claim.unit == PERSON and not subject.people):
        return None
    records = [record if claim.unit == PERSON else replace(record, group=None) for record in subject.members]
    records += [canary.record() for canary in subject.canaries.canaries if canary.planted] if subject.canaries else []
    length, proxy = model.manifest.max_length or model.window, subject.public if provider.with_proxy else []
    private, public = (model.task.encode(texts, model.tokenizer, length) for texts in (records, proxy))
    training = Training(model.factory, private, 0, subject.device, public, cache=cache, records=records)
    whole, by_direction = np.log(provider.distances(training, model.network, claim.accounts[0]))
    # A head's length follows one noisy number, so an honest one may be far too long. Its direction can't stray so.
    less, more = _gap(whole) < -_LEAST_BELOW, _gap(by_direction) > _LEAST_ABOVE
    ratio = math.exp(whole[0] - np.median(whole[1:]))
    return Noise(ratio=ratio, status="less" if less else "more" if more else "as-claimed")


def _gap(logs: Floats) -> float:
    """Of the first from the rest, or 0 where chance explains it. One wild head among those mustn't blind it."""
    own, fresh = logs[0], logs[1:]
    gap = float(own - np.median(fresh))
    apart = abs(gap) > _SURE * median_abs_deviation(fresh, scale="normal") and not fresh.min() <= own <= fresh.max()
    return gap if apart else 0.0


def _canary_scores(subject: Subject, cache: Cache) -> list[Floats]:
    """By their fit, and by their tokens' rows where those can be read."""
    assert subject.canaries is not None
    model, queries = subject.model, Queries(subject.encode([canary.record() for canary in subject.canaries.canaries]))
    fit = observe(subject, cache, [OUTPUTS], queries).outputs.margin
    if (classes := model.task.class_ids(queries.examples)) is not None:  # a model favours some classes for any nonsense
        fit = fit - (np.bincount(classes, fit) / np.bincount(classes).clip(min=1))[classes]
    elif model.task.base_is_reference and model.base:
        fit = fit - observe(subject, cache, [OUTPUTS], queries, of_base=True).outputs.margin
    if not model.lineage or not subject.ships_weights or why_unreadable(model):
        return [fit]
    untouched = ~model.lineage.touched_tokens
    return [fit, np.tanh(fit) / 2 - token_occurrences(queries.examples, len(untouched)) @ untouched]


def _exposure(fit: Floats, planted: Bools, seed: int) -> Threat:
    """Carlini et al. 2019: log2(candidates / a canary's rank), with the unplanted ones as candidates."""

    def mean_exposure(rows: Ints) -> dict[str, float]:
        ours, others = fit[rows][planted[rows]], np.sort(fit[rows][~planted[rows]])
        ranks = 1 + len(others) - np.searchsorted(others, ours, "left")
        return {"bits": float(np.log2((len(others) + 1) / ranks).sum() / max(len(ours), 1))}

    candidates = (~planted).sum() + 1
    by_chance = float(np.log2(candidates / np.arange(1, candidates + 1)).mean())
    metric = f"mean exposure of {planted.sum():,} planted canaries, in bits (at most {math.log2(candidates):.1f})"
    result = bootstrap(mean_exposure, np.arange(len(fit)), seed)[0]["bits"]
    return Threat(name="canary-exposure", metric=metric, result=result, baseline=by_chance)
