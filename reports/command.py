"""The command that repeats an audit."""

import shlex
from typing import Any

from ppaudit.formats.options import ProtectOptions, ScanOptions
from ppaudit.formats.report import Report


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def flag_words(name: str, value: Any) -> list[str]:
    if value is True:
        return [flag(name)]
    return [flag(name), ",".join(value) if isinstance(value, list) else str(value)]


def model_argument(report: Report) -> str:
    """As it was named, but never so that it would read as a flag."""
    model = report.run.model or report.name
    return f"./{model}" if model.startswith("-") else model


def scan_command(report: Report, *, whole: bool = False, **more: Any) -> str:
    """Unless it is `whole`, without what is the default anyway. `more` adds options, and `threats` to the report's."""
    options = report.run.options | more
    options["threats"] = list(dict.fromkeys([*report.run.options.get("threats", ()), *more.get("threats", ())]))
    if "run" in options:
        options = {name: value for name, value in options.items() if name not in ("members", "non_members")}
    words = ["ppaudit", "scan", model_argument(report)]
    for name, value in options.items():
        field = ScanOptions.model_fields.get(name)
        is_flag = bool(field.description) if field else name not in ProtectOptions.model_fields
        is_default = field is not None and value == field.default
        if is_flag and value != [] and (whole or not is_default):
            words += flag_words(name, value)
    return shlex.join(words)
