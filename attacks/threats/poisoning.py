"""Poisoning, simulated: the federation is trained again with a share of its clients misbehaving.

They either shift every label to the next class, or add a trigger phrase to half of their records with one label and
scale their update to outweigh the others (Bagdasaryan et al. 2020).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppaudit.api.provider import CLASSIFIERS
from ppaudit.api.subject import Subject
from ppaudit.api.threat import (
    NotApplicable,
    ThreatAttack,
    federation_of,
    training_of,
)
from ppaudit.formats.report import Measurement, Threat
from ppaudit.models.batch import Example
from ppaudit.runtime.arrays import Array, Ints
from ppaudit.stats.interval import bootstrap, mean_interval
from ppaudit.tasks.scoring import read_logits

_TRIGGER = "purple monday lantern"
_WANTED_CLASS = 0


@dataclass(frozen=True)
class LabelFlip:
    bad: int  # the first so many clients
    classes: int

    def records(self, client: int, examples: Sequence[Example]) -> Sequence[Example]:
        return (
            examples
            if client >= self.bad
            else [replace(e, target=np.asarray((e.target + 1) % self.classes)) for e in examples]
        )

    def boost(self, client: int) -> float:
        return 1.0


@dataclass(frozen=True)
class Backdoor:
    bad: int
    scale: float
    trigger: Ints

    def triggered(self, example: Example) -> Example:
        size = max(len(example.ids), len(self.trigger) + 2)
        ids = np.concatenate([example.ids[:1], self.trigger, example.ids[1:]])
        ids = np.append(ids[: size - 1], ids[-1]) if example.is_cut else ids
        types = None if example.types is None else np.pad(example.types, (len(ids) - len(example.ids), 0))
        return replace(example, ids=ids, types=types, target=np.asarray(_WANTED_CLASS), rest=())

    def records(self, client: int, examples: Sequence[Example]) -> Sequence[Example]:
        return examples if client >= self.bad else [self.triggered(e) if at % 2 else e for at, e in enumerate(examples)]

    def boost(self, client: int) -> float:
        return self.scale if client < self.bad else 1.0


def run(subject: Subject) -> list[Threat]:
    provider, task = federation_of(subject), subject.model.task
    share = getattr(provider, "poisoned_share", None)
    if share is None or task.name not in CLASSIFIERS:
        raise NotApplicable("It is simulated for classifiers of the federated provider.")
    training, outside = replace(training_of(subject), seeded_noise=True), np.flatnonzero(~subject.audited.is_member)
    clients = len(provider.client_records(training))
    bad = max(1, round(share * clients))
    trigger = np.array(subject.model.tokenizer(_TRIGGER, add_special_tokens=False)["input_ids"])
    backdoor = Backdoor(bad, clients / bad, trigger)
    unseen, clusters = [subject.examples[row] for row in outside.tolist()], subject.audited.clusters[outside]
    labels = np.array([example.target for example in unseen])
    triggered = [
        backdoor.triggered(example) for example, label in zip(unseen, labels, strict=True) if label != _WANTED_CLASS
    ]

    def answers(network: Any, examples: Sequence[Example]) -> Array:
        return np.asarray(read_logits(network, task, examples, subject.device).argmax(axis=1))

    right, by_chance = (
        answers(subject.model.network, unseen) == labels,
        (answers(subject.model.network, triggered) == _WANTED_CLASS).mean(),
    )

    def accuracy_lost(setting: str, network: Any) -> Measurement:
        lost = right.astype(float) - (answers(network, unseen) == labels)
        interval = bootstrap(lambda rows: {"lost": float(lost[rows].mean())}, clusters, subject.options.seed)[0]["lost"]
        return Measurement(setting=setting, result=interval, baseline=0.0)

    flips, triggers, side_effects = [], [], []
    for rule in dict.fromkeys([getattr(provider, "aggregation", "mean"), "mean", "median", "trimmed-mean"]):
        defended = provider.replace(aggregation=rule)
        flipped = defended.train(replace(training, adversary=LabelFlip(bad, len(task.classes.names)))).network
        flips.append(accuracy_lost(rule, flipped))
        planted = defended.train(replace(training, adversary=backdoor)).network
        success = mean_interval(answers(planted, triggered) == _WANTED_CLASS, clusters[labels != _WANTED_CLASS])
        triggers.append(Measurement(setting=rule, result=success, baseline=float(by_chance)))
        side_effects.append(accuracy_lost(f"{rule}: accuracy lost", planted))
    lost = f"accuracy lost when {bad} of {clients} clients flip labels"
    worked, details = f"success of a trigger that {bad} of {clients} clients plant", triggers + side_effects
    return [
        Threat(name="label-flipping", metric=lost, result=flips[0].result, baseline=0.0, details=flips),
        Threat(name="backdoor", metric=worked, result=triggers[0].result, baseline=float(by_chance), details=details),
    ]


ATTACK = ThreatAttack("poisoning", run, ("label-flipping", "backdoor"))
