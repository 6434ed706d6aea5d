"""Lists of people's names, from the Faker library."""

from functools import cache
from importlib import import_module
from typing import Literal

Part = Literal["first", "last"]
ENGLISH = ("en_US", "en_GB")
_IN_LATIN_LETTERS = (
    *ENGLISH,
    "en_IE",
    "en_IN",
    "es_ES",
    "es_MX",
    "pt_BR",
    "de_DE",
    "fr_FR",
    "it_IT",
    "nl_NL",
    "pl_PL",
    "tr_TR",
)


@cache
def listed_names(part: Part, locales: tuple[str, ...] = _IN_LATIN_LETTERS) -> tuple[str, ...]:
    """Those of one word, in alphabetical order."""
    names: set[str] = set()
    for locale in locales:
        provider = import_module(f"faker.providers.person.{locale}").Provider
        for field in (f"{part}_names", f"{part}_names_male", f"{part}_names_female", f"unisex_{part}_names"):
            listed = getattr(provider, field, ())
            names.update(() if isinstance(listed, property) else listed)
    return tuple(sorted(name for name in names if name.isalpha() and name[0].isupper() and len(name) > 2))


@cache
def known_names(part: Part, locales: tuple[str, ...] = _IN_LATIN_LETTERS) -> frozenset[str]:
    return frozenset(name.casefold() for name in listed_names(part, locales))
