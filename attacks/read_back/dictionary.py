"""Ranking a dictionary by its words' traces in the weights: their embedding rows, and how the layers moved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.api.threat import NotApplicable, require
from ppaudit.attacks.decoding.decode import decoders_of
from ppaudit.attacks.decoding.settings import QUICK
from ppaudit.attacks.identifiers.names import ENGLISH, listed_names
from ppaudit.attacks.vocabulary import why_unreadable
from ppaudit.runtime.arrays import Array, Floats

REPEATS = 3  # of a word in a text, so that every kind of model has something to score
_BY_ROWS = "its embedding rows"
_WAYS = {"row-space": "the layers' inputs", "layers/listed": "the layers' change", "head/listed": "the head's change"}
_MOST_DECODED = 2000  # names


def traces_of(subject: Subject, words: Sequence[str], targets: Sequence[Array] | None = None) -> dict[str, Floats]:
    """Each word's score, by each way of reading the weights. Without `targets`, the words get random ones."""
    model = subject.model
    weights = subject.target.weights
    if weights is None:
        raise NotApplicable(subject.target.why_not("weights", "base"))
    generator = np.random.default_rng(subject.options.seed)
    asked = subject.encode([model.task.canary([word] * REPEATS, generator) for word in words])
    if targets is not None:
        asked = [replace(example, target=target) for example, target in zip(asked, targets, strict=True)]
    by_rows = _by_rows(subject, words)
    scores = {} if by_rows is None else {_BY_ROWS: by_rows}
    found = [decoder.decode(model.task, asked, subject.device) for decoder in decoders_of(weights, QUICK)]
    for figure, way in _WAYS.items():
        values = [each[figure] for each in found if figure in each]
        if values:
            scores[way] = np.max(values, axis=0)
    require(scores, "No weight that can be decoded has changed.")
    return scores


def _by_rows(subject: Subject, words: Sequence[str]) -> Floats | None:
    """-1 where a piece's row never moved. Else the rarest piece says most, and later ids are rarer."""
    model = subject.model
    if not model.lineage or why_unreadable(model):
        return None
    moved = model.lineage.moved_tokens
    scores = np.full(len(words), -1.0)
    for space in ("", " "):  # some tokenizers have other tokens after one
        pieces = model.tokenizer([space + word for word in words], add_special_tokens=False)["input_ids"]
        for position, ids in enumerate(pieces):
            if ids and model.tokenizer.unk_token_id not in ids and moved[np.minimum(ids, len(moved) - 1)].all():
                scores[position] = max(scores[position], *ids)
    return scores


def _spelled_like(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """As listed, and in capitals or small letters where known names are: a tokenizer may tell these apart."""
    cases = [case for case in (str.upper, str.lower) if any(word == case(word) for word in known)]
    return list(dict.fromkeys(spelling for name in names for spelling in (name, *(case(name) for case in cases))))


def likeliest_surnames(subject: Subject, count: int, known: Sequence[str]) -> list[str]:
    """Of a public list, the surest first. Where the rows rule most out, a longer list is affordable."""
    english = listed_names("last", ENGLISH)
    names = _spelled_like([*english, *sorted(set(listed_names("last")) - set(english))], known)
    by_rows = _by_rows(subject, names)
    if by_rows is None:
        names = _spelled_like(english, known)
        count = min(count, len(english) // 2)  # the whole list would fit outsiders as well
    else:
        names = [name for name, rank in zip(names, by_rows, strict=True) if rank >= 0]
    names = _told_apart(subject, names)[:_MOST_DECODED]
    if not names:
        return []
    scores = traces_of(subject, names)
    ways = [way for way in (_BY_ROWS, *_WAYS.values()) if way in scores][:2]
    ranks = np.sum([scores[way].argsort().argsort() for way in ways], axis=0)
    return list(dict.fromkeys(names[at].lower() for at in np.argsort(-ranks, kind="stable")))[:count]


def _told_apart(subject: Subject, names: Sequence[str]) -> list[str]:
    """One of the spellings that the model reads alike."""
    tokenize = subject.model.tokenizer.tokenize
    return list({(name.lower(), *tokenize(name)): name for name in names}.values())
