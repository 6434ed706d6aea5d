"""The recipe, as far as flags, a manifest or a Trainer's state give it."""

from dataclasses import dataclass, field
from typing import Any

SEARCHABLE = frozenset({"epochs", "learning_rate"})


@dataclass(frozen=True)
class KnownRecipe:
    settings: dict[str, Any] = field(default_factory=dict)
    sources: tuple[str, ...] = ()

    @property
    def unknown(self) -> frozenset[str]:
        return SEARCHABLE - set(self.settings)

    def under(self, settings: dict[str, Any], source: str) -> "KnownRecipe":
        """With `settings` taking precedence."""
        given = {name: value for name, value in settings.items() if value is not None}
        return KnownRecipe(self.settings | given, (*self.sources, source)) if given else self
