"""Entities and numbers, as other tools save them."""

from dataclasses import replace
from pathlib import Path

import pytest

from ppaudit.records.conll import read_conll
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Columns, Layout, read_records
from ppaudit.records.source import Source
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.regression import Regression
from ppaudit.tasks.tagging import Tagging

TAGS = ("O", "B-NAME", "I-NAME", "B-DATE")
SENTENCES = [
    [("Saw", "O"), ("Ann", "B-NAME"), ("Lee", "I-NAME"), ("today", "B-DATE")],
    [("Mild", "O"), ("cough", "O"), ("since", "O"), ("May", "B-DATE")],
]
WANTED = [(" ".join(word for word, _ in each), [TAGS.index(tag) for _, tag in each]) for each in SENTENCES]


def saved(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.encode())
    return Path(next(iter(files)).partition("/")[0])


def tagged(files, **columns):
    file = read_records(saved(files), replace(Tagging.layout, classes=TAGS), Columns(**columns))
    return [(record.text, record.label) for record in Tagging(Classes(TAGS), 0).with_targets(file.records)]


def lines(form, above=""):
    blocks = (
        above + "".join(form.format(n=n, word=w, tag=t, low=w.lower()) + "\n" for n, (w, t) in enumerate(each, 1))
        for each in SENTENCES
    )
    return "\n".join(blocks)


@pytest.mark.parametrize(
    ("name", "form", "above"),
    [
        ("eng.train", "{word} NN I-NP {tag}", ""),
        ("notes.testa", "{word} {tag} 0", ""),
        ("train", "{tag}\t{word}", ""),
        ("a.conllu", "{n}\t{word}\t{low}\tX\t_\t_\t0\t_\t_\t{tag}", "# sent_id = 1\n1-2\tab" + "\t_" * 8 + "\n"),
        ("a.gold_conll", "doc/1 0 {n} {word} NN {tag} -", "#begin document (doc/1)\n"),
        ("a.bmes", "NN {word} {tag} {tag}", ""),
    ],
)
def test_conll_s_columns_are_found_wherever_they_stand(name, form, above):
    assert tagged({name: lines(form, above)}) == WANTED


def test_two_columns_of_the_model_s_tags_are_asked_about():
    files = {"a.conll": lines("{word} {tag} {tag}").replace("B-DATE\n", "O\n")}
    with pytest.raises(InputError, match="columns 2 and 3 could each be the tags"):
        tagged(files)
    assert tagged(files, label="2") == WANTED
    with pytest.raises(InputError, match="has 3 columns"):
        tagged(files, label="4")


def test_conll_with_a_space_in_a_word_a_comment_and_a_space_for_a_word():
    Path("a.conll").write_text("# source: b\n1 Megan B-PER\n2 New York O\n3 is O\n4 \N{NO-BREAK SPACE} O\n")
    table = read_conll(Source(Path("a.conll"), {"tags"}, named={"text": "2", "label": "3"}))
    assert table.rows == [[["Megan", "New York", "is", "\N{NO-BREAK SPACE}"], ["B-PER", "O", "O", "O"]]]


def test_a_word_a_row_is_gathered_into_sentences():
    rows = [
        f"{'' if n else f'Sentence: {at}'},{w},{t}"
        for at, each in enumerate(SENTENCES)
        for n, (w, t) in enumerate(each)
    ]
    assert tagged({"a.csv": "\n".join(["Sentence #,Word,Tag", *rows])}) == WANTED
    with pytest.raises(InputError, match="one word a row"):
        tagged({"a.csv": "\n".join(["x,Word,Tag", *rows])})


BRAT = {
    "brat/a.txt": "Saw\r\nAnn Lee today",
    "brat/a.ann": "T1\tNAME 4 11\tAnn Lee\nT2\tDATE 12 17\ttoday\nR1\tOn Arg1:T1 Arg2:T2\n#1\tAnnotatorNotes T1\tok\n",
    "brat/b.txt": "Mild cough since May",
    "brat/b.ann": "T1\tDATE 17 20\tMay\n",
    "brat/annotation.conf": "[entities]\nNAME\n",
}


