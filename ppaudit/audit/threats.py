"""Running the attacks beyond membership, and holding them to their limits."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ppaudit.api.check import Measured, Results
from ppaudit.api.subject import Subject
from ppaudit.api.threat import NO_OUTSIDERS, ByRecord, NotApplicable, ThreatAttack, require
from ppaudit.attacks import threat_attacks
from ppaudit.audit.lab import ScanLab
from ppaudit.formats.report import Skipped, Threat
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.progress import log, working_on
from ppaudit.stats.limits import judged_threat

Found = TypeVar("Found", bound=Measured)


def with_threats(results: Found, lab: ScanLab, *, only_quick: bool = False) -> Found:
    subject = lab.subject
    threats = []
    skipped = list(results.skipped)
    by_record: dict[str, Floats] = {}
    out_of_time = results.out_of_time
    for attack in threat_attacks().values():
        if (only_quick and not attack.is_quick) or not _is_wanted(attack, subject, results):
            continue
        if _is_too_late(attack, lab.deadline):
            skipped.append(Skipped(name=attack.name, reason="The time budget ran out."))
            out_of_time = True
            continue
        try:
            found = _run(attack, lab)
        except NotApplicable as reason:
            skipped.append(Skipped(name=attack.name, reason=str(reason)))
            continue
        own = [each for each in found if isinstance(each, Threat)]
        further_tests = max(sum(each.best_of for each in own) - len(attack.results), 0)
        threats += [_judged(each, attack, subject, results, further_tests) for each in own]
        by_record |= {each.name: each.values for each in found if isinstance(each, ByRecord)}
    return replace(results, threats=threats, by_record=by_record, skipped=skipped, out_of_time=out_of_time)


def _required(subject: Subject) -> dict[str, Sequence[str]]:
    """The threats that the policy wants tested, each with those of its results that are shares of members."""
    return {test.threat: test.held for test in subject.options.limits.required_tests(subject.options.access)}


def _is_wanted(attack: ThreatAttack, subject: Subject, results: Measured) -> bool:
    options = subject.options
    if attack.name in options.threats or attack.name in _required(subject):
        return True
    if any(name.partition("/")[0] in attack.results for name in options.limits.threats):
        return True
    has_records = isinstance(results, Results) or attack.negatives == "none"
    return has_records and attack.runs_by_default(subject, results)


def _is_too_late(attack: ThreatAttack, deadline: float | None) -> bool:
    """What can fail a model by default isn't dropped for time, or a hurried audit would pass more easily."""
    if attack.exposes_members or attack.is_quick:
        return False
    return deadline is not None and time.monotonic() > deadline


def _run(attack: ThreatAttack, lab: ScanLab) -> Sequence[Threat | ByRecord]:
    require(attack.negatives == "none" or isinstance(lab.results, Results), "It needs --non-members.")
    require(attack.negatives != "real" or lab.subject.audited.has_outsiders, NO_OUTSIDERS)
    log.info("Running %s.", attack.name)
    with working_on(f"Running {attack.name}"):
        return attack.run(lab.subject, lab)


def _judged(threat: Threat, attack: ThreatAttack, subject: Subject, results: Measured, further_tests: int) -> Threat:
    """With its words, and its status if it has a limit. One that its attack judged keeps that status otherwise."""
    family = threat.name if threat.name in attack.results else threat.name.partition("/")[0]
    if family not in attack.results:  # no limit would apply to it
        raise InputError(f"The threat {attack.name} gave a result '{threat.name}', which isn't among its `results`.")
    words = {"meaning": threat.meaning or attack.results[family], "shows_leak": threat.name not in attack.abuses}
    threat = threat.model_copy(update=words)

    policy = subject.options.limits
    of_members = list(attack.results) if attack.exposes_members else _required(subject).get(attack.name, ())
    limits = dict.fromkeys(of_members, policy.tpr) | policy.threats
    limit = limits.get(threat.name, limits.get(family))
    if limit is None:
        return threat
    sets_differ = isinstance(results, Results) and (results.adjustment.how or not subject.audited.has_outsiders)
    return judged_threat(threat, limit, len(limits) + further_tests, sets_alike=not (of_members and sets_differ))
