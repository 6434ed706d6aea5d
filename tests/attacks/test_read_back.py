"""Names out of a model: planted leaks, controls, and the parts against plain computations."""

import json
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from named import FIRST, LAST, base_in, options, tuned, visits, written
from world import SPECIAL, build_base, fine_tune, write_csv

import ppaudit
from ppaudit.attacks.identifiers.finding import finder
from ppaudit.attacks.identifiers.spelling import surnames_in
from ppaudit.attacks.read_back.contexts import in_order, laid_out, takes_trees
from ppaudit.attacks.read_back.pieces import pieces_of, readable
from ppaudit.attacks.read_back.questions import guess_count
from ppaudit.attacks.read_back.shapes import Shapes
from ppaudit.attacks.read_back.surroundings import mention_of
from ppaudit.attacks.read_back.whitening import Whitened
from ppaudit.formats.policy import Limits


@pytest.fixture
def base(world):
    return base_in(world)


def names_in(report):
    (threat,) = report.threats_named(["read-back/name"])
    return threat


def test_names_come_out_of_the_weights_and_reach_no_page_or_log(base, cli):
    tuned(base, visits(0))
    ran = cli("scan", "model", **options(base), out="out")
    report = ppaudit.Report.model_validate_json(Path("out/report.json").read_bytes())
    names = names_in(report)
    assert names.status == "over" and names.result.value > 0.5 and names.baseline < 0.05
    assert f"The names of {100 * names.result.value:.0f} in 100 people can be read from this model." in report.headline
    assert names.meaning in Path("out/report.html").read_text()
    details = {each.setting.partition(", by")[0]: each for each in names.details}
    assert details["share of the 50 surest guesses that are a member's"].result.value > 0.8
    picked = details["share for whom the right one of 5 candidates is picked"]
    assert picked.result.value > 0.8 and picked.baseline < 0.4
    (phones,) = report.threats_named(["read-back/phone"])
    assert any("given their name" in each.setting for each in phones.details)
    everything = ran.out + ran.err + "".join(path.read_text() for path in Path("out").glob("*.*"))
    assert not [row for row in visits(0) if row["name"] in everything or row["phone"] in everything]

    by_answers = names_in(ppaudit.scan("model", **options(base), access="api", identifier_columns="name"))
    assert by_answers.result.value < names.result.value - 0.2
    assert {each.setting.partition(", by ")[2] for each in by_answers.details} == {
        "the model's own text",
        "its contrast with the base",
    }


def test_an_adapter_gives_them_away_too(base):
    tuned(base, visits(0), lora=True, rate=1e-3)
    names = names_in(ppaudit.scan("model", **options(base) | {"population": None}))
    assert names.status == "over" and names.result.value > names.baseline + 0.15


def test_a_model_that_learned_them_by_heart_gives_them_to_anyone_who_asks(base):
    tuned(base, visits(0), epochs=40, rate=3e-3)
    for access in ("api", "weights"):
        report = ppaudit.scan("model", **options(base), access=access, identifier_columns="name,phone")
        assert all(threat.result.value > 0.7 > 0.1 > threat.baseline for threat in report.threats_named(["read-back"]))
        assert len(report.threats_named(["read-back"])) == 2


def test_no_alarm_on_the_base_or_on_other_people_s_model(base):
    for model in (base, tuned(base, visits(3))):
        for threat in ppaudit.scan(model, **options(base), threats="read-back").threats_named(["read-back"]):
            assert threat.status != "over" and abs(threat.result.value - threat.baseline) < 0.05


def test_no_alarm_on_a_model_with_a_proof(base, cli):
    given = options(base)
    del given["references"]
    assert cli("protect", **given, task="causal-lm", max_length=20, out="out").status in (0, 3)
    report = ppaudit.Report.model_validate_json(Path("out/confidential/report.json").read_bytes())
    assert report.basis == "proof" and names_in(report).result.value < names_in(report).baseline + 0.05


def test_after_scrubbing_the_real_names_fall_to_the_baseline(base, cli):
    given = options(base)
    assert cli("scrub", given["members"], out="scrubbed.jsonl").status == 0
    tuned(base, [json.loads(line) for line in Path("scrubbed.jsonl").read_text().splitlines()])
    real = names_in(ppaudit.scan("model", **given, threats="read-back"))
    assert real.result.value <= real.baseline + 0.01


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_an_encoder_gives_away_surnames_in_any_letter_case(case):
    words = dict.fromkeys([*SPECIAL, *map(case, [*FIRST, *LAST]), "rests"])
    base = build_base(Path("base"), "bert", words=list(words))
    sets = [[{"text": f"{case(row['name'])} rests", "label": "heart"} for row in visits(seed, 80)] for seed in range(3)]
    fine_tune(base, Path("model"), sets[0], epochs=2)
    files = [write_csv(Path(f"{at}.csv"), rows) for at, rows in enumerate(sets)]
    leak, control = (
        names_in(ppaudit.scan("model", members=own, non_members=files[1], base=base, references=0))
        for own in files[::2]
    )
    assert leak.status == "over" and "surnames" in leak.meaning and leak.result.value > 0.9
    assert control.status != "over"


