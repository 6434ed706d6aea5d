"""Finding texts that repeat, exactly or nearly, in time linear in their number."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppaudit.records.record import Record
from ppaudit.records.table import folded
from ppaudit.runtime.arrays import Bools

NEAR_SIMILARITY = 0.8  # Jaccard similarity of the sets of adjacent word pairs
# MinHash: 16 bands of 4 miss a pair at that similarity 2 times in 10,000.
_BANDS = 16
_BAND_ROWS = 4
# Templated text crowds the buckets; a cap keeps the search linear.
_BUCKET_SIZE = 8
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")


def words(text: str) -> list[str]:
    return _WORD.findall(folded(text))


def text_key(record: Record) -> str:
    """Equal for texts that differ only in case, spacing or punctuation."""
    return "\n".join(" ".join(words(part)) or part.strip() for part in record.parts)


def without_repeats(records: Sequence[Record]) -> list[Record]:
    first: dict[str, Record] = {}
    for record in records:
        first.setdefault(text_key(record), record)
    return list(first.values())


def find_overlap(records: Sequence[Record], others: Sequence[Record]) -> tuple[Bools, Bools]:
    """Which of `records` stand in `others` exactly, and which nearly."""
    keys = [text_key(record) for record in records]
    other_keys = list(dict.fromkeys(map(text_key, others)))
    known = set(other_keys)
    exact = np.array([key in known for key in keys], dtype=bool)
    buckets: defaultdict[int, list[int]] = defaultdict(list)
    for index, key in enumerate(other_keys):
        for band in _bands(_word_pairs(key)):
            if len(buckets[band]) < _BUCKET_SIZE:
                buckets[band].append(index)
    near = np.zeros(len(records), dtype=bool)
    for position in np.flatnonzero(~exact):
        pairs = _word_pairs(keys[position])
        candidates = {index for band in _bands(pairs) for index in buckets.get(band, ())}
        near[position] = any(_alike(keys[position], other_keys[index]) for index in candidates)
    return exact, near


def _word_pairs(key: str) -> set[str]:
    tokens = key.split()
    return set(map(" ".join, zip(["", *tokens], [*tokens, ""], strict=True)))


def _alike(first: str, second: str) -> bool:
    """Every part must be alike: two questions on one passage are different records."""
    if first.count("\n") != second.count("\n"):
        first = first.replace("\n", " ")
        second = second.replace("\n", " ")
    parts = zip(map(_word_pairs, first.split("\n")), map(_word_pairs, second.split("\n")), strict=True)
    return all(len(ours & theirs) >= NEAR_SIMILARITY * len(ours | theirs) for ours, theirs in parts)


_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=(_BANDS * _BAND_ROWS, 1), dtype=np.uint64) * 2 + 1


def _bands(pairs: set[str]) -> list[int]:
    hashes = np.fromiter((zlib.crc32(pair.encode()) + 1 for pair in pairs), dtype=np.uint64, count=len(pairs))
    bands: list[int] = (_MULTIPLIERS * hashes).min(axis=1).reshape(_BANDS, _BAND_ROWS).sum(axis=1).tolist()
    return bands
