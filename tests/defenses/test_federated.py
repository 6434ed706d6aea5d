import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from world import write_csv

import ppaudit
from ppaudit.defenses.federated.aggregation import aggregate, flat_weights
from ppaudit.defenses.federated.episodes import store_prototypes
from ppaudit.defenses.federated.fedavg import FedAvg, Update
from ppaudit.defenses.federated.fedmed import FedMed
from ppaudit.defenses.federated.fomaml import FirstOrderMaml
from ppaudit.defenses.federated.one_shot import OneShot, fit_rule
from ppaudit.defenses.federated.reptile import Reptile
from ppaudit.targets.ensemble import Ensemble
from ppaudit.tasks.scoring import head_inputs, read_logits


def updates(loss=1.0):
    return iter([Update(torch.tensor([3.0, 4.0]), 1, loss), Update(torch.tensor([0.0, -1.0]), 32, loss)])


def test_averaging_equals_flowers():
    from flwr.app import ArrayRecord, MetricRecord, RecordDict
    from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

    weights, counts = torch.randn(5, 40, generator=torch.Generator().manual_seed(0)), [1, 32, 7, 100, 3]
    replies = [
        RecordDict({"arrays": ArrayRecord([row.numpy()]), "metrics": MetricRecord({"num-examples": count})})
        for row, count in zip(weights, counts, strict=True)
    ]
    theirs = aggregate_arrayrecords(replies, "num-examples").to_numpy_ndarrays()[0]
    assert aggregate("mean", zip(weights, counts, strict=True)).numpy() == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("clients", [1, 4, 9])
def test_robust_rules_equal_scipys(clients):
    weights = torch.randn(clients, 50, generator=torch.Generator().manual_seed(0))
    assert aggregate("median", ((row, 1) for row in weights)).numpy() == pytest.approx(
        np.median(weights, axis=0), abs=1e-6
    )
    assert aggregate("trimmed-mean", ((row, 1) for row in weights)).numpy() == pytest.approx(
        stats.trim_mean(weights, 0.25), abs=1e-6
    )


