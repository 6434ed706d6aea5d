"""Decoding the change of the weights. The attacker has the weights and the public base, and needs no reference.

`decoding/` gives each record's share of the change. A non-member's is noise around 0. A member's is positive, by as
much as the schedule left for its step, and stands out further the more its gradient is unlike the others'. The score
is the likelihood ratio of the two, so a record that would show plainly and doesn't ranks below one that can't be told.

One attacker has a list of candidates that holds the members, and takes out what the others explain. Another has a
single record, and data like it. A third reads layers whose head and labels are gone, as in a grafted student.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, special

from ppaudit.api.attack import Attack, Evidence
from ppaudit.api.signal import Signal, Specimen
from ppaudit.api.subject import Subject
from ppaudit.attacks.decoding.changes import Unread, unread_parts
from ppaudit.attacks.decoding.decode import FULL, QUICK, Decoding, decode
from ppaudit.models.ensemble import parts_of
from ppaudit.runtime.arrays import Floats

# The least that members are taken to stand out, in deviations of the noise. A head has few weights to show them in.
GROUPS = {"layers": 0.5, "table": 0.5, "head": 0.05}
Attacker = Literal["listed", "single"]
Decoded = Mapping[str, Floats]  # by "group/figure", after the number of an ensemble's part

_LENGTH_POWER, _FITTED = 1.5, 3000


def log_ratio(shares: Floats, lengths: Floats, least: float = 0.5) -> Floats:
    """The noise and the members' mean are fitted to all scores as an even mixture, without knowing which are which."""
    if not shares.std():
        return np.zeros_like(shares)
    plainness = (lengths / lengths.mean()).clip(0.02, 4) ** _LENGTH_POWER
    spread = max(np.subtract(*np.quantile(shares, [0.75, 0.25])), shares.std() / 10)
    shares, plainness = (shares - np.median(shares)) / spread, plainness / plainness.mean()

    def ratios(fit: Floats, rows: slice) -> tuple[Floats, Floats]:
        standard, rate = (shares[rows] - fit[0]) / fit[1], 1 / (fit[2] * plainness[rows])
        beyond = standard - rate  # a normal plus an exponential, over the normal alone
        return np.log(rate * np.sqrt(2 * np.pi)) + beyond**2 / 2 + special.log_ndtr(beyond), standard

    def misfit(fit: Floats) -> float:
        ratio, standard = ratios(fit, slice(None, None, len(shares) // _FITTED + 1))
        return float(np.log(fit[1]) + np.mean(standard**2 / 2 - np.logaddexp(0, ratio)))

    best = optimize.minimize(misfit, [-0.3, 0.6, 1.0], bounds=[(-3, 3), (0.01, 20), (least, 50)], tol=1e-5)
    return ratios(best.x, slice(None))[0]


def _take(specimen: Specimen) -> dict[str, Floats]:
    listed, found = [*specimen.examples, *specimen.queries.others], dict[str, Floats]()
    for number, part in enumerate(parts_of(specimen.network)):
        figures = decode(
            part,
            specimen.base,
            specimen.task,
            listed,
            specimen.device,
            scratch=specimen.scratch,
            within=specimen.private_layers,
            effort=QUICK if specimen.queries.first_look else FULL,
            room=specimen.queries.gradient_bytes,
        )
        found |= {f"{number}/{name}": values[: len(specimen.examples)] for name, values in figures.items()}
    return found


def _why_missing(subject: Subject) -> str | None:
    return subject.model.why_no_base if subject.ships_weights else "The recipient gets no weights (--access api)."


SIGNAL = Signal("weight-change", _take, _why_missing, passes=6)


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


def coverage(subject: Subject) -> Coverage | None:
    """None where the weights aren't decoded."""
    if _why_missing(subject):
        return None
    model, queries = subject.model, subject.queries
    within = subject.provider.private_layers(model.network) if subject.provider else ()
    decodings = []
    unread: set[Unread] = set()
    for part in parts_of(model.network):
        decodings.append(Decoding.of(part, model.base_network, within))
        unread |= unread_parts(part, model.base_network, decodings[-1].changes, within)
    listed = [*subject.examples, *queries.others]
    everyone = [*subject.examples, *subject.background]
    return Coverage(
        listed_share=(subject.audited.size + len(queries.others)) / (subject.audited.size + len(subject.background)),
        drops_tokens=any(decoding.bytes_needed(listed) > queries.gradient_bytes for decoding in decodings),
        bytes_needed=max(decoding.bytes_needed(everyone) for decoding in decodings),
        unread=frozenset(unread),
    )


def log_odds(decoded: Decoded, attacker: Attacker, groups: Collection[str] = GROUPS) -> Floats:
    """Each group of weights adds its evidence. Any one part of an ensemble may be the one that saw a record."""
    parts: dict[str, Floats] = {}
    for name, shares in decoded.items():
        for group in (group for group in groups if name.endswith(f"{group}/{attacker}")):
            part, lengths = name.partition(group)[0], decoded[name.replace(attacker, "length")]
            parts[part] = parts.get(part, 0) + log_ratio(shares, lengths, GROUPS[group])
    nothing = np.zeros_like(next(iter(decoded.values())))
    return np.asarray(special.logsumexp(list(parts.values()) or [nothing], axis=0, b=1 / max(len(parts), 1)))


def has_read(evidence: Evidence, what: str) -> bool:
    return any(what in name for name in evidence.target.get(SIGNAL) or ())


def row_space(decoded: Decoded) -> Floats:
    parts = [values for name, values in decoded.items() if name.endswith("row-space")]
    return np.asarray(np.max(parts or [np.zeros_like(next(iter(decoded.values())))], axis=0))


ATTACK = Attack(
    "weight-change",
    "Decodes how the weights moved into the gradients of a list of candidates.",
    lambda evidence: log_odds(evidence.target[SIGNAL], "listed"),
    (SIGNAL,),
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
    why_not=lambda evidence: None if has_read(evidence, "row-space") else "No feed-forward layer changed in full.",
)
