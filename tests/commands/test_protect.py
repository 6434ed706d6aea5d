import json
import shlex
from pathlib import Path

import pytest
import transformers
from world import CLASSES, build_base, finding_ids, notes, words_of, write_csv

from ppaudit.commands import protect as command
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.protect.candidates import Candidate, choose
from ppaudit.defenses.protect.plan import make_plan
from ppaudit.formats.digests import shipped_digests
from ppaudit.formats.options import ProtectOptions
from ppaudit.formats.stored import read_any_report, read_report
from ppaudit.runtime.cache import Cache


@pytest.fixture
def protect(world, cli):
    def command(*model, **options):
        return cli("protect", *model, **{"members": world.members, "encoder": world.encoder(), "out": "out"} | options)

    return command


def test_a_failing_scans_first_remedy_leads_to_a_release_that_verifies(world, cli):
    for name, source in {"my model": world.model(), "base": world.base(), "it's.csv": world.members}.items():
        Path(name).symlink_to(source)
    Path("spare.csv").symlink_to(world.few_others)
    before = shipped_digests(world.model())
    assert cli("scan", "my model", "--fail-fast", members="it's.csv", non_members="spare.csv", base="base").status == 1
    command = shlex.split(read_report(Path("ppaudit-report")).next_steps[0].split("`")[1])
    # With so much time, a busy machine doesn't leave the student out.
    ran = cli(*command[1:], encoder=world.encoder(), proxy=world.population, time_budget=600)
    assert command[:3] == ["ppaudit", "protect", "my model"] and ran.status == 0, ran.err
    assert shipped_digests(world.model()) == before and "[#####]" in ran.err
    report, comparison = (
        read_report(Path("protected/confidential")),
        read_any_report(Path("protected/confidential/candidates")),
    )
    ways = {way.name: way for way in report.protection.ways}
    assert (report.verdict, report.basis, ways["original"].verdict) == ("pass", "proof", "fail")
    assert [way.kind for way in ways.values()] == ["original", "candidate", "candidate", "baseline", "looser", "looser"]
    assert ways[report.protection.chosen].utility.value == report.utility["accuracy"] > 0.65
    assert comparison.recommended == report.protection.chosen and len(comparison.models) == 3
    assert all(
        "<svg" in Path(folder, "report.html").read_text()
        for folder in ("protected", "protected/confidential/candidates")
    )
    assert cli("verify", "protected/report.json", "protected/model").status == 0
    unseen = world.rows["non_members"][:200]
    answers = transformers.pipeline("text-classification", "protected/model")([row["text"] for row in unseen])
    right = sum(answer["label"] == row["label"] for answer, row in zip(answers, unseen, strict=True))
    assert right / len(unseen) == pytest.approx(report.utility["accuracy"])
    # The candidates hold one draw of the noise between them.
    manifests = Path("protected/confidential/candidates/models").glob("*/ppaudit.json")
    first, second = (json.loads(path.read_text())["privacy"]["accounts"] for path in manifests)
    assert first == second
    published = "".join(path.read_text() for path in Path("protected").rglob("*") if path.suffix in (".html", ".md"))
    assert not any(row["text"] in published for row in world.rows["members"]) and str(world.root) not in published


