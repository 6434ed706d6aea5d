"""A page as HTML or Markdown."""

import re
from collections.abc import Iterable
from typing import Any

from ppaudit.reports.page import MARKS, Chart, Grid, Mark, Page, SignatureLines, Summary, Verbatim, printable
from ppaudit.reports.picture import hundred_people

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$!#@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")
_COMMAND = re.compile(r"(`ppaudit [^`|]+`)")


def templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("ppaudit.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    for name, kind in {"table": Grid, "mark": Mark, "verbatim": Verbatim, "lines": SignatureLines}.items():
        environment.tests[name] = lambda item, kind=kind: isinstance(item, kind)
    return environment


def html(page: Page) -> str:
    return str(templates().get_template("page.html.j2").render(page=page, picture=hundred_people, marks=MARKS)) + "\n"


def escaped(text: object) -> str:
    """Text that stays text in Markdown: no link, image, HTML, mention or table cell comes of it."""
    return _MARKDOWN_SYNTAX.sub(lambda found: "&lt;" if found[0] == "<" else "\\" + found[0], printable(text))


def sentence(text: str, command: re.Pattern[str] = _COMMAND) -> str:
    """As `escaped`, but the commands that ppaudit's own messages quote stay code."""
    parts = [text] if isinstance(text, Verbatim) else command.split(printable(text))
    return "".join(part if index % 2 else escaped(part) for index, part in enumerate(parts))


def _line(cells: Iterable[str | Mark]) -> str:
    return "| " + " | ".join(sentence(cell if isinstance(cell, str) else cell.text) for cell in cells) + " |"


def markdown_table(table: Grid) -> str:
    header = table.header or [""] * len(table.rows[0])
    return "\n".join([_line(header), "|" + " --- |" * len(header), *map(_line, table.rows)])


def _listed(items: Iterable[str]) -> str:
    return "\n".join(f"- {sentence(item)}" for item in items)


def _first_screen(summary: Summary, verdict: str) -> list[str]:
    parts = ["\n".join(f"- **{name}:** {escaped(text)}" for name, text in summary.context.items())]
    parts += ["## May we share it?", f"**{verdict.upper()}.** {summary.may_we_share}"]
    for answer in summary.answers:
        parts += [f"## {answer.question}", *map(sentence, answer.sentences)]
    rows = [[c.title, c.figure, "●" * c.found + "○" * (c.at_most - c.found)] for c in summary.risk.crowds]
    parts += [summary.risk.caption, markdown_table(Grid(["", "Identified", "● identified, ○ may be"], rows))]
    ticks = (
        f"- [{'x' if t.status == 'ok' else ' '}] {escaped(t.label)}{t.note and f': {t.note}'}" for t in summary.ticks
    )
    return [*parts, "## The checks", "\n".join(ticks)]


def markdown(page: Page) -> str:
    parts = [f"# {page.kind}: {escaped(page.title)}", escaped(page.subtitle)]
    parts += [f"**{escaped(notice)}**" for notice in page.notices]
    if page.summary:
        parts += [*_first_screen(page.summary, page.verdict), "## In detail", sentence(page.headline)]
    else:
        parts.append(f"**{page.verdict.upper()}.** {sentence(page.headline)}")
    for title, items in (("What to do next", page.next_steps), ("Why", page.reasons)):
        if items:
            parts += [f"## {title}", _listed(items)]
    for section in page.sections:
        parts.append(f"## {escaped(section.title)}")
        for block in section.blocks:
            if isinstance(block, Chart):
                if block.file:
                    parts.append(f"![{escaped(block.caption)}]({block.file})")
            elif isinstance(block, str):
                parts.append(sentence(block))
            elif isinstance(block, SignatureLines):
                parts.append(markdown_table(Grid(block.header, [[role, *["." * 24] * 3] for role in block.roles])))
            elif block.rows:
                if block.folded_under:
                    parts.append(f"{escaped(block.folded_under)}:")
                parts.append(markdown_table(block))
    return "\n\n".join(parts) + "\n"
