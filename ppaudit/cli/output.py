"""What commands print."""

import os
from pathlib import Path

from ppaudit.formats.report import Comparison, Report
from ppaudit.reports import markup
from ppaudit.reports.audit import audit_page
from ppaudit.reports.comparison import comparison_page
from ppaudit.reports.page import printable
from ppaudit.runtime.files import display_path


def say(text: str) -> None:
    print(printable(text))


def relative(path: Path) -> str:
    """A path that the user can open from here, without showing where here is."""
    here = Path.cwd()
    return display_path(path.relative_to(here) if path.is_relative_to(here) else path)


def present(report: Report | Comparison, out: Path | None) -> None:
    from rich.console import Console

    from ppaudit.reports import terminal

    page = audit_page(report) if isinstance(report, Report) else comparison_page(report)
    console = Console(highlight=False)
    terminal.show(page, console if console.is_terminal else Console(highlight=False, width=140))
    if out:
        say(f"Report: {relative(out)}/report.html")
    if (summary := os.environ.get("GITHUB_STEP_SUMMARY")) and not report.confidential:
        with Path(summary).open("a", encoding="utf-8") as stream:
            stream.write(markup.markdown(page))
