"""A threat: an attack that asks something else than membership. It carries its own words for the report."""

import numpy as np

from ppaudit import Threat, ThreatAttack
from ppaudit.api.threat import rates, require


def run(subject, lab):
    """How many more of the members' labels than of the others' does the model give with near certainty?"""
    require(subject.model.task.name == "classification", "It is for classifiers.")
    is_certain = np.exp(-lab.read(subject.examples).loss) > 0.99
    members, others = rates(subject, np.arange(len(is_certain)), is_certain)
    metric = "share of members whose label it gives with 99% certainty"
    return [
        Threat(name="certain-labels", metric=metric, result=members, baseline=others.value, baseline_high=others.high)
    ]


THREAT = ThreatAttack(
    "certain-labels",
    run,
    results={"certain-labels": "The model is surer of the labels of people in its training data."},
    negatives="real",
)
