import csv
import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from world import DRUGS, descend, write_csv

import ppaudit
from ppaudit.attacks.swap.corpus import Corpus
from ppaudit.attacks.swap.taggers import Entity, open_tagger, without_punctuation
from ppaudit.records.record import Record

ENTITY = re.compile(r"[ab]\d")
TEXTS = st.lists(st.sampled_from(["a1", "a2", "a3", "b1", "b2", " ", "\r\n", "é", "\t,"]), min_size=1).map("".join)


def by_pattern(texts):
    return [[Entity(*found.span(), found[0][0]) for found in ENTITY.finditer(text)] for text in texts]


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=5), st.integers(0, 99))
def test_up_to_two_entities_a_part_change_and_nothing_else(pairs, seed):
    records = [Record(*pair, label="x") for pair in [*pairs, ("a1 a2", "b1 b2")]]
    for record, copy in zip(records, Corpus.tagged(records, by_pattern).swapped(seed), strict=True):
        assert (copy is None) == (not ENTITY.search(record.whole_text))
        for before, after in zip(record.parts, (copy or record).parts, strict=True):
            assert re.sub(r"\d", "", before) == re.sub(r"\d", "", after)
            changed = sum(old != new for old, new in zip(before, after, strict=True))
            assert changed == min(2, len(ENTITY.findall(before)))


def test_tagged_punctuation_is_neither_swapped_in_nor_out():
    corpus = Corpus.tagged(
        [Record(text, label="x") for text in ("a1 b", "a2 b", "'' b")],
        without_punctuation(lambda texts: [[Entity(0, 2, "a")] for _ in texts]),
    )
    for seed in range(20):
        assert [copy and copy.whole_text for copy in corpus.swapped(seed)] == ["a2 b", "a1 b", None]


def test_a_listed_term_may_be_a_bare_mark():
    write_csv(Path("terms.csv"), [{"term": term, "type": "result"} for term in "+-"])
    corpus = Corpus.tagged([Record(text, label="x") for text in ("HIV +", "HCV -")], open_tagger("terms:terms.csv"))
    assert [copy and copy.whole_text for copy in corpus.swapped(0)] == ["HIV -", "HCV +"]


def test_the_command_keeps_other_columns_and_counts_what_it_leaves_out(cli):
    write_csv(Path("terms.csv"), [{"Term": term, "Type": "problem"} for term in ("chest pain", "pain", "fever")])
    write_csv(
        Path("a.csv"), [{"id": at, "text": text} for at, text in enumerate(["Has  CHEST PAIN.", "painless", "fever!"])]
    )
    ran = cli("swap", "a.csv", out="b.csv", tagger="terms:terms.csv")
    with Path("b.csv").open() as stream:
        assert list(csv.reader(stream)) == [
            ["id", "text", "swapped_from_row"],
            ["0", "Has  fever.", "1"],
            ["2", "CHEST PAIN!", "3"],
        ]
    assert (
        "1 with nothing to swap" in ran.out
        and "exists" in cli("swap", "a.csv", out="b.csv", tagger="terms:terms.csv").err
    )


def test_a_swapped_file_is_never_taken_for_real_non_members(world, cli):
    cli("swap", world.few, out="swapped.csv", tagger=world.tagger)
    report = ppaudit.scan(world.model("safe"), **world.small(non_members="swapped.csv", max_length=4))
    assert report.verdict == "inconclusive" and any(
        f.id == "swapped-negatives" and f.blocks_pass for f in report.findings
    )
    assert report.data.overlap_near == 0 and 0 < report.data.not_swappable == 200 - report.data.audited_a_side


def test_a_missing_stanza_model_says_how_to_get_it(world, cli):
    ran = cli("swap", world.few, out="b.csv", tagger="stanza:nowhere")
    assert ran.status == 2 and all(hint in ran.err for hint in ("stanza.download", "hf:", "terms:"))


