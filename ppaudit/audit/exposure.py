"""From a scan's scores to people: how exposed each is, what the exposed share, and where one person stands."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.audit.marks import own_words
from ppaudit.records.audit_set import clusters_of
from ppaudit.records.overlap import text_key
from ppaudit.records.record import Record
from ppaudit.reports.explanation import Erasure, Standing, Trait
from ppaudit.runtime.arrays import Bools, Floats, Ints
from ppaudit.stats.by_person import by_person

_SURE = 0.01  # a p-value
_UNREMARKABLE = 0.05  # likewise
_EXPOSED_SHARE = 0.1


@dataclass(frozen=True, repr=False)
class Scored:
    """Records with one attack's scores."""

    records: Sequence[Record]
    is_member: Bools
    scores: Floats

    @cached_property
    def people(self) -> Ints:
        return clusters_of(self.records)

    @cached_property
    def pooled(self) -> Floats:
        return by_person(self.scores, self.people)

    @cached_property
    def is_trained_on(self) -> Bools:
        """For each person."""
        return np.bincount(self.people, self.is_member) > 0

    def rows_of(self, person: int) -> Ints:
        """The most exposed first."""
        rows = np.flatnonzero(self.people == person)
        return rows[np.argsort(-self.scores[rows], kind="stable")]

    def members_by_exposure(self) -> list[int]:
        order = np.argsort(-self.pooled, kind="stable")
        return [int(person) for person in order if self.is_trained_on[person]]

    def outsiders_below(self, person: int) -> float:
        return float((self.pooled[~self.is_trained_on] < self.pooled[person]).mean())

    def outsiders_records_below(self, row: int) -> float:
        return float((self.scores[~self.is_member] < self.scores[row]).mean())

    def erasure(self, person: int, *, is_member: bool, has_come_out: bool) -> Erasure:
        """No trace is claimed only where nearly every member would have shown more, and the files say they left."""
        is_another = np.arange(len(self.pooled)) != person
        members = self.pooled[self.is_trained_on & is_another]
        outsiders = self.pooled[~self.is_trained_on & is_another]
        own = self.pooled[person]
        as_high, as_low, members_as_low = map(_p_value, (outsiders >= own, outsiders <= own, members <= own))
        standing: Standing = "unsettled"
        if as_high <= _SURE or as_low <= _SURE / 2:
            standing = "traced"
        elif members_as_low <= _SURE and min(as_high, as_low) > _UNREMARKABLE and not (is_member or has_come_out):
            standing = "untraced"
        return Erasure(is_member, as_high, as_low, members_as_low, len(members), len(outsiders), standing)


def _p_value(as_extreme: Bools) -> float:
    return float((1 + as_extreme.sum()) / (1 + len(as_extreme)))


def traits(subject: Subject, scored: Scored) -> Iterator[Trait]:
    """Of the most exposed members' records, beside the other members'."""
    rows = np.flatnonzero(scored.is_member)
    records = [scored.records[row] for row in rows[np.argsort(-scored.scores[rows], kind="stable")]]
    count = max(round(_EXPOSED_SHARE * len(records)), 1)
    copies = Counter(map(text_key, subject.members))
    of_people = Counter(record.group for record in subject.members)
    figures = {
        "Words, in the median": [len(record.whole_text.split()) for record in records],
        "Words that nobody else has": [len(own) for own in own_words(subject, records)],
    }
    if subject.people:
        figures["Records of the same person"] = [of_people[record.group] for record in records]
    for name, values in figures.items():
        yield Trait(name, f"{np.median(values[:count]):g}", f"{np.median(values[count:]):g}")
    yield _share("Stands in the file more than once", [copies[text_key(each)] > 1 for each in records], count)

    names = subject.model.task.classes.names
    has_classes = subject.model.task.class_ids(subject.examples[:1]) is not None
    groupings: Mapping[str, Callable[[Record], str | None]] = {
        "Class": lambda record: names[record.label] if has_classes else None,
        "Subgroup": lambda record: record.slice,
        "Site": lambda record: record.site,
    }
    for title, group_of in groupings.items():
        groups = np.array([group_of(record) or "" for record in records])
        excess = {
            name: (groups[:count] == name).mean() - (groups[count:] == name).mean() for name in set(groups) - {""}
        }
        if excess:
            commonest = max(sorted(excess), key=excess.__getitem__)
            yield _share(f"{title} '{commonest}'", (groups == commonest).tolist(), count)


def _share(name: str, has_it: Sequence[bool], count: int) -> Trait:
    return Trait(name, f"{np.mean(has_it[:count]):.0%}", f"{np.mean(has_it[count:]):.0%}")
