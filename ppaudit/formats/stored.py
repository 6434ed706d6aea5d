"""Opening reports that this or an earlier release wrote."""

from pathlib import Path

from pydantic import ValidationError

from ppaudit.formats.migrations import migrated
from ppaudit.formats.report import Comparison, Report
from ppaudit.formats.settings import described
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, path_error
from ppaudit.runtime.text import read_json


def report_file(path: Path) -> Path:
    path = path / "report.json" if path.is_dir() else path
    if not path.is_file():
        raise path_error(path, "no such file. Name a report.json.")
    return path


def read_any_report(path: Path) -> Report | Comparison:
    path = report_file(path)
    content = read_json(path, display_path(path))
    if content.get("schema_version") != 1:
        newer = isinstance(content.get("schema_version"), int)
        raise path_error(path, "is from a newer ppaudit. Upgrade it." if newer else "is no ppaudit report.")
    try:
        if "models" not in content:
            return migrated(Report.model_validate(content))
        comparison = Comparison.model_validate(content)
        return comparison.model_copy(update={"models": list(map(migrated, comparison.models))})
    except ValidationError as error:
        raise InputError(*described(error, display_path(path))) from None


def read_report(path: Path) -> Report:
    report = read_any_report(path)
    if isinstance(report, Comparison):
        raise path_error(path, "is a comparison. Name one model's report, from the reports folder beside it.")
    return report
