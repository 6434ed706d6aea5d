import csv
import gzip
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from world import finding_ids

import ppaudit
from ppaudit.records.class_list import read_class_list
from ppaudit.records.fields import unread_fields
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.records.record import Record
from ppaudit.records.writing import encoded
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.answering import Answering
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.tagging import Tagging

ROWS = [("NA", "a"), ("None", "b"), ('café; "so", then\nmore', "a"), ("text", "b"), ("=1+1", "a")]


def read(path, layout=None, **columns):
    return [(r.text, r.label) for r in read_records(path, layout or Layout(), Columns(**columns)).records]


def delimited(separator=",", header=("text", "label"), end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows([header, *ROWS])
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        delimited().encode(),
        delimited().encode("utf-8-sig"),
        delimited().encode("utf-16"),
        delimited().encode("utf-16-le"),
        delimited().encode("cp1252"),
        delimited(";", end="\r\n").encode(),
        delimited("\t").encode(),
        delimited(header=(" Text", "LABEL ")).encode(),
        ("Export of notes,\n,\n\n" + delimited() + ",\n\n").encode(),
        ("sep=;\n" + delimited(";")).encode(),
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert read(tmp_path / "a.csv") == ROWS


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index", "lines", "parquet", "datasets"])
def test_what_libraries_write(tmp_path, orient):
    table, path = pd.DataFrame(ROWS, columns=["text", "label"]), tmp_path / "a.json"
    if orient == "parquet":
        table.to_parquet(path := tmp_path / "a.parquet")
    elif orient == "datasets":
        import datasets

        datasets.Dataset.from_pandas(table).class_encode_column("label").save_to_disk(path := tmp_path / "saved")
    else:
        table.to_json(path, orient="records" if orient == "lines" else orient, lines=orient == "lines")
    assert [(text, getattr(label, "name", label)) for text, label in read(path)] == ROWS


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"])
def test_what_we_write_reads_back(tmp_path, ending):
    (tmp_path / "a.csv").write_text(delimited())
    table = read_records(tmp_path / "a.csv", Layout(), Columns()).table
    (tmp_path / f"b{ending}").write_bytes(encoded(table, table.rows, ending))
    assert read(tmp_path / f"b{ending}") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "text,label\nsecret words,\n", "no row has a text and a label"),
        ("a.csv", 'text,label\n"secret words,a\n', "line 2 has a quote"),
        ("a.csv", "text,label\nsecret, words,a\n", "row 1 has 3 cells"),
        ("a.csv", "secret words here,a\nmore secret words,b\n", "header row missing"),
        ("a.csv", "note,document,label\nsecret,secret,a\n", "--text-column"),
        ("a.csv", "a secret,Y\nmore,N\n", "no text column"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n" + "secret " * 200_000 + ",a\n", "1,000,000 characters"),
        ("a.jsonl", '{"text": "secret", "label": 1}\n{"text": "secret', "line 2"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.xlsx", "secret", "readable workbook"),
        ("a.parquet", "secret", "Parquet"),
        ("a.doc", "secret", "unknown format"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_the_cause_and_no_text(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError) as error:
        read(tmp_path / name)
    assert cause in str(error.value) and name in str(error.value)
    assert "secret" not in str(error.value) and str(tmp_path) not in str(error.value)


def test_naming_the_first_text_keeps_its_pair(tmp_path):
    (tmp_path / "a.csv").write_text("premise,hypothesis,label\na,b,c\n")
    for pair, parts in ((None, ("a", "b")), ("none", ("a",))):
        assert read_records(tmp_path / "a.csv", Layout(), Columns("premise", pair)).records[0].parts == parts


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as stream:
        stream.truncate(3 * 1024**3)
    with pytest.raises(InputError, match="over 2 GB"):
        read(tmp_path / "a.csv")


TEXTS = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n,;"\t'), min_size=1).filter(
    str.strip
)


@given(st.lists(TEXTS, min_size=1, max_size=8), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-16"]))
def test_any_text_survives(tmp_path_factory, texts, separator, encoding):
    path, rows = tmp_path_factory.mktemp("any") / "a.csv", [(text, "a") for text in texts]
    with path.open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([("text", "label"), *rows])
    assert read(path, encoding=encoding) == rows


@given(st.binary(max_size=200), st.sampled_from([".csv", ".json", ".jsonl", ".xlsx", ".parquet", ".txt"]))
def test_any_bytes_are_read_or_refused(tmp_path_factory, content, ending):
    path = tmp_path_factory.mktemp("any") / f"a{ending}"
    path.write_bytes(content)
    for layout in (Layout(), Tagging.layout, CausalLM.layout):
        try:
            assert read(path, layout)
        except InputError as error:
            assert path.name in str(error)


def test_conll_lines_files_sites_and_squad(tmp_path):
    (tmp_path / "a.conll").write_text("-DOCSTART- -X- O\n\nNew NNP B-LOC\nYork NNP I-LOC\n\n\n#\tO\n")
    assert read(tmp_path / "a.conll", Tagging.layout) == [("New York", ["B-LOC", "I-LOC"]), ("#", ["O"])]
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("one\n\ntwo\n")
    assert read(tmp_path / "notes/a.txt", CausalLM.layout) == [("one", None), ("two", None)]
    assert read(tmp_path / "notes", CausalLM.layout) == [("one\n\ntwo", None)]
    (tmp_path / "sites").mkdir()
    for site in ("north", "south"):
        (tmp_path / f"sites/{site}.csv").write_text(f"text,label\nfrom {site},a\n")
    assert [r.site for r in read_records(tmp_path / "sites", Layout(), Columns()).records] == ["north", "south"]
    passage = {"context": "in Rome", "qas": [{"question": "where", "answers": [{"text": "Rome", "answer_start": 3}]}]}
    (tmp_path / "a.json").write_text(json.dumps({"version": "1.1", "data": [{"paragraphs": [passage]}]}))
    (record,) = Answering(Classes(()), 0).with_targets(
        read_records(tmp_path / "a.json", Answering.layout, Columns()).records
    )
    assert (record.text, record.pair, record.label) == ("where", "in Rome", (3, 7))


def test_labels_are_names_or_ids_but_never_guessed(tmp_path):
    assert Classes(("No", "Yes")).ids(["yes ", 0, "1.0"]) == {"yes ": 1, 0: 0, "1.0": 1}
    assert Classes(("LABEL_0", "LABEL_1")).ids(["no", "yes", 2]) == {}
    assert Classes(("1", "2", "3")).ids([1, 3, 0]) == {1: 0, 3: 2}
    for name, content in {
        "a.json": '{"yes": 1, "no": 0}',
        "b.json": '["no", "yes"]',
        "c.txt": "no\nyes\n",
        "d.csv": "id,label\n1,yes\n0,no",
    }.items():
        (tmp_path / name).write_text(content)
        assert read_class_list(tmp_path / name).classes.names == ("no", "yes")


def test_records_in_sub_folders_are_read(tmp_path):
    for name in ("north.csv", "2024/south.csv", ".trash/old.csv", "__MACOSX/north.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(delimited())
    assert read(tmp_path) == ROWS * 2


@pytest.mark.parametrize(
    ("header", "cells", "unread"),
    [
        ("question,answer", "is it {n},yes", ["answer"]),
        ("instruction,input,output,more", "sum up note {n},note {n},fine,seen today for {n}", ["more"]),
        ("instruction,context,response", "sum up,seen today for {n},fine", []),
        ("text,history", "note {n},患者は三日前から発熱あり{n}", ["history"]),
        ("prompt,completion", "sum up note {n},seen today for {n}", []),
        ("text,id,seen,ward,name", "note {n},a{n}f-3b,2024-01-02 10:{n} AM,the east wing,Ann Lee{n}", ["name"]),
    ],
)
def test_columns_of_text_that_are_left_out_are_known(tmp_path, header, cells, unread):
    (tmp_path / "a.csv").write_text("\n".join([header, *(cells.format(n=n) for n in range(30))]), encoding="utf-8")
    file = read_records(tmp_path / "a.csv", CausalLM.layout, Columns())
    assert [field.name for field in unread_fields(file)] == unread


def test_an_encoding_and_a_separator_can_be_named(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("text:label\nжалобы на боль, кашель:a\n".encode("cp1251"))  # noqa: RUF001
    for named, flag in (
        ({}, "--encoding"),
        ({"encoding": "utf-8"}, "--encoding"),
        ({"encoding": "cp1251"}, "--separator"),
    ):
        with pytest.raises(InputError, match=flag):
            read(path, **named)
    assert read(path, encoding="cp1251", separator=":") == [("жалобы на боль, кашель", "a")]


def test_line_ends_inside_a_cell_stay(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'text,label\r\n"one\r\ntwo\nthree",a\r\nfour,b\r\n')
    assert read(tmp_path / "a.csv") == [("one\r\ntwo\nthree", "a"), ("four", "b")]


@pytest.mark.parametrize("title", ["", "Export\n"])
def test_stray_quotes_merge_no_rows(tmp_path, title):
    rows = [(f"note {n}", "ab"[n % 2]) for n in range(20)]
    rows[3], rows[9] = ('"note 3', "b"), ('note 9"', "b")
    for name, separator in (("a.tsv", "\t"), ("a.csv", ",")):
        (tmp_path / name).write_text(title + "".join(separator.join(row) + "\n" for row in [("text", "label"), *rows]))
    assert read(tmp_path / "a.tsv") == rows
    with pytest.raises(InputError, match=r"row 4 takes in 6 more.*quote"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("form", ["gzip", "excel's text", "spark", "partitions", "summary sheet"])
def test_other_ways_to_save_a_table(tmp_path, form):
    table = pd.DataFrame(ROWS, columns=["text", "label"])
    if form == "gzip":
        (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(delimited().encode()))
    elif form == "excel's text":
        (path := tmp_path / "a.txt").write_bytes(delimited("\t", end="\r\n").encode("utf-16"))
        assert [text for text, _ in read(path, CausalLM.layout)] == list(table.text)
    elif form == "spark":
        (path := tmp_path / "a.parquet").mkdir()
        for number, part in enumerate((table[:2], table[:0], table[2:])):
            part.to_parquet(path / f"part-{number}.snappy.parquet", index=False)
        (path / "_SUCCESS").touch(), (path / ".part-0.snappy.parquet.crc").write_bytes(b"crc")
    elif form == "partitions":
        table.to_parquet(path := tmp_path / "a", partition_cols=["label"])
    else:
        with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
            table.label.value_counts().to_excel(book, sheet_name="Summary")
            table.to_excel(book, sheet_name="Notes", index=False)
            book.sheets["Notes"]["A6"].data_type = "s"
    assert sorted(read(path)) == sorted(ROWS)
    assert {record.site for record in read_records(path, Layout(), Columns()).records} == {None}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Free text of visit,Dx code 10\n" + "a long note on a patient who came in with a cough,a\n" * 3),
        ("a.jsonl", '{"The words 1": "a b c"}'),
    ],
)
def test_a_header_that_is_there_is_not_blamed(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="--text-column") as error:
        read(tmp_path / name)
    assert "header" not in str(error.value)


TEXT, SPAN = "Seen by Ann Lee, today", {"start": 8, "end": 15}
STUDIO = {"data": {"text": TEXT}, "annotations": [{"result": [{"value": SPAN | {"labels": ["PER"]}}]}]}


@pytest.mark.parametrize(
    "item",
    [
        {"text": TEXT, "label": [[8, 15, "PER"]], "Comments": []},
        {"text": TEXT, "entities": [{"label": "PER", "start_offset": 8, "end_offset": 15}]},
        {"text": TEXT, "tokens": [{"text": "Seen"}], "spans": [SPAN | {"label": "PER"}], "answer": "accept"},
        {"text": TEXT, "label": [SPAN | {"labels": ["PER"]}]},
        [TEXT, {"entities": [[8, 15, "PER"]]}],
        STUDIO,
    ],
)
def test_entities_as_labelling_tools_export_them(tmp_path, item):
    (tmp_path / "a.json").write_text(json.dumps([item]))
    records = read_records(tmp_path / "a.json", Tagging.layout, Columns()).records
    (record,) = Tagging(Classes(("O", "B-PER", "I-PER")), 0).with_targets(records)
    assert (record.text, record.label) == ("Seen by Ann Lee , today", [0, 0, 1, 2, 0, 0])


def test_rows_with_no_text_or_no_agreed_label_are_skipped_and_counted(world, cli, tmp_path):
    def task(text, *choices):
        return {"data": {"text": text}, "annotations": [{"result": [{"value": {"choices": [c]}}]} for c in choices]}

    rows = world.rows["members"][:40]
    items = [task(row["text"], row["label"], "skin", row["label"]) for row in rows]
    items += [task(" ", "skin"), task("patient has", "skin", "lung"), task("patient takes", "-")]
    (tmp_path / "a.json").write_text(json.dumps(items))
    report = ppaudit.scan(world.model("bert"), **world.small(members=tmp_path / "a.json", out="out"))
    file = report.inputs[0]
    assert (report.data.members_given, file.rows, file.blank, file.unlabelled) == (40, 43, 1, 2)
    assert "43 rows; 1 skipped with no text" in (tmp_path / "out/report.md").read_text()
    (tmp_path / "a.json").write_text(json.dumps(items + items[-1:] * 5))
    assert "members-unjudged" in finding_ids(
        ppaudit.scan(world.model("bert"), **world.small(members=tmp_path / "a.json"))
    )


def test_a_dash_that_is_a_class_stays_one():
    records = [Record("a", label=label) for label in ("+", "+", "+", "+", "+", "-", -1)]
    assert len(Classification(Classification.classes_for(records[:6]), 0).labelled(records)) == 6
