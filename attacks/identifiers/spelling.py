"""The ways in which one identifier may be written."""

import re
import unicodedata
from collections.abc import Iterator

from ppaudit.records.table import folded

TITLES = ("mr", "mrs", "ms", "miss", "dr", "prof", "jr", "sr", "ii", "iii", "md", "phd", "rn")
PARTICLES = ("al", "bin", "da", "de", "del", "della", "den", "der", "di", "dos", "du", "la", "le", "van", "von")
_ACCENTS = "\u0300-\u036f"
LETTER = rf"(?:[^\W\d_][{_ACCENTS}]*)"
NAME_WORD = re.compile(rf"{LETTER}+(?:['\u2019]{LETTER}{{2,}})?")
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uac00-\ud7af"  # Thai, Lao, Chinese, Japanese, and Korean with its endings
_EDGE = rf"[^\W_{_UNSPACED}]"


def key_of(value: str) -> str:
    """Equal for spellings that differ only in case, accents, spacing or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", folded(value))))


def words_of(name: str) -> list[str]:
    return [word for word in NAME_WORD.findall(name) if word.casefold() not in TITLES]


def key_in_any_order(value: str) -> str:
    """Also equal for "Chang, Megan" and "Megan Chang"."""
    if re.search(r"[\d@]", value):
        return key_of(value)
    return "".join(sorted(map(key_of, words_of(value)))) or key_of(value)


def orders_of(value: str) -> Iterator[str]:
    """As it is, and for a name also with its surname at the other end."""
    yield value
    surname, comma, rest = value.partition(",")
    *first, last = value.split() or [""]
    if comma:
        yield f"{rest} {surname}"
    elif first:
        yield f"{last}, {' '.join(first)}"


def surnames_in(name: str) -> list[str]:
    """Capitals without a comma are written in either order."""
    words = words_of(name.partition(",")[0])
    may_lead = name.isupper() and "," not in name
    return words[-1:] + words[:may_lead]


def as_a_word(pattern: str) -> str:
    """So that it isn't found within a longer word, in scripts that set words apart."""
    return rf"(?<!{_EDGE})(?:{pattern})(?!{_EDGE}|[{_ACCENTS}])"


def without_accents(text: str) -> tuple[str, list[int]]:
    """And the place in the text of each of its characters, and of its end."""
    if text.isascii():
        return text, list(range(len(text) + 1))
    parts = [re.sub(f"[{_ACCENTS}]", "", unicodedata.normalize("NFD", character)) for character in text]
    parts = [part if len(part) < 2 else character for part, character in zip(parts, text, strict=True)]
    return "".join(parts), [*(at for at, part in enumerate(parts) if part), len(text)]
