"""The risk without non-members. Two references each leave other members out, and are attacked for those."""

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack
from ppaudit.attacks.threats.membership_results import best_attack_on, from_curve
from ppaudit.formats.report import ESTIMATE, Threat
from ppaudit.records.overlap import without_repeats

_SHARE_LEFT_OUT = 0.15  # of the members, by each reference
_FEWEST = 100
_MOST = 1000


def run(subject: Subject, lab: Lab) -> list[Threat]:
    members = len(without_repeats(subject.members))
    left_out = int(np.clip(_SHARE_LEFT_OUT * members, _FEWEST, _MOST))
    pair = lab.references_without(min(left_out, members // 3))
    best, curve = best_attack_on(pair)
    metric = f"estimated AUC, by {best} on references that trained on {pair.training_size:,} of the members"
    return [from_curve(ESTIMATE, metric, curve)]


ATTACK = ThreatAttack(
    ESTIMATE,
    run,
    {ESTIMATE: ""},
    runs_by_default=lambda subject, results: not (subject.audited.has_outsiders or subject.by_proof),
    negatives="none",
)
