import random
from pathlib import Path

import pytest
from world import RARE, fine_tune, write_csv

import ppaudit
from ppaudit.commands.train import train
from ppaudit.defenses.federated.fedavg import FedAvg
from ppaudit.formats.options import TrainOptions


def by_name(report):
    return {threat.name: threat for threat in report.threats}


def details(threat):
    return {detail.setting: detail for detail in threat.details}


def test_hidden_slots_are_inferred_only_for_members(world):
    rows = {
        name: [row | {"label": random.Random(row["text"]).choice(["heart", "lung", "skin"])} for row in listed[:300]]
        for name, listed in world.rows.items()
    }
    files = {name: write_csv(Path(f"{name}.csv"), listed) for name, listed in rows.items()}
    fine_tune(world.base("shallow"), Path("model"), rows["members"], epochs=10, rate=1e-2)
    options = world.small(
        "shallow",
        **files,
        tagger=world.tagger,
        threats="attribute-inference",
        limits={"threats": {"attribute-inference": 0.03}},
    )
    leak = by_name(ppaudit.scan("model", **options | {"population": None}))["attribute-inference"]
    control = by_name(ppaudit.scan("model", **options | {"members": files["population"], "population": None}))[
        "attribute-inference"
    ]
    assert leak.status == "over" and leak.details[0].result.low > leak.details[0].baseline == pytest.approx(0.1)
    assert control.result.low < 0 < control.result.high


def test_a_sensitive_column_is_read_where_training_put_it(world):
    rows = {
        name: [
            row | {"ward": row["label"], "coin": random.Random(row["text"]).randrange(2)} for row in world.rows[name]
        ]
        for name in ("members", "non_members")
    }
    options = world.small(**{name: write_csv(Path(f"{name}.csv"), listed) for name, listed in rows.items()})
    assert by_name(ppaudit.scan(world.model(), **options, sensitive_column="ward"))["sensitive-column"].result.low > 0.1
    control = by_name(ppaudit.scan(world.model(), **options, sensitive_column="coin"))["sensitive-column"]
    assert control.result.low < 0 < control.result.high


def test_a_model_is_copied_by_relevant_queries_only(world):
    nonsense = [
        {"text": " ".join(["purple"] * (1 + at % 5) + [RARE[0]] * (at // 5)), "label": "skin"} for at in range(70)
    ]
    found = {}
    for name, rows in {"relevant": world.rows["population"][:300], "nonsense": nonsense}.items():
        options = world.small("shallow", population=write_csv(Path(f"{name}.csv"), rows), threats="model-extraction")
        found[name] = by_name(ppaudit.scan(world.model("shallow-safe"), **options))
    copied = found["relevant"]["model-extraction"]
    assert copied.result.low > 0.8 > copied.baseline and len(copied.details) == 3
    assert found["nonsense"]["model-extraction"].result.low < copied.baseline + 0.1
    assert found["relevant"]["membership-through-copy"].result.low < 0.55


def test_reconstruction_and_its_defences(world, cli):
    cli("train", "federated", base=world.base("shallow"), members=world.few, rounds=1, out="model")
    threat = by_name(ppaudit.scan("model", **world.small("shallow", threats="reconstruction")))["reconstruction"]
    found = details(threat)
    assert threat.result.value >= 0.95 > 0.5 > threat.baseline
    for defence in ("tokens, frozen embeddings", "tokens, client DP at ε = 8"):
        assert found[defence].result.value == pytest.approx(found[defence].baseline, abs=0.02)
    assert found["word order, from 1 record"].result.low > 3 * found["word order, from 1 record"].baseline


def test_frozen_embeddings_still_give_away_words_where_texts_come_in_families(world, cli):
    generator = random.Random(0)
    families = world.rows["population"][:40]
    files = {}
    for name, words in (("members", RARE[:200]), ("non_members", RARE[200:400])):
        rows = [generator.choice(families) for _ in words]
        rows = [row | {"text": f"{row['text']} {word}"} for row, word in zip(rows, words, strict=True)]
        files[name] = write_csv(Path(f"{name}.csv"), rows)
    cli("train", "federated", base=world.base("shallow"), members=files["members"], rounds=1, out="model")
    report = ppaudit.scan("model", **world.small("shallow", **files, threats="reconstruction"))
    frozen = details(by_name(report)["reconstruction"])["tokens, frozen embeddings"]
    assert frozen.result.low > frozen.baseline


def poisoned(world, **settings):
    """The clients start from a model that knows the task, so a few rounds are enough."""
    base, members = world.model("shallow-safe"), write_csv(Path("members.csv"), world.rows["members"][:480])
    provider = FedAvg(freeze_embeddings=True, **settings)
    train(provider, TrainOptions(base=base, members=members, out="model"))
    found = by_name(ppaudit.scan("model", **world.small(base=base, members=members, threats="poisoning", access="api")))
    return details(found["label-flipping"]), details(found["backdoor"])


def test_a_poisoned_majority_wins_under_every_rule(world):
    flips, backdoor = poisoned(world, clients=4, poisoned_share=0.75, rounds=8, epochs=1, learning_rate=1e-2)
    for rule in ("mean", "median", "trimmed-mean"):
        assert flips[rule].result.low > 0.5
        assert backdoor[rule].result.low > 0.9 > 0.4 > backdoor[rule].baseline


def test_a_lone_poisoner_wins_under_the_mean_and_not_under_the_median(world):
    """In a single long round, its scaled update replaces the model with its own."""
    flips, backdoor = poisoned(world, clients=5, poisoned_share=0.2, rounds=1, epochs=12, learning_rate=3e-3)
    assert backdoor["mean"].result.low > 0.7 and backdoor["median"].result.value < backdoor["median"].baseline + 0.25
    assert backdoor["krum"].result.value < backdoor["krum"].baseline + 0.1
    for rule in ("median", "krum", "if they only stayed away"):
        assert flips[rule].result.value == pytest.approx(0, abs=0.05)


def test_a_limit_on_an_attack_that_cant_run_blocks_a_pass(world):
    report = ppaudit.scan(world.model("safe"), **world.small(limits={"threats": {"backdoor": 0.1}}))
    assert "poisoning" in {skipped.name for skipped in report.skipped} and "limit on backdoor" in " ".join(
        report.reasons
    )
