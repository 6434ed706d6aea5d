"""Holding figures to limits.

A pass needs every upper bound to hold, which calls for no correction. A fail needs just one lower bound over a limit,
so those bounds are corrected for all that was tried.
"""

from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import AttackResult, Figures, LowerBounds, Status, Threat


def is_under(figures: Figures, limits: RocLimits) -> bool:
    """A rate that there are too few non-members to measure isn't under any limit."""
    return figures.auc.high <= limits.auc and figures.tpr is not None and figures.tpr.high <= limits.tpr


def is_over(bounds: LowerBounds, limits: RocLimits) -> bool:
    return bounds.auc > limits.auc or (bounds.tpr or 0) > limits.tpr


def status_of(figures: Figures, bounds: LowerBounds, limits: RocLimits) -> Status:
    if is_under(figures, limits):
        return "under"
    return "over" if is_over(bounds, limits) else "unsettled"


def threat_status(threat: Threat, limit: float, lower_bound: float | None) -> Status:
    """A threat's limit is on its excess over its baseline. Without a corrected `lower_bound` it can't be over."""
    ceiling = threat.baseline + limit
    if lower_bound is not None and lower_bound > ceiling:
        return "over"
    return "under" if threat.result.high <= ceiling else "unsettled"


# "Under" needs both the stored status and the figures beside it. An attack is "over" if either of them says so.


def attack_is_under(attack: AttackResult, limits: RocLimits) -> bool:
    return attack.status == "under" and is_under(attack.judged, limits)


def attack_is_over(attack: AttackResult, limits: RocLimits) -> bool:
    if attack.status == "not-judged":
        return False
    return attack.status == "over" or (attack.corrected is not None and is_over(attack.corrected, limits))


def threat_is_under(threat: Threat, limit: float) -> bool:
    return threat.status == "under" and threat.result.high <= threat.baseline + limit


def estimate_is_over(threat: Threat) -> bool:
    """By its estimate, whatever its interval."""
    return threat.limit is not None and threat.result.value > threat.baseline + threat.limit
