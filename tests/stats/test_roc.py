import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from ppaudit.formats.policy import Limits
from ppaudit.stats.by_person import by_person
from ppaudit.stats.epsilon import epsilon_from_canaries, epsilon_from_curves, one_run_p_value
from ppaudit.stats.folds import assign_folds, out_of_fold_scores
from ppaudit.stats.interval import mean_interval
from ppaudit.stats.limits import corrected_tail, status
from ppaudit.stats.roc import Roc

SCORES = st.lists(st.integers(-5, 5), min_size=2, max_size=150)


def curve(members, others, clusters=None):
    scores = np.concatenate([members, others]).astype(float)
    return Roc(scores, np.arange(len(scores)) < len(members), np.arange(len(scores)) if clusters is None else clusters)


@given(SCORES, SCORES)
def test_figures_equal_scikit_learns(members, others):
    roc = curve(members, others)
    assert roc.area == pytest.approx(roc_auc_score(roc.is_member, roc.scores))
    false, true, _ = roc_curve(roc.is_member, roc.scores, drop_intermediate=False)
    assert roc.tpr_at(np.array([0.123457])) == pytest.approx(np.interp(0.123457, false, true))
    assert 0 <= roc.auc().low <= roc.area <= roc.auc().high <= 1


def test_ties_outliers_nan_and_too_few():
    assert curve([9, 5], [9, 5]).area == 0.5
    members, others = np.random.default_rng(0).normal([[1], [0]], size=(2, 200))
    members[0] = 9
    assert curve(np.where(members == members.max(), 1e12, members), others).tpr(0.01) == curve(members, others).tpr(
        0.01
    )
    assert curve(members, others[:50]).tpr(0.001) is None
    with pytest.raises(ValueError, match="NaN"):
        curve([np.nan], [0])


def test_auc_interval_matches_a_bootstrap_and_copies_add_nothing():
    generator = np.random.default_rng(0)
    members, others = generator.normal([[0.6], [0]], size=(2, 300))
    draws = [
        stats.mannwhitneyu(generator.choice(members, 300), generator.choice(others, 300)).statistic / 300**2
        for _ in range(1000)
    ]
    interval = curve(members, others).auc()
    assert (interval.low, interval.high) == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.006)
    copied = curve(members.repeat(5), others.repeat(5), np.arange(600).repeat(5))
    assert copied.auc().low == pytest.approx(interval.low, abs=1e-6)
    assert copied.tpr(0.01).high == pytest.approx(curve(members, others).tpr(0.01).high, abs=0.01)


@pytest.mark.parametrize("size", [100, 1000])
def test_intervals_cover_the_truth(size):
    generator, true_auc, true_tpr = (
        np.random.default_rng(size),
        stats.norm.cdf(0.5**0.5),
        stats.norm.sf(stats.norm.isf(0.01) - 1),
    )
    curves = [curve(*generator.normal([[1], [0]], size=(2, size))) for _ in range(300)]
    assert np.mean([roc.auc().low <= true_auc <= roc.auc().high for roc in curves]) >= 0.92
    assert np.mean([found.low <= true_tpr <= found.high for found in (roc.tpr(0.01) for roc in curves)]) >= 0.92


def test_a_leak_just_over_a_limit_rarely_passes():
    generator, shift = np.random.default_rng(0), stats.norm.ppf(0.601) * 2**0.5
    judged = [
        status(curve(*generator.normal([[shift], [0]], size=(2, 1000))), Limits(), corrected_tail(1))
        for _ in range(200)
    ]
    assert judged.count("under") <= 10


def test_mean_interval_is_wilsons():
    expected = stats.binomtest(7, 40).proportion_ci(method="wilson")
    found = mean_interval(np.arange(40) < 7)
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-9)


def test_out_of_fold_scores_cant_memorise():
    generator, is_member, clusters = np.random.default_rng(0), np.arange(600) < 300, np.arange(600) // 6
    folds = assign_folds(is_member, clusters, 0)
    assert all(len(set(folds[clusters == cluster])) == 1 for cluster in range(100))
    alike_by_person = generator.normal(size=(100, 200))[clusters]
    assert roc_auc_score(is_member, out_of_fold_scores(alike_by_person, is_member, clusters, 0)) < 0.65


def test_pooling_rewards_evidence_and_not_record_count():
    generator = np.random.default_rng(0)
    counts = np.repeat([8, 1], 2000)
    people = np.arange(4000).repeat(counts)
    noise = generator.normal(size=4000)[people] + generator.normal(size=len(people)) + 5
    pooled = by_person(noise, people)
    assert roc_auc_score(counts > 1, pooled) == pytest.approx(0.5, abs=0.03)
    assert pooled[counts > 1].std() == pytest.approx(pooled[counts == 1].std(), rel=0.1)
    trained = np.arange(4000) % 2 == 0
    signal = generator.normal(size=len(people)) + 0.4 * trained[people]
    assert (
        roc_auc_score(trained[:2000], by_person(signal, people)[:2000]) > roc_auc_score(trained[people], signal) + 0.1
    )


def test_one_run_bound_against_the_papers_example():
    # Steinke et al. 2023, appendix D: 75 right of 100 guesses give ε ≥ 0.702 at δ = 0, and 0.673 among 1,000 at 1e-4.
    assert one_run_p_value(100, 100, 75, 0.702, 0) == pytest.approx(0.05, abs=0.001)
    assert one_run_p_value(1000, 100, 75, 0.673, 1e-4) == pytest.approx(0.05, abs=0.001)


def test_epsilon_bounds_stay_under_a_true_epsilon():
    generator, planted = np.random.default_rng(0), np.arange(2000) % 2 == 0
    scores = [planted + generator.laplace(size=2000) for _ in range(30)]  # exactly 1-DP
    for bounds in (
        [epsilon_from_canaries([values], planted, 1e-6) for values in scores],
        [epsilon_from_curves([Roc(values, planted, np.arange(2000))], 1e-6)[0] for values in scores],
    ):
        assert np.sum(np.array(bounds) > 1) <= 1 and np.median(bounds) > 0.6


def test_tied_scores_do_not_give_away_how_many_records_a_person_has():
    people = np.concatenate([np.arange(1000) // 2, 500 + np.arange(1000)])
    scores = (np.random.default_rng(1).random(2000) < 0.98).astype(float)
    curve = Roc(by_person(scores, people), np.arange(1500) < 500, np.arange(1500))
    assert curve.area == pytest.approx(0.5, abs=0.04)
