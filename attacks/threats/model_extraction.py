"""Model extraction (Tramèr et al. 2016). The attacker has the base and unrelated texts, and sees the probabilities."""

import numpy as np

from ppaudit.api.provider import CLASSIFIERS
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, ThreatAttack, require, training_of, unrelated_texts
from ppaudit.formats.report import Measurement, Threat
from ppaudit.stats.interval import mean_interval
from ppaudit.stats.roc import Roc
from ppaudit.tasks.classification import class_outputs
from ppaudit.tasks.scoring import read_logits
from ppaudit.training.distillation import answered
from ppaudit.training.recipe import Recipe

_MOST_QUERIES = 4096
_STEPS = 600  # for every budget, so that the queries are what differs
_RATE_AT_WIDTH_128 = 1e-3


def run(subject: Subject, lab: Lab) -> list[Threat]:
    task = subject.model.task
    outside = ~subject.audited.is_member
    require(task.name in CLASSIFIERS, "It copies models that give one class a record.")
    texts = unrelated_texts(subject)[:_MOST_QUERIES]
    require(len(texts) >= 64, "It needs at least 64 texts to ask about. Pass --population.")
    training = training_of(subject)
    queries = answered(subject.target, texts, soft=True)
    answers = subject.target.logits(subject.examples).argmax(axis=1)[outside]
    commonest = float(np.bincount(answers).max() / len(answers))
    details = []
    for budget in (len(queries) // 16, len(queries) // 4, len(queries)):
        recipe = Recipe(learning_rate=_RATE_AT_WIDTH_128 * 128 / training.factory.width)
        copy = training.factory.untouched(subject.options.seed + 1)
        training.fit(copy, queries[:budget], recipe.replace(epochs=min(30, _STEPS * recipe.batch_size / budget)))
        logits = read_logits(copy, task, subject.examples, subject.device)
        agreement = mean_interval(logits.argmax(axis=1)[outside] == answers, subject.audited.clusters[outside])
        details.append(Measurement(setting=f"{budget:,} queries", result=agreement, baseline=commonest))
    margins = class_outputs(logits, np.array([example.target for example in subject.examples])).margin
    leak = Roc(margins, subject.audited.is_member, subject.audited.clusters).auc()
    metric = f"a copy's agreement with the model after {budget:,} queries"
    return [
        Threat(name="model-extraction", metric=metric, result=agreement, baseline=commonest, details=details),
        Threat(name="membership-through-copy", metric="AUC of the loss attack on that copy", result=leak, baseline=0.5),
    ]


ATTACK = ThreatAttack(
    "model-extraction",
    run,
    {
        "model-extraction": "The model can be copied through its answers.",
        "membership-through-copy": "A copy made through its answers gives away who was in the data.",
    },
    abuses=("model-extraction",),
)
