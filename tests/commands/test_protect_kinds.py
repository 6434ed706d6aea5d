"""`protect` for taggers, numbers, described classes and language models, and what it says of its cost."""

import json
import math
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from seqeval.metrics import f1_score
from sklearn.metrics import r2_score, recall_score
from world import CLASSES, KEYWORDS, build_base, notes, words_of, write_csv

from ppaudit.defenses.dp.heads import kinds
from ppaudit.defenses.dp.heads.provider import PrivateHead
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.one_layout import check_one_form
from ppaudit.defenses.dp.subspace.provider import PrivateSubspace
from ppaudit.defenses.protect.trials import Trials
from ppaudit.formats.ledger import ledger_path, read_ledger
from ppaudit.formats.stored import read_report
from ppaudit.records.class_list import read_class_list
from ppaudit.records.labels import Classes
from ppaudit.records.public import read_public
from ppaudit.records.reading import Columns, Layout
from ppaudit.records.record import Record, Turn
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import files_under
from ppaudit.tasks.tagging import Tagging


@pytest.fixture
def protect(world, cli):
    def command(*model, **options):
        return cli("protect", *model, **{"members": world.members, "encoder": world.encoder(), "out": "out"} | options)

    return command


def tagged(count, seed):
    """A class's two keywords stand side by side, as one entity."""
    rows = []
    for row in notes(count, seed, noise=0):
        words = row["text"].replace(" and ", " ").split()
        first = words.index("has") + 1
        tags = ["O"] * len(words)
        tags[first : first + 2] = [f"B-{row['label']}", f"I-{row['label']}"]
        rows.append({"tokens": words, "tags": tags})
    return rows


def scored(count, seed):
    return [
        {"text": row["text"], "score": 120 + 20 * CLASSES.index(row["label"])} for row in notes(count, seed, noise=0)
    ]


def as_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def language_base(rows):
    words = words_of(row["text"] for row in rows)
    return build_base(Path("base").absolute(), "gpt2", auto=transformers.AutoModelForCausalLM, words=words)


def sentences(count, seed):
    return [{"text": f"patient has {row['text'].partition(' has ')[2]}"} for row in notes(count, seed)]


def test_a_tagger_is_an_ordinary_folder_whose_answers_give_the_reported_f1(protect, cli):
    unseen = tagged(200, 1)
    Path("public.txt").write_text("\n".join(" ".join(row["tokens"]) for row in tagged(150, 2)))
    files = {"members": as_lines("a.jsonl", tagged(900, 0)), "non_members": as_lines("b.jsonl", unseen)}
    ran = protect(**files, task="token-classification", proxy="public.txt")
    report = read_report(Path("out/confidential"))
    assert ran.status == 0 == cli("verify", "out", "out/model").status, ran.out + ran.err
    assert report.privacy.noise.status == "as-claimed" and report.protection.chosen == "private-head"
    tagger = transformers.pipeline("token-classification", "out/model", ignore_labels=[])
    answers = [[word["entity"] for word in tagger(" ".join(row["tokens"]))] for row in unseen]
    assert report.utility["entity_f1"] == pytest.approx(f1_score([row["tags"] for row in unseen], answers), abs=0.01)
    assert report.utility["entity_f1"] > 0.9 and sum(each.count for each in report.protection.recalls) == 200


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (notes(700, 11), None),
        (notes(100, 11), "needs 500 public texts"),
        ([{"text": " ".join(each)} for each in product(("purple", "monday", "and"), repeat=6)], "too unlike"),
    ],
)
def test_a_proxy_that_was_ignored_is_named_with_the_reason(world, protect, cli, rows, reason):
    proxy = as_lines("public.jsonl", [{"text": row["text"]} for row in rows])
    protect(proxy=proxy)
    trained = cli("train", "private-head", members=world.members, encoder=world.encoder(), proxy=proxy, out="head")
    for told in (Path("out/confidential/report.md").read_text(), trained.err):
        assert reason in told if reason else "public texts, and a tagger" not in told and "too unlike" not in told


