"""Whom the attack is tried on, and the records that the attacker may learn from."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ppaudit.api.subject import Subject
from ppaudit.attacks.identifiers.finding import identifiers_of
from ppaudit.attacks.identifiers.spelling import key_in_any_order, words_of
from ppaudit.records.audit_set import sample_by_person, strangers
from ppaudit.records.record import Identifier, Record
from ppaudit.records.table import column_key

_MOST_SIMILAR = 300  # records
_SHARE_TO_LEARN_FROM = 1 / 3  # of the non-members, where there is no population
_FEWEST_SIMILAR = 30  # in a population
_LEAST_SHARE = 0.02  # of the members, that a kind of identifier must have to be worth a search


@dataclass(frozen=True, repr=False)
class Person:
    """Where the records name no people, each is one."""

    records: Sequence[Record]
    identifiers: dict[str, list[str]]  # by kind


@dataclass(frozen=True, repr=False)
class People:
    members: list[Person]
    others: list[Person]  # non-members, whom the attacker learns nothing from
    similar: list[Person]  # the attacker's own records, one each
    trained: int  # people, of whom the members here may be a sample

    @staticmethod
    def of(subject: Subject) -> "People":
        audited = subject.audited
        seed = subject.options.seed
        members = audited.records_at(audited.member_rows)
        others = [record for record in audited.records_at(audited.other_rows) if record.group not in subject.people]
        population = sample_by_person(subject.data.population, 2 * _MOST_SIMILAR, seed)
        similar = strangers(population, [*subject.members, *others])[:_MOST_SIMILAR]
        if len(similar) < _FEWEST_SIMILAR:
            similar = sample_by_person(others, min(int(_SHARE_TO_LEARN_FROM * len(others)), _MOST_SIMILAR), seed)
            apart = {record.group or id(record) for record in similar}
            others = [record for record in others if (record.group or id(record)) not in apart]
        found = iter(identifiers_of([*members, *others, *similar], subject.data.tagger))
        sets = [[(record, next(found)) for record in records] for records in (members, others, similar)]
        alone = [Person([record], _by_kind(own)) for record, own in sets[2]]
        known = {key_in_any_order(value) for _, own in sets[2] for _, value in own}
        return People(_by_person(sets[0], known), _by_person(sets[1], known), alone, trained_on(subject))

    @property
    def kinds(self) -> list[str]:
        """Names first."""
        counts: dict[str, int] = defaultdict(int)
        for kind in (kind for person in self.members for kind in person.identifiers):
            counts[kind] += 1
        common = [kind for kind, count in counts.items() if count >= _LEAST_SHARE * len(self.members)]
        return sorted(common, key=lambda kind: (not is_a_name(kind), kind))

    @property
    def judged(self) -> list[Person]:
        return [*self.members, *self.others]


def trained_on(subject: Subject) -> int:
    return len({record.group or id(record) for record in subject.members})


def is_a_name(kind: str) -> bool:
    return "name" in column_key(kind) or column_key(kind) in ("patient", "person", "customer", "author")


def _by_person(found: Sequence[tuple[Record, Sequence[Identifier]]], known: Collection[str]) -> list[Person]:
    groups = defaultdict(list)
    for record, identifiers in found:
        groups[record.group or id(record)].append((record, identifiers))
    people = []
    for own in groups.values():
        identifiers = [identifier for _, each in own for identifier in each]
        people.append(Person([record for record, _ in own], _by_kind(identifiers, known)))
    return people


def _by_kind(identifiers: Sequence[Identifier], known: Collection[str] = ()) -> dict[str, list[str]]:
    """Whoever has a telling one is judged by that, or easy guesses would fit everyone and hide a leak.

    A first name alone is easy. So is what is `known` from other people's records, such as a doctor's name.
    """
    values = defaultdict(list)
    for kind, value in dict.fromkeys(identifiers):
        values[kind].append(value)
    for kind, own in values.items():
        unknown = [value for value in own if key_in_any_order(value) not in known] or own
        full_names = [value for value in unknown if is_a_name(kind) and len(words_of(value)) > 1]
        values[kind] = full_names or unknown
    return dict(values)
