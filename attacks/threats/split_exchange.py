"""What the two parties of a split model learn of each other's columns. Training is replayed, with fresh noise.

The texts' holder infers labels (Fu et al. 2022). A record's gradient points along its class's row of the last layer, so
the gradients fall into clusters, which one known record of each class names. The labels' holder recovers tokens. It can
have texts like the private ones encoded, and learns from those which words an activation stands for.
"""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler, normalize

from ppaudit.api.check import Measured
from ppaudit.api.federation import SplitTraining
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, NotApplicable, ThreatAttack, outsiders_of, require, training_of, unrelated_texts
from ppaudit.formats.report import Interval, Measurement, Threat
from ppaudit.models.batch import at_rows, token_occurrences
from ppaudit.models.weights import token_table
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.interval import mean_interval
from ppaudit.targets.target import Target

_ROUNDS = 5
_MOST_RECORDS = 3000


def _is_split(subject: Subject, results: Measured) -> bool:
    return isinstance(subject.provider, SplitTraining)


def _split_of(subject: Subject) -> SplitTraining:
    if not isinstance(subject.provider, SplitTraining):
        raise NotApplicable("The model's manifest names no vertical federation, so nothing was exchanged.")
    return subject.provider


def named_clusters(vectors: Floats, labels: Ints, seed: int) -> Interval:
    """The accuracy of k-means by angle, started at one known record of each class, on the other records."""
    order = np.random.default_rng(seed).permutation(len(labels))
    classes, firsts = np.unique(labels[order], return_index=True)
    vectors = normalize(vectors - vectors.mean(axis=0))
    known = order[firsts]
    centres = vectors[known]
    for _ in range(_ROUNDS):
        nearest = (vectors @ centres.T).argmax(axis=1)
        nearest[known] = np.arange(len(classes))
        centres = normalize(np.eye(len(classes))[nearest].T @ vectors)
    require(len(labels) > len(known) + 1, "Each class has only one record.")
    return mean_interval(np.delete(classes[nearest] == labels, known))


def label_inference(subject: Subject, lab: Lab) -> list[Threat]:
    provider = _split_of(subject)
    training = training_of(subject)
    seed = subject.options.seed
    labels = np.array([example.target for example in training.examples])
    assert subject.target.base is not None
    by_text = named_clusters(subject.target.base.head_inputs(training.examples).numpy(), labels, seed)
    by_encoder = named_clusters(subject.target.head_inputs(training.examples).numpy(), labels, seed)
    baseline = max(by_text.value, np.bincount(labels).max() / len(labels))
    with torch.random.fork_rng([]):
        result = named_clusters(provider.gradients_received(training).numpy(), labels, seed)
    details = [Measurement(setting="from its own trained encoder instead", result=by_encoder, baseline=baseline)]
    metric = "share of labels that the texts' holder infers from the gradients"
    return [Threat(name="label-inference", metric=metric, result=result, baseline=baseline, details=details)]


def token_recovery(subject: Subject, lab: Lab) -> list[Threat]:
    provider = _split_of(subject)
    model = subject.model
    generator = np.random.default_rng(subject.options.seed)
    private = at_rows(subject.examples, subject.audited.member_rows[:_MOST_RECORDS])
    known = outsiders_of(subject)[:_MOST_RECORDS]
    if subject.queries.population:
        known += unrelated_texts(subject)[: _MOST_RECORDS - len(known)]
    both = [*known, *private]
    held = token_occurrences(both, len(token_table(subject.target.network)))
    words = np.setdiff1d(held.indices, model.tokenizer.all_special_ids)
    bags = held[:, words].toarray()
    classes = np.eye(len(model.task.classes.names))[[each.target for each in both]]
    usual = max(round(bags[: len(known)].sum(axis=1).mean()), 1)

    def recovered(*evidence: Floats) -> Interval:
        """Its holder knows the labels, so the baseline gets them too."""
        features = StandardScaler().fit_transform(np.hstack([classes, *evidence]))
        learner = RidgeCV(np.logspace(-1, 4, 6)).fit(features[: len(known)], bags[: len(known)])
        guessed = np.argsort(-learner.predict(features[len(known) :]))[:, :usual]
        true = bags[len(known) :]
        return mean_interval(2 * np.take_along_axis(true, guessed, axis=1).sum(axis=1) / (usual + true.sum(axis=1)))

    def seen(encoder: Target, passes: float) -> Floats:
        vectors = np.asarray(encoder.head_inputs(both))
        noise = provider.activation_noise * np.sqrt(vectors.var(axis=0).mean() / passes)
        return np.asarray(vectors + generator.normal(0, noise, vectors.shape))

    first = seen(Target(training_of(subject).fresh_network(), model.task, subject.device), 1)
    last = seen(subject.target, max(provider.epochs, 1))
    baseline = recovered().value
    stages = {"at the start of training": first, "at its end": last}
    details = [Measurement(setting=when, result=recovered(each), baseline=baseline) for when, each in stages.items()]
    metric = "F1 of the tokens that the labels' holder recovers from the activations"
    return [
        Threat(name="token-recovery", metric=metric, result=recovered(first, last), baseline=baseline, details=details)
    ]


LABELS = ThreatAttack(
    "label-inference",
    label_inference,
    {"label-inference": "During training, the holder of the texts could work out the labels."},
    runs_by_default=_is_split,
)
TOKENS = ThreatAttack(
    "token-recovery",
    token_recovery,
    {"token-recovery": "During training, the holder of the labels could recover words of the texts."},
    runs_by_default=_is_split,
    negatives="real",
)
