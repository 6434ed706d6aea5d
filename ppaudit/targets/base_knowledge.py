"""Testing a declaration that a base is public: does the base alone know the members?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ppaudit.models.configs import load_config, text_config
from ppaudit.records.audit_set import AuditSet, draw_audit_set, sample_by_person
from ppaudit.records.labels import Classes
from ppaudit.records.overlap import without_repeats
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.stats.blind import SHIFT_AUC, blind_scores
from ppaudit.stats.folds import assign_folds, out_of_fold_scores
from ppaudit.stats.roc import Roc
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.kinds import architectures, kind_named
from ppaudit.tasks.scoring import read_outputs

_RECORDS = 2000  # of each set
_PROBES = 500  # members that it is asked to write back
_TOKENS = 128  # of each record
_TAIL = 0.001  # an honest declaration must seldom be refused
_MOST_WRITTEN_BACK = 0.05  # a share of the members
_FEWEST_WRITTEN_BACK = 5  # records


def how_base_knows(
    factory: ModelFactory, tokenizer: Any, members: Sequence[Record], unseen: Sequence[Record], device: str
) -> str | None:
    """The evidence in a sentence, or None where there is none. The records come with their targets."""
    config = load_config(factory.base)
    length = min(_TOKENS, getattr(text_config(config), "max_position_embeddings", _TOKENS + 2) - 2)
    writer = _as_language_model(factory, tokenizer)
    share = _written_back(writer, tokenizer, members, length, device) if writer else 0.0
    if share:
        return f"The base {factory.base.name} alone writes back {share:.0%} of the members, so it was trained on them."
    try:
        audited = draw_audit_set(members, unseen, limit=_RECORDS, seed=0)
    except InputError:  # there are too few
        return None
    out_of_fold = partial(out_of_fold_scores, is_member=audited.is_member, clusters=audited.clusters, seed=0)
    classes = factory.task.class_ids(factory.task.encode(audited.records, tokenizer, length))
    texts = [record.whole_text for record in audited.records]
    blind = Roc(blind_scores(texts, classes, out_of_fold), audited.is_member, audited.clusters).auc()
    by_chance = blind.value if blind.low > 0.5 else 0.5
    for scores, least in _scores(factory, writer, tokenizer, audited, length, device):
        auc = Roc(scores, audited.is_member, audited.clusters).auc(_TAIL)
        if auc.low > max(least, by_chance):
            told = f"tells the members from other records (AUC {auc.value:.2f})"
            return f"The base {factory.base.name} alone {told}, so it was trained on them."
    return None


def _as_language_model(factory: ModelFactory, tokenizer: Any) -> ModelFactory | None:
    """A classifier's base may have been adapted to the records' texts."""
    if factory.task.base_is_reference:
        return factory
    config = load_config(factory.base)
    for kind in map(kind_named, ("masked-lm", "causal-lm")):
        if config.model_type in architectures(kind):
            with suppress(InputError):  # it has no mask token
                return ModelFactory.of(factory.base, config, kind.of(config, tokenizer, Classes(())))
    return None


def _texts_for(writer: ModelFactory, records: Sequence[Record]) -> list[Record]:
    is_plain = writer.task.name in ("masked-lm", "causal-lm") and records[0].label is not None
    return [Record(record.whole_text) for record in records] if is_plain else list(records)


def _written_back(writer: ModelFactory, tokenizer: Any, members: Sequence[Record], length: int, device: str) -> float:
    """The share of members that it continues word for word, in words of their own; 0 where those are few."""
    if not writer.task.predicts_next:
        return 0.0
    records = _texts_for(writer, sample_by_person(without_repeats(members), _PROBES, 0))
    found = (writer.task.recall_probe(record, (0, 0), tokenizer, length) for record in records)
    probes = [probe for probe in found if probe is not None]
    if not probes:
        return 0.0
    correct = read_outputs(writer.untouched(), writer.task, probes, device).correct
    assert correct is not None
    written = {
        probe.target[probe.target >= 0].tobytes() for probe, hit in zip(probes, correct, strict=True) if hit == 1
    }
    is_many = len(written) >= max(_MOST_WRITTEN_BACK * len(probes), _FEWEST_WRITTEN_BACK)
    return len(written) / len(probes) if is_many else 0.0


def _scores(
    factory: ModelFactory, writer: ModelFactory | None, tokenizer: Any, audited: AuditSet, length: int, device: str
) -> Iterator[tuple[Floats, float]]:
    """By the base's fit to the texts, its vectors, and how well those give the labels; each with the AUC to beat.

    A base that never saw the members has no reason to fit them better. Its vectors also show slight shifts.
    """
    if writer:
        examples = writer.task.encode(_texts_for(writer, audited.records), tokenizer, length)
        yield read_outputs(writer.untouched(), writer.task, examples, device).margin, 0.5
    examples = factory.task.encode(audited.records, tokenizer, length)
    vectors = read_outputs(factory.untouched(), factory.task, examples, device, embedding=True).embedding
    if vectors is None:
        return
    yield out_of_fold_scores(vectors, audited.is_member, audited.clusters, 0), SHIFT_AUC
    classes = factory.task.class_ids(examples)
    if classes is not None:
        yield _probability_of_own_class(vectors, classes, assign_folds(audited.is_member, audited.clusters, 0)), 0.5


def _probability_of_own_class(vectors: Floats, classes: Ints, folds: Ints) -> Floats:
    features = StandardScaler().fit_transform(vectors)
    chances = np.zeros(len(classes))
    for fold in np.unique(folds):
        held_out = folds == fold
        if len(np.unique(classes[~held_out])) > 1:
            probe = LogisticRegression(C=0.1, max_iter=500).fit(features[~held_out], classes[~held_out])
            is_own = probe.classes_ == classes[held_out, None]
            chances[held_out] = (probe.predict_proba(features[held_out]) * is_own).sum(axis=1)
    return chances
