"""Finding attacks, checks and providers: by listing a folder, and through entry points."""

import pkgutil
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, TypeVar

from ppaudit.runtime.errors import InputError

Named = TypeVar("Named", bound=Any)


def listed_in(package: str, kind: type[Named]) -> list[Named]:
    """Whatever of this kind the package's own files define."""
    files = (file.name for file in pkgutil.iter_modules(import_module(package).__path__) if not file.ispkg)
    items = (item for name in files for item in vars(import_module(f"{package}.{name}")).values())
    by_identity = {id(item): item for item in items if isinstance(item, kind)}  # one file may import another's
    return list(by_identity.values())


@cache
def _points(group: str, *search_path: str) -> list[Any]:
    return sorted(entry_points(group=group), key=lambda point: point.name)


def installed(group: str, built_in: Iterable[Named]) -> dict[str, Named]:
    found = {item.name: item for item in built_in}
    for point in _points(group, *sys.path):
        try:
            item = point.load()
            name = item.name
        except Exception as error:  # leaving a broken attack out could turn a fail into a pass
            cause = type(error).__name__
            raise InputError(f"The plugin {point.value} doesn't load ({cause}). Mend or remove it.") from None
        if name in found:
            raise InputError(f"The plugin {point.value} takes the name '{name}', which is in use. Rename it.")
        found[name] = item
    return found
