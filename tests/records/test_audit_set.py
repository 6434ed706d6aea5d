import numpy as np
from world import notes

from ppaudit.records.audit_set import draw_audit_set
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.records.record import Record

LONG = " ".join(f"word{number}" for number in range(60))


def records(count, seed, people=None):
    return [Record(row["text"], row=at + 1, group=people and people(at)) for at, row in enumerate(notes(count, seed))]


def test_overlap_and_repeats_are_counted_and_left_out():
    members = [*records(50, 0), Record(LONG)]
    others = [*records(30, 1), Record(members[0].text.upper() + "!"), Record(LONG + " more"), *records(2, 1)]
    audited = draw_audit_set(members + members[:3], others, limit=1000, seed=0)
    assert (audited.counts.overlap_exact, audited.counts.overlap_near, audited.counts.repeats) == (1, 1, 5)
    assert audited.is_member.sum() == (~audited.is_member).sum() == 30
    assert len({record.text for record in audited.records}) == 60
    assert not {record.text for record in audited.background} & {record.text for record in audited.records}


def test_people_stay_together_and_out_of_the_background():
    members, others = records(300, 0, lambda at: f"m{at // 7}"), records(100, 1, lambda at: f"o{at // 3}")
    audited = draw_audit_set(members, others, limit=1000, seed=0)
    assert not {record.group for record in audited.background} & {record.group for record in audited.records}
    first, second, third = (audited.reference_half(index, 0) for index in range(3))
    assert (first ^ second).all() and (first != third).any() and abs(first.mean() - 0.5) < 0.03
    assert all(len(set(first[audited.clusters == cluster])) == 1 for cluster in np.unique(audited.clusters))


def test_a_records_position_says_nothing_of_its_side():
    first, second = records(400, 0), records(400, 1)
    audited = draw_audit_set(first, second, limit=1000, seed=0)
    swapped = draw_audit_set(second, first, limit=1000, seed=0)
    assert audited.records == swapped.records and (audited.is_member == ~swapped.is_member).all()
    assert audited.records_at(audited.member_rows) == first


def test_overlap_in_note_sections(shared_data):
    files = (shared_data / "note-sections" / name for name in ("train.csv", "holdout.csv"))
    members, others = (read_records(path, Layout(), Columns()).records for path in files)
    verbatim = sum(record.text in {member.text for member in members} for record in others)
    assert draw_audit_set(members, others, limit=10_000, seed=0).counts.overlap_exact >= verbatim > 50
