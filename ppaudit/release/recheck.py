"""How a folder differs from the audited one. Tidying it, as the report advises, doesn't void the report."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ppaudit.audit.provenance import input_digest
from ppaudit.formats.digests import CARD, card_as_written, shipped_digests
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.policy import OF_STRAY_FILES
from ppaudit.formats.report import WITHHELD, Report
from ppaudit.models.contents import PAPERS, is_prose
from ppaudit.records.conll import read_conll
from ppaudit.records.formats import read_table
from ppaudit.records.plain_text import read_lines
from ppaudit.records.reading import Layout
from ppaudit.records.record import Record
from ppaudit.records.source import Source
from ppaudit.records.table import Table, as_text, column_key
from ppaudit.records.tokenized import token_columns
from ppaudit.records.traces import Content, Traces
from ppaudit.release.scan_history import RECORD_FILES, Digests, known_places
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.errors import InputError

_OF_A_TRAINER = ("training_args.bin", "trainer_state.json")
_PLAIN_TEXT = {"token-classification": read_conll, "causal-lm": read_lines, "masked-lm": read_lines}
_OWN_PARTS = re.compile("ppaudit:(start|end)")
_MAY_BE_TOKEN_IDS = re.compile(r"(?:(?<![\d.:])\d++(?![.:]\d)[\W_]++){6}")  # whole numbers, not decimals or times


def recheck(report: Report, model: Path, policy: ScanOptions, inputs: Sequence[Digests]) -> tuple[list[str], list[str]]:
    """The changes that are harmless, and those that void the report."""
    audited = report.files
    found = shipped_digests(model, report.files)
    changes = {
        "Changed": [name for name in audited if name in found and audited[name] not in (found[name], WITHHELD)],
        "Added": [name for name in found if name not in audited],
        "Removed": [name for name in audited if name not in found],
    }
    stray = {name for finding in report.findings if finding.id in OF_STRAY_FILES for name in finding.files}
    # A signature vouches for every byte that was audited.
    papers = [name for name in changes["Added"] if PAPERS.fullmatch(name)]
    unsigned = []
    if not policy.public_key:
        papers += [name for name in changes["Changed"] if PAPERS.fullmatch(name)]
        unsigned = [name for name in changes["Removed"] if PAPERS.fullmatch(name)]
    stray |= {name for name, digest in audited.items() if digest == WITHHELD}
    tidied = [name for name in changes["Removed"] if name in (*stray, *_OF_A_TRAINER, *unsigned)]
    voiding = {kind: [name for name in names if name not in papers + tidied] for kind, names in changes.items()}
    problems = list(_listed(voiding))
    if not audited:
        problems.append("The report lists no files.")
    if problems:
        return [], [*problems, "The report is of another folder than this. Scan it again."]
    try:
        problems = list(_objections(papers, model, _traces(report, policy, inputs))) if papers else []
    except InputError as error:
        problems = [*_listed(changes), *error.problems]
    harmless = list(_listed(changes))
    if papers:
        harmless.append("None of that holds a record.")
    return harmless, problems


def _listed(changes: dict[str, list[str]]) -> Iterator[str]:
    for kind, names in changes.items():
        tops = list(dict.fromkeys("".join(name.partition("/")[:2]) for name in names))
        if tops:  # files may be patients'
            yield f"{kind} since the audit: {', '.join(tops[:5])}{', ...' if len(tops) > 5 else ''}."


def _objections(names: Sequence[str], model: Path, traces: Traces) -> Iterator[str]:
    for name in names:
        text = (model / name).read_bytes().decode("latin-1")
        text = card_as_written(text) if name == CARD else text  # only there are ppaudit's parts held to the report
        content = Content.of_bytes([text.encode("latin-1")], [], by_lines=True)
        if traces.may_be_in(content, name) or traces.people_in(content):
            yield f"{name} is new since the audit, and may quote a record. Take that out."
        elif _OWN_PARTS.search(text):
            yield f"{name} is new since the audit, and has parts that pass for ppaudit's. Those belong in {CARD}."
        elif not is_prose(model / name) or _MAY_BE_TOKEN_IDS.search(content.text + " "):
            yield f"{name} is new since the audit, and holds more than prose. Scan again."


def _traces(report: Report, policy: ScanOptions, inputs: Sequence[Digests]) -> Traces:
    """Of every cell's text, which takes no model to tell."""
    tables = [_table(report, role, policy, inputs) for role in RECORD_FILES if role in report.run.options]
    person = column_key(report.run.options.get("group_column"))
    sets = []
    for table in tables:
        rows = (dict(zip(map(column_key, table.columns), row, strict=True)) for row in table.rows)
        sets.append([Record("", group=as_text(row.get(person))) for row in rows])
    if any(token_columns(table) for table in tables):
        raise InputError("The audit read token ids, and only a scan can search a new file for their texts. Scan again.")
    cells = [Record(_text(cell)) for table in tables for row in table.rows for cell in row]
    return Traces([*sets, cells], lambda texts: [])


def _table(report: Report, role: str, policy: ScanOptions, inputs: Sequence[Digests]) -> Table:
    ran = report.run.options
    cache = Cache.at(policy.cache)
    digests = {each.get(role) for each in inputs}
    remembered = (place for each in inputs for place in known_places(each, role, cache))
    places = [getattr(policy, role), Path(ran[role]), *remembered]
    path = next((each for each in places if each and each.exists() and input_digest(each) in digests), None)
    if path is None:
        needed = f"pass the audit's --{role.replace('_', '-')}" + (
            "" if inputs else " and keep its confidential folder"
        )
        raise InputError(f"To see that they quote no record, {needed}, or scan again.")
    named = {column_key(name) for each in report.inputs for name in each.columns.values()} or Layout.texts
    return read_table(Source(path, named, ran.get("encoding"), ran.get("separator")), _PLAIN_TEXT.get(report.task))


def _text(cell: Any) -> str:
    if isinstance(cell, dict | list):
        return " ".join(map(_text, cell.values() if isinstance(cell, dict) else cell))
    return cell if isinstance(cell, str) else ""
