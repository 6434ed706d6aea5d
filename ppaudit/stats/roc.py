"""ROC figures with intervals. Members are the positive class, and only the order of scores matters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ppaudit.formats.report import Interval
from ppaudit.runtime.arrays import Array, Bools, Floats, Ints
from ppaudit.stats.interval import TAIL, bounded, design_effect, variance_of_sum


def _share_below(values: Floats, among: Floats) -> Floats:
    ordered = np.sort(among)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(among))


@dataclass(frozen=True)
class Roc:
    scores: Floats
    is_member: Bools
    clusters: Ints  # records with one number are not independent

    def __post_init__(self) -> None:
        if np.isnan(self.scores).any():
            raise ValueError("NaN can't be ranked")
        if self.is_member.all() or not self.is_member.any():
            raise ValueError("a ROC curve needs members and non-members")

    def subset(self, keep: Array) -> "Roc":
        return Roc(self.scores[keep], self.is_member[keep], self.clusters[keep])

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        return self.scores[self.is_member], self.scores[~self.is_member]

    @cached_property
    def _area_and_influence(self) -> tuple[float, Floats]:
        """DeLong et al. 1988: the area, and each record's share of its error."""
        members, others = self._sides
        wins = _share_below(members, others)
        area = float(wins.mean())
        influence = np.empty(len(self.scores))
        influence[self.is_member] = (wins - area) / len(members)
        influence[~self.is_member] = (1 - _share_below(others, members) - area) / len(others)
        return area, influence

    @property
    def area(self) -> float:
        return self._area_and_influence[0]

    def _z(self, tail: float) -> float:
        """Student's quantile, since the variance is itself estimated from the clusters of the smaller side."""
        count = min(len(np.unique(self.clusters[side])) for side in (self.is_member, ~self.is_member))
        return float(special.stdtrit(max(count - 1, 1), 1 - tail))

    def auc(self, tail: float = TAIL) -> Interval:
        """DeLong's variance summed by cluster (Obuchowski 1997), on the logit scale."""
        area, influence = self._area_and_influence
        error = np.sqrt(variance_of_sum(influence, self.clusters))
        if not 0 < area < 1 or error == 0:
            # No spread was seen. This share of records could still behave otherwise and have gone unsampled.
            count = min(len(np.unique(self.clusters[side])) for side in (self.is_member, ~self.is_member))
            unseen = 1 - tail ** (1 / count)
            return bounded(area, area * (1 - unseen), area + (1 - area) * unseen)
        reach = self._z(tail) * error / (area * (1 - area))
        return bounded(area, special.expit(special.logit(area) - reach), special.expit(special.logit(area) + reach))

    def auc_over(self, other: "Roc", tail: float = TAIL) -> Interval:
        """This area minus that of other scores for the same records."""
        difference = self.area - other.area
        influence = self._area_and_influence[1] - other._area_and_influence[1]
        reach = self._z(tail) * np.sqrt(variance_of_sum(influence, self.clusters))
        return bounded(difference, difference - reach, difference + reach)

    @cached_property
    def corners(self) -> tuple[Ints, Ints]:
        """Non-members and members at or above each distinct score, from the top, starting with (0, 0)."""
        order = np.argsort(-self.scores, kind="stable")
        ranked = self.scores[order]
        members = self.is_member[order]
        last_of_tie = np.append(ranked[1:] != ranked[:-1], True)
        return np.append(0, np.cumsum(~members)[last_of_tie]), np.append(0, np.cumsum(members)[last_of_tie])

    def tpr_at(self, fprs: Floats) -> Floats:
        """The curve. Across a tie it is straight, which an attacker reaches by flagging tied records at random."""
        false, true = self.corners
        allowed = np.round(fprs * false[-1], 9)
        before = np.searchsorted(false, allowed, "right") - 1
        after = np.minimum(before + 1, len(false) - 1)
        along = (allowed - false[before]) / np.maximum(false[after] - false[before], 1)
        rates: Floats = (true[before] + along * (true[after] - true[before])) / true[-1]
        return rates

    def tpr(self, fpr: float, tail: float = TAIL) -> Interval | None:
        """The TPR at an FPR, or None where there are too few non-members to see that FPR.

        The true threshold has a binomial number of non-members above it, and given the threshold the TPR has
        Jeffreys' beta distribution. The interval is that of the mixture, so it covers both errors.
        """
        members, others = self._sides
        if len(others) * fpr < 1 - 1e-9:
            return None
        member_count = len(members) / self._design_effect(self.is_member, fpr)
        other_count = max(round(len(others) / self._design_effect(~self.is_member, fpr)), 1)
        spread = 8 * np.sqrt(other_count * fpr) + 8
        above = np.arange(max(0, int(other_count * fpr - spread)), min(other_count, other_count * fpr + spread) + 1)
        weights = np.diff(special.bdtr(np.floor(above), other_count, fpr), prepend=0)
        # The threshold lies anywhere in the gap between two non-members.
        upper = self.tpr_at(np.minimum(above / other_count, 1))
        lower = np.where(above > 0, self.tpr_at(np.clip((above - 1) / other_count, 0, 1)), 0)
        found = member_count * (lower[:, None] + (upper - lower)[:, None] * np.linspace(0, 1, 9))

        def quantile(level: float) -> float:
            def excess(rate: float) -> float:
                below = special.betainc(found + 0.5, member_count - found + 0.5, rate).mean(axis=1)
                return float(below @ weights / weights.sum() - level)

            return float(optimize.brentq(excess, 0, 1, xtol=1e-7))

        return bounded(self.tpr_at(np.array([fpr]))[0], quantile(tail), quantile(1 - tail))

    def _design_effect(self, side: Bools, fpr: float) -> float:
        """The larger of two estimates, since the few records above the threshold itself give a noisy one."""
        thresholds = np.quantile(self._sides[1], [1 - fpr, 1 - min(5 * fpr, 0.5)], method="lower")
        return max(design_effect(self.scores[side] >= threshold, self.clusters[side]) for threshold in thresholds)
