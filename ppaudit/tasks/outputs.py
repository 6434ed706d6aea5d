"""What one forward pass of one model says about each record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppaudit.runtime.arrays import Array, Floats

# Of `by_token`: the log-probability, 1 where the model ranks the token first, and the first in standard deviations of
# what the model expects at that place.
LOG_PROBABILITY, RANKED_FIRST, STANDARD_SCORE = range(3)


def ragged(rows: Sequence[Array]) -> Array:
    return np.fromiter(rows, dtype=object, count=len(rows))


@dataclass(frozen=True, repr=False)
class Outputs:
    """One row a record. A task leaves out what has no meaning for it."""

    margin: Floats  # higher is a closer fit, on a scale where retraining adds roughly normal noise
    loss: Floats  # the negative log-likelihood of the record's label or text
    utility_stats: Floats  # what the task computes its utility from
    correct: Floats | None = None  # how much of the hard prediction is right
    entropy: Floats | None = None  # modified entropy
    outputs: Floats | None = None  # a few more numbers that describe the model's answer
    embedding: Floats | None = None  # the last layer's vector for the whole record
    entity_margin: Floats | None = None  # the margin over entity tokens alone
    least_likely: Floats | None = None  # the mean log-probability of the least likely fifth of the tokens
    by_token: Array | None = None  # for each record an array of its scored tokens, with the columns above

    def __getitem__(self, name: str) -> Array:
        """A field that the task is known to give."""
        return self.arrays()[name]

    def arrays(self) -> dict[str, Array]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def stored(self) -> dict[str, Array]:
        """As plain arrays, with the tokens end to end."""
        if self.by_token is None:
            return self.arrays()
        ends = np.cumsum([len(tokens) for tokens in self.by_token])
        return self.arrays() | {"by_token": np.concatenate(list(self.by_token)), "token_ends": ends}

    @staticmethod
    def from_stored(arrays: Mapping[str, Array]) -> "Outputs":
        fields = dict(arrays)
        ends = fields.pop("token_ends", None)
        if ends is not None:
            fields["by_token"] = ragged(np.split(fields["by_token"], ends[:-1]))
        return Outputs(**fields)

    def take(self, rows: Array | slice) -> "Outputs":
        return Outputs(**{name: values[rows] for name, values in self.arrays().items()})

    @staticmethod
    def joined(parts: Sequence["Outputs"]) -> "Outputs":
        return Outputs(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()})
