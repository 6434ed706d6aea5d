"""What commands print."""

import os
import sys
from pathlib import Path

from ppaudit.formats.report import Comparison, Report
from ppaudit.release.own_files import CONFIDENTIAL
from ppaudit.release.publishing import publishable
from ppaudit.reports import markup
from ppaudit.reports.audit import audit_page
from ppaudit.reports.comparison import comparison_page
from ppaudit.reports.page import Page, printable
from ppaudit.runtime.files import display_path


def write(text: str) -> None:
    """A reader that has seen enough, as `head` does, mustn't cost the verdict."""
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(text: str) -> None:
    write(printable(text) + "\n")


def relative(path: Path) -> str:
    """A path that the user can open from here, without showing where here is."""
    here = Path.cwd()
    return display_path(path.relative_to(here) if path.is_relative_to(here) else path)


def _page(report: Report | Comparison) -> Page:
    return audit_page(report) if isinstance(report, Report) else comparison_page(report)


def present(report: Report | Comparison, out: Path | None, *, as_stored: bool = False) -> None:
    """Unless it was rendered `as_stored`, a report under a proof lies in `out` in two forms."""
    from rich.console import Console

    from ppaudit.reports import terminal

    page = _page(report)
    console = Console(highlight=False)
    console = console if console.is_terminal else Console(highlight=False, width=140)
    with console.capture() as shown:
        terminal.show(page, console)
    write(shown.get())
    if out:
        say(f"Report: {relative(out)}/report.html")
    public = publishable(report) if isinstance(report, Report) else report
    if out and public is not report and not as_stored:
        say(f"With all figures, and not to be handed over: {relative(out)}/{CONFIDENTIAL}/report.html")
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary and not public.confidential:
        with Path(summary).open("a", encoding="utf-8") as stream:
            stream.write(markup.markdown(_page(public)))
