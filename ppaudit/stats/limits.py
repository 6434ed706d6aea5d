"""Holding figures to limits."""

import numpy as np

from ppaudit.formats.policy import POLICY_FPR, RocLimits
from ppaudit.formats.report import Figures, Histogram, Status
from ppaudit.stats.excess import Curve
from ppaudit.stats.interval import TAIL
from ppaudit.stats.roc import Roc

FALSE_ALARM_RATE = 0.05  # of a whole audit
REPORTED_FPRS = (POLICY_FPR, 0.001)
_BINS = 24


def corrected_tail(curves: int) -> float:
    """Bonferroni's share for each limit on each curve."""
    return min(TAIL, FALSE_ALARM_RATE / (2 * max(curves, 1)))


def figures(curve: Curve) -> Figures:
    return Figures(auc=curve.auc(), tpr_at_fpr={f"{fpr:g}": curve.tpr(fpr) for fpr in REPORTED_FPRS})


def status(curve: Curve, limits: RocLimits, tail: float) -> Status:
    """A pass needs every bound to hold, which calls for no correction. A fail needs just one, which does."""
    auc, tpr = curve.auc(), curve.tpr(POLICY_FPR)
    if auc.high <= limits.auc and tpr and tpr.high <= limits.tpr:
        return "under"
    corrected = curve.tpr(POLICY_FPR, tail)
    return "over" if curve.auc(tail).low > limits.auc or (corrected and corrected.low > limits.tpr) else "unsettled"


def histogram(curve: Roc) -> Histogram:
    """The ends are rounded quantiles, so that no single record's score can be read off."""
    low, high = (float(f"{end:.2g}") for end in np.quantile(curve.scores, [0.02, 0.98], method="nearest"))
    edges = np.linspace(low, high if high > low else low + max(abs(low) / 10, 1e-9), _BINS + 1)
    clipped = curve.scores.clip(edges[0], edges[-1])
    members, others = (np.histogram(clipped[side], edges)[0] for side in (curve.is_member, ~curve.is_member))
    return Histogram(edges=edges.tolist(), members=members.tolist(), non_members=others.tolist())
