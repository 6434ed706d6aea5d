"""A confidential page on a finished scan: who is exposed, by which words, and which identifiers came out."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ppaudit.api.check import Measured
from ppaudit.api.subject import Subject
from ppaudit.api.threat import NotApplicable
from ppaudit.attacks.identifiers.finding import identifiers_of
from ppaudit.attacks.threats import read_back
from ppaudit.audit.exposure import Scored, traits
from ppaudit.audit.lab import ScanLab
from ppaudit.audit.marks import marked, stretches
from ppaudit.audit.preflight import preflight
from ppaudit.audit.provenance import input_digests
from ppaudit.audit.sample import with_sample
from ppaudit.formats.report import WITHHELD, Report
from ppaudit.formats.stored import read_report, report_file
from ppaudit.records.audit_set import AuditSet
from ppaudit.records.people import person_id
from ppaudit.records.record import Record
from ppaudit.release.own_files import CONFIDENTIAL, EXPLANATION, OF_A_PERSON, RECORDS, write_pages
from ppaudit.release.scan_history import as_scanned
from ppaudit.reports import explanation
from ppaudit.reports.explanation import Explanation, ShownPerson, ShownRecord
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError, explained
from ppaudit.runtime.files import file_digest, files_under, make_private_folder

_MOST_LISTED = 1000  # people
CameOut = Callable[[Sequence[Record]], list[str]]  # from a person's records to their identifiers that were guessed


def explain(path: Path, person: str | None = None) -> tuple[Path, list[str]]:
    """Returns the page, and for a `person` the answer in words that hold nothing of them."""
    folder = report_file(path).parent
    folder = folder.parent if folder.name == CONFIDENTIAL else folder
    report = read_report(path)
    if report.withheld:
        report = read_report(folder / CONFIDENTIAL)
    if not (report.strongest and report.data and report.data.non_members_given):
        raise InputError("The report has no attack against real non-members to explain. Scan with --non-members.")
    subject = _opened_again(report, folder)
    lab = ScanLab(subject, Measured(), Cache.at(subject.options.cache))
    scored = _scores(report, folder, subject)
    own = _records_of(person, subject) if person is not None else []
    came_out, sentences = _read_back(subject, lab)
    attack = report.strongest
    if own and not all(any(record is each for each in scored.records) for record in own):
        attack, scored = _scored_with(own, subject, lab)

    listed = scored.members_by_exposure()
    erasure = None
    if own:
        row = next(row for row, record in enumerate(scored.records) if record is own[0])
        listed = [int(scored.people[row])]
        is_member = any(record is member for record in own for member in subject.members)
        erasure = scored.erasure(listed[0], is_member=is_member, has_come_out=bool(came_out(own)))
    people, marks_mean = _shown(subject, scored, listed[:_MOST_LISTED], came_out)
    page = Explanation(
        model=report.name,
        verdict=report.verdict,
        attack=attack,
        unit="people" if subject.people else "records",
        marks_mean=marks_mean,
        people=people,
        left_out=len(listed) - len(people),
        traits=[] if own else list(traits(subject, scored)),
        read_back=sentences,
        erasure=erasure,
    )
    name = OF_A_PERSON if own else EXPLANATION
    make_private_folder(folder / CONFIDENTIAL)
    write_pages(folder / CONFIDENTIAL, {name: explanation.html(page)}, confidential=True)
    answer = explanation.answer_to_erasure(erasure, bool(people[0].came_out)) if erasure else []
    return folder / CONFIDENTIAL / name, answer


def _opened_again(report: Report, folder: Path) -> Subject:
    assert report.data is not None
    model, options, digests = as_scanned(report, folder)
    if any(digests.get(name) != digest for name, digest in input_digests(options).items()):
        raise InputError("A file of records changed since the scan. Scan again.")
    subject = preflight(model, options)
    files = files_under(subject.model.folder.root).items()
    weights = {name: path for name, path in files if path in subject.model.weight_files}
    if any(report.files.get(name) not in (file_digest(path), WITHHELD) for name, path in weights.items()):
        raise InputError("The model changed since the scan. Scan again.")
    return with_sample(subject, report.data.audited_a_side)


def _scores(report: Report, folder: Path, subject: Subject) -> Scored:
    paths = [path for path in (folder / CONFIDENTIAL / RECORDS, folder / RECORDS) if path.is_file()]
    by_row = {"member": subject.members, "non-member": subject.data.non_members}
    known = {(side, str(record.row)): record for side, records in by_row.items() for record in records}
    with explained(f"The scan's {RECORDS} is missing or was edited. Scan again.", IndexError, KeyError, ValueError):
        rows = list(csv.DictReader(paths[0].read_text().splitlines()))
        records = [known[row["split"], row["row"]] for row in rows]
        scores = np.array([float(row[str(report.strongest)]) for row in rows])
    return Scored(records, np.array([row["split"] == "member" for row in rows]), scores)


def _records_of(person: str, subject: Subject) -> list[Record]:
    data = subject.data
    if subject.people:
        found = [
            each for each in (*data.members, *data.non_members, *data.population) if each.group == person_id(person)
        ]
        if not found:
            remedy = (
                "If the model was trained again without them, add their records to the non-members, and scan again."
            )
            raise InputError(f"--person: no file of the scan has that id. {remedy}")
        return found
    side, _, row = person.strip().rpartition(":")
    records = {"": data.members, "member": data.members, "non-member": data.non_members}.get(side, ())
    found = [record for record in records if str(record.row) == row]
    if not found:
        raise InputError("--person: the records name no people. Give a member's row, as 17, or as non-member:17.")
    return found


def _scored_with(own: Sequence[Record], subject: Subject, lab: ScanLab) -> tuple[str, Scored]:
    """For records that the audit's sample lacks: the attacks that need no references, run again with them."""
    audited = subject.audited
    is_theirs = set(map(id, own))
    members, others = (
        [record for record in audited.records_at(rows) if id(record) not in is_theirs]
        for rows in (audited.member_rows, audited.other_rows)
    )
    mixed = AuditSet.mixed(members, [*others, *own])
    curves = lab.attack(members, [*others, *own])
    attack = max(curves, key=lambda name: curves[name].area)
    return attack, Scored(mixed.records, mixed.is_member, curves[attack].scores)