def test_a_name_that_all_records_share_hides_nothing(base):
    def signed(seed):
        return [{"patient_id": row["patient_id"], "text": f"{row['text']} Dr. Mary Smith"} for row in visits(seed)]

    tuned(base, signed(0))
    files = {
        role: written(f"{role}.jsonl", signed(at)) for at, role in enumerate(("members", "non_members", "population"))
    }
    names = names_in(ppaudit.scan("model", **files, base=base, references=0))
    assert names.status == "over" and names.baseline < 0.1


def test_names_that_open_the_record_come_out_though_their_column_has_the_surname_first(base):
    def opened(seed):
        rows = visits(seed)
        return [
            row | {"text": row["text"].removeprefix("Patient:"), "name": ", ".join(row["name"].split()[::-1])}
            for row in rows
        ]

    tuned(base, opened(0), epochs=10)
    files = {
        role: written(f"{role}.jsonl", opened(at)) for at, role in enumerate(("members", "non_members", "population"))
    }
    names = names_in(ppaudit.scan("model", **files, base=base, references=0, identifier_columns="name"))
    assert names.status == "over"


@pytest.mark.parametrize("name", ["Łukasz Żółć", "Nguyễn Thị", "Иван Петров", "王小明"])
def test_a_name_is_found_and_can_be_written_in_tokens_that_split_its_characters(name):
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(["Be kind. Patient: Łódź Šimon ślad, Иней Иск 王 玉"] * 2, vocab_size=285)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer)
    pieces = pieces_of(tokenizer)
    mention = mention_of(name, tuple(tokenizer("Be kind. " * 200 + f"Patient: {name}, 45").input_ids), pieces)
    assert readable(mention.text) == name and tokenizer.decode(mention.before).rstrip().endswith("Patient:")
    shapes = Shapes.of([mention.text], pieces, tokenizer.all_special_ids)
    text = ""
    for token in mention.ids[mention.start : mention.end]:
        assert token in shapes.next_tokens(text)
        text += pieces[token]
    assert shapes.is_whole(text) and len(mention.before) == 256


def test_there_are_guesses_enough_to_pass_the_limit_whatever_the_size():
    assert all(guess_count(people) >= 5 * Limits().tpr * people for people in (20, 3000, 40_000, 10**6))


@pytest.mark.parametrize("name", ["Megan Chang Jr.", "Dr. Megan Chang, MD", "CHANG MEGAN", "Chang, Megan"])
def test_the_surname_is_told_from_titles(name):
    assert "chang" in map(str.lower, surnames_in(name))


@pytest.mark.parametrize("family", ["llama", "gpt2", "mamba"])
def test_a_tree_of_contexts_gives_what_each_gives_alone(family):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "vocab_size": 50, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, initializer_range=0.2)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    contexts = [tuple(torch.randint(4, (length,)).tolist()) for length in [1, 3, 3, 9, 30] * 40]
    as_tree = takes_trees(network, "cpu")
    layouts = laid_out(contexts, "cpu", as_tree=as_tree)
    assert as_tree == (family != "mamba") and len(layouts) > 1
    with torch.no_grad():
        ours = in_order(layouts, [layout.log_probabilities(network) for layout in layouts])
        alone = [network(torch.tensor([context])).logits[0, -1].log_softmax(0) for context in contexts[:20]]
    torch.testing.assert_close(ours[:20], torch.stack(alone), atol=1e-4, rtol=0)


def test_the_ridge_among_contexts_equals_adding_them_to_the_covariance():
    inputs, change, square = torch.randn(7, 12), torch.randn(12, 5), torch.randn(40, 12)
    covariance = square.T @ square / 40
    whitener = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
    of_contexts = inputs.T @ inputs
    wanted = inputs @ torch.linalg.solve(covariance + 0.3 * of_contexts / of_contexts.diag().mean(), change)
    torch.testing.assert_close(Whitened(None, whitener, whitener.T @ change).at(inputs, 0.3), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Patient: Zorbu Quill, phone 594-6890.", [("Zorbu Quill", "name"), ("594-6890", "phone")]),
        ("Seen by Dr. Okonkwo with Mary J. Smith's son", [("Okonkwo", "name"), ("Mary J. Smith", "name")]),
        ("SMITH, JOHN (MRN: A0012345)", [("SMITH, JOHN", "name"), ("A0012345", "record-number")]),
        ("we told maria garcia so", [("maria garcia", "name")]),
        ("Reach (212) 555-0188 or +44 20 7946 0958", [("(212) 555-0188", "phone"), ("+44 20 7946 0958", "phone")]),
        ("Write to a.b+c@example.org.", [("a.b+c@example.org", "email")]),
        (
            "On 3/14/1961, 2020-01-05 and May 3rd, 2019",
            [(day, "date") for day in ("3/14/1961", "2020-01-05", "May 3rd, 2019")],
        ),
        ("SSN 123-45-6789", [("123-45-6789", "record-number")]),
        ("The Patient has BP 120/80, took 100-200 mg in 1985-1990, and Crohn Disease. May I go?", []),
    ],
)
def test_identifiers_are_found_in_texts(text, wanted):
    assert [(text[start:end], kind) for start, end, kind in finder()([text])[0]] == wanted
