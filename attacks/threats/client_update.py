"""Membership from one client's update (Nasr et al. 2019). The attacker is the server, without secure aggregation.

The largest client trains for one more round from the released weights. The server sees how much each record's margin
rose, which embedding rows moved, and how the layers did.
"""

from copy import deepcopy

import numpy as np
from scipy.stats import rankdata

from ppaudit.api.attack import Tokens
from ppaudit.api.federation import Federation
from ppaudit.api.subject import Subject
from ppaudit.api.threat import ThreatAttack, federation_of, outsiders_of, require, training_of
from ppaudit.attacks.decoding.decode import decode
from ppaudit.attacks.vocabulary import token_scores
from ppaudit.attacks.weight_change import log_odds
from ppaudit.formats.report import Measurement, Threat
from ppaudit.models.batch import token_occurrences
from ppaudit.models.ensemble import Ensemble
from ppaudit.models.lineage import touched_rows
from ppaudit.models.weights import token_table
from ppaudit.runtime.arrays import Floats
from ppaudit.stats.roc import Roc

_MOST_RECORDS = 2000  # a side


def run(subject: Subject) -> list[Threat]:
    provider, training, task = federation_of(subject), training_of(subject), subject.model.task
    require(not subject.audited.swapped, "It needs real non-members.")
    held = max(provider.client_records(training), key=len)
    size = min(len(held), _MOST_RECORDS)
    asked = [*held[:size], *outsiders_of(subject)[:size]]
    is_member = np.arange(len(asked)) < size
    start = training.fresh_network() if isinstance(subject.model.network, Ensemble) else subject.model.network
    local = deepcopy(start)
    provider.train_client(training, local, held, provider.local_recipe(), subject.options.seed)
    rise = subject.read(local, asked).margin - subject.read(start, asked).margin
    scores: dict[str, Floats] = {"rise in margin": rise}
    if decoded := decode(local.cpu(), start.cpu(), task, asked, subject.device):
        scores["weight change"] = rankdata(log_odds(decoded, "listed"))
    if (classes := task.class_ids(asked)) is not None:  # a client's classes all gain, whoever wrote the record
        sizes = np.bincount(classes).clip(min=1)
        scores = {name: values - (np.bincount(classes, values) / sizes)[classes] for name, values in scores.items()}
    moved = touched_rows(token_table(local), token_table(start))
    occurs = token_occurrences(asked, len(moved))
    if 0 < moved.mean() < 0.98:
        scores["rows that moved"] = token_scores(Tokens(occurs, np.zeros(len(moved))), moved)
    aucs = {name: Roc(values, is_member, np.arange(len(asked))).auc() for name, values in scores.items()}
    details = [Measurement(setting=name, result=auc, baseline=0.5) for name, auc in aucs.items()]
    best = max(aucs.values(), key=lambda auc: auc.value)
    metric = "AUC with which the server finds a client's records in its update"
    return [Threat(name="client-update", metric=metric, result=best, baseline=0.5, details=details)]


ATTACK = ThreatAttack("client-update", run, runs_by_default=lambda subject: isinstance(subject.provider, Federation))
