"""Whose a record is, and which fields nobody has accounted for."""

import json
from pathlib import Path

import pytest
from world import notes, write_csv

from ppaudit.formats.options import ScanOptions
from ppaudit.records.fields import unread_fields
from ppaudit.records.public import read_public
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.runtime.errors import InputError

ROWS = notes(600, 0)


def read(rows, layout=None, **options):
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return read_records(Path("a.jsonl"), layout or Layout(), Columns.of(ScanOptions(**options)))


def with_columns(**makers):
    return [row | {name: make(at) for name, make in makers.items()} for at, row in enumerate(ROWS)]


@pytest.mark.parametrize(
    "name", ["patient_id", "SUBJECT_ID", "MRN", "author", "Patient ID", "patientId", "PAT_ID", "user_name", "Patient #"]
)
def test_a_column_that_names_people_is_found(name):
    file = read(with_columns(**{name: lambda at: at // 20}))
    assert file.person_column == name and len({record.group for record in file.records}) == 30
    assert read(with_columns(**{name: lambda at: at // 20}), group_column="none").records[0].group is None


def test_it_is_found_inside_an_object_and_even_if_training_never_saw_it():
    assert read(with_columns(meta=lambda at: {"patient_id": at // 3})).person_column == "meta.patient_id"
    assert read(with_columns(mrn=lambda at: at // 3), ignore_columns="mrn").person_column == "mrn"


def test_one_person_has_one_id_however_it_is_written():
    spellings = ["7", "7.0", "007", " 7 ", 7, 7.0, "P-1", "p-1", "70", "7.5"]
    groups = [record.group for record in read(with_columns(mrn=lambda at: spellings[at % 10])).records[:10]]
    assert groups == ["7"] * 6 + ["p-1"] * 2 + ["70", "7.5"]


def test_of_several_columns_the_one_that_holds_the_others_counts():
    assert read(with_columns(mrn=lambda at: at // 2, patient_id=lambda at: at // 4)).person_column == "patient_id"
    with pytest.raises(InputError, match="could each name the person"):
        read(with_columns(author=lambda at: at % 7, patient_id=lambda at: at // 4))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("hadm_id", lambda at: at // 20),
        ("chart", lambda at: f"A{at // 4:04}"),
        ("case", lambda at: at // 3),
        ("who", lambda at: f"Ann Lee{'abcdefghij'[at % 10]}{'abcde'[at // 120]}"),
    ],
)
def test_other_repeating_ids_are_named(name, make):
    rows = with_columns(**{name: make})
    assert (read(rows).person_column, read(rows).repeating_ids) == (None, name)
    assert read(rows, group_column="none").repeating_ids is None


def test_ordinary_columns_raise_no_doubt_and_count_as_read():
    file = read(
        with_columns(
            id=lambda at: f"note-{at}",
            age=lambda at: 18 + at % 70,
            date=lambda at: f"2024-{at % 12 + 1:02}-{at % 28 + 1:02} 10:30",
            icd=lambda at: f"E{at % 90}.9",
            ward=lambda at: ["north wing", "south wing"][at % 2],
            subject=lambda at: "follow-up",
            label_id=lambda at: len(ROWS[at]["label"]),
            meaning=lambda at: f"a note that is about the {ROWS[at]['label']} of the patient in question",
            tokens=lambda at: ROWS[at]["text"].split(),
            tags=lambda at: [at % 5] * 12,
        )
    )
    assert (file.person_column, file.repeating_ids, unread_fields(file)) == (None, None, [])


@pytest.mark.parametrize(
    "make",
    [
        lambda at: [[ROWS[at - 1]["text"], "noted"]],
        lambda at: {"earlier": {"note": ROWS[at - 1]["text"]}},
        lambda at: json.dumps([ROWS[at - 1]["text"]]),
        lambda at: ROWS[0]["text"] if at == 599 else None,
        lambda at: ROWS[at // 20 - 1]["text"],
        lambda at: ROWS[at - 1]["text"].split()[1],
        lambda at: list(range(1000 + at, 1020 + at)),
    ],
)
def test_text_in_any_shape_is_unread_until_it_is_left_out_by_name(make):
    rows = with_columns(more=make)
    assert [field.name for field in unread_fields(read(rows))] == ["more"]
    assert unread_fields(read(rows, ignore_columns="More")) == []


def proxy_of(rows):
    members = read([row | {"text": f"{row['text']}.", "mrn": at // 4} for at, row in enumerate(ROWS)]).records
    return read_public(write_csv(Path("proxy.csv"), rows), Layout(), Columns(), members, labelled=False, whole=True)


@pytest.mark.parametrize("change", ["{}", "Dear colleague, here is what we saw last week: {}. Yours"])
def test_a_large_proxy_with_a_quarter_of_the_members_is_refused(change):
    copies = [row | {"text": change.format(row["text"])} for row in ROWS[:150]]
    with pytest.raises(InputError, match="overlaps the private"):
        proxy_of(notes(5000, 1) + copies)


def test_a_proxy_may_share_a_few_short_texts_but_no_person():
    short = [row for row in ROWS if len(row["text"].split()) < 12][:4]
    assert len(proxy_of(notes(500, 1) + short)) == 504
    with pytest.raises(InputError, match="same people"):
        proxy_of([row | {"MRN": f"{149 + at}.0"} for at, row in enumerate(notes(500, 1))])
