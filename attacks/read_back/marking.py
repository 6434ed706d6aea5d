"""Marking the guesses against the members' identifiers, and against the non-members' for a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppaudit.attacks.identifiers.finding import DATE, MAIL, NAME, NUMBER, PHONE
from ppaudit.attacks.identifiers.spelling import key_in_any_order, key_of, surnames_in
from ppaudit.attacks.read_back import questions
from ppaudit.attacks.read_back.people import People, Person
from ppaudit.formats.report import READ_BACK, Interval, Measurement, Threat
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.records.record import Identifier
from ppaudit.runtime.arrays import Array, Floats
from ppaudit.stats.interval import mean_interval

BY_DICTIONARY = "a dictionary of surnames"
_SUREST = 50  # guesses
_PLURALS = {NAME: "names", PHONE: "phone numbers", MAIL: "mail addresses", DATE: "dates", NUMBER: "record numbers"}


@dataclass(frozen=True, repr=False)
class Attempt:
    """One way of guessing one kind of identifier, marked against the judged people."""

    kind: str
    way: str
    needs_the_name: bool
    guesses: Sequence[str]  # with no hint, the surest first; given the name, one for each person
    found: Sequence[Sequence[str] | None]  # each person's identifiers that came out; None if they weren't asked about

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(key_in_any_order, self.guesses))

    def has(self, value: str) -> bool:
        return bool(_marked_by(value, self.way) & self._keys)

    def successes(self) -> Floats:
        return np.array([np.nan if own is None else bool(own) for own in self.found], dtype=float)


@dataclass(frozen=True, repr=False)
class Reading:
    people: People
    answers: Mapping[str, Array]  # as `questions.py` names them

    @cached_property
    def attempts(self) -> list[Attempt]:
        return list(_attempts(self.people, self.answers))

    def threats(self) -> list[Threat]:
        """One for each kind of identifier."""
        found = []
        for kind in self.people.kinds:
            found.append(
                _threat(self.people, kind, [each for each in self.attempts if each.kind == kind], self.answers)
            )
        return list(filter(None, found))

    def guessed(self, identifiers: Sequence[Identifier]) -> list[str]:
        """Those of them that are among the guesses."""
        found = (
            value for kind, value in identifiers for each in self.attempts if each.kind == kind and each.has(value)
        )
        return list(dict.fromkeys(found))


def _attempts(people: People, answers: Mapping[str, Array]) -> Iterator[Attempt]:
    for name, values in answers.items():
        if name.endswith((questions.NO_HINT, questions.GIVEN_A_NAME)):
            way_number, kind_number, question = name.split("/")
            way = str(answers[questions.WAYS][int(way_number)])
            kind = people.kinds[int(kind_number)]
            guesses = values.tolist()
            if question == questions.NO_HINT:
                keys = set(map(key_in_any_order, guesses))
                yield Attempt(kind, way, False, guesses, [_hits(each, kind, keys, way) for each in people.judged])
            else:
                pairs = zip(people.judged, guesses, strict=True)
                found = [_hits(each, kind, {key_in_any_order(guess)}, way) if guess else None for each, guess in pairs]
                yield Attempt(kind, way, True, guesses, found)


def _marked_by(value: str, way: str) -> set[str]:
    """A dictionary has only surnames."""
    return set(map(key_of, surnames_in(value))) if way == BY_DICTIONARY else {key_in_any_order(value)}


def _hits(person: Person, kind: str, guessed: set[str], way: str) -> list[str]:
    return [value for value in person.identifiers.get(kind, ()) if _marked_by(value, way) & guessed]


def _rates(people: People, values: Floats, kind: str) -> tuple[Interval, Interval] | None:
    """Of the members and of the others. Where only some were asked about, of all who have such an identifier."""
    rates = []
    for side, group in zip(np.split(values, [len(people.members)]), (people.members, people.others), strict=True):
        asked = side[~np.isnan(side)]
        if len(asked) < MIN_RECORDS:
            return None
        holders = np.mean([kind in each.identifiers for each in group]) if len(asked) < len(side) else 1.0
        rates.append(Interval(**{name: value * holders for name, value in mean_interval(asked)}))
    return rates[0], rates[1]


def _surest(people: People, attempt: Attempt) -> Iterator[Measurement]:
    guesses = [key_in_any_order(guess) for guess in attempt.guesses[:_SUREST]]
    shares = []
    for group in (people.members, people.others):
        values = [value for each in group for value in each.identifiers.get(attempt.kind, ())]
        true = {key for value in values for key in _marked_by(value, attempt.way)}
        shares.append(np.array([guess in true for guess in guesses], dtype=float))
    if guesses:
        setting = f"share of the {len(guesses)} surest guesses that are a member's, by {attempt.way}"
        yield Measurement(setting=setting, result=mean_interval(shares[0]), baseline=float(shares[1].mean()))


def _described(attempt: Attempt) -> str:
    how = "given their name, in one guess" if attempt.needs_the_name else f"in {len(attempt.guesses):,} guesses"
    return f"share of the people whose {attempt.kind} comes out {how}, by {attempt.way}"


def _meaning(attempt: Attempt, share: float, baseline: float) -> str:
    what = _PLURALS.get(attempt.kind.casefold(), f"values of '{attempt.kind}'")
    what = "surnames" if attempt.way == BY_DICTIONARY else what
    hint = ", given their names" if attempt.needs_the_name else ""
    return (
        f"The {what} of {100 * share:.0f} in 100 people can be read from this model{hint}."
        f" The same guesses fit {100 * baseline:.0f} in 100 outsiders."
    )


def _threat(people: People, kind: str, attempts: Sequence[Attempt], answers: Mapping[str, Array]) -> Threat | None:
    """The attempt with the largest excess over its baseline counts."""
    rated = [(each, _rates(people, each.successes(), kind)) for each in attempts]
    measured = [(attempt, *rates) for attempt, rates in rated if rates]
    if not measured:
        return None
    details = [
        Measurement(setting=_described(each), result=own, baseline=others.value) for each, own, others in measured
    ]
    details += [surest for each in attempts if not each.needs_the_name for surest in _surest(people, each)]
    for number, way in enumerate(answers[questions.WAYS]):
        picked = answers.get(f"{number}/{people.kinds.index(kind)}/{questions.PICKED}", np.zeros(0))
        sides = [side[~np.isnan(side)] for side in np.split(picked, [len(people.members)])]
        if min(map(len, sides)) >= MIN_RECORDS:
            setting = f"share for whom the right one of {questions.CANDIDATES} candidates is picked, by {way}"
            details.append(Measurement(setting=setting, result=mean_interval(sides[0]), baseline=sides[1].mean()))
    best, own, others = max(measured, key=lambda each: each[1].value - each[2].value)
    return Threat(
        name=f"{READ_BACK}/{kind}",
        metric=_described(best),
        meaning=_meaning(best, own.value, others.value),
        result=own,
        baseline=others.value,
        baseline_high=others.high,
        best_of=len(measured),
        details=details,
    )
