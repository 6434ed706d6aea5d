"""Every member against the few non-members.

References need as many members as non-members. The other attacks don't, and more members narrow their bounds.
"""

from ppaudit.api.check import Measured, Results
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack
from ppaudit.attacks.threats.membership_results import from_curve
from ppaudit.formats.report import USUAL_RECORDS, Threat
from ppaudit.records.audit_set import sample_by_person
from ppaudit.records.overlap import without_repeats
from ppaudit.stats.limits import judged_threat

_NAME = "every-member"


def run(subject: Subject, lab: Lab) -> list[Threat]:
    options = subject.options
    members = sample_by_person(without_repeats(subject.members), options.max_records, options.seed)
    non_members = subject.audited.records_at(subject.audited.other_rows)
    curves = lab.attack(members, non_members)
    best = max(curves, key=lambda name: curves[name].area)
    metric = f"AUC by {best} for {len(members):,} members against {len(non_members):,} non-members"
    threat = from_curve(_NAME, metric, curves[best])
    sets_alike = isinstance(lab.results, Results) and lab.results.adjustment.how is None
    return [judged_threat(threat, options.limits.auc - 0.5, 2 * len(curves), sets_alike=sets_alike)]


def _leaves_many_members_out(subject: Subject, results: Measured) -> bool:
    audited = subject.audited
    if subject.by_proof or not audited.has_outsiders or audited.is_sampled_down:
        return False
    sets_alike = isinstance(results, Results) and results.adjustment.how is None
    return sets_alike and audited.size < min(USUAL_RECORDS, len(subject.members) * 2 / 3)


ATTACK = ThreatAttack(
    _NAME,
    run,
    {_NAME: "A test of all training records finds more than the limits allow."},
    runs_by_default=_leaves_many_members_out,
    negatives="real",
)
