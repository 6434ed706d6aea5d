"""What a file of records holds, as far as it bears on an audit or on `protect`. It quotes no record, and no class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import median_high

from ppaudit.attacks.identifiers.finding import identifiers_of
from ppaudit.formats.report import USUAL_RECORDS
from ppaudit.records.audit_set import strangers
from ppaudit.records.overlap import text_key, without_repeats
from ppaudit.records.record import Record
from ppaudit.records.table import as_text

_BETWEEN_LABELS = re.compile(r"\s*[;|]\s*")
_FEW_PEOPLE = 30  # of a class; at the default limits the noise drowns so few
_MOST_SEARCHED = 2000  # records, for identifiers


def overview(members: Sequence[Record], non_members: Sequence[Record] | None, person_column: str | None) -> list[str]:
    return [
        _people(members, person_column),
        *_classes(members, "people" if person_column else "records"),
        _identifiers(members),
        *_repeats(members),
        _holdout(members, non_members),
    ]


def _people(members: Sequence[Record], column: str | None) -> str:
    if column is None:
        return f"There are {len(members):,} records, and no column says whose they are."
    counts = Counter(record.group for record in members).values()
    each = f"Half of them have {median_high(counts):,} or fewer, and the most is {max(counts):,}."
    return f"There are {len(members):,} records of {len(counts):,} people, as '{column}' names them. {each}"


def class_holders(members: Sequence[Record]) -> dict[str, int]:
    """How many people, or distinct records, have each class. Empty where the labels aren't one class a record."""
    holders = defaultdict[str, set[str]](set)
    for record in members:
        if record.label is None or isinstance(record.label, list | dict):
            return {}
        holders[as_text(getattr(record.label, "name", record.label)).strip()].add(record.group or text_key(record))
    holders.pop("", None)
    if _are_lists(holders) or not 1 < len(holders) <= len(members) / 3:
        return {}
    return {name: len(held) for name, held in holders.items()}


def _are_lists(cells: Collection[str]) -> bool:
    """A class's own name may hold a semicolon. Labels that are listed so come again in other cells."""
    parts = Counter(part for cell in cells for part in set(_BETWEEN_LABELS.split(cell)))
    return any(cell.startswith("[") for cell in cells) or any(count > 1 for count in parts.values())


def _classes(members: Sequence[Record], unit: str) -> Iterator[str]:
    sizes = class_holders(members).values()
    if not sizes:
        return
    rare = sum(size < _FEW_PEOPLE for size in sizes)
    yield f"The {len(sizes):,} classes have from {min(sizes):,} to {max(sizes):,} {unit}."
    if rare:
        yield f"Classes with under {_FEW_PEOPLE}: {rare:,}. `protect` learns those mostly from their descriptions."


def _identifiers(members: Sequence[Record]) -> str:
    searched = members[:: -(-len(members) // _MOST_SEARCHED)]
    kinds = Counter(kind for found in identifiers_of(searched, None) for kind in {each.kind for each in found})
    if not kinds:
        return "No names, phone numbers, mail addresses, dates or record numbers were found. Some may be missed."
    shares = ", ".join(f"{kind} in {max(count / len(searched), 0.01):.0%}" for kind, count in kinds.most_common())
    return f"The records hold identifiers: {shares}. `ppaudit scrub` replaces them."


def _repeats(members: Sequence[Record]) -> Iterator[str]:
    repeats = len(members) - len(without_repeats(members))
    if repeats:
        yield f"Records that repeat another's text: {repeats:,}. A model learns such texts by heart sooner."


def _holdout(members: Sequence[Record], non_members: Sequence[Record] | None) -> str:
    if non_members is None:
        return "There are no non-members, so only a proof can pass. `ppaudit split` holds some out before training."
    usable = len(without_repeats(strangers(non_members, members)))
    stated = f"{usable:,} of the {len(non_members):,} non-members are distinct texts of other people."
    in_both = ({record.group for record in members} & {record.group for record in non_members}) - {None}
    if in_both:
        return f"{stated} People on both sides: {len(in_both):,}. That blocks a pass; use `ppaudit split`."
    if min(usable, len(without_repeats(members))) < USUAL_RECORDS:
        return f"{stated} A pass by attacks mostly takes {USUAL_RECORDS} a side; a fail or a proof takes fewer."
    return f"{stated} That is mostly enough to settle a pass."
