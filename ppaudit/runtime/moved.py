"""Modules that held a public name in an earlier release still import under their old path."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def keep_old_names(moved: Mapping[str, str]) -> None:
    class Forwarder(MetaPathFinder, Loader):
        def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
            return ModuleSpec(name, self) if name.startswith("ppaudit.") and name[8:] in moved else None

        def exec_module(self, module: ModuleType) -> None:
            sys.modules[module.__name__] = import_module(f"ppaudit.{moved[module.__name__[8:]]}")

    sys.meta_path.insert(0, Forwarder())