def test_without_non_members_each_member_goes_through_the_encoder_once(world, protect, monkeypatch):
    read = []
    read_vectors = kinds.read_vectors

    def counted(network, task, examples, device):
        read.append(len(examples))
        return read_vectors(network, task, examples, device)

    monkeypatch.setattr(kinds, "read_vectors", counted)
    assert protect(cache="empty-cache").status == 0
    assert sorted(read) == [len(CLASSES), len(world.rows["members"])]
    assert read_report(Path("out/confidential")).utility["accuracy"] > 0.6


@pytest.mark.parametrize("paired", [False, True])
def test_a_regression_is_an_ordinary_folder_that_answers_in_the_labels_units(protect, paired):
    members, unseen = (
        [row | ({"text_pair": "purple monday"} if paired else {}) for row in scored(n, n)] for n in (1500, 200)
    )
    ran = protect(members=as_lines("a.jsonl", members), non_members=as_lines("b.jsonl", unseen), task="regression")
    report = read_report(Path("out/confidential"))
    assert ran.status == 0 and report.privacy.noise.status == "as-claimed", ran.out + ran.err
    asked = [{key: value for key, value in row.items() if key != "score"} for row in unseen]
    answers = transformers.pipeline("text-classification", "out/model", function_to_apply="none")(asked)
    found = r2_score([row["score"] for row in unseen], [answer["score"] for answer in answers])
    assert report.utility["r2"] == pytest.approx(found, abs=1e-3) and found > 0.7


