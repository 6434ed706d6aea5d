"""Adding up the guarantees of several models of the same people, for whoever is in most of them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ppaudit.formats.guarantee import Account
from ppaudit.formats.ledger import Handover, keyed_digest, read_key, read_ledger
from ppaudit.formats.policy import Limits
from ppaudit.records.overlap import text_key
from ppaudit.records.record import Record
from ppaudit.stats.tradeoff import Mechanism, Tradeoff, tradeoff

_LONG_WORDS = 10  # two people's shorter texts may coincide
_CHANCE_SHARE = 0.1  # of the texts, that two sets of records may share by chance
_MOST_PATTERNS = 100

Pattern = tuple[int, ...]  # how often one person counts in each earlier release, and last in the new one


@dataclass(frozen=True, repr=False)
class Exposure:
    """What a new model and the earlier ones of the same people allow together."""

    earlier: list[Handover]
    patterns: Collection[Pattern]

    @staticmethod
    def of(
        members: Sequence[Record], ledger: Path, *, besides: str | None = None, by_person: bool = True
    ) -> "Exposure":
        """`besides` is the digest of the new model's weights, and `by_person` whether its guarantee is for people."""
        standing = read_ledger(ledger).standing(besides)
        if not standing:
            return Exposure([], [(1,)])
        key = read_key(ledger)
        texts = defaultdict[str, set[str]](set)
        for record in members:
            texts[record.group or text_key(record)].add(text_key(record))
        has_people = members[0].group is not None
        counts = [_counts(handover, texts, key, has_people) for handover in standing]
        earlier = [handover for handover, found in zip(standing, counts, strict=True) if any(found)]
        own = [1 if by_person else len(held) for held in texts.values()]
        patterns = set(zip(*filter(any, counts), own, strict=True))
        if len(patterns) > _MOST_PATTERNS:
            patterns = {tuple(map(max, zip(*patterns, strict=True)))}
        return Exposure(earlier, patterns)

    def curves(self, own: Sequence[Mechanism]) -> list[Tradeoff]:
        """One for each pattern, with `own` as the new model's noise."""
        histories = [*(history_of(handover.accounts) for handover in self.earlier), own]
        curves = []
        for pattern in self.patterns:
            mechanisms: list[Mechanism] = []
            for history, times in zip(histories, pattern, strict=True):
                mechanisms += _repeated(history, times)
            curves.append(tradeoff(mechanisms))
        return curves

    def within(self, own: Sequence[Mechanism], limits: Limits) -> bool:
        policies = [each for each in (limits, limits.person, limits.subgroup) if each]
        return all(curve.within(policy) for curve in self.curves(own) for policy in policies)

    def described(self, own: Sequence[Mechanism]) -> str:
        curves = self.curves(own)
        auc = max(curve.auc for curve in curves)
        tpr = max(curve.at() for curve in curves)
        models = "an earlier model" if len(self.earlier) == 1 else f"{len(self.earlier)} earlier models"
        return (
            f"The ledger lists {models} of the same people or records. With this one, an attack on the worst-off of"
            f" them can reach AUC {auc:.3f} and {tpr:.1%} at 1% false alarms."
        )


def history_of(accounts: Sequence[Account]) -> list[Mechanism]:
    """Where parties have accounts of their own, a Gaussian mechanism that is no better than any."""
    histories = [account.history for account in set(accounts)]
    return histories[0] if len(histories) == 1 else gaussian(max(tradeoff(each).mu for each in histories))


def gaussian(mu: float) -> list[Mechanism]:
    return [(1 / mu, 1.0, 1)]


def _repeated(history: Sequence[Mechanism], records: int) -> Sequence[Mechanism]:
    """For so many records at once (Dong et al. 2022, Theorem 3)."""
    if records < 2:
        return list(history) * records
    return gaussian(min(records * tradeoff(history).mu, 20))


def _counts(handover: Handover, texts: dict[str, set[str]], key: bytes, has_people: bool) -> list[int]:
    """For each person or record, how many of the units that this release protected are theirs."""
    people = set(handover.people)
    known = set(handover.texts)
    shared = [[text for text in held if keyed_digest(key, text) in known] for held in texts.values()]
    distinct = sum(map(len, texts.values()))
    # Ids may have been drawn anew for each export, and then only the texts show that the people are the same.
    is_same_data = sum(map(len, shared)) > _CHANCE_SHARE * min(distinct, len(known))
    counts = []
    for name, found in zip(texts, shared, strict=True):
        is_listed = has_people and keyed_digest(key, name) in people
        is_telling = not (has_people and people) and any(len(text.split()) >= _LONG_WORDS for text in found)
        count = len(found) if is_same_data or is_telling else 0
        counts.append(int(is_listed or count > 0) if people else count)
    return counts