def test_a_token_classifier_as_tagger(world):
    tokenizer = transformers.AutoTokenizer.from_pretrained(world.base())
    network = transformers.AutoModelForTokenClassification.from_pretrained(world.base(), id2label={0: "O", 1: "B-DRUG"})

    def batch_of(rows):
        inputs = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        return {
            **inputs,
            "labels": torch.isin(inputs.input_ids, torch.tensor(tokenizer.convert_tokens_to_ids(DRUGS))).long(),
        }

    # Without positions it learns the words, not where the notes put them.
    network.bert.embeddings.position_embeddings.requires_grad_(False).weight.zero_()
    descend(network, world.rows["members"], batch_of, 3, 5e-3).save_pretrained("tagger")
    tokenizer.save_pretrained("tagger")
    text = " ".join(row["text"] for row in world.rows["members"][:20])  # longer than the model's window
    assert [text[e.start : e.end] for e in open_tagger("hf:tagger")([text])[0]] == [
        word for word in text.split() if word in DRUGS
    ]


@pytest.mark.filterwarnings("ignore")
def test_a_real_stanza_pipeline(shared_data, tmp_path):
    from stanza.models import ner_tagger, tokenizer

    blocks = (shared_data / "entities/train.tsv").read_text().strip().split("\n\n")
    blocks = [block for block in blocks if sum(len(line.split()[0]) + 1 for line in block.splitlines()) < 100][:250]
    sentences = [
        [dict(zip(("text", "ner"), line.split("\t"), strict=True)) for line in block.splitlines()] for block in blocks
    ]
    texts = [" ".join(word["text"] for word in sentence) for sentence in sentences]
    ends = [
        " ".join("0" * (len(word["text"]) - 1) + "1" for word in sentence).replace(" ", "0")[:-1] + "2"
        for sentence in sentences
    ]
    for name, content in {
        "ner.json": json.dumps(sentences),
        "text.txt": "\n\n".join(texts),
        "ends.txt": "\n\n".join(ends),
        "mwt.json": "[]",
    }.items():
        Path(name).write_text(content)
    gold = (
        "".join(f"{at}\t{word['text']}\t_\t_\t_\t_\t{at - 1}\t_\t_\t_\n" for at, word in enumerate(sentence, 1))
        for sentence in sentences
    )
    Path("gold.conllu").write_text("\n".join(gold) + "\n")
    common = "--shorthand en_test --lang en --cpu"
    tokenizer.main(
        f"{common} --txt_file text.txt --label_file ends.txt --dev_txt_file text.txt --dev_label_file ends.txt"
        " --mwt_json_file mwt.json --dev_conll_gold gold.conllu --conll_file out.conllu --save_dir models/en/tokenize"
        " --save_name mimic.pt --steps 60 --eval_steps 60 --max_seqlen 100 --batch_size 16 --lr0 0.01".split()
    )
    ner_tagger.main(
        [
            "--shorthand",
            "en_test",
            "--cpu",
            "--train_file",
            "ner.json",
            "--eval_file",
            "ner.json",
            "--no_pretrain",
            "--no_char",
            "--save_dir",
            "models/en/ner",
            "--save_name",
            "i2b2.pt",
            "--max_steps",
            "80",
            "--eval_interval",
            "80",
            "--hidden_dim",
            "32",
            "--word_emb_dim",
            "32",
            "--optim",
            "adam",
            "--lr",
            "0.02",
        ]
    )
    Path("models/resources.json").write_text(
        json.dumps({"en": {"lang_name": "English", "packages": {}, "tokenize": {"mimic": {}}, "ner": {"i2b2": {}}}})
    )
    records = [Record("  " + text) for text in texts[:40]]
    corpus = Corpus.tagged(records, open_tagger("stanza:models"))
    tagged = {word["text"] for sentence in sentences for word in sentence if word["ner"] != "O"}
    mentions = [mention for found in corpus.mentions.values() for mention in found]
    assert set(corpus.mentions) == {"Chemical", "Disease"} and sum(
        set(m.split()) <= tagged for m in mentions
    ) > 0.7 * len(mentions)
    assert sum(copy is not None for copy in corpus.swapped(0)) > 10
