"""The checks that read results, on simulated ones."""

import datetime
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from checks.helpers import answer, blocks, observed, simulated, with_audited, with_options

from ppaudit.api.signal import Altered
from ppaudit.audit.controls import Controls
from ppaudit.checks import all_checks, run_checks
from ppaudit.formats.report import Control, Interval, Privacy
from ppaudit.records.audit_set import SwappedSet
from ppaudit.references.job import Reference
from ppaudit.references.match import match
from ppaudit.targets.length import Length
from ppaudit.verdict.judgement import REQUIRED_CHECKS


def with_target(results, margin, **signals):
    return replace(results, evidence=replace(results.evidence, target=observed(margin, **signals)))


def first_members(subject, share):
    audited = subject.audited
    return np.isin(np.arange(2 * audited.size), audited.member_rows[: int(share * audited.size)])


def shifted(subject, share, **gains):
    """This share of the members is from a site that the non-members lack."""
    shift = np.random.default_rng(1).normal(size=2 * subject.audited.size) + 50 * first_members(subject, share)
    control = Control(name="blind", summary="", auc=Interval(value=0.7, low=0.65, high=0.75), shifted=True)
    return simulated(subject, controls=Controls([control], shift), **gains)


def test_a_sound_audit_clears_every_check(subject, results):
    listed, _ = run_checks(subject, results)
    assert {check.status for check in listed} == {"ok", "not-applicable"}
    assert {check.id for check in listed} >= REQUIRED_CHECKS and all(check.message for check in listed)


def test_without_records_the_checks_that_need_them_are_not_ok(subject):
    unrun = {check.id for check in run_checks(subject, None)[0] if check.status == "not-run"}
    assert unrun == {check.name for check in all_checks() if check.needs_records} >= {"coverage", "length", "members"}


def test_a_doubt_about_the_audit_cannot_be_waived(subject):
    waiver = {"finding": "no-references", "reason": "We are in a hurry.", "expires": datetime.date.max}
    listed, findings = run_checks(with_options(subject, waivers=[waiver]), simulated(subject, references=0))
    assert [check.id for check in listed if check.status == "blocked"] == ["references"]
    assert "waiver-not-applied" in {finding.id for finding in findings}


def test_references(subject, results):
    unlike = replace(results, references=results.references.model_copy(update={"matched": False}))
    assert not blocks("references", subject, results)
    assert blocks("references", subject, unlike) == {"references-mismatch"}
    assert blocks("references", subject, replace(results, references=None)) == {"no-references"}


def test_controls(subject, results):
    swapped = with_audited(subject, SwappedSet(**vars(subject.audited)))
    assert not blocks("controls", subject, results) and not blocks("controls", subject, shifted(subject, 0.2))
    assert blocks("controls", subject, shifted(subject, 0.7)) == {"distribution-shift"}
    assert blocks("controls", swapped, results) == {"swapped-negatives"}


def test_coverage_blocks_scores_with_no_spread(subject, results):
    assert not blocks("coverage", subject, results)
    assert blocks("coverage", subject, with_target(results, np.ones(2 * subject.audited.size))) == {"nothing-scored"}


def test_coverage_judges_the_members_that_matching_drops(subject):
    on_site = first_members(subject, 0.3)
    leaking = shifted(subject, 0.3, gain=3 * on_site, gain_of_references=3 * on_site)
    assert all(attack.judged.auc.value < 0.55 for attack in leaking.attacks)
    assert blocks("coverage", subject, leaking) == {"members-unjudged"}
    assert not blocks("coverage", subject, shifted(subject, 0.3))


def test_members(subject):
    assert not blocks("members", subject, simulated(subject, gain=0.05, gain_of_references=0.05))
    assert not blocks("members", subject, simulated(subject, gain=1, gain_of_references=1))
    assert blocks("members", subject, simulated(subject, gain=0, gain_of_references=1))


def test_members_blocks_a_leak_that_a_mix_up_has_diluted(subject):
    """With half of the members wrong, or the wrong column, some gain is left, and it is under the limit."""
    diluted = simulated(subject, gain=0.25, gain_of_references=0.6)
    assert all(attack.judged.auc.value < 0.6 for attack in diluted.attacks) and blocks("members", subject, diluted)


def test_a_searched_recipe_gets_no_allowance_for_training_too_little(subject):
    generator, is_member = np.random.default_rng(0), subject.audited.is_member
    halves = [subject.audited.reference_half(index, 0) for index in range(4)]
    levels = zip((-0.25, 0.25, -0.2, 0.2), halves, strict=True)
    references = [Reference(observed(generator.normal(level, size=len(half))), half) for level, half in levels]
    better, worse = (generator.normal(level, size=len(is_member)) for level in (0.45, -0.45))
    assert match(better, is_member, references).holds and match(worse, is_member, references, searched=True).holds
    assert not match(better, is_member, references, searched=True).holds


