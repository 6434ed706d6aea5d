"""Membership from a federation's updates (Nasr et al. 2019). The attacker is the server.

It sees how much each record's margin rose, which embedding rows moved, and how the layers did. Without saved updates,
the clients train for one more round from the released weights. Under secure aggregation it sees only their sum.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.stats import norm, rankdata

from ppaudit.api.attack import Tokens
from ppaudit.api.check import Measured
from ppaudit.api.federation import Federation
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack, federation_of, outsiders_of, some_rows, training_of
from ppaudit.attacks.decoding.decode import Decoder
from ppaudit.attacks.vocabulary import token_scores
from ppaudit.attacks.weight_change import log_odds
from ppaudit.formats.report import Interval, Measurement, Threat
from ppaudit.models.batch import Examples, at_rows, token_occurrences
from ppaudit.models.updates import SavedRound
from ppaudit.runtime.arrays import Floats
from ppaudit.stats.interval import TAIL
from ppaudit.stats.roc import Roc
from ppaudit.targets.change import Change
from ppaudit.targets.target import Target

_MOST_RECORDS = 2000  # of each set
Scores = dict[str, Floats]  # by what they were read from


def traces(subject: Subject, start: Any, end: Any, asked: Examples) -> Scores:
    """What the update from one network to another shows of each example."""
    task = subject.model.task
    after = Target(end, task, subject.device).read(asked).margin
    before = Target(start, task, subject.device).read(asked).margin
    scores: Scores = {"rise in margin": after - before}
    change = Change(end.cpu(), start.cpu())
    decoded = Decoder.of(change).decode(task, asked, subject.device)
    if decoded:
        scores["weight change"] = rankdata(log_odds(decoded, "listed"))
    classes = task.class_ids(asked)
    if classes is not None:  # a client's classes all gain, whoever wrote the record
        sizes = np.bincount(classes).clip(min=1)
        scores = {name: values - (np.bincount(classes, values) / sizes)[classes] for name, values in scores.items()}
    moved = change.moved_tokens()
    if 0 < moved.mean() < 0.98:
        tokens = Tokens(token_occurrences(asked, len(moved)), np.zeros(len(moved)))
        scores["rows that moved"] = token_scores(tokens, moved)
    return scores


def _curves(scores: Scores, inside: slice, outside: slice) -> dict[str, Roc]:
    curves = {}
    for name, values in scores.items():
        both = np.append(values[inside], values[outside])
        rows = np.arange(len(both))
        curves[name] = Roc(both, rows < len(values[inside]), rows)
    return curves


def _best(curves: dict[str, Roc]) -> Interval:
    """Its interval allows for the choice."""
    return max(curves.values(), key=lambda curve: curve.area).auc(TAIL / len(curves))


def _of_an_update(metric: str, curves: dict[str, Roc]) -> list[Threat]:
    return _threat("client-update", metric, _best(curves), {name: curve.auc() for name, curve in curves.items()})


def _threat(name: str, metric: str, result: Interval, aucs: dict[str, Interval]) -> list[Threat]:
    details = [Measurement(setting=setting, result=auc, baseline=0.5) for setting, auc in aucs.items()]
    return [
        Threat(name=name, metric=f"AUC with which the server {metric}", result=result, baseline=0.5, details=details)
    ]


def _replay(subject: Subject) -> tuple[list[Examples], Any]:
    """The clients' records, largest first, and the weights that they start from."""
    provider = federation_of(subject)
    training = training_of(subject)
    clients = sorted(filter(len, provider.client_records(training)), key=len, reverse=True)
    return clients, provider.start_of_next_round(training, subject.target.network)


def _after_a_round(subject: Subject, start: Any, held: Examples) -> Any:
    provider = federation_of(subject)
    local = deepcopy(start)
    provider.train_client(training_of(subject), local, held, provider.local_recipe(), subject.options.seed)
    return local.cpu()


