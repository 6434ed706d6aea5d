"""The figures of a curve that a report stores, and that the verdict holds to the limits."""

import numpy as np

from ppaudit.formats.policy import POLICY_FPR, RocLimits
from ppaudit.formats.report import Figures, Histogram, LowerBounds, Status, Threat
from ppaudit.stats.excess import Curve
from ppaudit.stats.interval import TAIL, widening
from ppaudit.stats.roc import Roc
from ppaudit.verdict.limits import status_of, threat_status

FALSE_ALARM_RATE = 0.05  # of a whole audit
REPORTED_FPRS = (POLICY_FPR, 0.001)
_BINS = 24


def corrected_tail(curves: int) -> float:
    """Bonferroni's share for each limit on each curve."""
    return min(TAIL, FALSE_ALARM_RATE / (2 * max(curves, 1)))


def figures(curve: Curve) -> Figures:
    return Figures(auc=curve.auc(), tpr_at_fpr={f"{fpr:g}": curve.tpr(fpr) for fpr in REPORTED_FPRS})


def lower_bounds(curve: Curve, tail: float) -> LowerBounds:
    rate = curve.tpr(POLICY_FPR, tail)
    return LowerBounds(auc=curve.auc(tail).low, tpr=rate.low if rate else None)


def status(curve: Curve, limits: RocLimits, tail: float) -> Status:
    return status_of(figures(curve), lower_bounds(curve, tail), limits)


def histogram(curve: Roc) -> Histogram:
    """The ends are rounded quantiles, so that no single record's score can be read off."""
    low, high = (float(f"{end:.2g}") for end in np.quantile(curve.scores, [0.02, 0.98], method="nearest"))
    edges = np.linspace(low, high if high > low else low + max(abs(low) / 10, 1e-9), _BINS + 1)
    clipped = curve.scores.clip(edges[0], edges[-1])
    members, others = (np.histogram(clipped[side], edges)[0] for side in (curve.is_member, ~curve.is_member))
    return Histogram(edges=edges.tolist(), members=members.tolist(), non_members=others.tolist())


def judged_threat(threat: Threat, limit: float, tests: int, *, sets_alike: bool = True) -> Threat:
    """With its status against a limit on its excess over the baseline, corrected for so many tests.

    Where the two sets differ, an excess over the non-members may block a pass, but shows nothing.
    """
    result = threat.result
    baseline_error = (threat.baseline_high or threat.baseline) - threat.baseline
    lower_bound = result.value - np.hypot(result.value - result.low, baseline_error) * widening(tests)
    judged = threat_status(threat, limit, float(lower_bound) if sets_alike else None)
    return threat.model_copy(update={"limit": limit, "status": judged})
