"""A page's first screen, for the terminal: the verdict, why, the main figures, and last what to do."""

import re

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ppaudit.reports.page import MARKS, Grid, Mark, Page, printable

_STYLES = {"good": "green", "bad": "bold red", "doubt": "yellow", "plain": "dim"}
_COMMAND_WITH_ARGUMENTS = re.compile(r"`(ppaudit [a-z]+ [^`]*--[^`]+)`")


def _text(cell: object) -> Text:
    """A Text is never read as rich's markup."""
    return Text(printable(cell), _STYLES[cell.tone] if isinstance(cell, Mark) else "")


def show(page: Page, console: Console) -> None:
    style = _STYLES[MARKS[page.verdict].tone]
    console.print(Text(f"{page.verdict.upper()}: {printable(page.title)}", f"bold {style}"))
    console.print(Text(printable(page.headline), "bold"))
    for notice in page.notices:
        console.print(_text(notice))
    if page.reasons:
        console.print(Text("\nWhy", "underline"))
    for reason in page.reasons:
        console.print(_text(f"- {reason}"))
    console.print()
    for section in page.sections:
        grids = [block for block in section.blocks if isinstance(block, Grid)]
        if section.brief and grids:
            console.print(_table(section.title, grids[0]))
    if page.next_steps:
        console.print(Text("Next", "underline"))
    for step in page.next_steps:
        _show_step(step, console)


def _table(title: str, grid: Grid) -> Table:
    table = Table(title=_text(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in grid.header:
        table.add_column(_text(name), overflow="fold")
    for row in grid.rows:
        table.add_row(*map(_text, row))
    return table


def _show_step(step: str, console: Console) -> None:
    """A command gets a line of its own, which only the terminal wraps, so that it can be copied."""
    console.print(_text("- " + _COMMAND_WITH_ARGUMENTS.sub("the command below", step)))
    for command in _COMMAND_WITH_ARGUMENTS.findall(step):
        console.print(Text(f"    {printable(command)}", "cyan"), soft_wrap=True)
