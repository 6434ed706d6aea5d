"""What an unsettled audit tells its reader to do."""

import re

import numpy as np
import pytest
from checks.helpers import scan_safe
from scipy import special

from ppaudit.api.check import Adjustment
from ppaudit.attacks.loss import ATTACK
from ppaudit.audit.adjustment import attack_result
from ppaudit.formats.policy import RocLimits
from ppaudit.reports import renderings
from ppaudit.reports.reasons import decided, records_needed
from ppaudit.stats.limits import corrected_tail
from ppaudit.stats.roc import Roc


def measured(auc, size, limits):
    """Normal scores at their quantiles, so that the figures hold at any size."""
    scores = special.ndtri((np.arange(size) + 0.5) / size)
    both = np.concatenate([scores + 2**0.5 * special.ndtri(auc), scores])
    curve = Roc(both, np.arange(2 * size) < size, np.arange(2 * size))
    return attack_result(ATTACK, curve, Adjustment({"loss": curve}), limits, corrected_tail(12))


@pytest.mark.parametrize(
    ("auc", "limits", "outcome"),
    [
        (0.58, RocLimits(tpr=0.5), "a pass"),
        (0.62, RocLimits(tpr=0.5), "a fail"),
        (0.65, RocLimits(auc=0.9), "a pass"),
        (0.75, RocLimits(auc=0.9), "a fail"),
    ],
)
def test_the_number_of_records_settles_it_and_far_fewer_would_not(auc, limits, outcome):
    result = measured(auc, 500, limits)
    assert result.status == "unsettled"
    needed, said = records_needed([result], limits, 500)
    assert said == outcome and measured(auc, needed, limits).status == {"a pass": "under", "a fail": "over"}[outcome]
    assert measured(auc, needed // 3, limits).status == "unsettled"


def test_a_pass_waits_for_the_last_attack_and_a_fail_for_the_first():
    limits = RocLimits(tpr=0.5)
    results = {auc: measured(auc, 500, limits) for auc in (0.575, 0.59, 0.61, 0.63)}
    for together, deciding in (((0.575, 0.59), 0.59), ((0.575, 0.61, 0.63), 0.63)):
        alone = records_needed([results[deciding]], limits, 500)
        assert records_needed([results[auc] for auc in together], limits, 500) == alone


@pytest.fixture(scope="module")
def verdict_at(world):
    report = scan_safe(world)

    def verdict(auc, size=500):
        data = report.data.model_copy(update={"audited_a_side": size})
        attacks = [measured(auc, size, report.limits)]
        return decided(report.model_copy(update={"attacks": attacks, "strongest": "loss", "data": data}))

    return verdict


def test_the_advice_names_a_number_that_gives_a_pass(verdict_at):
    report = verdict_at(0.58)
    assert report.verdict == "inconclusive" and "printed interval" not in report.reasons[0]
    needed = re.search(r"about ([\d,]+) in each set, not 500, would show a pass", report.next_steps[0])[1]
    assert verdict_at(0.58, int(needed.replace(",", ""))).verdict == "pass"


def test_an_interval_over_the_limit_is_explained(verdict_at):
    report = verdict_at(0.642)
    (attack,) = report.attacks
    assert report.verdict == "inconclusive" and attack.auc.low > report.limits.auc > attack.corrected.auc
    assert "printed interval of loss" in report.reasons[0] and f"AUC {attack.corrected.auc:.3f}" in report.reasons[0]


@pytest.mark.parametrize(("other", "verdict"), [(0.5, "inconclusive"), (0.9, "fail")])
def test_the_page_explains_it_once_whatever_the_verdict(verdict_at, other, verdict):
    report = verdict_at(0.642)
    beside = measured(other, 500, report.limits).model_copy(update={"name": "other"})
    report = decided(report.model_copy(update={"attacks": [*report.attacks, beside]}))
    page = renderings(report)["report.md"]
    assert report.verdict == verdict and page.count("printed interval") == page.count("printed interval of loss") == 1


def test_the_advice_at_the_limit_and_with_too_few_records(verdict_at):
    assert "wouldn't settle it" in verdict_at(0.6).next_steps[0]
    assert "too few non-members" in verdict_at(0.5, size=50).reasons[0]
