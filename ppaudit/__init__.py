"""Audit what a fine-tuned text model reveals about its training records."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppaudit.runtime import VERSION
from ppaudit.runtime.moved import keep_old_names

__version__ = VERSION
__all__ = ["Attack", "Evidence", "InputError", "Provider", "Release", "Report", "Signal", "Training", "scan"]

if TYPE_CHECKING:
    from ppaudit.api.attack import Attack, Evidence
    from ppaudit.api.provider import Provider, Release, Training
    from ppaudit.api.signal import Signal
    from ppaudit.commands.scan import scan
    from ppaudit.formats.report import Report
    from ppaudit.runtime.errors import InputError

# Imported on first use, so that `--help` and `verify` don't wait for torch.
_HOMES = {"InputError": "runtime.errors", "Report": "formats.report", "scan": "commands.scan", "Signal": "api.signal"}
_HOMES |= dict.fromkeys(("Attack", "Evidence"), "api.attack")
_HOMES |= dict.fromkeys(("Provider", "Release", "Training"), "api.provider")

keep_old_names(
    {"errors": "runtime.errors", "evidence": "api.attack", "training.provider": "api.provider"}
    | {"audit.scan": "commands.scan", "demo": "commands", "demo.notes": "commands.demo_notes"}
    | {name: f"formats.{name}" for name in ("report", "options", "policy", "stored")}
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppaudit' has no attribute {name!r}")
    return getattr(import_module(f"ppaudit.{_HOMES[name]}"), name)
