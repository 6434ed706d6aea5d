"""An attack's figures less whatever a control reaches without any membership to find."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppaudit.formats.report import Interval
from ppaudit.stats.interval import TAIL, bounded, difference


class Curve(Protocol):
    def auc(self, tail: float = TAIL) -> Interval: ...

    def tpr(self, fpr: float, tail: float = TAIL) -> Interval | None: ...


def _on_top_of(chance: float, measured: Interval, control: Interval) -> Interval:
    # A control that does worse than chance is noise, and mustn't add to the attack.
    floor = bounded(max(control.value, chance), max(control.low, chance), max(control.high, chance))
    excess = difference(measured, floor)
    return bounded(*np.clip(chance + np.array([excess.value, excess.low, excess.high]), 0, 1))


@dataclass(frozen=True)
class Excess:
    """Chance plus the excess, so that the usual limits apply."""

    attack: Curve
    control: Curve

    def auc(self, tail: float = TAIL) -> Interval:
        return _on_top_of(0.5, self.attack.auc(tail), self.control.auc(tail))

    def tpr(self, fpr: float, tail: float = TAIL) -> Interval | None:
        measured = self.attack.tpr(fpr, tail)
        control = self.control.tpr(fpr, tail)
        return _on_top_of(fpr, measured, control) if measured and control else None
