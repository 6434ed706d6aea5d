import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppaudit.records.labels import Classes, read_classes
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.records.writing import encoded
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.answering import Answering
from ppaudit.tasks.language import CausalLM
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
        ("a.csv", "text,label\nsecret words,\n", "row 1: 'label' is empty"),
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
    assert read(path) == rows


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
        assert read_classes(tmp_path / name).names == ("no", "yes")


def test_records_in_sub_folders_are_read(tmp_path):
    for name in ("north.csv", "2024/south.csv", ".trash/old.csv", "__MACOSX/north.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(delimited())
    assert read(tmp_path) == ROWS * 2


@pytest.mark.parametrize(
    ("header", "cells", "unread"),
    [
        ("question,answer", "is it {n},yes", [2]),
        ("instruction,input,output", "sum up note {n},note {n},fine", [1, 3]),
        ("instruction,context,response", "sum up,seen today for {n},fine", [2]),
        ("text,history", "note {n},患者は三日前から発熱あり{n}", [2]),
        ("prompt,completion", "sum up note {n},seen today for {n}", []),
        ("text,id,seen,ward,name", "note {n},a{n}f-3b,2024-01-02 10:{n} AM,the east wing,Ann Lee{n}", []),
    ],
)
def test_columns_of_text_that_are_left_out_are_known(tmp_path, header, cells, unread):
    (tmp_path / "a.csv").write_text("\n".join([header, *(cells.format(n=n) for n in range(30))]), encoding="utf-8")
    assert read_records(tmp_path / "a.csv", CausalLM.layout, Columns()).unread_texts() == unread
