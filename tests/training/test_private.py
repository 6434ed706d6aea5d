import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from dp_accounting import dp_event, pld
from world import FOUR, finding_ids

import ppaudit
from ppaudit.defenses.dp import sgd
from ppaudit.defenses.dp.accounting import epsilon_of, plan_account
from ppaudit.defenses.dp.sgd import PrivateLoop, without_record_gradients
from ppaudit.formats.guarantee import Account
from ppaudit.training.loop import frozen
from ppaudit.training.recipe import Recipe


def one_step(training, network, batch, noise, clip, **settings):
    """The gradient that one step hands to Adam, times the expected batch size."""
    recipe = Recipe(dropout=False, frozen=without_record_gradients(network))
    account = Account(noise_multiplier=noise, sampling_rate=0.5, steps=1)
    descent = PrivateLoop(
        network, training.task, training.examples, recipe, 0, account=account, clip=clip, tokens_at_once=50, **settings
    )
    with frozen(network, recipe), descent.optimizing() as optimizer:
        descent.set_mode()
        optimizer.param_groups[0]["lr"] = 0
        descent.step(optimizer, batch)
        return torch.cat([weight.grad.flatten() for weight in optimizer.params]) * len(training.examples) / 2


@pytest.mark.parametrize("ghost", [True, False])
@pytest.mark.parametrize("family", FOUR)
def test_clipped_gradients_equal_a_loop_over_records(world, family, ghost):
    training = world.training(family, 12)
    batch = [replace(e, ids=np.tile(e.ids, 1 + at % 2), types=None) for at, e in enumerate(training.examples)]
    network = training.fresh_network()
    weights = [weight for name, weight in network.named_parameters() if name not in without_record_gradients(network)]
    slopes = []
    for example in batch:
        loss = torch.nn.functional.cross_entropy(
            network(torch.tensor(example.ids)[None].long()).logits, torch.tensor([int(example.target)])
        )
        slopes.append(torch.cat([slope.flatten() for slope in torch.autograd.grad(loss, weights)]))
    clip = float(np.median([slope.norm() for slope in slopes]))
    expected = sum(slope * min(1, clip / slope.norm()) for slope in slopes)
    assert (one_step(training, network, batch, 0.0, clip, ghost=ghost) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("ghost", [True, False])
def test_an_empty_batch_gets_fresh_noise_of_the_right_size(world, ghost):
    training = world.training(count=12)
    first, second = (one_step(training, training.fresh_network(), [], 2.0, 0.5, ghost=ghost) for _ in range(2))
    assert first.std() == pytest.approx(1.0, rel=0.01) and abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert not one_step(training, training.fresh_network(), [], 0.0, 0.5, ghost=ghost).any()


def test_sampling_is_poisson_at_the_accounted_rate(world):
    training, account = world.training(), Account(noise_multiplier=1, sampling_rate=0.07, steps=2000)
    sizes = [
        len(rows)
        for rows in PrivateLoop(None, training.task, training.examples, Recipe(), 0, account=account, clip=1).batches()
    ]
    assert (
        len(sizes) == 2000
        and np.mean(sizes) == pytest.approx(14, abs=0.4)
        and np.var(sizes) == pytest.approx(14 * 0.93, rel=0.2)
    )


@pytest.mark.parametrize(("epsilon", "batch_size"), [(1, 400), (8, 130)])
def test_epsilon_equals_googles_accountant(epsilon, batch_size):
    account = plan_account(Recipe(epochs=15, batch_size=batch_size), 4000, epsilon, 1e-5)
    step = dp_event.PoissonSampledDpEvent(account.sampling_rate, dp_event.GaussianDpEvent(account.noise_multiplier))
    theirs = pld.PLDAccountant().compose(step, account.steps).get_epsilon(1e-5)
    assert theirs <= epsilon and theirs == pytest.approx(epsilon, rel=0.02)
    assert epsilon_of(account, 1e-5) == pytest.approx(theirs, rel=0.02)


@pytest.mark.parametrize("honest", [True, False])
def test_canaries_catch_a_run_without_noise(world, cli, monkeypatch, honest):
    if not honest:
        monkeypatch.setattr(
            sgd,
            "PrivateLoop",
            lambda *given, account, **more: PrivateLoop(*given, account=account.replace(noise_multiplier=0), **more),
        )
    settings = {"epsilon": 1, "canaries": 400, "epochs": 8, "batch_size": 100, "learning_rate": 0.01}
    assert (
        cli(
            "train",
            "dp",
            "--no-freeze-embeddings",
            base=world.base("shallow"),
            members=world.few,
            out="model",
            **settings,
        ).status
        == 0
    )
    report = ppaudit.scan("model", **world.small("shallow", canaries="model.canaries.json"))
    assert report.privacy.recomputed_epsilon == pytest.approx(1, abs=0.02)
    assert (
        ("epsilon-exceeded" not in finding_ids(report))
        == (report.privacy.lower_bound <= 1)
        == (report.verdict != "fail")
        == honest
    )
    secret = json.loads(Path("model.canaries.json").read_text())["canaries"][0]["text"]
    assert Path("model.canaries.json").stat().st_mode & 0o077 == 0
    assert not any(secret.encode() in path.read_bytes() for path in Path("model").iterdir())


def test_a_misstated_epsilon_fails(world, cli):
    cli("train", "dp", base=world.base("shallow"), members=world.few, epsilon=8, epochs=1, out="model")
    Path("model/ppaudit.json").write_text(
        Path("model/ppaudit.json").read_text().replace('"epsilon": 8.0', '"epsilon": 2.0')
    )
    report = ppaudit.scan("model", **world.small("shallow"))
    assert report.verdict == "fail" and "epsilon-misstated" in finding_ids(report)
    assert (
        "--delta"
        in cli("train", "dp", base=world.base("shallow"), members=world.few, epsilon=8, delta=0.1, out="other").err
    )
