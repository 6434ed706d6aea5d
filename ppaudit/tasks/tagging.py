"""A tag for each word, as in de-identification and entity recognition."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import special
from seqeval.metrics.sequence_labeling import get_entities

from ppaudit.models.batch import Batch, Examples
from ppaudit.records.conll import read_conll
from ppaudit.records.exports import spans_in
from ppaudit.records.labels import Classes, classes_in
from ppaudit.records.reading import Layout, rows_named
from ppaudit.records.record import Record, Tokens
from ppaudit.runtime.arrays import IGNORED, Array, Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.classification import margins
from ppaudit.tasks.multi_label import listed
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Task, as_floats, margin_of_loss, mean_vector
from ppaudit.tasks.tokenizing import Window

_WORD_COLUMNS = ("tokens", "words", "token", "word", "text")
_TAG_COLUMNS = ("tags", "nertags", "labels", "ner", "tag", "label", "entities", "spans")

OUTSIDE = "O"
_PLACES = {"B": "B", "E": "E", "L": "E", "S": "S", "U": "S"}


def entity_spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """(first word, last word, type) of each entity, in IOB, IOBES, BILOU or plain tags."""
    return {(first, last, kind) for kind, first, last in get_entities([_as_iobes(tag) for tag in tags])}


def place_and_type(tag: str) -> tuple[str, str]:
    """Where in its entity a word stands, as B, I, E or S, and of which type that is."""
    if tag[1:2] in ("-", "_"):
        return _PLACES.get(tag[0], "I"), tag[2:]
    return "I", tag


def _as_iobes(tag: str) -> str:
    """seqeval would take the first letter of a plain tag, such as DRUG, for its place."""
    return tag if tag == OUTSIDE else "-".join(place_and_type(tag))


def _tags(cell: Any) -> list[Any]:
    return cell.split() if isinstance(cell, str) and not cell.startswith("[") else listed(cell)


def _by_words(record: Record, classes: Sequence[str] = ()) -> Record:
    """Labelling tools give entities as spans of characters. A word is split where one begins or ends."""
    spans = spans_in(record.label)
    if spans is None:
        return record
    if any(not 0 <= span.start < span.end <= len(record.text) for span in spans):
        raise InputError(f"row {record.row}: an entity lies outside the text. Give spans as offsets of characters.")
    words = []
    tags = []
    for start, end in pairwise(sorted({0, len(record.text), *(edge for span in spans for edge in span[:2])})):
        span = next((span for span in spans if span.start <= start < span.end), None)
        for number, word in enumerate(record.text[start:end].split()):
            place = "B-" if span and span.start == start and not number else "I-"
            words.append(word)
            if span is None:
                tags.append("O")
            else:
                tags.append(span.type if span.type in classes else place + span.type)
    return replace(record, text=" ".join(words), label=tags)


class Tagging(Task):
    name = "token-classification"
    auto_class = "AutoModelForTokenClassification"
    layout = Layout(texts=_WORD_COLUMNS, pairs=(), labels=_TAG_COLUMNS, plain_text=read_conll)
    headline_metric = "entity_f1"
    reads_words = True
    labels_tokens = True

    @classmethod
    def classes_for(cls, records: Sequence[Record]) -> Classes:
        return classes_in(tag for record in records for tag in _tags(_by_words(record).label))

    @property
    def tags(self) -> tuple[str, ...]:
        """Where the classes have no names, or only numbers, 0 is taken to be that of words outside any entity."""
        names = self.classes.names
        if self.classes.unnamed or all(map(str.isdecimal, names)):
            return tuple(OUTSIDE if name in ("0", "LABEL_0") else name for name in names)
        return names

    @cached_property
    def recalled_classes(self) -> Sequence[str]:
        return sorted({place_and_type(tag)[1] for tag in self.tags} - {OUTSIDE})

    def classes_of(self, record: Record) -> Sequence[int]:
        return list(record.label)

    def with_targets(self, records: Sequence[Record]) -> list[Record]:
        records = [_by_words(record, self.classes.names) for record in records]
        lists = [(record, _tags(record.label)) for record in records]
        uneven = [record.row for record, tags in lists if len(tags) != len(record.text.split(" "))]
        if uneven:
            raise InputError(f"{rows_named(uneven)}: the numbers of words and tags differ. Give each word one tag.")
        ids = self.label_ids(records, [tags for _, tags in lists], "a tag")
        return [replace(record, label=tags) for record, tags in zip(records, ids, strict=True)]

    def label_of_tokens(self, record: Record) -> Any:
        ids, labels, _, _ = record.tokens[0]
        if (
            labels is None
            or len(labels) != len(ids)
            or not np.isin(labels, [IGNORED, *range(len(self.classes.names))]).all()
        ):
            raise InputError("needs 'labels' with a tag's id or -100 for each token.")
        return labels[labels != IGNORED].tolist()

    def target_of_tokens(self, record: Record, tokens: Tokens, tokenizer: Any) -> Array:
        return np.asarray(tokens.labels, dtype=np.int64)

    def texts(self, record: Record) -> Sequence[Any]:
        return [record.text.split(" ")]

    def target(self, record: Record, window: Window) -> Array:
        """A word's tag stands on its first token."""
        words = window.words
        firsts = (None if word == before else word for word, before in zip(words, [None, *words], strict=False))
        tags = record.label or [0] * len(self.texts(record)[0])  # a public text has none
        return np.array([IGNORED if word is None else tags[word] for word in firsts])

    def losses(self, network: Any, batch: Batch) -> torch.Tensor:
        targets = batch.token_targets()
        logits = network(**batch.inputs()).logits.float()
        each = torch.nn.functional.cross_entropy(logits.mT, targets, reduction="none")
        return each.sum(dim=1) / (targets != IGNORED).sum(dim=1).clamp(min=1)

    def read(self, network: Any, batch: Batch) -> Outputs:
        inputs = batch.inputs()
        output = network(**inputs, output_hidden_states=True)
        pairs = zip(as_floats(output.logits), batch.token_targets().cpu().numpy(), strict=True)
        each = [self._of_record(logits[tags != IGNORED], tags[tags != IGNORED]) for logits, tags in pairs]
        return replace(Outputs.joined(each), embedding=mean_vector(output.hidden_states[-1], inputs["attention_mask"]))

    def _of_record(self, logits: Floats, tags: Ints) -> Outputs:
        names = np.array(self.tags)
        if not len(tags):  # no word of this window became a token
            logits = np.zeros((1, len(names)))
            tags = np.zeros(1, dtype=int)
        margin = margins(logits, tags)
        predicted = logits.argmax(axis=1)
        loss = -special.log_expit(margin).mean(keepdims=True)
        entity = names[tags] != OUTSIDE
        stats = self._stats(predicted, tags)[None]
        correct = (predicted == tags).mean(keepdims=True)
        answer = np.array([[margin.min(), margin.mean(), entity.mean()]])
        on_entities = (margin[entity] if entity.any() else margin).mean(keepdims=True)
        return Outputs(margin_of_loss(loss), loss, stats, correct, outputs=answer, entity_margin=on_entities)

    def _stats(self, predicted: Ints, tags: Ints) -> Floats:
        """The entities that are right, found and there; then the right ones by type; then those there by type."""
        found = entity_spans([self.tags[tag] for tag in predicted])
        true = entity_spans([self.tags[tag] for tag in tags])
        counts = [Counter(kind for _, _, kind in spans) for spans in (found & true, true)]
        by_type = [count[kind] for count in counts for kind in self.recalled_classes]
        return np.array([len(found & true), len(found), len(true), *by_type], dtype=float)

    def stats_of_outputs(self, outputs: torch.Tensor, examples: Examples) -> Floats:
        tags = [example.target[example.target != IGNORED] for example in examples]
        predicted = np.split(as_floats(outputs).argmax(axis=1), np.cumsum([len(each) for each in tags[:-1]], dtype=int))
        return np.array([self._stats(*pair) for pair in zip(predicted, tags, strict=True)])

    def found_by_class(self, utility_stats: Floats) -> dict[str, tuple[int, int]]:
        return Classes(tuple(self.recalled_classes)).counted(*utility_stats[:, 3:].sum(axis=0).reshape(2, -1))

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        hits, found, true = utility_stats[:, :3].sum(axis=0)
        return {"entity_f1": float(2 * hits / max(found + true, 1))}

    def baseline(self, members: Floats, evaluated: Floats) -> dict[str, float]:
        return {"entity_f1": 0.0}

    def rewritten(self, record: Record, part: int, start: int, end: int, new: str) -> Record | None:
        first = record.text.count(" ", 0, start)
        last = record.text.count(" ", 0, end)
        opening = self.classes.names[record.label[first]]
        inside = "I" + opening[1:] if opening[:2] in ("B-", "S-") else opening
        following = self.classes.names.index(inside) if inside in self.classes.names else record.label[last]
        tags = record.label[: first + 1] + [following] * new.count(" ") + record.label[last + 1 :]
        return replace(record.rewritten(part, start, end, new), label=tags)

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        return Record(" ".join(words), label=generator.integers(len(self.classes.names), size=len(words)).tolist())
