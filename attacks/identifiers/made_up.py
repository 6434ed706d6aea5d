"""Made-up identifiers in the form of real ones. They are drawn at random, so nothing leads back from one."""

import random
import re
import string
from dataclasses import dataclass, field
from itertools import count

from ppaudit.attacks.identifiers.finding import DATE, MAIL, MONTHS, NAME
from ppaudit.attacks.identifiers.names import ENGLISH, Part, listed_names
from ppaudit.attacks.identifiers.spelling import NAME_WORD, TITLES, key_of

_TRIES = 200


@dataclass
class MadeUp:
    """One person's. The same value gives the same one again, and so does each word of a name."""

    taken: set[str]  # keys that are never drawn: of real identifiers and names' words, and of numbers that others got
    keeps_length: bool  # so that offsets into the texts stay true
    chance: random.Random = field(default_factory=random.SystemRandom)
    _drawn: dict[str, str] = field(default_factory=dict)

    def instead_of(self, value: str, kind: str) -> str:
        if kind == NAME:
            words = [word for word in NAME_WORD.finditer(value) if word[0].casefold() not in TITLES]
            surname = words[0 if "," in value else -1] if words else None
            parts: dict[int, Part] = {word.start(): "last" if word is surname else "first" for word in words}
            return NAME_WORD.sub(lambda word: self._word(word[0], parts.get(word.start())), value)
        key = f"{kind}:{value.casefold()}" if kind in (DATE, MAIL) else key_of(value)
        if key not in self._drawn:
            self._drawn[key] = self._fresh(value, kind)
        drawn = self._drawn[key]
        return drawn if kind in (DATE, MAIL) or len(drawn) > len(value) else _punctuated_like(value, drawn)

    def _fresh(self, value: str, kind: str) -> str:
        """Two people never get the same number, so where all of this length are taken it gets longer."""
        if kind == DATE:
            dates = (self._date(value) for _ in range(_TRIES))
            return next((each for each in dates if key_of(each) not in self.taken), self._date(value))
        drawn = (self._scrambled("0" * (tries // _TRIES) + value) for tries in count())
        fresh = next(each for each in drawn if key_of(each) not in self.taken)
        self.taken.add(key_of(fresh))
        return fresh

    def _word(self, word: str, part: Part | None) -> str:
        if part is None:
            return word
        key = f"{NAME}:{key_of(word)}"
        if key not in self._drawn:
            lists = (listed_names(part, ENGLISH), listed_names(part))
            drawn = (self.chance.choice(names) for names in lists for _ in range(_TRIES))
            fitting = (name for name in drawn if not self.keeps_length or len(name) == len(word))
            fresh = (name for name in fitting if key_of(name) not in self.taken) if len(word) > 1 else iter(())
            self._drawn[key] = next(fresh, None) or self._scrambled(word).capitalize()
        return _cased_like(word, self._drawn[key])

    def _scrambled(self, value: str) -> str:
        def other(found: re.Match[str]) -> str:
            if found[0].isdigit():
                return self.chance.choice(string.digits[1:] if found.start() == 0 else string.digits)
            return _cased_like(found[0], self.chance.choice(string.ascii_lowercase))

        ending = re.search(r"\.[a-z]{2,3}$", value) if "@" in value else None
        cut = ending.start() if ending else len(value)
        return re.sub(r"[^\W_]", other, value[:cut]) + value[cut:]

    def _date(self, value: str) -> str:
        """Its day is at most 12, which is valid in any order of day and month."""

        def other(found: re.Match[str]) -> str:
            text = found[0]
            if len(text) == 4 and text.isdigit():
                return str(int(text) + self.chance.randint(-3, 3))
            if text.isdigit():
                return f"{self.chance.randint(1, 12 if len(text) > 1 else 9):0{len(text)}}"
            months = [month for month in MONTHS if not self.keeps_length or len(month) == len(text) or len(text) == 3]
            is_a_month = any(month.casefold().startswith(text.casefold()) for month in MONTHS) and len(text) > 2
            if not (is_a_month and months):
                return text
            return _cased_like(text, self.chance.choice(months)[: 3 if len(text) == 3 else None])

        return re.sub(r"\d+|[^\W\d_]+", other, value)


def _cased_like(model: str, text: str) -> str:
    if model.isupper():
        return text.upper()
    return text.lower() if model.islower() else text


def _punctuated_like(model: str, text: str) -> str:
    """One number may be written with dashes here and with spaces there."""
    characters = iter(filter(str.isalnum, text))
    return "".join(next(characters, each) if each.isalnum() else each for each in model)
