"""What an identifier looks like, and so which tokens may come next in one.

A shape has A or a for a run of letters, by its first one's case, and 9 for a digit: "Ann Lee" is "A A".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ppaudit.attacks.read_back.pieces import PART_OF_A_CHARACTER

_LETTERS = re.compile(rf"(?:[^\W\d_]|[{PART_OF_A_CHARACTER}])+")
_MOST_UNIQUE = 0.3  # the share of values with a shape of their own, beyond which the digits aren't counted


def shape_of(text: str, counts_digits: bool = True) -> str:
    letters = _LETTERS.sub(lambda run: "a" if run[0][0].islower() else "A", text)
    return re.sub(r"\d" if counts_digits else r"\d+", "9", letters)


@dataclass(frozen=True, repr=False)
class Shapes:
    """Those of one kind of identifier, with any space before them."""

    whole: frozenset[str]
    starts: frozenset[str]
    counts_digits: bool
    tokens: dict[str, Tensor]  # of the vocabulary, by their shapes
    ending: Tensor  # marks the tokens that begin with neither a letter nor a digit
    _next: dict[str, Tensor] = field(default_factory=dict)

    @staticmethod
    def of(values: Sequence[str], pieces: Sequence[str], special: Sequence[int]) -> "Shapes":
        uses = Counter(map(shape_of, values))
        counts_digits = sum(count == 1 for count in uses.values()) <= _MOST_UNIQUE * len(values)
        whole = frozenset(shape_of(value, counts_digits) for value in values)
        starts = frozenset(shape[:length] for shape in whole for length in range(1, len(shape) + 1))
        by_shape = defaultdict(list)
        for token in set(range(len(pieces))) - set(special):
            if pieces[token]:
                by_shape[shape_of(pieces[token], counts_digits)].append(token)
        tokens = {shape: torch.tensor(sorted(ids)) for shape, ids in by_shape.items()}
        ending = torch.tensor([not shape_of(piece)[:1].isalnum() for piece in pieces])
        return Shapes(whole, starts, counts_digits, tokens, ending)

    def is_whole(self, text: str) -> bool:
        return shape_of(text, self.counts_digits) in self.whole

    def next_tokens(self, text: str) -> Tensor:
        shape = shape_of(text, self.counts_digits)
        if shape not in self._next:
            fitting = [ids for more, ids in self.tokens.items() if self._joined(shape, more) in self.starts]
            self._next[shape] = torch.cat([torch.zeros(0, dtype=torch.long), *fitting])
        return self._next[shape]

    def _joined(self, shape: str, more: str) -> str:
        goes_on = shape[-1:].isalpha() and more[0].isalpha()
        goes_on |= not self.counts_digits and shape.endswith("9") and more.startswith("9")
        return shape + (more[1:] if goes_on else more)