@pytest.mark.parametrize("clients", [4, 5, 9])
def test_krum_equals_flowers(clients):
    from flwr.server.strategy.aggregate import aggregate_krum

    weights = torch.randn(clients, 50, generator=torch.Generator().manual_seed(0))
    (theirs,) = aggregate_krum([([row.numpy()], 1) for row in weights], clients // 4, clients - clients // 4)
    assert aggregate("krum", ((row, 1) for row in weights)).numpy() == pytest.approx(theirs, abs=1e-6)


def test_server_rules_by_hand():
    assert FedAvg().server()(updates()).tolist() == pytest.approx([3 / 33, -28 / 33])
    assert Reptile(outer_step=0.5).server()(updates()).tolist() == pytest.approx([0.75, 0.75])
    assert FirstOrderMaml(learning_rate=0.1).server()(updates()).tolist() == pytest.approx([0.1, 0.1])
    mediate = FedMed(threshold=0.1).server()
    by_distance, by_records = pytest.approx([15 / 6, 19 / 6]), pytest.approx([3 / 33, -28 / 33])
    assert [mediate(updates(loss)).tolist() for loss in (2.0, 1.5, 1.45, 1.2)] == [
        by_distance,
        by_distance,
        by_records,
        by_distance,
    ]


def test_fomaml_sends_the_query_gradient_after_one_step(world):
    training, provider = world.training(count=1), FirstOrderMaml(dropout=False, inner_rate=0.5)
    network, twin = training.fresh_network(), training.fresh_network()
    before, optimizer = flat_weights(network), torch.optim.SGD(twin.parameters(), lr=0.5)
    provider.train_client(training, network, training.examples, provider.recipe(), 0)
    for _ in range(2):
        optimizer.step()
        optimizer.zero_grad()
        training.task.losses(twin, training.task.batch(training.examples, plain=True)).mean().backward()
    assert torch.allclose(
        before - flat_weights(network), torch.cat([w.grad.flatten() for w in twin.parameters()]), atol=1e-5
    )


def test_the_stored_head_picks_the_nearest_prototype(world):
    training = world.training()
    network, labels = training.fresh_network(), training.task.class_ids(training.examples)
    store_prototypes(network, training.task, training.examples, "cpu")
    vectors = head_inputs(network, training.task, training.examples, "cpu") / 32**0.25
    distances = torch.cdist(vectors, torch.stack([vectors[labels == label].mean(0) for label in range(3)])) ** 2
    logits = torch.from_numpy(read_logits(network, training.task, training.examples))
    assert torch.allclose(logits.log_softmax(1).float(), (-distances).log_softmax(1), atol=1e-4)


def test_ensemble_rules_by_hand(world):
    parts = [world.training().fresh_network()] * 3
    logits = torch.tensor([[[0.6, 0.4], [0.6, 0.4], [0.1, 0.9]]]).log()
    assert Ensemble(parts, "soft", 2).combine(logits).exp()[0].tolist() == pytest.approx([1.3 / 3, 1.7 / 3])
    assert Ensemble(parts, "hard", 2).combine(logits).exp()[0].tolist() == pytest.approx([2 / 3, 1 / 3], abs=0.002)
    weighted = Ensemble(parts, "weighted", 2)
    fit_rule(weighted, logits.repeat(4, 1, 1), np.array([1, 1, 1, 0]))
    assert weighted.combine(logits).exp()[0, 0] == pytest.approx(0.2 * 0.6 + 0.2 * 0.6 + 0.6 * 0.1, abs=1e-4)
    noisy, stacked = torch.randn(400, 3, 2, generator=torch.Generator().manual_seed(0)), Ensemble(parts, "stacking", 2)
    labels = noisy[:, 2].argmin(1)  # the third part is always wrong, which only stacking can use
    fit_rule(stacked, noisy[:300], labels[:300].numpy())
    assert (stacked.combine(noisy[300:]).argmax(1) == labels[300:]).float().mean() > 0.9


def test_choosing_clients_by_hand():
    sure = [[0.9, 0.9, 0.9, 0.4], [0.9, 0.9, 0.9, 0.3], [0.4, 0.4, 0.9, 0.9]]
    logits, labels, sizes = np.log(np.stack([sure, 1 - np.array(sure)], axis=2)), np.zeros(4), [5, 9, 7]
    chosen = {
        rule: OneShot(select=rule, keep=2).choose(sizes, logits, labels, 0) for rule in ("size", "validation", "greedy")
    }
    assert chosen == {"size": [1, 2], "validation": [0, 1], "greedy": [0, 2]}
    assert len({tuple(OneShot(keep=2).choose(sizes, logits, labels, seed)) for seed in range(9)}) > 2


def test_splits_share_out_every_record(world):
    training = world.training(count=600)
    labels = training.task.class_ids(training.examples)
    purity = {}
    for split in ("even", "dirichlet"):
        clients = FedAvg(clients=10, split=split, alpha=0.1).client_rows(training.examples, training.task, 0).values()
        assert sorted(np.concatenate(list(clients))) == list(range(600))
        purity[split] = np.mean([np.bincount(labels[rows]).max() / len(rows) for rows in clients])
    assert purity["even"] < 0.5 and purity["dirichlet"] > 0.7


@pytest.mark.parametrize(
    "words",
    [
        "federated --clients 100 --client-share 0.1 --rounds 12 --epochs 2",
        "fedmed --rounds 2 --split dirichlet --alpha 5 --warm-up-epochs 1",
        "one-shot --epochs 6 --combine stacking --select validation --keep 3",
        "one-shot --epochs 6 --distill",
        "reptile --rounds 4 --clients 2",
        "fomaml --rounds 20 --clients 2",
        "prototypical --rounds 2",
        "matching --rounds 2",
        "vertical --epochs 4",
    ],
)
def test_each_provider_learns_and_is_audited(world, cli, words):
    data = {"base": world.base("shallow"), "members": world.few, "proxy": world.few_more}
    ran = cli("train", *words.split(), **data, learning_rate=1e-2, batch_size=16, out="model")
    assert ran.status == 0, ran.err
    report = ppaudit.scan("model", **world.small(**data, references=2))
    assert report.utility["accuracy"] > 0.5 and report.attack("combined") and report.references.source == "manifest"
    assert ("few_shot_accuracy" in report.utility) == (
        words.split()[0] in ("reptile", "fomaml", "prototypical", "matching")
    )
    assert not any(finding.id == "members-not-trained-on" for finding in report.findings)


def test_risk_by_site_by_round_and_to_the_server(world, cli):
    Path("sites").mkdir()
    (
        write_csv(Path("sites/north.csv"), world.rows["members"][:150]),
        write_csv(Path("sites/south.csv"), world.rows["members"][150:200]),
    )
    cli(
        "train",
        "federated",
        base=world.base("shallow"),
        members="sites",
        rounds=3,
        learning_rate=1e-2,
        keep_rounds="rounds",
        out="model",
    )
    report = ppaudit.scan(
        "model", **world.small("shallow", members="sites", site_column="site-file", rounds="rounds", references=2)
    )
    groups = {part.by: [(group.name, group.members) for group in part.groups] for part in report.breakdowns}
    assert groups["site"] == [("north", 150), ("south", 50)] and [name for name, _ in groups["round"]] == [
        "round 1",
        "round 2",
        "round 3",
    ]
    assert report.threats[0].name == "client-update" and report.threats[0].result.low > 0.9


def test_each_client_keeps_one_account_over_all_rounds(world, cli):
    settings = {"clients": 2, "split": "dirichlet", "rounds": 3, "epochs": 1, "batch_size": 25, "epsilon": 2}
    assert cli("train", "federated", base=world.base("shallow"), members=world.few, out="model", **settings).status == 0
    accounts = json.loads(Path("model/ppaudit.json").read_text())["privacy"]["accounts"]
    assert len(accounts) == 2 and all(
        account["steps"] == 3 * round(1 / account["sampling_rate"]) for account in accounts
    )
    report = ppaudit.scan("model", **world.small("shallow"))
    assert report.privacy.recomputed_epsilon == pytest.approx(2, rel=0.02) and report.threats[0].result.low < 0.6
