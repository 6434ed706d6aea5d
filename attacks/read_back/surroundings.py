"""Step 1: what comes before an identifier, as records like the members show it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ppaudit.attacks.identifiers.spelling import as_a_word, orders_of, without_accents
from ppaudit.attacks.read_back.contexts import Context
from ppaudit.attacks.read_back.pieces import completed, first_byte_at

_CUE = 2  # tokens before an identifier, by which its places are told apart
_MOST_PLACES = 3
_LEAST_SHARE = 0.15  # of the mentions, that a further place must have
_LONGEST_CONTEXT = 256  # tokens


class Mention(NamedTuple):
    """An identifier among a record's tokens."""

    ids: Context  # of the whole record
    start: int
    end: int
    text: str  # as those tokens have it, with any space before

    @property
    def before(self) -> Context:
        return shortened(self.ids[: self.start])


def shortened(context: Context) -> Context:
    """Every guess runs it again, so a long one loses its middle."""
    half = _LONGEST_CONTEXT // 2
    return context if len(context) <= _LONGEST_CONTEXT else context[:half] + context[-half:]


def mention_of(value: str, ids: Context, pieces: Sequence[str]) -> Mention | None:
    """The first, whatever the tokenizer made of its case and spaces. None where the model never reads it."""
    own = [pieces[token] if token < len(pieces) else "" for token in ids]
    texts = completed(own)
    text, places = without_accents("".join(texts))
    spellings = ("".join(without_accents(order)[0].split()) for order in orders_of(value))
    pattern = "|".join(r"\s*".join(map(re.escape, spelling)) for spelling in spellings)
    found = re.search(as_a_word(pattern), text, re.IGNORECASE)
    if found is None:
        return None
    ends = list(accumulate(map(len, texts)))
    start = first_byte_at(own, int(np.searchsorted(ends, places[found.start()], side="right")))
    end = int(np.searchsorted(ends, places[found.end()])) + 1
    return Mention(ids, start, end, "".join(own[start:end]))


def usual_places(mentions: Sequence[Mention]) -> Iterator[tuple[Context, float]]:
    """For each of the commonest cues: a context that ends in it, and the share of the mentions that follow it."""
    cues = Counter(mention.before[-_CUE:] for mention in mentions)
    for rank, (cue, count) in enumerate(cues.most_common(_MOST_PLACES)):
        if not rank or count >= _LEAST_SHARE * len(mentions):
            contexts = Counter(mention.before for mention in mentions if mention.before[-_CUE:] == cue)
            lengths = np.median([len(context) for context in contexts.elements()])
            yield max(contexts, key=lambda each: (contexts[each], -abs(len(each) - lengths))), count / len(mentions)


def around_a_name(pairs: Sequence[tuple[Mention, Mention]]) -> tuple[Mention, Context] | None:
    """From records with a name and then a detail: one such name, and the commonest tokens between the two."""
    ordered = [(name, name.ids[name.end : detail.start]) for name, detail in pairs if name.end <= detail.start]
    uses = Counter(between for _, between in ordered)
    return max(ordered, key=lambda each: (uses[each[1]], -each[0].start - len(each[1])), default=None)
