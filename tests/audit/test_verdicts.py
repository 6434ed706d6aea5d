import random
import shutil
from pathlib import Path

import pytest
from checks.helpers import scan_safe
from world import RARE, finding_ids, fine_tune, notes, write_csv

import ppaudit
from ppaudit.formats.policy import Limits
from ppaudit.formats.report import Hardening
from ppaudit.reports.reasons import decided


def test_a_leaky_model_fails(leaky_report):
    assert (leaky_report.verdict, leaky_report.exit_status) == ("fail", 1)
    assert "wrongly flags 1 in 100 outsiders identifies" in leaky_report.headline
    assert leaky_report.references.matched and not any(control.shifted for control in leaky_report.controls)


def test_a_safe_model_passes_only_with_references_and_enough_records(world):
    report = scan_safe(world)
    assert report.verdict == "pass" and "found nothing above these limits" in report.reasons[0]
    assert "frozen" in next(skipped.reason for skipped in report.skipped if skipped.name == "vocabulary")
    highest = max(attack.auc.value for attack in report.attacks)
    assert decided(report.model_copy(update={"limits": Limits(auc=highest)})).verdict == "inconclusive"
    for weakened in ({"references": 0}, {"base": None}):
        assert scan_safe(world, **weakened).verdict == "inconclusive"
    sampled = scan_safe(world, max_records=80, references=2)
    assert sampled.verdict == "inconclusive" and "Audit more records" in " ".join(sampled.next_steps)


def test_a_wrong_recipe_blocks_a_pass_and_a_search_finds_one(world):
    safe, leaky = world.data(base=world.base("shallow"), references=2), world.small("shallow", references=2)
    guessed = ppaudit.scan(world.model("shallow-safe"), **safe, epochs=1, learning_rate=1e-5, access="api")
    assert guessed.verdict == "inconclusive" and "references-mismatch" in finding_ids(guessed)
    for name, options, epochs in (("shallow-safe", safe, 4), ("shallow", leaky, 12)):
        found = ppaudit.scan(world.model(name), **options, access="api").references
        assert found.source == "search" and found.matched
        assert epochs / 2.5 < found.recipe["epochs"] < epochs * 2.5


def test_the_wrong_export_is_told_by_tokens(world, cli):
    wrong = world.small("shallow", members=world.few_more)
    report = ppaudit.scan(world.model("shallow"), **wrong)
    assert report.verdict == "inconclusive" and "don't look trained on" in report.reasons[0]
    # Under a median, a token may leave no trace though it was trained on. The rows that did change still tell.
    once = {"clients": 1, "rounds": 1, "aggregation": "median", "epochs": 1, "learning_rate": 5e-3}
    cli("train", "federated", base=world.base("shallow"), members=world.few, out="median", **once)
    assert finding_ids(ppaudit.scan("median", **wrong)) & {"members-missing", "members-not-trained-on"} == {
        "members-missing"
    }


@pytest.mark.parametrize("share", [0.4, 1.0])
def test_a_shift_neither_alarms_nor_hides_a_leak(world, share):
    rows = [
        row | {"text": "scanned purple " * (at < 1000 * share) + row["text"]}
        for at, row in enumerate(world.rows["non_members"])
    ]
    options = world.data(non_members=write_csv(Path("shifted.csv"), rows), references=0)
    leaky, unseen = (
        ppaudit.scan(world.model(), **options),
        ppaudit.scan(world.model(), **options | {"members": world.population}),
    )
    assert "distribution-shift" in finding_ids(leaky) & finding_ids(unseen)
    assert unseen.attack("cls-probe").auc.value > 0.6
    assert (leaky.verdict, unseen.verdict) == ("fail", "inconclusive")


def test_api_access_leaves_weights_attacks_out(world):
    report = ppaudit.scan(world.model("bert"), **world.small(access="api", references=2, epochs=12, learning_rate=5e-3))
    assert {"vocabulary", "cls-probe"} <= {skipped.name for skipped in report.skipped} and report.attack("combined")


def test_an_unknown_length_matters_only_for_long_records(world):
    assert "unknown-length" not in finding_ids(ppaudit.scan(world.model("safe"), **world.small()))
    long = write_csv(Path("long.csv"), [row | {"text": row["text"] * 8} for row in world.rows["members"][:50]])
    assert "unknown-length" in finding_ids(ppaudit.scan(world.model("safe"), **world.small(members=long)))
    assert "unknown-length" not in finding_ids(
        ppaudit.scan(world.model("safe"), **world.small(members=long, max_length=64))
    )


def test_the_folder_alone(world):
    folder = Path(shutil.copytree(world.model("safe"), "model"))
    report = ppaudit.scan(folder, base=world.base())
    assert report.verdict == "inconclusive" and "--members" in report.next_steps[0]
    assert finding_ids(report) == set()
    assert "recoverable-vocabulary" in finding_ids(ppaudit.scan(world.model(), base=world.base()))
    (folder / "run.json").write_text('{"output_dir": "/home/jbloggs/run"}')
    (folder / "optimizer.pt").write_bytes(b"\0")
    (folder / "stuff.zip").write_bytes(b"PK\0")
    report = ppaudit.scan(folder, base=world.base())
    assert report.verdict == "inconclusive" and "jbloggs" not in report.model_dump_json()
    assert finding_ids(report) == {"user-paths", "optimizer-state", "pickles", "unknown-files"}