def _read_back(subject: Subject, lab: ScanLab) -> tuple[CameOut, list[str]]:
    try:
        reading = read_back.read(subject, lab)
    except NotApplicable as reason:
        return lambda records: [], [f"No identifiers were read back. {reason}"]

    def came_out(records: Sequence[Record]) -> list[str]:
        identifiers = [each for own in identifiers_of(records, subject.data.tagger) for each in own]
        return reading.guessed(identifiers)

    return came_out, [threat.meaning for threat in reading.threats()]


def _shown(subject: Subject, scored: Scored, listed: Sequence[int], came_out: CameOut) -> tuple[list[ShownPerson], str]:
    rows = [scored.rows_of(person) for person in listed]
    texts, marks_mean = marked(subject, [scored.records[row] for own in rows for row in own])
    remaining = iter(texts)
    files = (
        ("member", subject.members),
        ("non-member", subject.data.non_members),
        ("population", subject.data.population),
    )
    sides = {id(record): side for side, records in files for record in records}
    people = []
    for person, own in zip(listed, rows, strict=True):
        records = [scored.records[row] for row in own]
        values = came_out(records)
        shown = []
        for row, record in zip(own, records, strict=True):
            where = f"{sides[id(record)]} row {record.row}"
            shown.append(ShownRecord(where, scored.outsiders_records_below(row), stretches(*next(remaining), values)))
        name = records[0].group_as_written or str(records[0].row)
        people.append(ShownPerson(name, scored.outsiders_below(person), values, shown))
    return people, marks_mean
