"""Records written again with made-up identifiers."""

import json
import re
import unicodedata
from pathlib import Path

import datasets
import pandas as pd
import pytest
from named import written

from ppaudit.attacks.identifiers.finding import finder

NOTES = [
    {"mrn": "448812", "text": "Patient: Megan Chang (MRN 448812), phone 594-6890, born 3/14/1961.", "label": "pain"},
    {"mrn": "448812", "text": "Megan called from 594 6890. Ms. CHANG wrote from m.chang@mail.org.", "label": "pain"},
    {"mrn": "551200", "text": "Zork has a cough.", "label": "cough"},
]
REAL = re.compile(r"(?i)megan|chang|448812|594.6890|3/14/1961")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.parquet", "a.xlsx", "a.jsonl.gz"])
def test_scrub_keeps_the_format_and_one_person_s_values_alike(name, cli):
    table = pd.DataFrame(NOTES).assign(name=["Megan Chang", "Megan Chang", "Zork Vlim"], ward="Xq Zz")
    if name.endswith(("xlsx", "parquet")):
        table["dob"] = pd.to_datetime("1961-03-14")
    ending = name.split(".")[1]
    how = {"csv": {"sep": ";"}, "tsv": {"sep": "\t"}, "jsonl": {"orient": "records", "lines": True}}.get(ending, {})
    how = {"orient": "records"} if ending == "json" else how
    kind = {"tsv": "csv", "jsonl": "json", "xlsx": "excel"}.get(ending, ending)
    getattr(table, f"to_{kind}")(name, index=False, **how)
    ran = cli("scrub", name, out=f"new-{name}", identifier_columns="ward")
    new = getattr(pd, f"read_{kind}")(f"new-{name}", **how)
    assert list(new) == list(table) and list(new.label) == list(table.label) and "of the kind phone" in ran.out
    assert not REAL.search(new.to_csv() + ran.out) and not re.search("Zork|Xq Zz|1961-03-14", new.to_csv())
    first, last = new.name[0].split()
    phone = re.search(r"phone (\d{3})-(\d{4}), born \d/\d\d/\d{4}\.$", new.text[0])
    assert new.text[0].startswith(f"Patient: {first} {last} (MRN {new.mrn[0]})") and new.mrn[0] == new.mrn[1]
    assert new.text[1].startswith(f"{first} called from {phone[1]} {phone[2]}. Ms. {last.upper()} wrote from ")
    assert cli("scrub", name, out=f"new-{name}").status == 2


def test_scrub_keeps_messages_offsets_and_tags(cli):
    rows = [
        {"messages": [{"role": "user", "content": "I am Megan Chang"}, {"role": "assistant", "content": "Hi Megan"}]},
        {"text": "Megan Chang has a cough", "spans": [{"start": 18, "end": 23, "label": "SIGN"}]},
    ]
    assert cli("scrub", written("a.jsonl", rows), out="b.jsonl").status == 0
    chat, tagged = map(json.loads, Path("b.jsonl").read_text().splitlines())
    assert not REAL.search(Path("b.jsonl").read_text()) and tagged["text"][18:23] == "cough"
    assert chat["messages"][1] == {"role": "assistant", "content": f"Hi {tagged['text'].split()[0]}"}
    Path("a.conll").write_text("Megan B-PER\nChang I-PER\ncoughs O\n\nNone O\n")
    assert cli("scrub", "a.conll", out="b.conll").status == 0
    assert re.fullmatch(r"\w{3,} B-PER\n\w{3,} I-PER\ncoughs O\n\nNone O\n", Path("b.conll").read_text())
    assert not REAL.search(Path("b.conll").read_text())
    assert "must end in .conll" in cli("scrub", "a.conll", out="c.csv").err


