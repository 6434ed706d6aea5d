"""Was this person in the training set? Their records' scores are pooled."""

from collections.abc import Sequence

import numpy as np

from ppaudit.api.attack import Attack
from ppaudit.api.check import Adjustment
from ppaudit.api.subject import Subject
from ppaudit.audit.adjustment import Curves, attack_result
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import USUAL_RECORDS, AttackResult, People, Verdict
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.reports.more_records import records_needed
from ppaudit.stats.by_person import by_person
from ppaudit.stats.roc import Roc

_MOST_IN_BOTH = 0.1  # of the non-members' people; above it, the outsiders are those who happen to have few records


def audit_people(subject: Subject, attacks: Sequence[Attack], raw: Curves, adjusted: Adjustment, tail: float) -> People:
    audited = subject.audited
    trained_people = {record.group for record in subject.members}
    limits = subject.options.limits.person or subject.options.limits
    trained = np.zeros(audited.clusters.max() + 1, dtype=bool)
    trained[audited.clusters] = [record.group in trained_people for record in audited.records]
    in_both = trained[np.unique(audited.clusters[~audited.is_member])].mean()
    doubt = ""
    if not audited.has_outsiders:
        doubt = "Swapped negatives belong to the same people, so there are no outsiders."
    elif in_both > _MOST_IN_BOTH:
        doubt = f"{in_both:.0%} of the non-members' people have other records in training: the split was by record."
    elif adjusted.how:
        doubt = "The two sets differ, and pooling a person's records would magnify that."
    results = []
    members = trained.sum()
    outsiders = (~trained).sum()
    if min(members, outsiders) >= MIN_RECORDS:
        for attack in attacks:
            curve = Roc(by_person(raw[attack.name].scores, audited.clusters), trained, np.arange(len(trained)))
            result = attack_result(attack, curve, Adjustment({} if doubt else {attack.name: curve}), limits, tail)
            results.append(result.model_copy(update={"roc": [], "histogram": None}))
    statuses = {result.status for result in results}
    verdict: Verdict = "inconclusive"
    if "over" in statuses:
        verdict = "fail"
    elif statuses == {"under"}:
        verdict = "pass"
    reasons = {
        "fail": "An attacker who pools a person's records can tell whether they were in training.",
        "pass": "No attack on a person's pooled records is above the limits.",
        "inconclusive": doubt or _too_few(results, limits, int(min(members, outsiders))),
    }
    return People(verdict=verdict, reason=reasons[verdict], members=members, non_members=outsiders, attacks=results)


def _too_few(results: Sequence[AttackResult], limits: RocLimits, people: int) -> str:
    if people < USUAL_RECORDS:
        return f"{people:,} people in each set don't settle it: a pass takes {USUAL_RECORDS} or more."
    needed, verdict = records_needed(results, limits, people)
    return f"{people:,} people in each set don't settle it: if the figures hold, {verdict} takes about {needed:,}."