def one_update(subject: Subject, lab: Lab) -> list[Threat]:
    if subject.origin.updates:
        return _observed(subject, subject.origin.updates)
    (held, *_), start = _replay(subject)
    size = min(len(held), _MOST_RECORDS)
    scores = traces(subject, start, _after_a_round(subject, start, held), [*held[:size], *outsiders_of(subject)[:size]])
    return _of_an_update("finds a client's records in its update", _curves(scores, slice(size), slice(size, None)))


def _observed(subject: Subject, rounds: Sequence[SavedRound]) -> list[Threat]:
    """Whose records are whose isn't saved, so a record counts by the update in which it stands out most."""
    rows = some_rows(subject, np.ones(len(subject.examples), dtype=bool), _MOST_RECORDS)
    asked = at_rows(subject.examples, rows)
    size = int(subject.audited.is_member[rows].sum())
    curves: dict[str, Roc] = {}
    for saved in rounds:
        start = saved.network(saved.sent, subject.target.network)
        best = Scores()
        for path in saved.returned:
            for name, values in traces(subject, start, saved.network(path, start), asked).items():
                best[name] = np.maximum(best.get(name, -np.inf), norm.ppf(rankdata(values) / (len(values) + 1)))
        setting = f"round {saved.number}, {len(saved.returned)} updates"
        curves |= {f"{setting}: {name}": each for name, each in _curves(best, slice(size), slice(size, None)).items()}
    return _of_an_update("finds the members in a round's saved updates", curves)


def summed_updates(subject: Subject, lab: Lab) -> list[Threat]:
    """The largest site's update is added to those of ever more others, up to as many as take part in a round."""
    clients, start = _replay(subject)
    clients = clients[: federation_of(subject).clients_in_a_round(len(clients))]
    own = clients[0][:_MOST_RECORDS]
    outsiders = outsiders_of(subject)[:_MOST_RECORDS]
    of_own = slice(len(own))
    of_outsiders = slice(len(own), len(own) + len(outsiders))
    of_other_sites = slice(len(own) + len(outsiders), None)
    mean = deepcopy(start).cpu()
    aucs = {}
    records = 0
    for count, held in enumerate(clients, 1):
        records += len(held)
        local = _after_a_round(subject, start, held)
        for weight, local_weight in zip(mean.cpu().parameters(), local.parameters(), strict=True):
            weight.data.lerp_(local_weight.data, len(held) / records)
        if count < len(clients) and count.bit_count() > 1:  # only powers of two and the last are measured
            continue
        others = [example for each in clients[1:count] for example in each][:_MOST_RECORDS]
        scores = traces(subject, start, mean, [*own, *outsiders, *others])
        sites = "1 site" if count == 1 else f"{count} sites"
        result = _best(_curves(scores, of_own, of_outsiders))
        aucs[f"{sites}: from outsiders"] = result
        if others:
            aucs[f"{sites}: from the other sites' records"] = _best(_curves(scores, of_own, of_other_sites))
    return _threat("secure-aggregation", f"finds a site's records in the sum over {sites}", result, aucs)


def _sees_only_sums(subject: Subject, results: Measured) -> bool:
    return isinstance(subject.provider, Federation) and subject.provider.hides_updates


def _sees_updates(subject: Subject, results: Measured) -> bool:
    is_open_federation = isinstance(subject.provider, Federation) and not subject.provider.hides_updates
    return is_open_federation or bool(subject.origin.updates)


ATTACK = ThreatAttack(
    "client-update",
    one_update,
    {"client-update": "During training, the server could tell which records a site holds."},
    runs_by_default=_sees_updates,
    negatives="real",
)
IN_THE_SUM = ThreatAttack(
    "secure-aggregation",
    summed_updates,
    {"secure-aggregation": "During training, the server could tell which records the sites hold between them."},
    runs_by_default=_sees_only_sums,
    negatives="real",
)
