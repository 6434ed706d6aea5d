"""A brief search for a recipe whose fit matches the target's.

Two aggregates pin it down. The weights' drift from the base follows about rate^0.8 * steps^0.5 and hardly varies
between runs, so it gives the rate for any number of epochs. At that drift the members' mean margin rises with the
epochs, which a secant then finds.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ppaudit.api.provider import Provider
from ppaudit.references.job import DRIFT, Reference
from ppaudit.references.match import CLOSE_ENOUGH, Match, match
from ppaudit.references.runner import Runner
from ppaudit.runtime.arrays import Floats

ROUNDS = 3  # both are fixed, so that the result doesn't depend on the number of workers
TRIALS_A_ROUND = 2
FIRST_EPOCHS = (3.0, 6.0)
_RATE_POWER = 0.8
_STEPS_POWER = 0.5
_DRIFT_CLOSE_ENOUGH = 0.05  # what a model leaks grows with its drift, and `members` sets that beside the references'
_MOST_EPOCHS = 100.0
_FARTHEST_STEP = np.log(3)


@dataclass(frozen=True)
class Trial:
    provider: Provider
    drift: float
    fit: float  # by how much its members' margins exceed the target's
    match: Match
    epochs: float
    rate: float


@dataclass(frozen=True, repr=False)
class Search:
    runner: Runner
    start: Provider
    unknown: Collection[str]
    margins: Floats  # the target's
    drift: float
    records: int

    def run(self, rounds: int = ROUNDS) -> list[Trial]:
        """The trials, best first."""
        trials: list[Trial] = []
        for _ in range(rounds):
            tried = [trial.provider for trial in trials]
            proposed = self._next(trials) if trials else self.first_guesses()
            fresh = [provider for at, provider in enumerate(proposed) if provider not in tried + proposed[:at]]
            results = self.runner.run([self.runner.job(provider, 0) for provider in fresh], "recipe trials")
            trials += [self._trial(provider, result) for provider, result in zip(fresh, results, strict=True) if result]
            trials.sort(key=lambda trial: trial.match.distance + self._drift_error(trial) / 2)
            if not trials or None in results or self._good(trials[0]):
                break
        return trials

    def _trial(self, provider: Provider, result: Reference) -> Trial:
        is_member = self.runner.audited.is_member
        recipe = provider.private_recipe()
        moved = float(result.observation[DRIFT])
        fit = self._fit(result)
        found = match(self.margins, is_member, [result])
        return Trial(provider, moved, fit, found, float(recipe["epochs"]), float(recipe["learning_rate"]))

    def _fit(self, result: Reference) -> float:
        """On the same records, since records differ far more than recipes do."""
        is_member = self.runner.audited.is_member
        margins = result.observation.outputs.margin
        shared = result.trained_on & is_member
        if not shared.any():
            return float(margins[result.trained_on].mean() - self.margins[is_member].mean())
        return float((margins - self.margins)[shared].mean())

    @property
    def _given_epochs(self) -> float:
        return float(self.start.private_recipe()["epochs"])

    def _drift_error(self, trial: Trial) -> float:
        return abs(np.log(trial.drift / self.drift)) if self.drift and trial.drift else 0.0

    def _good(self, trial: Trial) -> bool:
        noise = 1 / np.sqrt(self.runner.audited.is_member.sum())
        return bool(trial.match.distance < CLOSE_ENOUGH + noise and self._drift_error(trial) < _DRIFT_CLOSE_ENOUGH)

    def first_guesses(self) -> list[Provider]:
        """Adam moves each weight by about the rate a step, in a random walk."""
        if "epochs" not in self.unknown:
            return [self._with(self._given_epochs, self._walk_rate(self._given_epochs) * factor) for factor in (1, 2)]
        return [self._with(epochs, self._walk_rate(epochs)) for epochs in FIRST_EPOCHS]

    def _walk_rate(self, epochs: float) -> float:
        return self.drift / np.sqrt(self.start.replace(epochs=epochs).steps(self.records)) if self.drift else 1e-3

    def _next(self, trials: Sequence[Trial]) -> list[Provider]:
        if "epochs" not in self.unknown:
            rate = _secant([(trial.rate, trial.fit) for trial in trials])
            return [self._with(self._given_epochs, value) for value in (rate, self._rate(trials, self._given_epochs))]
        # A trial that drifted too far fits as if it had trained that much longer.
        free = "learning_rate" in self.unknown and self.drift > 0
        points = [(t.epochs * (t.drift / self.drift if free else 1), t.fit) for t in trials]
        epochs = _secant(points)
        fits = [fit for _, fit in points]
        beyond = 0.0
        if max(fits) < 0:
            beyond = 1.3
        elif min(fits) > 0:
            beyond = 1 / 1.3
        choices = (epochs, epochs * beyond) if beyond else (epochs / 1.08, epochs * 1.08)
        return [self._with(choice, self._rate(trials, choice)) for choice in np.clip(choices, 0.5, _MOST_EPOCHS)]

    def _rate(self, trials: Sequence[Trial], epochs: float) -> float:
        nearest = min(trials, key=lambda trial: abs(np.log(trial.epochs / epochs)) + self._drift_error(trial))
        if not self.drift or not nearest.drift:
            return nearest.rate
        needed = self.drift / nearest.drift * (nearest.epochs / epochs) ** _STEPS_POWER
        return float(nearest.rate * needed ** (1 / _RATE_POWER))

    def _with(self, epochs: float, rate: float) -> Provider:
        found = {"epochs": float(f"{epochs:.2g}"), "learning_rate": float(f"{min(rate, 0.1):.2g}")}
        return self.start.with_private_recipe(**{name: value for name, value in found.items() if name in self.unknown})


def _secant(points: Sequence[tuple[float, float]]) -> float:
    """Where the fit would be 0, on a line in log x through the closest points, from both sides if possible."""
    ranked = sorted(points, key=lambda point: abs(point[1]))
    x, fit = ranked[0]
    apart = [point for point in ranked[1:] if abs(np.log(point[0] / x)) > 0.1]
    other = next((point for point in apart if (point[1] > 0) != (fit > 0)), apart[0] if apart else None)
    slope = (other[1] - fit) / np.log(other[0] / x) if other else 0.0
    step = -fit / slope if slope > 0 else -np.sign(fit) * _FARTHEST_STEP / 2
    return float(x * np.exp(np.clip(step, -_FARTHEST_STEP, _FARTHEST_STEP)))
