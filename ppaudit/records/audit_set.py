"""The records that get audited, and how reference models split them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppaudit.records.overlap import find_overlap, text_key, without_repeats
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Bools, Ints
from ppaudit.runtime.errors import InputError

MIN_RECORDS = 8  # a side; four folds need two each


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
    """Equally many members and non-members, members first."""

    records: list[Record] = field(default_factory=list)
    is_member: Bools = field(default_factory=lambda: np.zeros(0, dtype=bool))
    clusters: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))  # shared by twins and a person's records
    background: list[Record] = field(default_factory=list)  # training records that every reference sees
    counts: Counts = Counts()
    swapped: bool = False  # the non-members are altered copies of the members
    is_sampled_down: bool = False  # the files would have filled more

    @property
    def size(self) -> int:
        return self.counts.audited_a_side

    def reference_half(self, index: int, seed: int) -> Bools:
        """The records that reference `index` trains on. References 2i and 2i+1 get complementary halves."""
        sizes = np.bincount(self.clusters)
        order = np.random.default_rng([seed, index // 2]).permutation(len(sizes))
        first_half = np.zeros(len(sizes), dtype=bool)
        first_half[order] = np.cumsum(sizes[order]) - sizes[order] / 2 < len(self.records) / 2
        half: Bools = first_half[self.clusters] ^ bool(index % 2)
        return half


def draw_audit_set(members: Sequence[Record], non_members: Sequence[Record], *, limit: int, seed: int) -> AuditSet:
    exact, near = find_overlap(non_members, members)
    outside = [record for record, shared in zip(non_members, exact | near, strict=True) if not shared]
    distinct_members, distinct_outside = without_repeats(members), without_repeats(outside)
    size = min(len(distinct_members), len(distinct_outside), limit)
    if size < MIN_RECORDS:
        shared = f" ({(exact | near).sum():,} non-members overlap with the members)" if (exact | near).any() else ""
        left = f"{len(distinct_members):,} distinct members and {len(distinct_outside):,} distinct non-members"
        raise InputError(f"Only {left} are left{shared}. An audit needs {MIN_RECORDS} of each, and a pass about 500.")
    records = sample_by_person(distinct_members, size, seed) + sample_by_person(distinct_outside, size, seed + 1)
    repeats = len(members) - len(distinct_members) + len(outside) - len(distinct_outside)
    in_both = ({record.group for record in members} & {record.group for record in non_members}) - {None}
    counts = Counts(len(members), len(non_members), size, repeats, int(exact.sum()), int(near.sum()), len(in_both))
    background, fewer = background_of(members, records), size < min(len(distinct_members), len(distinct_outside))
    return AuditSet(records, np.arange(2 * size) < size, clusters_of(records), background, counts, False, fewer)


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
    texts, people = set(map(text_key, audited)), {record.group for record in audited} - {None}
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
