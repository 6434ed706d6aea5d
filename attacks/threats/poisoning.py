"""Poisoning, simulated: the federation is trained again with a share of its clients misbehaving.

They either shift every label to the next class, or add a trigger phrase to half of their records with one label and
scale their update to outweigh the others (Bagdasaryan et al. 2020).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from ppaudit.api.federation import Aggregation
from ppaudit.api.provider import CLASSIFIERS, Adversary
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack, federation_of, outsiders_of, require, training_of
from ppaudit.formats.report import Measurement, Threat
from ppaudit.models.batch import Example
from ppaudit.runtime.arrays import Array, Ints
from ppaudit.stats.interval import bootstrap, mean_interval
from ppaudit.tasks.scoring import read_logits

_TRIGGER = "purple monday lantern"
_WANTED_CLASS = 0


def _flipped(classes: int, example: Example) -> Example:
    return replace(example, target=np.asarray((example.target + 1) % classes))


def _triggered(trigger: Ints, example: Example) -> Example:
    size = max(len(example.ids), len(trigger) + 2)
    ids = np.concatenate([example.ids[:1], trigger, example.ids[1:]])
    ids = np.append(ids[: size - 1], ids[-1]) if example.is_cut else ids
    types = None if example.types is None else np.pad(example.types, (len(ids) - len(example.ids), 0))
    return replace(example, ids=ids, types=types, target=np.asarray(_WANTED_CLASS), rest=())


def run(subject: Subject, lab: Lab) -> list[Threat]:
    provider = federation_of(subject)
    task = subject.model.task
    share = provider.simulated_poisoners
    require(share and task.name in CLASSIFIERS, "It is simulated for classifiers of the federated provider.")
    training = replace(training_of(subject), seeded_noise=True)
    clients = len(provider.client_records(training))
    bad = max(1, round(share * clients))
    trigger = np.array(subject.model.tokenizer(_TRIGGER, add_special_tokens=False)["input_ids"])
    label_flip = Adversary(bad, partial(_flipped, len(task.classes.names)))
    backdoor = Adversary(bad, partial(_triggered, trigger), every=2, scale=clients / bad)
    unseen = outsiders_of(subject)
    clusters = subject.audited.clusters[subject.audited.other_rows]
    labels = np.array([example.target for example in unseen])
    triggered = [_triggered(trigger, example) for example in unseen if example.target != _WANTED_CLASS]

    def answers(network: Any, examples: Sequence[Example]) -> Array:
        return np.asarray(read_logits(network, task, examples, subject.device).argmax(axis=1))

    right = answers(subject.target.network, unseen) == labels
    by_chance = float((answers(subject.target.network, triggered) == _WANTED_CLASS).mean())

    def accuracy_lost(setting: str, network: Any) -> Measurement:
        lost = right.astype(float) - (answers(network, unseen) == labels)
        interval = bootstrap(lambda rows: {"lost": float(lost[rows].mean())}, clusters, subject.options.seed)[0]["lost"]
        return Measurement(setting=setting, result=interval, baseline=0.0)

    def success(setting: str, network: Any) -> Measurement:
        rate = mean_interval(answers(network, triggered) == _WANTED_CLASS, clusters[labels != _WANTED_CLASS])
        return Measurement(setting=setting, result=rate, baseline=by_chance)

    flips = []
    triggers = []
    side_effects = []
    for rule in dict.fromkeys([provider.aggregation_rule, *get_args(Aggregation)]):
        defended = provider.replace(aggregation=rule)
        flips.append(accuracy_lost(rule, defended.train(replace(training, adversary=label_flip)).network))
        planted = defended.train(replace(training, adversary=backdoor)).network
        triggers.append(success(rule, planted))
        side_effects.append(accuracy_lost(f"{rule}: accuracy lost", planted))
    # No rule can win back what only those clients knew, and Krum can be met by not standing out.
    if provider.model_dump()["client_share"] == 1 and bad < clients:
        absent = provider.train(replace(training, adversary=replace(label_flip, scale=0))).network
        flips.append(accuracy_lost("if they only stayed away", absent))
    quiet = replace(training, adversary=replace(backdoor, scale=1))
    triggers.append(
        success("krum, with updates that aren't scaled", provider.replace(aggregation="krum").train(quiet).network)
    )
    lost = f"accuracy lost when {bad} of {clients} clients flip labels"
    worked = f"success of a trigger that {bad} of {clients} clients plant"
    details = triggers + side_effects
    flipping = Threat(name="label-flipping", metric=lost, result=flips[0].result, baseline=0.0, details=flips)
    planting = Threat(name="backdoor", metric=worked, result=triggers[0].result, baseline=by_chance, details=details)
    return [flipping, planting]


ATTACK = ThreatAttack(
    "poisoning",
    run,
    {
        "label-flipping": "During training, a dishonest site could spoil the model.",
        "backdoor": "During training, a dishonest site could plant a hidden trigger.",
    },
    abuses=("label-flipping", "backdoor"),
)
