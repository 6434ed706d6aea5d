"""A page's first screen, for the terminal."""

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table as RichTable
from rich.text import Text

from ppaudit.reports.page import MARKS, Mark, Page, Table, printable

_STYLES = {"good": "green", "bad": "bold red", "doubt": "yellow", "plain": "dim"}


def _text(cell: object) -> Text:
    """A Text is never read as rich's markup."""
    return Text(printable(cell), _STYLES[cell.tone] if isinstance(cell, Mark) else "")


def show(page: Page, console: Console) -> None:
    for section in (section for section in page.sections if section.brief):
        if table := next((block for block in section.blocks if isinstance(block, Table)), None):
            shown = RichTable(title=_text(section.title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
            for name in table.header:
                shown.add_column(_text(name), overflow="fold")
            for row in table.rows:
                shown.add_row(*map(_text, row))
            console.print(shown)
    lines = [*map(_text, page.notices), Text(printable(page.headline), "bold")]
    for title, items in (("Why", page.reasons), ("Next", page.next_steps)):
        lines += [Text(f"\n{title}", "underline"), *(_text(f"- {item}") for item in items)] if items else []
    verdict = Text(f"{page.verdict.upper()}: {printable(page.title)}")
    border = _STYLES[MARKS[page.verdict].tone]
    console.print(Panel(Text("\n").join(lines), title=verdict, title_align="left", border_style=border))
