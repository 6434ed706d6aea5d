"""Every setting of the reader."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadingSettings:
    """A damping is added to a covariance's diagonal, as a multiple of its mean variance."""

    matrices: int = 3
    """How many fully trained matrices are read. The last that end a feed-forward block say most."""

    low_rank_depth: float = 1 / 3
    """Of a low-rank change, every matrix is read in this last share of the layers."""

    most_outputs: int = 4096
    """A low-rank matrix with more is left out, since its covariance would take too long."""

    point: float = 0.5
    """The share of the way from the base at which gradients are taken."""

    covariance_tokens: int = 8000

    activation_damping: float = 0.1

    backprop_damping: float = 1.0

    context_weight: float = 0.3
    """The share that the contexts in question add to the covariance, so that what they have in common drops out."""

    nudge: float = 2e-3
    """In nats of a usual token's loss. It is small enough for the rise to be linear."""

    signal: float = 2.5
    """By how many deviations of the noise a token that training saw is taken to rise."""

    contrast: float = 1.0
    """With only the answers: the weight of a token's gain on the base."""

    shared_count: float = 0.05
    """A beginning that so many records are expected to have may go on in several ways. A rarer one has one ending."""


USUAL = ReadingSettings()