def test_a_killed_run_resumes_with_the_same_noise_and_other_inputs_are_refused(world, cli, protect, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(command, "_audit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert protect().status == 2 and not Path("out/model").exists() and not Path("out/report.json").exists()
    trained = shipped_digests(Path("out/confidential/candidates/models/private-head"))
    assert protect().status == 0 and shipped_digests(Path("out/model")) == trained
    assert (
        cli("verify", "out", "out/model").status == 0 and "stand-in" in read_report(Path("out/confidential")).utility_on
    )
    ran = protect(min_utility=0.99)
    assert ran.status == 3 == cli("verify", "out", "out/model").status and "--min-utility 0.99" in ran.out
    ran = protect(members=world.few)
    assert ran.status == 2 and "other records" in ran.err and shipped_digests(Path("out/model")) == trained
    assert read_report(Path("out")).verdict == "inconclusive"


def test_a_model_no_better_than_its_baseline_does_not_exit_0(protect):
    """Each held-out text comes with every label, so every model is right for a third, whatever its noise."""
    unseen = [row | {"label": label} for row in notes(130, 1) for label in CLASSES]
    ran = protect(non_members=write_csv(Path("others.csv"), unseen))
    assert ran.status == 3 and "no better" in ran.out
    assert finding_ids(read_report(Path("out/confidential"))) & {"not-useful", "useless-model"}


def test_which_model_ships_does_not_depend_on_who_is_a_member(world, monkeypatch):
    """The vote's exact sum is the same whether or not a held-out person is a member, and one voter moves it by 1."""
    sums = []
    monkeypatch.setattr(Randomness, "noised", lambda self, total, deviation: sums.append(float(total)) or total)
    built = [Candidate.at(world.model(name), str(world.base())) for name in ("leaky", "safe")]
    members = [{"patient_id": f"m{at // 2}"} | row for at, row in enumerate(notes(200, 0))]
    others = [{"patient_id": f"o{at // 2}"} | row for at, row in enumerate(notes(400, 1))]
    for seen, unseen in ((members, others), (members + others[:2], others), (members, others[2:])):
        files = {"members": write_csv(Path("a.csv"), seen), "non_members": write_csv(Path("b.csv"), unseen)}
        options = ProtectOptions(**files, encoder=str(world.encoder()), max_records=100)
        choose(make_plan(None, options, Cache(Path("cache"))), built)
    assert len(sums) == 3 and sums[0] == sums[1] and abs(sums[0] - sums[2]) <= 1


def test_the_policy_sets_the_noise_and_people_are_the_unit(protect):
    rows = [row | {"who": at // 2, "label": f"{row['label']};any"} for at, row in enumerate(notes(3000, 0, noise=0))]
    Path("ppaudit.toml").write_text('group_column = "who"\n[limits]\nauc = 0.57')
    ran = protect(members=write_csv(Path("people.csv"), rows), task="multi-label")
    report = read_report(Path("out/confidential"))
    assert ran.status == 0 and report.proof.unit == "one person" and 0.569 < report.proof.auc < 0.57
    assert report.utility["micro_f1"] > 0.8


def test_a_language_model_is_protected_within_the_time_budget(protect):
    rows = [{"text": f"patient has {row['text'].partition(' has ')[2]}"} for row in notes(1500, 0)]
    words = words_of(row["text"] for row in rows)
    base = build_base(Path("base"), "gpt2", auto=transformers.AutoModelForCausalLM, words=words)
    options = {"task": "causal-lm", "base": base, "encoder": None, "max_length": 12, "time_budget": 30}
    ran = protect(members=write_csv(Path("texts.csv"), rows), **options)
    report = read_report(Path("out/confidential"))
    ours, baseline = (way.utility.value for way in report.protection.ways[:2])
    assert ran.status == 0 and report.protection.chosen == "private-subspace" and ours < 0.9 * baseline
    assert transformers.pipeline("text-generation", "out/model")("patient", max_new_tokens=2)


def test_bad_input_is_refused_before_any_training(world, protect):
    rare = write_csv(Path("rare.csv"), [*notes(100, 0), {"text": "patient has purple", "label": "gout"}])
    unknown = write_csv(Path("unknown.csv"), [row | {"label": "gout"} for row in notes(20, 1)])
    Path("full").mkdir(), Path("full/notes.txt").write_text("mine"), Path("no.toml").write_text("[limits]\nauc = 0.5")
    cases = {
        "--members is missing": {"members": None},
        "no such file": {"non_members": "absent.csv"},
        "isn't a class": {"non_members": unknown},
        "overlap with the members": {"non_members": world.few},
        "overlaps the private": {"proxy": world.few},
        "--labels": {"members": rare},
        "as a fraction": {"min_utility": 70},
        "holds other files": {"out": "full"},
        "inside --out": {"cache": "out/cache"},
        "no room": {"config": "no.toml"},
        "--base is missing": {"task": "causal-lm", "encoder": None},
        "looks fine-tuned": {"encoder": world.model()},
        "inside a model folder": {"out": world.model() / "out"},
    }
    for message, options in cases.items():
        ran = protect(**options)
        assert ran.status == 2 and message in ran.err and not Path("out").exists(), ran.err
    body = transformers.AutoModel.from_pretrained(world.model())
    body.config.id2label = {0: "LABEL_0", 1: "LABEL_1"}
    body.save_pretrained("body"), transformers.AutoTokenizer.from_pretrained(world.model()).save_pretrained("body")
    assert "which saw the records" in protect(world.model(), encoder="body").err
    assert "which saw the records" in protect(world.model(), encoder="body", base="body", public_base=True).err
    assert Path("full/notes.txt").read_text() == "mine"
