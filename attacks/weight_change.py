"""Decoding the change of the weights. The attacker has the weights and the public base, and needs no reference.

`decoding/` has the method. One attacker has a list of candidates that holds the members, and takes out what the others
explain. Another has a single record, and data like it. A third reads layers whose head and labels are gone, as in a
grafted student.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.signal import Signal, SignalInput
from ppaudit.api.subject import Subject
from ppaudit.attacks.decoding.blocks import Unread
from ppaudit.attacks.decoding.decode import ROW_SPACE, decoders_of
from ppaudit.attacks.decoding.likelihood import log_likelihood_ratio
from ppaudit.attacks.decoding.settings import FULL, QUICK
from ppaudit.runtime.arrays import Floats
from ppaudit.runtime.progress import tracked

# By group of weights: the least that members are taken to stand out, in deviations of the noise. A head has few
# weights to show them in.
_LEAST_SIGNAL = {"layers": 0.5, "table": 0.5, "head": 0.05}

Attacker = Literal["listed", "single"]
Decoded = Mapping[str, Floats]  # as `Decoder.decode` names them, maybe after the number of an ensemble's part


def _take(given: SignalInput) -> dict[str, Floats]:
    weights = given.target.weights
    assert weights is not None
    settings = QUICK if given.queries.first_look else FULL
    candidates = [*given.examples, *given.queries.others]
    found = {}
    for part, decoder in enumerate(tracked(decoders_of(weights, settings))):
        figures = decoder.decode(
            given.task, candidates, given.device, scratch=given.scratch, most_bytes=given.queries.gradient_bytes
        )
        for name, values in figures.items():
            found[f"{part}/{name}"] = values[: len(given.examples)]
    return found


def _passes(subject: Subject) -> float:
    weights = subject.target.weights
    return sum(decoder.passes for decoder in decoders_of(weights)) if weights else 0


SIGNAL = Signal(
    "weight-change", _take, passes=_passes, needs=("weights", "base"), requirement="the weights and the base"
)


@dataclass(frozen=True)
class Coverage:
    """How much of what an attacker could decode a scan does."""

    listed_share: float  # of the members, on the list of candidates
    drops_tokens: bool
    bytes_needed: float  # for every token of a list with every member
    unread: frozenset[Unread]

    @property
    def has_every_token(self) -> bool:
        return self.listed_share == 1 and not self.drops_tokens


def listed_share(subject: Subject) -> float:
    size = subject.audited.size
    return (size + len(subject.queries.others)) / (size + len(subject.sample.background))


def coverage(subject: Subject) -> Coverage | None:
    """None where the weights aren't decoded."""
    weights = subject.target.weights
    if weights is None:
        return None
    decoders = decoders_of(weights)
    unread: set[Unread] = set()
    for decoder in decoders:
        unread |= decoder.unread()
    listed = [*subject.examples, *subject.queries.others]
    everyone = [*subject.examples, *subject.sample.background]
    return Coverage(
        listed_share=listed_share(subject),
        drops_tokens=any(decoder.drops_tokens(listed, subject.queries.gradient_bytes) for decoder in decoders),
        bytes_needed=max(decoder.bytes_needed(everyone) for decoder in decoders),
        unread=frozenset(unread),
    )


def log_odds(decoded: Decoded, attacker: Attacker, groups: Collection[str] = tuple(_LEAST_SIGNAL)) -> Floats:
    """Each group of weights adds its evidence. Any one part of an ensemble may be the one that saw a record."""
    by_part: dict[str, Floats] = {}
    for name, coefficients in decoded.items():
        for group in groups:
            if name.endswith(f"{group}/{attacker}"):
                part = name.partition(group)[0]
                ratio = log_likelihood_ratio(coefficients, decoded[f"{part}{group}/norm"], _LEAST_SIGNAL[group])
                by_part[part] = by_part.get(part, 0) + ratio
    if not by_part:
        return _no_evidence(decoded)
    return np.asarray(special.logsumexp(list(by_part.values()), axis=0, b=1 / len(by_part)))


def row_space(decoded: Decoded) -> Floats:
    by_part = [values for name, values in decoded.items() if name.endswith(ROW_SPACE)]
    return np.asarray(np.max(by_part, axis=0)) if by_part else _no_evidence(decoded)


def _no_evidence(decoded: Decoded) -> Floats:
    return np.zeros_like(next(iter(decoded.values())))


def has_read(evidence: Evidence, what: str) -> bool:
    return any(what in name for name in evidence.target.get(SIGNAL) or ())


def _features(evidence: Evidence) -> list[Floats]:
    """Each group and attacker apart, so that `combined` learns their worth. A reference may have moved nothing."""
    decoded = evidence.target.get(SIGNAL) or {"": np.zeros(len(evidence.lengths))}
    attackers: tuple[Attacker, ...] = ("listed", "single")
    odds = [np.arcsinh(log_odds(decoded, attacker, [group])) for group in _LEAST_SIGNAL for attacker in attackers]
    return [*odds, row_space(decoded)]


ATTACK = Attack(
    "weight-change",
    "Decodes how the weights moved into the gradients of a list of candidates.",
    lambda evidence: log_odds(evidence.target[SIGNAL], "listed"),
    (SIGNAL,),
    features=_features,
    calibrates_features=True,
)
SINGLE = Attack(
    "weight-change-single",
    "Sets one record's gradient beside how the weights moved.",
    lambda evidence: log_odds(evidence.target[SIGNAL], "single"),
    (SIGNAL,),
)
LAYERS = Attack(
    "layer-change",
    "Finds a record's words in how single layers moved, even without their head.",
    lambda evidence: row_space(evidence.target[SIGNAL]),
    (SIGNAL,),
    why_not=lambda evidence: None if has_read(evidence, ROW_SPACE) else "No feed-forward layer changed in full.",
)
