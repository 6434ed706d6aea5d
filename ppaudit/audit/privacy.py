"""What the attacks, and any planted canaries, prove about ε."""

import math
from dataclasses import replace

import numpy as np

from ppaudit.api.check import Results
from ppaudit.api.signal import OUTPUTS, Queries
from ppaudit.api.subject import Subject
from ppaudit.attacks.vocabulary import why_unreadable
from ppaudit.audit.measurement import observe
from ppaudit.formats.report import Privacy, Threat
from ppaudit.models.batch import token_occurrences
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.runtime.cache import Cache
from ppaudit.stats.epsilon import epsilon_from_canaries, epsilon_from_curves
from ppaudit.stats.interval import bootstrap


def with_privacy(subject: Subject, results: Results, cache: Cache) -> Results:
    claim, audited, threats = subject.model.manifest.privacy, subject.audited, list(results.threats)
    if claim is None and subject.canaries is None:
        return results
    from ppaudit.defenses.dp.accounting import epsilon_of

    delta, bounds = claim.delta if claim else 1e-5, dict[str, float]()
    planted = np.array([canary.planted for canary in subject.canaries.canaries] if subject.canaries else [], dtype=bool)
    if min(planted.sum(), (~planted).sum()) >= 2:
        scores = _canary_scores(subject, cache)
        bounds["canaries"] = epsilon_from_canaries(scores, planted, delta)
        threats.append(_exposure(scores[0], planted, subject.options.seed))
    # The guarantee is for one record, so a person with several would prove too much. So would sets that differ.
    alone = np.bincount(audited.clusters)[audited.clusters] == 1
    comparable = results.adjustment.how is None and not audited.swapped
    if comparable and np.bincount(audited.is_member[alone], minlength=2).min() >= MIN_RECORDS:
        curves = [curve.subset(alone) for curve in results.raw.values()]
        bounds |= zip(results.raw, epsilon_from_curves(curves, delta), strict=True)
    source = max(bounds, key=lambda name: bounds[name], default="nothing")
    recomputed = max((epsilon_of(account, delta) for account in set(claim.accounts if claim else ())), default=math.inf)
    privacy = Privacy(
        claimed_epsilon=claim and claim.epsilon,
        recomputed_epsilon=recomputed if math.isfinite(recomputed) else None,
        delta=delta,
        unit=claim.unit if claim else "one record",
        lower_bound=bounds.get(source, 0.0),
        lower_bound_from=source,
    )
    return replace(results, privacy=privacy, threats=threats)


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
