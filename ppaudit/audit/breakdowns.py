"""Risk within parts of the audit set."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from ppaudit.api.check import Adjustment, Results
from ppaudit.api.federation import Federation
from ppaudit.api.subject import Subject
from ppaudit.audit.adjustment import Curves
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import Breakdown, Status, Subgroup
from ppaudit.records.audit_set import AuditSet
from ppaudit.runtime.arrays import Bools, Ints
from ppaudit.stats.limits import figures, status
from ppaudit.stats.roc import Roc

# A side. Smaller groups give only noise, and naming them could point to a person.
SMALLEST_GROUP = 20
_MOST_GROUPS = 100
_MOST_NAMED = 12  # so many sites are more likely devices, named after their owners
_WEIGHT: dict[Status, int] = {"not-judged": 0, "under": 1, "unsettled": 2, "over": 3}

Groups = Mapping[str, Bools]


def grouped(names: Sequence[str | None]) -> dict[str, Bools]:
    distinct, numbers = np.unique([name or "" for name in names], return_inverse=True)
    common = np.argsort(-np.bincount(numbers), kind="stable")[: 10 * _MOST_GROUPS]
    return {str(distinct[number]) or "(blank)": numbers == number for number in sorted(common)}


def slices_of(audited: AuditSet) -> dict[str, Bools]:
    return {} if audited.records[0].slice is None else grouped([record.slice for record in audited.records])


def by_length(lengths: Ints) -> dict[str, Bools]:
    edges = np.unique(np.quantile(lengths, [0, 0.25, 0.5, 0.75], method="lower"))
    bands = np.searchsorted(edges, lengths, "right") - 1
    names = [f"{low} to {high - 1} tokens" for low, high in pairwise(edges)] + [f"{edges[-1]} tokens or more"]
    return {name: bands == band for band, name in enumerate(names)}


def _large_enough(curve: Roc, rows: Bools) -> bool:
    sides = (rows & curve.is_member, rows & ~curve.is_member)
    people = min(len(np.unique(curve.clusters[side])) for side in sides)
    return bool(min(side.sum() for side in sides) >= SMALLEST_GROUP and people >= SMALLEST_GROUP / 2)


def subgroup(name: str, attack: str, curve: Roc, judged: Status = "not-judged") -> Subgroup:
    sizes = {"members": curve.is_member.sum(), "non_members": (~curve.is_member).sum()}
    return Subgroup(**dict(figures(curve)), **sizes, name=name, attack=attack, status=judged)


def for_information(subject: Subject, results: Results, attack: str) -> list[Breakdown]:
    """By class, length and site. No limit applies to these."""
    evidence = results.evidence
    curve = results.raw[attack]
    kept = True if results.adjustment.kept is None else results.adjustment.kept
    classes = {}
    if evidence.classes is not None:
        classes = grouped([subject.model.task.classes.names[index] for index in evidence.classes])
    parts = []
    for by, groups in {"class": classes, "length": by_length(evidence.lengths), "site": _sites(subject)}.items():
        large = [(name, rows & kept) for name, rows in groups.items() if _large_enough(curve, rows & kept)]
        listed = [subgroup(name, attack, curve.subset(rows)) for name, rows in large[:_MOST_GROUPS]]
        if groups:
            parts.append(Breakdown(by=by, groups=listed, left_out=len(groups) - len(listed)))
    return parts


def _sites(subject: Subject) -> dict[str, Bools]:
    """Each site's members, with its own non-members where those have sites, else with all of them."""
    audited = subject.audited
    sites = [record.site for record in audited.records]
    # A folder may as well hold one file a patient, so its files' names count only if the user calls them sites.
    may_be_named = bool(subject.options.site_column)
    if subject.members[0].site is None:
        sites = _simulated_clients(subject)
        may_be_named = True
    if not any(sites):
        return {}
    groups = {name: rows for name, rows in grouped(sites).items() if (rows & audited.is_member).any()}
    if not (subject.options.show_text or (may_be_named and len(groups) <= _MOST_NAMED)):
        groups = {f"site {number}": rows for number, rows in enumerate(groups.values(), 1)}
    outsiders = ~audited.is_member
    return {name: rows if (rows & outsiders).any() else rows | outsiders for name, rows in groups.items()}


def _simulated_clients(subject: Subject) -> list[str | None]:
    """The client that a federation dealt each audited member to."""
    provider = subject.provider
    if not isinstance(provider, Federation) or provider.trains_by_site or subject.training is None:
        return []
    training = subject.training
    clients = provider.client_rows(training.examples, training.task, training.seed, subject.members)
    by_row = {subject.members[at].row: name for name, rows in clients.items() for at in rows}
    sides = zip(subject.audited.records, subject.audited.is_member, strict=True)
    return [by_row[record.row] if is_member else None for record, is_member in sides]


def by_slice(groups: Groups, raw: Curves, adjusted: Adjustment, limits: RocLimits | None, tail: float) -> Breakdown:
    """Each subgroup by the attack that is worst for it."""
    shown = []
    held = None if adjusted.kept is None else limits
    for name, rows in groups.items():
        rows = rows if adjusted.kept is None else rows & adjusted.kept
        if not _large_enough(next(iter(raw.values())), rows):
            continue
        curves = {attack: curve.subset(rows) for attack, curve in raw.items()}
        judged = {attack: status(curve, held, tail) if held else "not-judged" for attack, curve in curves.items()}
        worst = max(curves, key=lambda attack: (_WEIGHT[judged[attack]], curves[attack].area))
        shown.append(subgroup(name, worst, curves[worst], judged[worst]))
    return Breakdown(by="slice", groups=shown, left_out=len(groups) - len(shown))
