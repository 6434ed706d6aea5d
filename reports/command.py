"""The command that repeats an audit."""

import shlex
from typing import Any

from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import Report


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def flag_words(name: str, value: Any) -> list[str]:
    if value is True:
        return [flag(name)]
    return [flag(name), ",".join(value) if isinstance(value, list) else str(value)]


def scan_command(report: Report, *, whole: bool = False, **more: Any) -> str:
    """Unless it is `whole`, without what is the default anyway. `more` adds options, and `threats` to the report's."""
    fields, options, model = ScanOptions.model_fields, report.run.options | more, report.run.model or report.name
    options |= {"threats": [*dict.fromkeys([*report.run.options.get("threats", ()), *more.get("threats", ())])]}
    words = ["ppaudit", "scan", f"./{model}" if model[:1] == "-" else model]
    for name, value in options.items():
        has_flag = fields[name].description if name in fields else name != "replaces"
        if has_flag and value != [] and (whole or name not in fields or value != fields[name].default):
            words += flag_words(name, value)
    return shlex.join(words)
