import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from scipy import stats

from ppaudit.defenses.dp.accounting import Budget, epsilon_of
from ppaudit.defenses.dp.heads.sums import NoisySums
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.formats.policy import Limits, RocLimits
from ppaudit.runtime.errors import InputError
from ppaudit.stats.epsilon import mu_from_canaries, one_run_refutes
from ppaudit.stats.tradeoff import proving_mu, tradeoff
from ppaudit.training.recipe import Recipe


def opacus_epsilon(history, delta):
    """Its accountant has the method of Gopi et al. 2021, and shares no code with the one that sets the noise."""
    accountant = PRVAccountant()
    accountant.history = history
    return accountant.get_epsilon(delta, eps_error=0.002)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("epsilon", "batch_size"), [(1, 400), (8, 130), (2, 9000)])
def test_epsilon_equals_that_of_opacus(epsilon, batch_size):
    account = Budget(epsilon, delta=1e-5).account_of_sgd(4000, Recipe(epochs=15, batch_size=batch_size))
    theirs = opacus_epsilon(account.history, 1e-5) - 0.002  # it adds its error
    assert len(account.history) == 2 and 0.99 * epsilon < theirs < 1.0005 * epsilon
    assert epsilon_of(account, 1e-5) == pytest.approx(theirs, rel=0.02)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("history", [[(3.6, 0.1, 150), (28, 1, 1)], [(0.7, 0.002, 1000)], [(1, 0.07, 200)]])
def test_the_curve_touches_the_lines_that_opacus_gives(history):
    curve = tradeoff(history)
    for delta in (1e-2, 1e-3, 1e-5):
        assert curve.epsilon(delta) == pytest.approx(opacus_epsilon(history, delta), rel=0.01, abs=0.004)


@pytest.mark.parametrize("mu", [0.05, 0.358, 2])
def test_gaussian_noise_gives_the_closed_form_for_records_and_for_groups(mu):
    curve = tradeoff([(2 / mu, 1, 3), (2 / mu, 1, 1)])
    for size, found in ((1, curve), (3, curve.for_groups(3))):
        assert found.auc == pytest.approx(stats.norm.cdf(size * mu / 2**0.5), abs=1e-5)
        assert found.at() == pytest.approx(stats.norm.cdf(stats.norm.ppf(0.01) + size * mu), rel=1e-4)
    assert curve.mu == pytest.approx(mu, rel=1e-3) and tradeoff([(0, 1, 1)]).auc == 1


def test_the_best_attack_on_sampled_noise_reaches_the_curve():
    random, (noise, rate, steps) = np.random.default_rng(0), (1.5, 0.2, 10)
    outputs = [noise * random.normal(size=(100_000, steps)) + (random.random((100_000, steps)) < q) for q in (rate, 0)]
    inside, outside = (np.log(1 - rate + rate * np.exp((x - 0.5) / noise**2)).sum(axis=1) for x in outputs)
    curve = tradeoff([(noise, rate, steps)])
    assert (inside > outside).mean() == pytest.approx(curve.auc, abs=0.005)
    assert (inside > np.quantile(outside, 0.99)).mean() == pytest.approx(curve.at(), rel=0.08)


def test_the_noise_follows_the_strictest_limit():
    assert proving_mu(Limits()) == pytest.approx(0.358, abs=0.001)
    assert proving_mu(Limits(auc=0.9)) == pytest.approx(stats.norm.ppf(0.05) - stats.norm.ppf(0.01), rel=0.005)
    assert proving_mu(Limits(person=RocLimits(auc=0.55))) == pytest.approx(2**0.5 * stats.norm.ppf(0.55), rel=0.005)
    account = Budget(None, proving_mu(Limits()), 1e-5).account_of_sgd(900, Recipe(epochs=4, batch_size=200))
    assert 0.59 < tradeoff(account.history).auc < 0.6
    with pytest.raises(InputError, match="no room"):
        proving_mu(Limits(auc=0.5))


@pytest.mark.parametrize(("noise", "least", "most"), [(1, 0.358 / 2, 0.358), (0.5, 0.358, 0.716)])
def test_worst_case_canaries_come_near_the_curve_and_catch_halved_noise(noise, least, most):
    """Each canary has a class and a direction to itself, and so moves the sums by the whole of one clip."""
    account, bounds = Budget(None, 0.358, 1e-5).account(40_000), []
    account = account.replace(noise_multiplier=noise * account.noise_multiplier)
    left, right = torch.eye(200).repeat_interleave(200, dim=0), torch.eye(200).repeat(200, 1)
    for seed in range(5):
        planted = np.random.default_rng(seed).random(40_000) < 0.5
        sums = NoisySums([[row] for row in np.flatnonzero(planted)], account, Randomness([seed, 1]))
        bounds.append(mu_from_canaries([sums.of(left, right, 1).flatten().numpy()], planted))
    assert least < min(bounds) and max(bounds) < most


@pytest.mark.parametrize("mu", [0.0, 0.5])
def test_the_one_run_audit_seldom_refutes_the_truth(mu):
    random, refuted = np.random.default_rng(0), 0
    for _ in range(400):
        planted = random.random(400) < 0.5
        ranked = planted[np.argsort(mu * planted + random.normal(size=400))]
        refuted += one_run_refutes(400, 80, int(ranked[-40:].sum() + (~ranked[:40]).sum()), mu, 0.05)
    assert refuted <= 20 and one_run_refutes(400, 80, 80, mu, 0.05)
