"""A page as HTML or Markdown."""

import re
from collections.abc import Iterable

from ppaudit.reports.page import Chart, Mark, Page, Table, printable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$!#@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.")


def html(page: Page) -> str:
    import jinja2

    loader = jinja2.PackageLoader("ppaudit.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    environment.tests |= {"table": lambda block: isinstance(block, Table), "mark": lambda cell: isinstance(cell, Mark)}
    return environment.get_template("page.html.j2").render(page=page) + "\n"


def escaped(text: object) -> str:
    """Text that stays text in Markdown: no link, image, HTML, mention or table cell comes of it."""
    return _MARKDOWN_SYNTAX.sub(lambda found: "&lt;" if found[0] == "<" else "\\" + found[0], printable(text))


def sentence(text: str) -> str:
    """As `escaped`, but the commands that ppaudit's own messages quote stay code."""
    parts = re.split(r"(`ppaudit [a-z ]+`)", text)
    return "".join(part if index % 2 else escaped(part) for index, part in enumerate(parts))


def _line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(sentence(str(cell)) for cell in cells) + " |"


def markdown_table(table: Table) -> str:
    header = table.header or [""] * len(table.rows[0])
    return "\n".join([_line(header), "|" + " --- |" * len(header), *map(_line, table.rows)])


def markdown_summary(page: Page, level: str = "#") -> list[str]:
    parts = [f"{level} Privacy audit: {escaped(page.title)}", escaped(page.subtitle)]
    parts += [f"**{escaped(notice)}**" for notice in page.notices]
    parts.append(f"**{page.verdict.upper()}.** {sentence(page.headline)}")
    for title, items in (("What to do next", page.next_steps), ("Why", page.reasons)):
        parts += [f"{level}# {title}", "\n".join(f"- {sentence(item)}" for item in items)] if items else []
    return parts


def markdown(page: Page) -> str:
    parts = markdown_summary(page)
    for section in page.sections:
        parts.append(f"## {escaped(section.title)}")
        for block in section.blocks:
            if isinstance(block, Chart):
                parts += [f"![{escaped(block.caption)}]({block.file})"] if block.file else []
            elif isinstance(block, str):
                parts.append(sentence(block))
            elif block.rows:
                parts += [f"{escaped(block.folded_under)}:"] if block.folded_under else []
                parts.append(markdown_table(block))
    return "\n\n".join(parts) + "\n"