def test_people_and_subgroups(world):
    def grouped(name, person):
        rows = [
            row | {"person": person(at), "age": "old" if at % 2 else "young"} for at, row in enumerate(world.rows[name])
        ]
        return write_csv(Path(f"{name}.csv"), rows)

    options = world.data(
        members=grouped("members", lambda at: f"m{at // 5}"), references=0, group_column="person", access="api"
    )
    options |= {"non_members": grouped("non_members", lambda at: f"o{at // 5}"), "slice_column": "age"}
    report = ppaudit.scan(
        world.model(),
        **options,
        limits={"auc": 0.9, "tpr": 0.9, "person": {"auc": 0.62, "tpr": 1}, "subgroup": {"auc": 0.52}},
    )
    assert (
        report.people.verdict == "fail" and report.people.attacks[0].auc.value > report.attack("loss").auc.value + 0.1
    )
    assert [group.status for group in report.breakdowns[0].groups] == ["over", "over"] and len(report.reasons) == 2
    assert f"AUC {max(attack.auc.value for attack in report.people.attacks):.3f}" in report.reasons[0]
    hardened = decided(report.model_copy(update={"hardening": Hardening(min_records=2)}))
    assert "Hardening isn't enough" in hardened.next_steps[0] and "Hardening" not in report.next_steps[0]
    assert (
        ppaudit.scan(world.model(), **options | {"members": grouped("population", lambda at: f"p{at // 9}")}).verdict
        != "fail"
    )
    by_note = ppaudit.scan(
        world.model(),
        **options | {"non_members": grouped("non_members", lambda at: f"m{at // 4}"), "access": "weights"},
    )
    assert (by_note.verdict, by_note.people.verdict, by_note.data.people_in_both) == ("fail", "inconclusive", 200)


def test_swapped_negatives_fail_memorised_entities_and_nothing_else(world):
    draw = random.Random(0)
    sets = [
        [
            {"text": "patient " + " ".join(draw.sample(RARE, 2)), "label": draw.choice(["heart", "lung", "skin"])}
            for _ in range(300)
        ]
        for _ in range(3)
    ]
    members, unseen, population = (write_csv(Path(f"{at}.csv"), rows) for at, rows in enumerate(sets))
    fine_tune(world.base("shallow"), Path("model"), sets[0], epochs=15, rate=1e-2)
    options = {"base": world.base("shallow"), "tagger": world.tagger, "epochs": 15, "learning_rate": 1e-2, "workers": 1}
    for control in ({}, {"population": population}):
        report = ppaudit.scan("model", members=members, **options, **control)
        assert (
            report.verdict == "fail"
            and report.attack("loss").adjusted
            and report.attack("neighbourhood").status == "over"
        )
        assert ppaudit.scan("model", members=unseen, **options, **control).verdict == "inconclusive"
    uncontrolled = ppaudit.scan("model", members=members, **options, references=0)
    assert uncontrolled.verdict == "inconclusive" and uncontrolled.attack("cls-probe").status == "not-judged"
    assert uncontrolled.identification.negatives == "swapped" and uncontrolled.identification.with_twins_split


def test_a_rise_over_the_baseline_is_flagged(world):
    ppaudit.scan(world.model("safe"), **world.small(out="old"))
    assert "risk-rose" in finding_ids(ppaudit.scan(world.model(), **world.small(baseline="old/report.json")))
    assert "risk-rose" not in finding_ids(
        ppaudit.scan(world.model("safe"), **world.small(baseline="old/report.json", seed=1))
    )


def test_the_preflight_lists_every_problem(world, cli):
    Path("bad.csv").write_text("text,label\nsecret,\n")
    ran = cli(
        "scan",
        world.model("bert"),
        members="bad.csv",
        non_members="missing.csv",
        threats="nope",
        device="cuda:99",
        baseline="none.json",
    )
    assert ran.status == 2 and len(ran.err.splitlines()) == 5 and "Traceback" not in ran.err


def test_a_scan_overwrites_only_its_own_files(world, cli):
    shutil.copy(world.few, "records.csv")
    assert cli("scan", world.model("bert"), **world.small(members="records.csv", out=".")).status == 2
    assert Path("records.csv").read_bytes() == world.few.read_bytes()
    cli("scan", world.model("bert"), **world.small())
    again = world.small(references=2, epochs=12, learning_rate=5e-3, baseline="ppaudit-report/report.json")
    assert cli("scan", world.model("bert"), **again).status == 1


def test_a_proxy_that_the_model_never_saw_doesnt_weaken_the_attacks(world):
    with_proxy, without = (ppaudit.scan(world.model("bert"), **world.small(proxy=p)) for p in (world.population, None))
    assert with_proxy.attacks == without.attacks


def test_the_worst_off_record_stands_beside_the_average_and_may_have_a_limit(world):
    (usual,) = scan_safe(world).threats
    assert usual.name == "worst-off" and usual.limit is None and "ordinary records" in str(usual.details)
    rows, recipe = notes(600, seed=6, noise=0), {"epochs": 12, "learning_rate": 1e-2}
    model = fine_tune(world.base("shallow"), Path("model"), rows[:300], *recipe.values())
    files = {"members": write_csv(Path("a.csv"), rows[:300]), "non_members": write_csv(Path("b.csv"), rows[300:])}
    limits = {"auc": 0.8, "tpr": 0.5, "threats": {"worst-off": 0.2}}
    report = ppaudit.scan(model, **world.small("shallow", references=2) | files, **recipe, access="api", limits=limits)
    assert report.attack("combined").auc.value < 0.6
    assert report.verdict == "fail" and report.reasons[0].startswith("worst-off is over its limit")
    assert usual.result.value < 0.7 < report.threats[0].result.low