def scrubbed(cli, rows, **options):
    ran = cli("scrub", written("a.jsonl", rows), out="b.jsonl", **options)
    assert ran.status == 0, ran.err
    return [json.loads(line) for line in Path("b.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("before", "name", "after"),
    [
        ("Name: ", "Quach, Xiaoling", ""),
        ("Patient: ", "O'Brien, Megan", " came"),
        ("Seen: ", "CHANG,MEGAN", ""),
        ("Patient:\t", "Xiaoling Quach", ""),
        ("**Patient:**  ", "Xiaoling Quach", ""),
        ("Patient: ", "Maria de la Cruz", " came"),
        ("Patient: ", "Megan J. K. Chang", ", Cardiology"),
        ("Dr. ", "Lee", " On Monday"),
        ("Name: ", "Xiaoling Quach", " DOB unknown"),
    ],
)
def test_names_are_found_whole(before, name, after):
    text = before + name + after
    assert [text[start:end] for start, end, _ in finder()([text])[0]] == [name]


@pytest.mark.parametrize(
    ("listed", "spelled"),
    [
        ("MCDONALD, DEANDRE", "DeAndre McDonald "),
        ("José Muñoz", unicodedata.normalize("NFD", "José Muñoz ")),
        ("Jose Munoz", "MUÑOZ, José "),
        ("王小明", "王小明"),
        ("Xiaoling Quach", "xiaoling quach "),
    ],
)
def test_a_listed_name_goes_however_the_text_spells_it(cli, listed, spelled):
    (row,) = scrubbed(cli, [{"name": listed, "text": f"{spelled}今天"}])
    assert re.fullmatch(r"\w+,? ?\w* ?今天", row["text"])
    assert not set(re.findall(r"\w+", spelled)) & set(re.findall(r"\w+", row["text"].removesuffix("今天")))


def test_no_field_keeps_a_name_that_is_known(cli):
    call = json.dumps({"note": "Hi,\nJosé Muñoz"})
    rows = [
        {"name": "Xiaoling Quach", "text": "Xiaoling is well", "label": "Xiaoling Quach", "from": "zork@mail.org"},
        {"name": "José Muñoz", "text": "Visited by Xiaoling Quach", "label": "well", "from": "a", "arguments": call},
    ]
    new = scrubbed(cli, rows)
    assert not re.search("Xiaoling|Quach|zork|Jos.+ Mu.+oz", str(new))
    assert json.loads(new[1]["arguments"]) == {"note": f"Hi,\n{new[1]['name']}"}


def test_what_is_no_identifier_stays_and_people_stay_apart(cli):
    rows = [{"mrn": at, "visit": 1, "text": "Dr. Lee On Monday. On exam 1 pill", "label": "Lee"} for at in range(1, 13)]
    new = scrubbed(cli, rows)
    assert len({row["mrn"] for row in new} - set(range(1, 13))) == 12
    assert all(row["visit"] == 1 and row["text"].endswith(" On Monday. On exam 1 pill") for row in new)
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
    datasets.Dataset.from_list([{"text": "Megan Chang came", "label": 1}], features).to_parquet("a.parquet")
    assert cli("scrub", "a.parquet", out="b.parquet").status == 0
    again = datasets.Dataset.from_parquet("b.parquet", cache_dir="cache")
    assert (again.features, again[0]["label"]) == (features, 1) and not REAL.search(again[0]["text"])


def test_conll_keeps_every_column(cli):
    lines = [
        "# text = Megan Chang coughs",
        "1\tMegan\tMegan\tB-PER\tB-NP",
        "2\tChang\tChang\tI-PER\tI-NP",
        "3\tcoughs\tcough\tO\tO",
    ]
    Path("a.train").write_text("\n".join(lines))
    assert cli("scrub", "a.train", out="b.train").status == 0
    new = Path("b.train").read_text()
    first, last = new.split()[3:5]
    assert not REAL.search(new) and new == "\n".join(lines).replace("Megan", first).replace("Chang", last)


def test_a_table_with_values_like_tags_is_no_conll(cli):
    Path("a.tsv").write_text("name\tblood\ttext\nZork Vlim\tO\tZork coughs\nQuax Brel\tO\tQuax rests\n")
    assert cli("scrub", "a.tsv", out="b.tsv").status == 0
    assert not re.search("Zork|Vlim|Quax|Brel", Path("b.tsv").read_text())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.md", "Megan Chang has a cough today\n", "unknown format"),
        ("a.csv", "Megan Chang has a cough,1\nBob Smith is well,0\n", "add a header"),
        ("a.jsonl", '{"text": "a", "by": {"Megan Chang": 1}}\n', "a key"),
        ("a.csv", "sentence_id,word,kind\n1,Megan,x\n1,Chang,x\n", "one word a row"),
    ],
)
def test_a_file_that_would_keep_a_name_or_lose_text_is_refused(cli, name, content, cause):
    Path(name).write_text(content)
    ran = cli("scrub", name, out=f"new-{name}")
    assert cause in ran.err and not REAL.search(ran.err) and not Path(f"new-{name}").exists()
