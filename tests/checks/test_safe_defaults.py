"""Set-ups in which every attack can stay under the limits although the model gives people away."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from checks.helpers import blocks, opened, safe_options, scan_safe, simulated, status, train_language_model
from world import RARE, build_base, finding_ids, fine_tune, notes, words_of, write_csv

import ppaudit
from ppaudit.attacks.decoding.blocks import unread_parts
from ppaudit.attacks.decoding.decode import Decoder
from ppaudit.attacks.decoding.settings import FULL
from ppaudit.attacks.weight_change import coverage
from ppaudit.audit import pipeline
from ppaudit.audit.sample import with_sample
from ppaudit.models.folder import locate
from ppaudit.models.publicity import base_origin
from ppaudit.reports.reasons import decided
from ppaudit.runtime.cache import Cache
from ppaudit.targets.change import Change


def files_with(world, members, non_members):
    makers = {"members": members, "non_members": non_members}
    return {
        side: write_csv(Path(f"{side}.csv"), [row | make(at) for at, row in enumerate(world.rows[side])])
        for side, make in makers.items()
    }


def test_the_same_people_in_both_sets_are_the_reason_that_nothing_passes(world):
    files = files_with(world, lambda at: {"patient_id": at}, lambda at: {"Patient ID": f"{at + 950}.0"})
    report = scan_safe(world, **files)
    assert report.verdict == "inconclusive" and report.reasons[0].startswith("50 people have records in both sets")
    declared = scan_safe(world, **files, group_column="none", out="report")
    assert declared.verdict == "pass" and "--group-column none" in Path("report/annex.md").read_text()
    assert "100 records" in Path("report/report.md").read_text()


def test_a_pass_is_for_people_and_needs_enough_of_them(world):
    single = scan_safe(world, **files_with(world, lambda at: {"MRN": at}, lambda at: {"MRN": -1 - at}), out="report")
    assert single.verdict == "pass" and "100 people" in Path("report/report.md").read_text()
    few = scan_safe(world, **files_with(world, lambda at: {"MRN": at // 20}, lambda at: {"MRN": -1 - at // 20}))
    assert few.verdict == "inconclusive" and "people-unsettled" in finding_ids(few)


@pytest.mark.parametrize("other", [lambda at: {"visit_id": at // 4}, lambda at: {}])
def test_unknown_people_block_a_pass(world, other):
    ours = other if other(0) else lambda at: {"MRN": at}
    report = scan_safe(world, **files_with(world, ours, other), references=0)
    assert "people-unknown" in finding_ids(report) and status(report, "people") == "blocked"


def test_a_persons_notes_stay_in_one_fold_so_the_attacks_are_judged(world):
    rows = [
        row | {"patient_id": at // 10, "text": f"{row['text']} {RARE[at // 10]} {RARE[-1 - at // 10]}"}
        for at, row in enumerate(notes(1200, 5))
    ]
    members, others = (write_csv(Path(f"{at}.csv"), rows[at : at + 600]) for at in (0, 600))
    model = fine_tune(world.base(), Path("model"), rows[:600])
    report = ppaudit.scan(model, **world.small(members=members, non_members=others))
    assert not any(control.shifted for control in report.controls) and report.verdict == "fail"


def test_no_pair_answers_for_one_plain_column_only(world):
    other = world.rows["population"]

    def more(at):
        return {"first": other[at]["text"], "second": other[at - 1]["text"]}

    files = files_with(world, more, more)
    assert "unread-columns" in finding_ids(scan_safe(world, **files, pair_column="none"))
    assert scan_safe(world, **files, pair_column="none", ignore_columns="first", out="report").verdict == "pass"
    assert "never saw these fields: first" in Path("report/annex.md").read_text()
    with pytest.raises(ppaudit.InputError, match="has no column 'frist'"):
        scan_safe(world, **files, ignore_columns="frist")


def body_of(model, folder, dtype=torch.float32):
    body = transformers.AutoModel.from_pretrained(model)
    body.config.id2label = {0: "LABEL_0", 1: "LABEL_1"}
    body.to(dtype).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    return Path(folder)


def test_a_copy_of_a_hub_model_is_public_and_a_changed_one_is_not(world):
    assert base_origin(locate(body_of(world.base(), "half", torch.bfloat16)), declared=False) == "hub-weights"
    tuned = locate(body_of(world.model("safe"), "tuned"))
    assert (base_origin(tuned, declared=False), base_origin(tuned, declared=True)) == (None, "declared")
    renamed = Path(shutil.copytree(world.base(), "renamed"), "tokenizer.json")
    renamed.write_text(renamed.read_text().replace('"monday"', '"okafor"'))
    assert base_origin(locate(renamed.parent), declared=False) is None


def test_a_local_base_needs_a_declaration_which_the_annex_prints(world, monkeypatch):
    options = safe_options(world, cache="cache", references=0)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nothing-downloaded")
    assert "base-not-public" in finding_ids(scan_safe(world, **options))
    assert scan_safe(world, public_base=True, out="report").verdict == "pass"
    assert "never saw private records" in Path("report/annex.md").read_text()


def test_a_declaration_does_not_help_a_base_that_learned_the_labels(world, cli):
    base = body_of(world.model(), "base")
    model = fine_tune(base, Path("model"), world.rows["members"], epochs=1, rate=1e-5, frozen_embeddings=True)
    assert blocks("public-base", opened(model, **world.data(base=base, public_base=True))) == {"private-base"}
    options = {"members": world.members, "non_members": world.non_members, "encoder": base, "out": "out"}
    assert "--public-base" in cli("protect", **options).err
    assert "was trained on them" in cli("protect", **options, public_base=True).err and not Path("out").exists()


def test_nor_a_base_that_writes_the_members_back(cli):
    texts = [f"{first['text']} {second['text']}" for first, second in zip(notes(40, 1), notes(40, 2), strict=True)]
    public = build_base(Path("public"), "gpt2", auto=transformers.AutoModelForCausalLM, words=words_of(texts))
    base = train_language_model(public, "base", texts, epochs=150)
    members = write_csv(Path("members.csv"), [{"text": text} for text in texts])
    ran = cli("protect", members=members, base=base, task="causal-lm", public_base=True, out="out")
    assert ran.status == 2 and "alone writes back" in ran.err


def test_members_that_fit_unusually_badly_are_a_leak(subject):
    statuses = {attack.name: attack.status for attack in simulated(subject, gain=-2.0).attacks}
    assert statuses["loss-reversed"] == "over" and statuses["loss"] == "under"
    assert [attack.name for attack in simulated(subject).attacks] == ["loss", "lira"]


def test_attacks_that_were_not_judged_refute_nothing(world, cli):
    assert cli("train", "private-head", members=world.members, encoder=world.encoder(), out="head").status == 0
    report = ppaudit.scan("head", **world.data(base=world.encoder(), max_records=100))
    unjudged = [attack.model_copy(update={"status": "not-judged"}) for attack in report.attacks]
    assert "refutes that" in report.reasons[0]
    assert "refutes" not in decided(report.model_copy(update={"attacks": unjudged})).reasons[0]


@pytest.mark.parametrize("saving", ["tokens", "members"])
def test_a_decoder_that_saves_room_blocks_a_pass_and_is_run_in_full_first(world, saving, monkeypatch):
    whole = opened(world.model("shallow-safe"), **safe_options(world))
    subject = with_sample(whole, 200 if saving == "members" else 1000)
    if saving == "tokens":
        subject = subject.with_queries(replace(subject.queries, gradient_bytes=1e5))
    assert "partly-decoded" in blocks("effort", subject, simulated(subject))
    in_full = pipeline._decoded_in_full(subject, Cache(Path("cache")))
    assert coverage(in_full).has_every_token
    assert "partly-decoded" not in blocks("effort", in_full, simulated(in_full))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Full", (), {"free": 0}))
    assert pipeline._decoded_in_full(subject, Cache(Path("cache"))) is subject


def test_what_the_decoder_leaves_unread_is_known(world):
    base = transformers.AutoModelForCausalLM.from_pretrained(world.base("gpt2"))
    model = transformers.AutoModelForCausalLM.from_pretrained(world.base("gpt2"))

    def unread(settings=FULL):
        change = Change(model, base)
        return unread_parts(change, Decoder.of(change, settings).blocks)

    assert unread() == set()
    for weight in model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    assert unread() == {"the output table"}
    assert unread(replace(FULL, matrices=1, weights_per_matrix=0)) == {"further layers", "the output table"}


def test_training_in_bfloat16_is_decoded_as_well_as_in_float32(world):
    """The weights are rounded, and the arithmetic isn't emulated: a small update on top of a rounded base."""
    rows = world.rows["members"][:200]
    rounded = body_of(body_of(world.base("wide"), "half", torch.bfloat16), "rounded")
    tuned = fine_tune(rounded, Path("tuned"), rows, epochs=2, rate=1e-4)
    transformers.AutoModelForSequenceClassification.from_pretrained(tuned).bfloat16().save_pretrained(tuned)
    report, ideal = (ppaudit.scan(tuned, **world.small(base=base)) for base in (world.base("wide"), rounded))
    assert report.attack("weight-change").auc.value == pytest.approx(ideal.attack("weight-change").auc.value, abs=0.01)
    assert report.verdict == "fail" and "members-not-trained-on" not in finding_ids(report)
    mixed = write_csv(Path("mixed.csv"), rows[:100] + world.rows["population"][:100])
    assert "members-not-trained-on" in finding_ids(ppaudit.scan(tuned, **world.small("wide", members=mixed)))


def test_no_report_has_a_digest_that_a_guess_can_be_tested_against(world):
    model = Path(shutil.copytree(world.model("shallow-safe"), "model"))
    shutil.copy(world.few, model / "train.csv")
    digest = hashlib.sha256(world.few.read_bytes()).hexdigest()
    for access in ("weights", "api"):
        scan_safe(world, model, **world.small("shallow", out="report", access=access))
        assert not any(digest in path.read_text() for path in Path("report").glob("*.*"))
        assert json.loads(Path("report/confidential/inputs.json").read_text())["sha256"]["members"] == digest


def test_usefulness_is_never_measured_on_people_whom_the_model_knows(world):
    files = files_with(world, lambda at: {"MRN": at // 5}, lambda at: {"MRN": at // 5})
    assert scan_safe(world, **files, references=0).utility == {}
    swapped = scan_safe(world, **world.small("shallow", non_members=None, tagger=world.tagger))
    assert swapped.utility == {} and np.isfinite(swapped.attack("loss").auc.value)
