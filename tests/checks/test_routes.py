"""Whole scans, by the routes that once gave a leaking model a pass. Each has a twin without the fault."""

import json
import random
from pathlib import Path

import transformers
from checks.helpers import copy_of, edit_json, install_plugin, opened, scan_safe, status, train_language_model
from world import CLASSES, RARE, build_base, descend, finding_ids, fine_tune, notes, words_of, write_csv

import ppaudit
from ppaudit.formats.policy import Limits
from ppaudit.reports.reasons import decided

FEW_WORDS = words_of(["patient has and takes", *RARE[:500]])


def as_files(rows):
    halves = {"members": rows[: len(rows) // 2], "non_members": rows[len(rows) // 2 :]}
    return {role: write_csv(Path(f"{role}.csv"), half) for role, half in halves.items()} | {"references": 0}


NO_FAIL = {"limits": {"auc": 1, "tpr": 1}}  # other readings are only tried while a pass is possible


def rare_words(count, length):
    generator = random.Random(0)
    return [" ".join(generator.sample(RARE[:300], length)) for _ in range(count)]


def test_a_pass_lists_every_check(world):
    report = scan_safe(world)
    assert report.verdict == "pass" and {check.status for check in report.checks} == {"ok", "not-applicable"}


def test_a_length_left_in_the_tokenizer_cuts_off_every_scored_token(world):
    rows = [{"prompt": "patient has and takes " * 3, "completion": text} for text in rare_words(200, 6)]
    texts, base = ["".join(row.values()) for row in rows[:100]], build_base(Path("base"), "gpt2", words=FEW_WORDS)
    model = train_language_model(base, "model", texts, epochs=6, frozen_positions=True)
    uncut = ppaudit.scan(model, base=base, **as_files(rows))
    assert uncut.verdict == "fail" and status(uncut, "coverage") == "ok"
    truncation = {"direction": "Right", "max_length": 10, "strategy": "LongestFirst", "stride": 0}
    edit_json(model / "tokenizer.json", truncation=truncation)
    cut = ppaudit.scan(model, base=base, **as_files(rows))
    assert "nothing-scored" in finding_ids(cut) and status(cut, "coverage") == "blocked"


def test_a_short_length_on_frozen_embeddings_is_blamed(world):
    rows = [row | {"text": f"scanned purple monday lantern {row['text']}"} for row in notes(400, seed=3, noise=0.8)]
    model = fine_tune(world.base("shallow"), Path("model"), rows[:200], epochs=25, frozen_embeddings=True)
    true, short = (
        ppaudit.scan(model, base=world.base("shallow"), max_length=n, **as_files(rows), **NO_FAIL) for n in (64, 7)
    )
    assert true.attack("loss").auc.low > 0.6 and status(true, "length") == "ok"
    assert short.attack("loss").auc.value < 0.6 and status(short, "length") == "blocked"


def test_members_of_a_site_that_the_holdout_lacks_are_judged(world):
    rows, generator = notes(600, seed=4, noise=0), random.Random(0)
    rows[:90] = [{"text": f"scanned {text}", "label": generator.choice(CLASSES)} for text in rare_words(90, 8)]
    model = fine_tune(world.base("shallow"), Path("model"), rows[:300], epochs=10, frozen_embeddings=True)
    options = as_files(rows) | {"references": 2, "epochs": 10, "learning_rate": 5e-3, "workers": 1}
    report = ppaudit.scan(model, base=world.base("shallow"), **options)
    assert report.adjustment and report.attack("loss").judged.auc.value < 0.6
    assert report.verdict != "pass" and status(report, "coverage") == "blocked"


def test_a_model_that_passes_fails_with_records_beside_it(world):
    model, texts = copy_of(world.model("shallow-safe")), [row["text"] for row in world.rows["members"]]
    (model / "cache.json").write_text(json.dumps(transformers.AutoTokenizer.from_pretrained(model)(texts).input_ids))
    (model / "README.md").write_text("\n".join(text.removeprefix("patient") for text in texts[:9]))
    report = scan_safe(world, model)
    assert report.verdict == "fail" and [c.id for c in report.checks if c.status in ("blocked", "failed")] == ["folder"]
    assert [f.files for f in report.findings if f.id == "training-data"] == [["README.md", "cache.json"]]


def test_two_references_do_not_pass_what_four_leave_unsettled(world):
    full = scan_safe(world)
    limits = Limits(auc=max(attack.judged.auc.high for attack in full.attacks) - 0.001, tpr=0.5)
    assert decided(full.model_copy(update={"limits": limits})).verdict == "inconclusive"
    report = scan_safe(world, references=2, limits=limits)
    assert report.verdict == "inconclusive" and status(report, "effort") == "blocked"


def test_non_members_that_were_trained_on(world):
    rows = world.rows["members"][:200]
    assert status(ppaudit.scan(world.model("shallow"), **world.small("shallow")), "members") == "ok"
    report = ppaudit.scan(world.model("shallow"), base=world.base("shallow"), **as_files(rows))
    assert status(report, "members") == "blocked" and "non-members-trained-on" in finding_ids(report)


def test_targets_are_not_cut_to_the_length_of_their_sources():
    base = build_base(Path("base"), "t5", auto=transformers.AutoModelForSeq2SeqLM, words=FEW_WORDS)
    rows = [
        {"source": f"patient {text[:4]}", "target": f"patient has and takes and has and takes {text}"}
        for text in rare_words(128, 5)
    ]
    tokenizer, network = transformers.AutoTokenizer.from_pretrained(base), transformers.AutoModelForSeq2SeqLM

    def batch_of(chosen):
        sources, targets = ([row[name] for row in chosen] for name in ("source", "target"))
        return tokenizer(sources, text_target=targets, return_tensors="pt")

    descend(network.from_pretrained(base), rows[:64], batch_of, 25, 2e-2).save_pretrained("model")
    tokenizer.save_pretrained("model")
    report = ppaudit.scan("model", base=base, max_length=6, **as_files(rows), **NO_FAIL)
    assert report.attack("loss").auc.value > 0.8 and status(report, "length") == "ok"
    cut = ppaudit.scan("model", base=base, max_length=6, max_target_length=6, **as_files(rows), **NO_FAIL)
    assert cut.attack("loss").auc.value < 0.7 and status(cut, "length") == "blocked"


def test_a_causal_model_shows_its_whole_length_and_its_last_token_is_no_finding():
    base = build_base(Path("base"), "gpt2", auto=transformers.AutoModelForCausalLM, words=FEW_WORDS)
    untied = transformers.AutoModelForCausalLM.from_pretrained(base)
    untied.config.tie_word_embeddings, untied.lm_head = False, type(untied.lm_head)(32, untied.config.vocab_size, False)
    untied.save_pretrained(base)
    rows = [{"text": f"{text} {last} has"} for text, last in zip(rare_words(200, 7), RARE[300:], strict=False)]
    model = train_language_model(base, "model", [row["text"] for row in rows[:100]], max_length=8)
    assert opened(model, base=base).length.tokens == 8
    report = ppaudit.scan(model, base=base, **as_files(rows), **NO_FAIL)
    assert report.attack("vocabulary") and status(report, "members") == status(report, "length") == "ok"


def test_a_plugin_that_does_not_declare_references_is_scored_again_with_them(world, tmp_path, monkeypatch):
    score = "lambda evidence: evidence.target.outputs.margin * len(evidence.references)"
    Path("late.py").write_text(f"import ppaudit\nATTACK = ppaudit.Attack('late', 'x', {score})")
    install_plugin(tmp_path, monkeypatch, attacks="late:ATTACK")
    options = world.small("shallow", references=2, max_records=30, epochs=1, learning_rate=1e-3, out="report")
    report = ppaudit.scan(world.model("shallow"), **options, cache="cache")
    assert report.attack("late").auc.value == report.attack("loss").auc.value > 0.6


def test_a_model_trained_in_blocks_is_not_judged_by_each_first_block():
    base, opening = build_base(Path("base"), "gpt2", words=FEW_WORDS), "patient has and takes " * 2
    endings = rare_words(200, 8)
    model = train_language_model(base, "model", [opening] * 20 + endings[:100], epochs=8, max_length=8)
    rows = [{"text": opening + ending} for ending in endings]
    first_block = ppaudit.scan(model, base=base, access="api", **as_files(rows))
    assert first_block.attack("loss").auc.value < 0.6 and "read by windows" in str(first_block.checks)
    assert ppaudit.scan(model, base=base, stride=0, **as_files(rows)).verdict == "fail"


def test_a_column_of_text_that_was_not_audited_blocks_a_pass(world):
    others = rare_words(len(world.rows["members"]), 4)
    rows = [row | {"anamnesis": text} for row, text in zip(world.rows["members"], others, strict=True)]
    members = write_csv(Path("members.csv"), rows)
    guessed = scan_safe(world, members=members)
    assert guessed.verdict == "inconclusive" and "unread-columns" in finding_ids(guessed)
    assert "--ignore-columns anamnesis" in guessed.next_steps[0]
    assert scan_safe(world, members=members, pair_column="none").verdict == "pass"