def test_a_search_that_misses_its_own_aim_on_outsiders_is_no_match():
    """As with half of the members wrong: the references fall a little short of the model on both sets."""
    margins = np.random.default_rng(0).normal(size=2000)
    is_member, half = np.arange(2000) < 1000, np.arange(2000) % 2 == 0
    references = [Reference(observed(margins), inside) for inside in (half, ~half)]
    assert match(margins + 0.18, is_member, references).holds
    assert match(margins + 0.07, is_member, references, searched=True).holds
    assert not match(margins + 0.18, is_member, references, searched=True).holds


@pytest.mark.parametrize(("level", "finding"), [(0, "members-not-trained-on"), (1, "non-members-trained-on")])
def test_members_says_which_set_is_astray(subject, level, finding):
    results = simulated(subject, gain=0, gain_of_references=1)
    assert blocks("members", subject, with_target(results, results.evidence.target.outputs.margin + level)) == {finding}


@pytest.mark.parametrize(("gain", "found"), [(0, set()), (1, {"length-conflict"})])
def test_length_blocks_where_another_reading_shows_the_members(subject, gain, found):
    results, rows = simulated(subject, references=0), np.arange(2 * subject.audited.size)
    margin, queries = results.evidence.target.outputs.margin, replace(subject.queries, readings={"x": Altered(rows)})
    other = margin + np.random.default_rng(1).normal(size=len(rows)) / 4 + gain * subject.audited.is_member
    results = with_target(results, margin, **{"readings/x": other})
    assert blocks("length", subject.with_queries(queries), results) == found


def test_length_blocks_where_it_is_unknown_and_matters(subject, results):
    long = [replace(example, full_length=90) for example in subject.examples]
    unknown = replace(subject, length=Length(96, "window"))
    assert not blocks("length", unknown, results)
    assert blocks("length", unknown.with_queries(replace(subject.queries, examples=long)), results) == {
        "unknown-length"
    }


@pytest.mark.parametrize("figure", ["auc", "tpr"])
def test_effort_wants_room_under_the_limits_only_of_a_weaker_audit(subject, results, figure):
    highest = max(getattr(attack.judged, figure).high for attack in results.attacks)
    tight = with_options(subject, limits={"auc": 0.9, "tpr": 0.9, figure: highest + 0.001})
    fewer = replace(results, references=results.references.model_copy(update={"count": 2}))
    sampled = with_audited(tight, replace(subject.audited, is_sampled_down=True))
    assert not blocks("effort", tight, results)
    assert blocks("effort", tight, fewer) == blocks("effort", sampled, results) == {"weaker-audit"}
    assert not blocks("effort", with_options(subject, limits={"auc": 0.9, "tpr": 0.9}), fewer)


@pytest.mark.parametrize(
    ("recomputed", "shown", "found"),
    [
        (1.0, 0.5, set()),
        (2.0, 0.5, {"epsilon-misstated"}),
        (None, 0, {"epsilon-misstated"}),
        (1, 2, {"epsilon-exceeded"}),
    ],
)
def test_epsilon(subject, results, recomputed, shown, found):
    figures = {"claimed_epsilon": 1, "recomputed_epsilon": recomputed, "lower_bound": shown}
    privacy = Privacy(**figures, delta=1e-5, unit="one record", lower_bound_from="loss")
    assert blocks("epsilon", subject, replace(results, privacy=privacy)) == found
    assert not answer("epsilon", subject, results).applies


@pytest.mark.parametrize(("low", "found"), [(0.6, []), (0.4, ["useless-model"])])
def test_utility_warns_and_never_blocks(subject, results, low, found):
    utility = {"macro_f1": Interval(value=0.7, low=low, high=0.8)}
    results = replace(results, utility=utility, utility_baseline={"macro_f1": 0.5})
    assert [finding.id for finding in answer("utility", subject, results).findings] == found
    assert not blocks("utility", subject, results)


@pytest.mark.parametrize(("gain", "found"), [(0, []), (1, ["risk-rose"])])
def test_baseline_warns_and_never_blocks(subject, results, gain, found):
    earlier = SimpleNamespace(attacks=results.attacks, run=SimpleNamespace(date="2025-01-01"))
    subject, now = subject.with_data(baseline=earlier), simulated(subject, gain)
    assert [finding.id for finding in answer("baseline", subject, now).findings] == found
    assert not blocks("baseline", subject, now)