@pytest.mark.parametrize("task", ["token-classification", "regression", "causal-lm"])
def test_files_that_differ_in_one_person_differ_only_through_the_noisy_sums(world, cli, monkeypatch, task):
    """The second run is given the first one's noisy sums. All else that it hands over must then be the same."""
    rows = {"token-classification": tagged, "regression": scored, "causal-lm": sentences}[task](1225, 0)
    rows = [{"patient_id": min(at // 2, 600)} | row for at, row in enumerate(rows)]
    provider = PrivateSubspace if task == "causal-lm" else PrivateHead
    start = {"base": language_base(rows), "max_length": 8} if task == "causal-lm" else {"encoder": world.encoder()}
    released, exact, distances, outputs, noised, train = [], [], [], [], Randomness.noised, provider.train

    def recorded(self, total, deviation):
        exact.append(total)
        released.append(noised(self, total, deviation))
        return released[-1]

    def replayed(self, total, deviation):
        distances.append((float((total - exact.pop(0)).norm()), deviation))
        return released.pop(0)

    for held, mechanism in ((rows[:1200], recorded), (rows, replayed)):
        Path(mechanism.__name__).mkdir()
        calls = []

        def trained(self, training, mechanism=mechanism, calls=calls):
            calls.append(self)
            with monkeypatch.context() as inner:
                if len(calls) == 1:  # the later ones are stand-ins
                    inner.setattr(Randomness, "noised", mechanism)
                    inner.setattr(Randomness, "uniform", everyone_alike)
                return train(self, training)

        with monkeypatch.context() as patch:
            patch.chdir(mechanism.__name__)
            patch.setattr(Trials, "looser", lambda *_: [])
            patch.setattr(provider, "train", trained)
            ran = cli("protect", members=as_lines("a.jsonl", held), task=task, **start, out="out", ledger="ledger.json")
            assert ran.status == 0, ran.out + ran.err
            found = files_under(Path("out")).items()
            outputs.append({name: path.read_bytes() for name, path in found if not name.startswith("confidential/")})
    assert outputs[0] == outputs[1] and "model/model.safetensors" in outputs[0] and not released
    assert 0.5 < max(distance for distance, _ in distances[1:]) < 1.001
    if provider is PrivateHead:  # with no sampling, the sums add up as they are
        spent = math.hypot(*(distance / deviation for distance, deviation in distances))
        assert spent <= read_report(Path("recorded/out")).proof.mu * 1.001


UNIFORM = Randomness.uniform


def everyone_alike(self, size, device="cpu"):
    """Both runs draw the same people, and the last of 601 in every step."""
    if size in (600, 601) or size < 30:
        drawn = (torch.arange(size) * 0.618034 + 0.1) % 1
        return drawn.index_fill(0, torch.arange(600, max(size, 600)), 0)
    return UNIFORM(self, size, device)


def test_a_language_model_learns_the_proxy_first_and_is_measured_against_that(protect):
    rows = sentences(1500, 0)
    public = [{"text": " ".join(row["text"].split()[:2] + row["text"].split()[-2:])} for row in sentences(2000, 2)]
    options = {"task": "causal-lm", "base": language_base(rows), "encoder": None, "max_length": 12}
    files = {"members": as_lines("a.jsonl", rows), "proxy": as_lines("public.jsonl", public)}
    ran = protect(**files, **options)
    report = read_report(Path("out/confidential"))
    ways = {way.name: way.utility.value for way in report.protection.ways}
    assert ran.status == 0 and ways["private-subspace"] < ways["the proxy alone"], ran.out + ran.err
    assert "the proxy texts" in " ".join(report.proof.rests_on)


def test_described_classes_give_a_start_in_the_models_order_and_the_cost_is_shown(world, protect, cli):
    table = [{"Label": name, "Description": " ".join(KEYWORDS[name])} for name in reversed(CLASSES)]
    files = {"non_members": world.few_others, "base": world.base(), "labels": write_csv(Path("labels.csv"), table)}
    assert protect(world.model(), **files, min_utility=0.1).status in (0, 3)
    report = read_report(Path("out/confidential"))
    assert (
        report.protection.way("descriptions alone").utility.value > 0.7 and report.privacy.noise.status == "as-claimed"
    )
    assert list(json.loads(Path("out/model/config.json").read_text())["id2label"].values()) == CLASSES
    unseen = world.rows["non_members"][:200]
    for folder, column in (("out/model", "protected"), (world.model(), "original")):
        answers = transformers.pipeline("text-classification", str(folder))([row["text"] for row in unseen])
        recalls = recall_score([row["label"] for row in unseen], [each["label"] for each in answers], average=None)
        reported = {each.name: getattr(each, column) for each in report.protection.recalls}
        assert [reported[name] for name in CLASSES] == pytest.approx(recalls)
    whole = Path("out/confidential/report.html").read_text()
    assert whole.index("What did the protection cost?") < whole.index("What next?") < whole.index("What each class")
    assert "protection cost" not in Path("out/report.html").read_text()


def test_a_description_that_quotes_a_record_is_refused(world, protect):
    quoted = {"heart": f"as in: {world.rows['members'][5]['text']}"}
    labels = write_csv(Path("labels.csv"), [{"label": name, "example": quoted.get(name, "")} for name in CLASSES])
    ran = protect(labels=labels)
    assert ran.status == 2 and "private record" in ran.err and quoted["heart"][7:] not in ran.err


@pytest.mark.parametrize(
    "content",
    [
        "label,description\nno,is well\nyes,is ill\n",
        "Our classes\n\nDescription;LABEL\nis well;no\n;\nis  ill;yes\n",
        "id\tname\tmeaning\n1\tyes\tis ill\n0\tno\tis well\n",
        "```csv\nlabel,description\nno,is well\nyes,is ill\n```\n",
        "label,description,example\nno,is well,\nyes,,is ill\nyes,is ill,\n",
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "labels.txt"])
def test_a_table_of_classes_is_read_as_people_save_it(content, name):
    Path(name).write_text(content)
    listed = read_class_list(Path(name))
    assert listed.classes.names == ("no", "yes") and listed.texts_of(listed.classes) == (("is well",), ("is ill",))


def test_a_table_without_ids_never_decides_a_models_order():
    Path("labels.csv").write_text("label,description\nno,is well\nyes,is ill\n")
    listed = read_class_list(Path("labels.csv"))
    assert listed.for_model(Classes(("Yes", "No"))).names == ("Yes", "No")
    with pytest.raises(InputError, match="column 'id'"):
        listed.for_model(Classes(("LABEL_0", "LABEL_1")))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("public.txt", "It hurts, badly.\nNo pain\n"),
        ("public.tsv", "text\nIt hurts, badly.\nNo pain\n"),
        ("public.conll", "It\nhurts\n,\nbadly\n.\n\nNo\npain\n"),
        ("public.tsv", "It\tO\nhurts\tB-X\n,\tO\nbadly\tO\n.\tO\n\nNo\tO\npain\tB-X\n"),
        ("public.csv", 'text\n"It hurts , badly ."\nNo pain\n'),
    ],
)
def test_a_taggers_proxy_needs_no_tags(name, content):
    Path(name).write_text(content)
    records = read_public(Path(name), Tagging.layout, Columns(), [Record("other words")], labelled=False)
    assert [record.text for record in records] == ["It hurts , badly .", "No pain"]


def test_a_floor_for_a_class_holds_the_model_back_and_the_table_says_so(protect):
    Path("ppaudit.toml").write_text("[min_recall]\nliver = 0.5")
    assert "'liver' is no class" in protect().err and not Path("out").exists()
    Path("ppaudit.toml").write_text("[min_recall]\nskin = 0.99")
    ran = protect()
    page = Path("out/confidential/report.md").read_text()
    assert ran.status == 3 and "the policy asks 99%" in page and "held back" in page and "| handed over" not in page
    assert read_report(Path("out/confidential")).protection.way("private-head").verdict == "inconclusive"
    assert "needs --non-members" in page


def test_a_dry_run_says_what_to_expect_and_keeps_nothing(world, protect):
    ran = protect(non_members=world.non_members, dry_run=True, out=None)
    expected = float(ran.out.partition("Expect accuracy ")[2].split()[0])
    assert (
        ran.status == 0 and "confidential" in ran.out and not list(Path().iterdir()) and not ledger_path(None).exists()
    )
    assert protect(non_members=world.non_members, max_records=1000).status == 0
    assert read_report(Path("out/confidential")).utility["accuracy"] == pytest.approx(expected, abs=0.03)
    assert "over a limit" in protect(dry_run=True).out and "--out is missing" in protect(out=None).err


def test_three_monthly_releases_pass_and_a_fourth_is_refused_before_it_trains(protect):
    rows = [{"patient_id": at} | row for at, row in enumerate(notes(2400, 0, noise=0))]
    for month in range(4):
        members = write_csv(Path(f"{month}.csv"), rows[200 * month : 200 * month + 1800])
        ran = protect(members=members, releases=3, out=f"month-{month}")
        if month < 3:
            releases = read_report(Path(f"month-{month}/confidential")).protection.releases
            assert ran.status == 0 and (releases.earlier, releases.left) == (month, 2 - month)
            assert releases.spent == pytest.approx((month + 1) / 3, abs=0.02)
    assert ran.status == 2 and "new people" in ran.err and "Training" not in ran.err and not Path("month-3").exists()
    assert "share this model again" in Path("month-2/confidential/report.html").read_text()


def test_where_a_proof_costs_too_much_a_looser_guarantee_can_pass_by_attacks(world, protect, cli):
    """One class is too rare for the noise of a proof."""
    Path("ppaudit.toml").write_text("[min_recall]\nrare = 0.5")
    rows = notes(2000, 0, noise=0)
    for row in rows[::60]:
        row |= {"text": row["text"].partition(" has ")[0] + " has hearta and skina takes bamycin", "label": "rare"}
    files = {"members": as_lines("a.jsonl", rows[:1000]), "non_members": as_lines("b.jsonl", rows[1000:])}
    options = files | {"workers": 1}
    ran = protect(**options)
    whole, public = read_report(Path("out/confidential")), read_report(Path("out"))
    assert ran.status == 0 and whole.protection.chosen == "private-head-epsilon-8", ran.out + ran.err
    assert (public.basis, public.verdict, whole.references.count) == ("attacks", "pass", 4)
    assert not (public.protection or public.data or public.attacks or public.breakdowns)
    page = Path("out/report.html").read_text()
    assert "too little to prove" in page and "mathematical guarantee" not in page and "A proof keeps" not in page
    assert "Not tested: telling who" not in page and "- [x] The risk is within" in Path("out/report.md").read_text()
    assert cli("verify", "out", "out/model").status == 0 == protect(**options).status
    assert not list(Path("out").glob("*.csv"))
    (entry,) = read_ledger(ledger_path(None)).handovers
    assert entry.accounts[0].noise_multiplier < 1
    assert "over a limit" in protect(**options, out="second", releases=50).err
    ran = protect(**options, out="second", releases=2, replaces="out")
    assert ran.status == 3 and "one of several releases" in Path("second/confidential/report.md").read_text()
    assert cli("verify", "out", "out/model").status == 2


def test_init_says_what_the_records_hold_and_writes_a_table_of_the_classes(cli):
    rows = [{"patient_id": at // 3} | row for at, row in enumerate(notes(300, 0))]
    rows[0] |= {"text": "Patient: Megan Chang, phone 617-555-0142", "label": "leprosy"}
    write_csv(Path("train.csv"), [*rows, rows[5]])
    write_csv(Path("holdout.csv"), [{"patient_id": 99 + at} | row for at, row in enumerate(notes(50, 1))])
    ran = cli("init")
    facts = (
        "301 records of 100 people",
        "4 classes have from 1 to",
        "name in",
        "phone in",
        "repeat another's text: 1.",
        "49 of the 50",
    )
    assert all(fact in ran.out for fact in (*facts, "on both sides: 1.", "confidential")), ran.out
    assert "Megan" not in ran.out and "leprosy" not in ran.out and "labels" not in Path("ppaudit.toml").read_text()
    assert read_class_list(Path("labels.csv")).classes.names == ("heart", "lung", "skin")
    assert "whom their names would give away: 1." in ran.out
    Path("labels.csv").write_text("mine"), Path("ppaudit.toml").unlink()
    assert cli("init").status == 0 and Path("labels.csv").read_text() == "mine"


@pytest.mark.parametrize(("third", "is_listed"), [("birth; care after it", True), ("heart; lung", False)])
def test_init_tells_a_semicolon_in_a_name_from_a_list_of_labels(cli, third, is_listed):
    names = ("heart", "lung", third)
    write_csv(Path("train.csv"), [row | {"label": names[at % 3]} for at, row in enumerate(notes(60, 0))])
    assert cli("init").status == 0 and Path("labels.csv").exists() == is_listed
    assert not is_listed or set(read_class_list(Path("labels.csv")).classes.names) == set(names)


def test_no_single_record_decides_the_kind_of_model(protect):
    rows = notes(300, 0)
    rows[7]["label"] = ["heart", "lung"]
    assert "row 8: some labels are lists" in protect(members=as_lines("a.jsonl", rows), non_members=None).err


def test_no_single_record_decides_how_conversations_are_read():
    tokenizer = SimpleNamespace(chat_template=None, bos_token="<s>")
    usual = [Record("a", turns=(Turn("user", "a"),), rendering="<s>a", row=row) for row in (2, 3)]
    check_one_form(usual, tokenizer)
    for rendering in (None, "a"):
        with pytest.raises(InputError, match="row 1: laid out unlike"):
            check_one_form([replace(usual[0], rendering=rendering, row=1), *usual], tokenizer)


def test_counts_beside_the_classes_never_ship():
    Path("labels.csv").write_text(
        "label,description,example_count,Example 2\nheart,of the heart,297,It aches.\nlung,,3,\n"
    )
    assert read_class_list(Path("labels.csv")).texts == {"heart": ("It aches.", "of the heart")}
    Path("labels.csv").write_text("label,examples\nheart,297\nlung,3\n")
    with pytest.raises(InputError, match="leave counts out"):
        read_class_list(Path("labels.csv"))


def test_a_proxy_holds_neither_the_non_members_nor_members_within_longer_texts(protect):
    held_out = as_lines("b.jsonl", notes(100, 1))
    assert "overlaps the non-members" in protect(non_members=held_out, proxy=held_out).err
    members = [Record(" ".join(f"w{row}x{at}" for at in range(14)), row=row) for row in range(1, 1000)]
    filler = " ".join(f"public{at}" for at in range(60))
    for quoted, layout in ((6, Layout()), (1, Layout(chats=True))):
        texts = [f"{filler} {member.text}" for member in members[:quoted]] + [f"other {at}" for at in range(500)]
        Path("proxy.txt").write_text("\n".join(texts))
        with pytest.raises(InputError, match="overlaps the private records"):
            read_public(Path("proxy.txt"), layout, Columns(), members, labelled=False, whole=True)


def test_the_tag_0_is_outside_where_tags_are_numbers():
    assert Tagging(Classes(("0", "1", "2")), 0).recalled_classes == ["1", "2"]
