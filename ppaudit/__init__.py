"""Audit what a fine-tuned text model reveals about its training records."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppaudit.runtime import VERSION

__version__ = VERSION
__all__ = [
    "Answer",
    "Attack",
    "Check",
    "Evidence",
    "InputError",
    "Private",
    "Provider",
    "Release",
    "Report",
    "Signal",
    "Threat",
    "ThreatAttack",
    "Training",
    "save_run",
    "scan",
]

if TYPE_CHECKING:
    from ppaudit.api.attack import Attack, Evidence
    from ppaudit.api.check import Answer, Check
    from ppaudit.api.provider import Provider, Release, Training
    from ppaudit.api.signal import Signal
    from ppaudit.api.threat import ThreatAttack
    from ppaudit.commands.save_run import save_run
    from ppaudit.commands.scan import scan
    from ppaudit.defenses.dp.provider import Private
    from ppaudit.formats.report import Report, Threat
    from ppaudit.runtime.errors import InputError

# Imported on first use, so that `--help` and `verify` don't wait for torch.
_HOMES = {
    "Answer": "api.check",
    "Attack": "api.attack",
    "Check": "api.check",
    "Evidence": "api.attack",
    "InputError": "runtime.errors",
    "Private": "defenses.dp.provider",
    "Provider": "api.provider",
    "Release": "api.provider",
    "Report": "formats.report",
    "Signal": "api.signal",
    "Threat": "formats.report",
    "ThreatAttack": "api.threat",
    "Training": "api.provider",
    "save_run": "commands.save_run",
    "scan": "commands.scan",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppaudit' has no attribute {name!r}")
    return getattr(import_module(f"ppaudit.{_HOMES[name]}"), name)
