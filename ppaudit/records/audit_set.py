"""The records that get audited, and how reference models split them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ppaudit.records.overlap import find_overlap, text_key, without_repeats
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Bools, Ints
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import InputError

MIN_RECORDS = 8  # a side; four folds need two each


def _no_rows() -> Ints:
    return np.zeros(0, dtype=int)


@dataclass(frozen=True)
class Counts:
    members_given: int = 0
    non_members_given: int = 0
    audited_a_side: int = 0
    repeats: int = 0
    overlap_exact: int = 0
    overlap_near: int = 0
    people_in_both: int = 0
    not_swappable: int = 0


@dataclass(frozen=True, repr=False)
class AuditSet:
    """Members and real non-members, mixed in an order that follows from their texts alone."""

    records: list[Record] = field(default_factory=list)
    is_member: Bools = field(default_factory=lambda: np.zeros(0, dtype=bool))
    clusters: Ints = field(default_factory=_no_rows)  # shared by twins and by a person's records
    in_file_order: Ints = field(default_factory=_no_rows)  # the rows of the members as filed, and then of the others
    background: list[Record] = field(default_factory=list)  # training records that every reference sees
    counts: Counts = Counts()
    is_sampled_down: bool = False  # the files would have filled more

    @classmethod
    def mixed(
        cls, members: Sequence[Record], others: Sequence[Record], clusters: Ints | None = None, **more: Any
    ) -> Self:
        """`clusters` are of the members and then the others. By default they are the records' people."""
        filed = [*members, *others]
        clusters = clusters_of(filed) if clusters is None else clusters
        order = _order_by_text(filed)
        return cls([filed[row] for row in order], order < len(members), clusters[order], np.argsort(order), **more)

    @property
    def size(self) -> int:
        """Of each side."""
        return self.counts.audited_a_side

    @property
    def member_rows(self) -> Ints:
        return self.in_file_order[: self.is_member.sum()]

    @property
    def other_rows(self) -> Ints:
        return self.in_file_order[self.is_member.sum() :]

    @property
    def has_outsiders(self) -> bool:
        """Whether there are records that training had nothing of."""
        return bool(self.records)

    def records_at(self, rows: Ints) -> list[Record]:
        return [self.records[row] for row in rows]

    def reference_half(self, index: int, seed: int) -> Bools:
        """Half of the clusters. References 2i and 2i+1 get complementary halves."""
        sizes = np.bincount(self.clusters)
        order = np.random.default_rng([seed, index // 2]).permutation(len(sizes))
        first_half = np.zeros(len(sizes), dtype=bool)
        first_half[order] = np.cumsum(sizes[order]) - sizes[order] / 2 < len(self.records) / 2
        half: Bools = first_half[self.clusters] ^ bool(index % 2)
        return half

    def trained_on(self, index: int, seed: int) -> Bools:
        """The records that reference `index` trains on."""
        return self.reference_half(index, seed)

    @property
    def records_per_reference(self) -> int:
        return len(self.records) // 2

    def references_needed(self, asked_for: int) -> int:
        return asked_for


class SwappedSet(AuditSet):
    """Members, each with an altered copy in place of a non-member. The i-th of `other_rows` copies the i-th member.

    Swapped text looks unnatural to any model, so references serve as a control, and can't calibrate an attack.
    """

    @property
    def has_outsiders(self) -> bool:
        return False

    def trained_on(self, index: int, seed: int) -> Bools:
        return self.reference_half(index, seed) & self.is_member

    @property
    def records_per_reference(self) -> int:
        return len(self.records) // 4

    def references_needed(self, asked_for: int) -> int:
        return 2


def _order_by_text(records: Sequence[Record]) -> Ints:
    """An attack sees this order, so it mustn't depend on which file a record came from."""
    return np.argsort([content_key(record.whole_text) for record in records], kind="stable")


def draw_audit_set(members: Sequence[Record], non_members: Sequence[Record], *, limit: int, seed: int) -> AuditSet:
    """Equally many of each and at most `limit`, without repeats and without non-members that copy a member."""
    exact, near = find_overlap(non_members, members)
    overlaps = exact | near
    outside = [record for record, shared in zip(non_members, overlaps, strict=True) if not shared]
    distinct_members = without_repeats(members)
    distinct_outside = without_repeats(outside)
    available = min(len(distinct_members), len(distinct_outside))
    size = min(available, limit)
    if size < MIN_RECORDS:
        shared = f" ({overlaps.sum():,} non-members overlap with the members)" if overlaps.any() else ""
        left = f"{len(distinct_members):,} distinct members and {len(distinct_outside):,} distinct non-members"
        raise InputError(f"Only {left} are left{shared}. An audit needs {MIN_RECORDS} of each, and a pass about 500.")
    drawn_members = sample_by_person(distinct_members, size, seed)
    drawn_outside = sample_by_person(distinct_outside, size, seed + 1)
    in_both = ({record.group for record in members} & {record.group for record in non_members}) - {None}
    counts = Counts(
        members_given=len(members),
        non_members_given=len(non_members),
        audited_a_side=size,
        repeats=len(members) - len(distinct_members) + len(outside) - len(distinct_outside),
        overlap_exact=int(exact.sum()),
        overlap_near=int(near.sum()),
        people_in_both=len(in_both),
    )
    background = background_of(members, drawn_members + drawn_outside)
    return AuditSet.mixed(
        drawn_members, drawn_outside, background=background, counts=counts, is_sampled_down=size < available
    )


def strangers(records: Sequence[Record], members: Sequence[Record]) -> list[Record]:
    """The records that are neither a member's person's, nor copies of a member."""
    people = {member.group for member in members} - {None}
    others = [record for record in records if record.group not in people]
    if not others:
        return []
    copied = np.logical_or(*find_overlap(others, members))
    return [record for record, is_copy in zip(others, copied, strict=True) if not is_copy]


def background_of(members: Sequence[Record], audited: Sequence[Record]) -> list[Record]:
    """The other members, less copies of audited texts and audited people's records, which would spoil out-models."""
    texts = set(map(text_key, audited))
    people = {record.group for record in audited} - {None}
    return [record for record in members if record.group not in people and text_key(record) not in texts]


def clusters_of(records: Sequence[Record]) -> Ints:
    numbers: dict[str | int, int] = {}
    keys = (index if record.group is None else record.group for index, record in enumerate(records))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def sample_by_person(records: Sequence[Record], size: int, seed: int) -> list[Record]:
    """A seeded sample of whole people (the last may be cut), in the order of the file."""
    if size >= len(records):
        return list(records)
    people = clusters_of(records)
    turns = np.argsort(np.random.default_rng(seed).permutation(people.max() + 1))  # when each person is drawn
    drawn = np.argsort(turns[people], kind="stable")
    return [records[index] for index in sorted(drawn[:size])]
