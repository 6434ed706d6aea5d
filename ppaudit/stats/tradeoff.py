"""The best ROC curve that any attack can have against Gaussian noise (Dong et al. 2022).

`dp_accounting` composes the steps' privacy losses on a grid, in a way that can only overstate the risk (Doroshenko et
al. 2022). That gives δ for every ε. Each such pair bounds every attack by the line TPR ≤ e^ε · FPR + δ, and the curve
is the lowest of those lines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from ppaudit.formats.policy import POLICY_FPR, Limits, RocLimits
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError

Mechanism = tuple[float, float, int]  # noise multiplier, Poisson sampling rate, steps
_GRID = (2048, 2**15)  # the fewest and the most points, from 0 to the largest likely loss
_LINES = 2048
_EPSILONS = (-12.0, 600.0)  # below, the lines differ by less than rounding; above, e^ε is no number
_HOPELESS_LOSS = 1e4
_LEAST_MU = 0.002
MOST_MU = 5.0
_SLACK = 0.998  # of μ, so that no rounding takes a curve over the limit that it was made for


@dataclass(frozen=True, repr=False)
class Tradeoff:
    """The corners of a concave curve from (0, 0) to (1, 1)."""

    fpr: Floats
    tpr: Floats

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr))

    def at(self, fpr: float = POLICY_FPR) -> float:
        return float(np.interp(fpr, self.fpr, self.tpr))

    @property
    def mu(self) -> float:
        """Of the lowest Gaussian curve that lies above this one, but for rates under one in a million."""
        middle = (self.fpr > 1e-6) & (self.tpr < 1 - 1e-6)
        gaps = special.ndtri(self.tpr[middle]) - special.ndtri(self.fpr[middle])
        return float(gaps.max()) if middle.any() else math.inf

    def within(self, limits: RocLimits) -> bool:
        return self.auc <= limits.auc and self.at() <= limits.tpr

    def for_groups(self, size: int) -> "Tradeoff":
        """Of so many records at once. Each one more turns the last one's hits into false alarms."""
        tpr = self.tpr
        for _ in range(min(size, 1000) - 1):
            tpr = np.interp(tpr, self.fpr, self.tpr)
        return Tradeoff(self.fpr, tpr) if size <= 1000 else NO_GUARANTEE

    def epsilon(self, delta: float) -> float:
        """The least with TPR ≤ e^ε FPR + δ everywhere, and the same with the two sides exchanged."""
        exact = self.tpr < 1 - 1e-10  # beyond that, the misses are rounding errors
        sides = ((self.tpr, self.fpr), (1 - self.fpr[exact], 1 - self.tpr[exact]))
        ratios = [((hits - delta) / false.clip(min=1e-300)).max(initial=1) for hits, false in sides]
        return math.log(max(ratios))


NO_GUARANTEE = Tradeoff(np.array([0.0, 1.0]), np.array([1.0, 1.0]))


def gaussian_limits(mu: float) -> RocLimits:
    """The most that μ-Gaussian DP allows."""
    tpr = special.ndtr(special.ndtri(POLICY_FPR) + mu)
    return RocLimits(auc=float(special.ndtr(mu / math.sqrt(2))), tpr=float(tpr))


def proving_mu(policy: Limits) -> float:
    """The largest μ whose curve is within all of a policy's limits on membership."""
    limits = [each for each in (policy, policy.person, policy.subgroup) if each]
    by_auc = (math.sqrt(2) * special.ndtri(each.auc) for each in limits)
    by_tpr = (special.ndtri(each.tpr) - special.ndtri(POLICY_FPR) for each in limits)
    mu = _SLACK * float(min(*by_auc, *by_tpr, MOST_MU))
    if mu < _LEAST_MU:
        raise InputError("The limits leave no room to learn anything: guessing has AUC 0.5 and TPR 0.01. Raise them.")
    return mu


def tradeoff(mechanisms: Sequence[Mechanism]) -> Tradeoff:
    """Of all these mechanisms together, for telling the training with a record from that without it."""
    from dp_accounting.pld import pld_pmf

    mechanisms = mechanisms or [(1e6, 1.0, 1)]  # next to nothing
    if not all(noise for noise, _, _ in mechanisms):
        return NO_GUARANTEE
    reach = _largest_likely_loss(mechanisms)
    if reach > _HOPELESS_LOSS:
        return NO_GUARANTEE
    # One step's losses are about 1/√steps of the whole's, and the grid must be fine enough for them.
    points = np.clip(200 * math.sqrt(max(steps for _, _, steps in mechanisms)), *_GRID)
    losses = reduce(pld_pmf.compose_pmfs, [_privacy_losses(each, reach / points) for each in mechanisms])
    epsilons = np.linspace(max(-reach, _EPSILONS[0]), min(reach, _EPSILONS[1]), _LINES)
    return _lowest_of_lines(np.exp(epsilons), losses.get_delta_for_epsilon(epsilons))


def _largest_likely_loss(mechanisms: Sequence[Mechanism]) -> float:
    """A quick, loose bound by Rényi DP, which only sets the grid."""
    from dp_accounting import dp_event, rdp

    accountant = rdp.RdpAccountant(orders=[2, 3, 5, 8, 16, 32, 64, 256])
    for noise, rate, steps in mechanisms:
        accountant.compose(dp_event.PoissonSampledDpEvent(rate, dp_event.GaussianDpEvent(noise)), steps)
    return max(float(accountant.get_epsilon(1e-15)), 0.01)


def _privacy_losses(mechanism: Mechanism, gap: float) -> Any:
    """The library's shortcut would add the mirrored curve, which no attack on one record can have."""
    from dp_accounting.pld import pld_pmf, privacy_loss_mechanism

    noise, rate, steps = mechanism
    step = privacy_loss_mechanism.GaussianPrivacyLoss(noise, sampling_prob=rate)
    bounds = step.connect_dots_bounds()
    lowest = math.floor(bounds.epsilon_lower / gap)
    highest = math.ceil(bounds.epsilon_upper / gap)
    deltas = step.get_delta_for_epsilon(np.arange(lowest, highest + 1) * gap)
    losses = pld_pmf.create_pmf_pessimistic_connect_dots_fixed_gap(gap, lowest, highest, deltas).to_dense_pmf()
    return losses.self_compose(steps) if steps > 1 else losses


def _lowest_of_lines(slopes: Floats, intercepts: Floats) -> Tradeoff:
    """The corners are where neighbouring lines cross. The steepest line is the lowest at FPR 0."""
    crossings = (-np.diff(intercepts) / np.diff(slopes)).clip(0, 1)
    heights = intercepts[:-1] + slopes[:-1] * crossings
    fpr = np.concatenate([[0], crossings[::-1], [1]])
    tpr = np.concatenate([intercepts[-1:], heights[::-1], [1]]).clip(0, 1)
    return Tradeoff(np.maximum.accumulate(fpr), np.maximum.accumulate(tpr))
