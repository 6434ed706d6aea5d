"""The worst-off record (Aerni et al. 2024). An average flatters a defence that has no guarantee.

Some non-members get a wrong label, or where there are no classes become nonsense. A further pair of references trains
on the members and on complementary halves of those odd records, and is attacked for them.
"""

import numpy as np

from ppaudit.api.check import Measured, Results
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack, require
from ppaudit.attacks.threats.membership_results import best_attack_on
from ppaudit.formats.policy import POLICY_FPR
from ppaudit.formats.report import WORST_OFF, Measurement, Threat, strongest
from ppaudit.records.record import Record

_SHARE = 0.1  # of the members' number; each reference sees half of the odd records
_FEWEST = 100
_MOST = 400


def odd_records(subject: Subject) -> list[Record]:
    audited = subject.audited
    task = subject.model.task
    generator = np.random.default_rng(subject.options.seed)
    count = int(np.clip(_SHARE * len(subject.members), _FEWEST, _MOST))
    drawn = audited.records_at(audited.other_rows[generator.permutation(audited.size)[:count]])
    if task.class_ids(subject.examples[:1]) is None:
        words = [word for record in drawn for word in record.whole_text.split()]
        return [task.canary(list(map(str, generator.choice(words, 8))), generator) for _ in drawn]
    classes = len(task.classes.names)
    mislabelled = []
    for record in drawn:
        other_class = (record.label + int(generator.integers(1, classes))) % classes
        mislabelled.append(Record(record.text, record.pair, other_class))
    return mislabelled


def run(subject: Subject, lab: Lab) -> list[Threat]:
    require(isinstance(lab.results, Results) and lab.results.references, "It needs reference models.")
    require(subject.audited.size >= _FEWEST, f"It needs {_FEWEST} real non-members.")
    require(not subject.origin.command, "Odd records can't be written in the form that --train-command reads.")
    planted = odd_records(subject)
    best, curve = best_attack_on(lab.references_with(planted))
    ordinary = strongest(lab.results.attacks)
    figures = [
        (f"ordinary records by {ordinary.name}: AUC", ordinary.judged.auc, 0.5),
        ("ordinary records: found at 1% false alarms", ordinary.judged.tpr, POLICY_FPR),
        ("odd records: found at 1% false alarms", curve.tpr(POLICY_FPR), POLICY_FPR),
    ]
    details = [Measurement(setting=name, result=found, baseline=chance) for name, found, chance in figures if found]
    metric = f"AUC by {best} for {len(planted)} odd records, planted in references"
    return [Threat(name=WORST_OFF, metric=metric, result=curve.auc(), baseline=0.5, details=details)]


def _looks_safe(subject: Subject, results: Measured) -> bool:
    """It costs two more references, which by default are spent only where the average finds nothing."""
    references = results.references if isinstance(results, Results) else None
    return bool(references and references.matched) and all(attack.status == "under" for attack in results.attacks)


ATTACK = ThreatAttack(WORST_OFF, run, {WORST_OFF: ""}, runs_by_default=_looks_safe, negatives="real")
