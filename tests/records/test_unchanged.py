"""What a file says is what gets read, and what is past a limit is refused."""

import gzip
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from world import new_tokenizer

from ppaudit.formats.options import read_config
from ppaudit.records.class_list import read_class_list
from ppaudit.records.labels import classes_in
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.records.record import Record, Turn
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.text import text_of
from ppaudit.tasks.chat import TEMPLATE, rendered


def read(name):
    return [(record.text, record.label) for record in read_records(Path(name), Layout(), Columns()).records]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")), st.integers(0, 3000))
def test_valid_utf8_reads_as_utf8(text, padding):
    whole = "a plain line\n" * padding + text
    assert text_of(whole.encode()).text == whole


@pytest.mark.parametrize("sign", ["≥65", "5 €", "a\u200bb", "±", "µg"])
def test_a_few_signs_survive_in_records_and_in_the_config(sign):
    Path("a.csv").write_text("text,label\n" + "a plain note,young\n" * 300 + f"older,{sign}\n")
    Path("a.toml").write_text(f'[release]\ndata = "{sign}"')
    assert read("a.csv")[-1] == ("older", sign)
    assert read_config(Path("a.toml"))["release"]["data"] == sign


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("café ≥ 65\n".encode() * 20 + "naïve".encode("cp1252"), "mixes UTF-8"),
        ("пациент жалуется на боль\n".encode("cp1251") * 20, "neither"),
    ],
)
def test_other_encodings_are_refused_and_not_garbled(raw, cause):
    with pytest.raises(InputError, match=cause):
        text_of(raw)


@pytest.mark.parametrize("codes", [("008", "038"), ("250", "250.0", "250.00"), ("008", "8"), ("0", "01", "1")])
def test_codes_keep_every_digit(codes):
    classes = classes_in(list(codes) * 3)
    assert classes.names == codes
    assert classes.ids(codes) == {code: index for index, code in enumerate(codes)}
    for mapping in (dict(enumerate(codes)), {code: index for index, code in enumerate(codes)}):
        Path("labels.json").write_text(json.dumps(mapping))
        assert read_class_list(Path("labels.json")).classes.names == codes


def test_ids_that_pandas_wrote_as_decimals_are_still_ids():
    assert classes_in(["0.0", "1.0", "1"]).names == ("0", "1")


def test_a_space_in_a_workbooks_last_cell_changes_nothing():
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["one", "a"], ["two", "b"]):
        book.active.append(row)
    book.active["XFD1048576"] = " "
    book.save("a.xlsx")
    assert read("a.xlsx") == [("one", "a"), ("two", "b")]


@pytest.mark.parametrize("nested", [False, True])
def test_a_small_parquet_file_that_unpacks_past_the_limit_is_refused(nested):
    texts = pa.DictionaryArray.from_arrays([0] * 3000, ["word " * 200_000])
    column = pa.ListArray.from_arrays(range(3001), texts) if nested else texts
    pq.write_table(pa.table({"text": column, "label": ["a"] * 3000}), "a.parquet", store_schema=False)
    with pytest.raises(InputError, match="over 2 GB"):
        read("a.parquet")


def test_a_gzip_file_is_refused_before_its_end_is_read():
    Path("a.csv.gz").write_bytes(gzip.compress(b"a" * 2**24) * 200 + b"a damaged end")
    with pytest.raises(InputError, match="unpacks to over"):
        read("a.csv.gz")


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' * 99999999999 }}",
    ],
)
def test_a_chat_template_that_runs_on_is_refused(template):
    tokenizer = new_tokenizer("gpt2")
    tokenizer.chat_template = template
    with pytest.raises(InputError, match="come to an end"):
        rendered(Record("", turns=(Turn("user", "a"), Turn("assistant", "b"))), TEMPLATE, tokenizer)


def test_a_teams_folder_keeps_its_mode_as_a_cache():
    team = Path("team")
    team.mkdir()
    team.chmod(0o2775)
    Cache.at(team).put("scan", "0" * 64, {})
    (own,) = team.iterdir()
    assert (team.stat().st_mode & 0o7777, own.stat().st_mode & 0o777) == (0o2775, 0o700)
    assert Cache.at(team).get("scan", "0" * 64) == {}