def test_brat():
    assert tagged(BRAT) == WANTED
    assert tagged(BRAT | {"brat/b.ann": ""})[1][1] == [0] * 4
    with pytest.raises(InputError, match=r"file 2 .* offsets don't lead") as refused:
        tagged(BRAT | {"brat/b.ann": "T1\tDATE 0 4\tMay\n"})
    assert "May" not in str(refused.value)
    with pytest.raises(InputError, match=r"1 files have no \.ann"):
        tagged(BRAT | {"brat/c.txt": "More"})


def test_i2b2_s_xml_of_either_year_and_its_patients():
    def note(text, *tags):
        listed = "".join(f'<{k} start="{s}" end="{e}" text="{text[s:e]}" TYPE="{fine}"/>' for k, fine, s, e in tags)
        body = f"<TEXT><![CDATA[{text}]]></TEXT><TAGS>{listed}</TAGS>"
        return f'<?xml version="1.0" encoding="UTF-8" ?>\n<deIdi2b2>{body}</deIdi2b2>'

    files = {
        "xml/220-01.xml": note(WANTED[0][0], ("NAME", "PATIENT", 4, 11), ("DATE", "DATE", 12, 17)),
        "xml/220-02.xml": note(WANTED[1][0], ("DATE", "DATE", 17, 20)),
    }
    assert tagged(files) == WANTED
    assert {record.group for record in read_records(Path("xml"), Tagging.layout, Columns()).records} == {"220"}
    inline = (
        'Saw <PHI TYPE="NAME">Ann Lee</PHI> <PHI TYPE="DATE">today</PHI>',
        'Mild cough since <PHI TYPE="DATE">May</PHI>',
    )
    assert (
        tagged({"all.xml": f"<ROOT>{''.join(f'<RECORD><TEXT>{text}</TEXT></RECORD>' for text in inline)}</ROOT>"})
        == WANTED
    )
    for content, cause in (
        ('<!DOCTYPE a [<!ENTITY b "c">]><a/>', "entities"),
        ("<a>", "well-formed"),
        ("<a/>", "TEXT"),
    ):
        with pytest.raises(InputError, match=cause):
            tagged({"bad.xml": content})


@pytest.mark.parametrize(
    "content",
    [
        'text;score\n"say ""ah"" now";1,5\nno pain;-0,25\n',
        'text\tscore\n"say ""ah"" now"\t1,5\nno pain\t-0,25\n',
        '"";"text";"score"\n"1";"say ""ah"" now";1,5\n"2";"no pain";-0,25\n',
        '"text" "score"\n"1" "say \\"ah\\" now" 1.5\n"2" "no pain" -0.25\n',
        '"text"\t"score"\n"4"\t"say \\"ah\\" now"\t1.5\n"9"\t"no pain"\t-0.25\n',
        'text,score\n"say ""ah"" now",1.5\nno pain,-0.25\n,\nTotal,1.25\n',
        'id;text;score\n1;"say ""ah"" now";1,5\n2;no pain;-0,25\nGesamtergebnis;2;1,25\n',
    ],
)
def test_decimal_commas_row_names_and_totals(content):
    records = read_records(saved({"a.csv": content}), Regression.layout, Columns()).records
    records = Regression(Classes(("LABEL_0",)), 0).with_targets(records)
    assert [(record.text, *record.label) for record in records] == [('say "ah" now', 1.5), ("no pain", -0.25)]


def test_a_record_that_begins_with_total_stays_and_a_thousand_is_no_decimal():
    file = read_records(saved({"a.csv": "text,label\nno pain,0\nTotal knee replacement,1\n"}), Layout(), Columns())
    assert len(file.records) == 2
    records = read_records(saved({"a.csv": 'text,score\nno pain,"1,250"\n'}), Regression.layout, Columns()).records
    with pytest.raises(InputError, match="isn't a number"):
        Regression(Classes(("LABEL_0",)), 0).with_targets(records)
