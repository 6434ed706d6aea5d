"""How many more records would settle an audit that is too close to call."""

import math
from collections.abc import Iterator, Sequence

from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import AttackResult


def why_unsettled(results: Sequence[AttackResult], limits: RocLimits) -> Iterator[str]:
    """A sentence for each attack that is unsettled, although its printed interval lies over a limit."""
    for result in results:
        low = result.judged.auc.low
        rate = result.judged.tpr
        bounds = result.corrected
        if result.status == "unsettled" and bounds and rate and (low > limits.auc or rate.low > limits.tpr):
            yield (
                f"The printed interval of {result.name} lies over a limit, but among so many attacks one may do so by"
                f" chance. Allowing for that, it is only shown to reach AUC {bounds.auc:.3f} and {bounds.tpr or 0:.1%}."
            )


def records_needed(results: Sequence[AttackResult], limits: RocLimits, size: int) -> tuple[int, str]:
    """Intervals narrow with the root of the count. One estimate over a limit settles a fail; a pass takes them all."""
    to_fail = []
    to_pass = [1.0]
    for result in results:
        lows = (result.corrected.auc, result.corrected.tpr) if result.corrected else (None, None)
        estimates = (result.judged.auc, result.judged.tpr)
        for found, low, limit in zip(estimates, lows, (limits.auc, limits.tpr), strict=True):
            if found and found.value > limit:
                to_fail.append(_growth(found.value, found.low if low is None else low, limit))
            elif found:
                to_pass.append(_growth(found.value, found.high, limit))
    needed = 1.1 * size * max(min(to_fail) if to_fail else max(to_pass), 1)
    step = 10 ** max(int(math.log10(needed)) - 1, 0)
    return math.ceil(needed / step) * step, "a fail" if to_fail else "a pass"


def _growth(value: float, bound: float, limit: float) -> float:
    """Of the count, for a bound to reach the limit. Roots undo the squeeze on a small rate's lower bound."""
    value, bound, limit = (math.sqrt(max(figure, 0)) for figure in (value, bound, limit))
    return ((bound - value) / max(abs(limit - value), 1e-6)) ** 2
