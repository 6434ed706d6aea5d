"""Whether references imitate the target, judged by the margins of whole sets and never of single records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import wasserstein_distance

from ppaudit.references.job import Reference
from ppaudit.runtime.arrays import Bools, Floats

TOLERANCE = 0.2  # standard deviations of the target's margins
CLOSE_ENOUGH = 0.1  # the same, at which a search for the recipe stops
_RERUN_FACTOR = 3  # about two standard deviations of a new run, in mean deviations of four
_WIDEST = 1.0


@dataclass(frozen=True)
class Match:
    members: float
    non_members: float
    tolerance: float

    @property
    def distance(self) -> float:
        return max(self.members, self.non_members)

    @property
    def holds(self) -> bool:
        return self.distance <= self.tolerance


def like_for_like(reference: Reference, is_member: Bools) -> tuple[Floats, Floats]:
    """Its margins on the members that it trained on, and on the non-members that it didn't."""
    margins = reference.observation.outputs.margin
    inside = reference.trained_on
    sides = (inside & is_member, ~inside & ~is_member)
    return margins[sides[0] if sides[0].any() else inside], margins[sides[1] if sides[1].any() else ~inside]


def match(target: Floats, is_member: Bools, references: Sequence[Reference], *, searched: bool = False) -> Match:
    """Earth mover's distances. The tolerance allows for sampling, and for how much reruns differ from each other."""
    scale = max(float(target.std()), 1e-9)
    sides = list(zip(*(like_for_like(reference, is_member) for reference in references), strict=True))
    pairs = zip((target[is_member], target[~is_member]), map(np.concatenate, sides), strict=True)
    members, non_members = (float(wasserstein_distance(*pair)) / scale for pair in pairs)
    between_runs = np.mean([wasserstein_distance(run, np.concatenate(runs)) for runs in sides for run in runs]) / scale
    # With the wrong members, a search settles on too little training. So it gets no allowance for falling short.
    # On the true ones it gets about as good as the target on outsiders, so there it is held to its own aim.
    shortfall = (target[~is_member].mean() - np.concatenate(sides[1]).mean()) / scale if searched else 0.0
    noise = 1 / np.sqrt(is_member.sum())
    if shortfall > CLOSE_ENOUGH + noise:
        return Match(members, non_members, CLOSE_ENOUGH + noise)
    tolerance = TOLERANCE + noise + (0 if shortfall > 0 else _RERUN_FACTOR * float(between_runs))
    return Match(members, non_members, min(tolerance, _WIDEST))
