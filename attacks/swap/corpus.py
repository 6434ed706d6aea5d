"""Replacing entities with others of their type from the same corpus (Youssef et al. 2023)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppaudit.records.record import Entities, Entity, Record, Tagger

MOST_SWAPS = 2  # in each text of a record

Rewrite = Callable[[Record, int, int, int, str], Record | None]  # record, part, start, end, new text


@dataclass(frozen=True, repr=False)
class Corpus:
    """Records with the entities in each of their texts."""

    records: Sequence[Record]
    entities: Sequence[Entities]

    @staticmethod
    def tagged(records: Sequence[Record], tagger: Tagger) -> "Corpus":
        texts = list(dict.fromkeys(part for record in records for part in record.parts if part.strip()))
        found = dict(zip(texts, tagger(texts), strict=True))
        return Corpus(records, [[found.get(part, []) for part in record.parts] for record in records])

    @cached_property
    def mentions(self) -> dict[str, list[str]]:
        """By type, as often as they occur in distinct texts."""
        mentions = defaultdict(list)
        pairs = zip(self.records, self.entities, strict=True)
        texts = {text: entities for record, found in pairs for text, entities in zip(record.parts, found, strict=True)}
        for text, entities in texts.items():
            for entity in entities:
                mentions[entity.type].append(text[entity.start : entity.end])
        return dict(mentions)

    def other_value(self, value: str, kind: str, generator: np.random.Generator) -> str | None:
        """Drawn as the corpus uses them, so that a swapped-in entity is no rarer than a real one."""
        known = self.mentions[kind]
        for place in generator.integers(len(known), size=20):
            if known[place].casefold() != value.casefold():
                return known[int(place)]
        others = [other for other in known if other.casefold() != value.casefold()]
        return others[generator.integers(len(others))] if others else None

    def swapped(self, seed: int, rewrite: Rewrite = Record.rewritten) -> list[Record | None]:
        """An altered copy of each record; None where it has nothing to swap."""
        generator = np.random.default_rng(seed)
        return [self._swapped(index, generator, rewrite) for index in range(len(self.records))]

    def _swapped(self, index: int, generator: np.random.Generator, rewrite: Rewrite) -> Record | None:
        original = altered = self.records[index]
        for part, (text, entities) in enumerate(zip(original.parts, self.entities[index], strict=True)):
            edits: list[tuple[Entity, str]] = []
            for entity in (entities[place] for place in generator.permutation(len(entities))):
                value = text[entity.start : entity.end]
                new = self.other_value(value, entity.type, generator) if len(edits) < MOST_SWAPS else None
                if new:
                    edits.append((entity, new))
            for entity, new in sorted(edits, reverse=True):  # from the end, so that the offsets stay true
                altered = rewrite(altered, part, entity.start, entity.end, new) or altered
        return None if altered is original else altered
