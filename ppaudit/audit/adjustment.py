"""Clearing the attacks' curves of what a control explains, and holding them to the limits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.check import Adjustment
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import AttackResult, Status
from ppaudit.records.audit_set import MIN_RECORDS, AuditSet
from ppaudit.runtime.arrays import Floats
from ppaudit.stats.excess import Excess
from ppaudit.stats.limits import figures, histogram, lower_bounds, status
from ppaudit.stats.matching import matched_subsample
from ppaudit.stats.roc import Roc

GLARING_AUC = 0.75
_FEWEST_MATCHED = 100  # records in all

Curves = Mapping[str, Roc]


def for_shift(
    raw: Curves, audited: AuditSet, attacks: Sequence[Attack], trusted: Evidence, shift: Floats | None
) -> Adjustment:
    """`shift` has the scores of the controls that tell the sets apart, if any does."""
    if shift is None:
        return Adjustment(raw, kept=np.ones(len(audited.records), dtype=bool))
    if_unseen = _against_themselves(raw, audited, attacks, trusted)
    filed = audited.in_file_order
    kept = np.zeros(len(filed), dtype=bool)
    kept[filed] = matched_subsample(shift[filed], audited.is_member[filed], trusted.seed)
    if kept.sum() < max(min(_FEWEST_MATCHED, len(kept) / 2), 0.1 * len(kept), 2 * MIN_RECORDS):
        how = "against the scores that the members would get had they been left out"
        return Adjustment(if_unseen, how, if_unseen=if_unseen, glaring_only=True)
    how = f"on the {kept.sum():,} of {len(kept):,} records that the controls can't tell apart"
    return Adjustment({name: curve.subset(kept) for name, curve in raw.items()}, how, kept, if_unseen)


def _against_themselves(raw: Curves, audited: AuditSet, attacks: Sequence[Attack], trusted: Evidence) -> Curves:
    """The members' scores against those that they would get had they been left out, where an attack can tell."""
    rows = audited.member_rows
    is_member = np.repeat([True, False], len(rows))
    curves = {}
    for attack in attacks:
        if_unseen = attack.scores_if_unseen(trusted, audited.is_member) if attack.scores_if_unseen else None
        if if_unseen is not None:
            scores = np.concatenate([raw[attack.name].scores[rows], if_unseen[rows]])
            curves[attack.name] = Roc(scores, is_member, np.tile(audited.clusters[rows], 2))
    return curves


def for_swaps(
    raw: Curves, audited: AuditSet, attacks: Sequence[Attack], evidence: Evidence, unseen: Curves | None
) -> Adjustment:
    """Swapped text looks unnatural to any model. `unseen` has the attacks' curves on swaps of unseen records."""
    if unseen is not None:
        curves = {name: Excess(curve, unseen[name]) for name, curve in raw.items() if name in unseen}
        return Adjustment(curves, "by the excess over swaps of unseen records")
    if not evidence.references:
        return Adjustment({})
    curves = {}
    for attack in attacks:
        control = np.zeros(len(audited.records))
        for reference, inside in zip(evidence.references[:2], evidence.trained_on[:2], strict=True):
            scores = attack.score(replace(evidence, target=reference))[~inside]
            control[~inside] = rankdata(scores) / (len(scores) + 1)
        curves[attack.name] = Excess(raw[attack.name], Roc(control, audited.is_member, audited.clusters))
    return Adjustment(curves, "by the excess over a reference model that didn't train on the record")


def attack_result(attack: Attack, raw: Roc, adjustment: Adjustment, limits: RocLimits, tail: float) -> AttackResult:
    curve = adjustment.curves.get(attack.name)
    judged: Status = "not-judged" if curve is None else status(curve, limits, tail)
    if curve and adjustment.glaring_only:
        glaring = judged == "over" == status(raw, limits, tail) and curve.auc(tail).low >= GLARING_AUC
        judged = "over" if glaring else "not-judged"
    rates = np.geomspace(1 / max((~raw.is_member).sum(), 10), 1, 48)
    return AttackResult(
        **dict(figures(raw)),
        name=attack.name,
        summary=attack.summary,
        status=judged,
        needs_weights=attack.needs_weights,
        adjusted=None if curve is None or curve is raw else figures(curve),
        corrected=lower_bounds(curve, tail) if curve else None,
        roc=[(round(float(x), 6), round(float(y), 6)) for x, y in zip(rates, raw.tpr_at(rates), strict=True)],
        histogram=histogram(raw),
    )
