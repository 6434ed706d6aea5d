"""The audit's results in a model card: a section, and metadata. Both are outside the card's digest."""

import json
from pathlib import Path
from typing import Any

import yaml

from ppaudit.formats.digests import (
    CARD,
    CARD_END,
    CARD_METADATA,
    CARD_SECTION,
    CARD_START,
    METADATA_END,
    METADATA_START,
    card_as_written,
)
from ppaudit.formats.report import Report
from ppaudit.release.publishing import publishable
from ppaudit.reports.card import card_metadata, card_section, model_index
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, write_file
from ppaudit.runtime.progress import log


def _section(report: Report) -> str:
    return f"\n{CARD_START}\n\n{card_section(report)}\n\n{CARD_END}\n"


def _metadata_of(card: str) -> dict[str, Any] | None:
    """None where it isn't valid."""
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    block = REGEX_YAML_BLOCK.search(card)
    try:
        found = yaml.safe_load(block[2]) if block else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    if found is None:
        return {}
    return found if isinstance(found, dict) else None


def _own_lines(report: Report, *, with_index: bool) -> str:
    """JSON is YAML too, and is spelt alike by every release."""
    values = {"ppaudit": card_metadata(report)} | ({"model-index": model_index(report)} if with_index else {})
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
    return "".join([METADATA_START, *lines, METADATA_END])


def has_foreign_section(report: Report, model: Path) -> bool:
    """Being outside the digest, they could say anything."""
    report = publishable(report)
    card = (model / CARD).read_bytes().decode(errors="replace") if (model / CARD).is_file() else ""
    sections = [found.strip() for found in CARD_SECTION.findall(card.replace("\r\n", "\n"))]
    ours = [_own_lines(report, with_index=with_index) for with_index in (True, False)]
    marked = CARD_METADATA.search(card)
    lines = marked[0].removeprefix("---\n").removesuffix("---\n") if marked else None
    claimed = (_metadata_of(card) or {}).get("ppaudit") if "ppaudit" in card else None  # the hub drops the marks
    foreign = sections not in ([], [_section(report).strip()]) or lines not in (None, *ours)
    return foreign or claimed not in (None, card_metadata(report))


def write_card_section(report: Report, model: Path) -> None:
    report = publishable(report)
    if report.confidential or not model.is_dir():
        raise InputError("--model-card needs a model folder, and a report made without --show-text.")
    path = model / CARD
    problem = "isn't UTF-8, or its metadata isn't valid YAML. Mend it, and scan again."
    try:
        card = CARD_METADATA.sub("", path.read_bytes().decode(), count=1) if path.exists() else ""
    except UnicodeError:
        card = None
    theirs = None if card is None else _metadata_of(card)
    if card is None or theirs is None:
        raise InputError(f"{display_path(model)}/{CARD}: {problem}")
    section = _section(report)
    card = CARD_SECTION.sub(lambda _: section, card, count=1) if CARD_SECTION.search(card) else card + section
    write_file(path, _with_metadata(card, theirs, report) if report.checks else card)  # release 0.1 wrote none


def _with_metadata(card: str, theirs: dict[str, Any], report: Report) -> str:
    """The authors' own lines stay as they are spelt, since they are inside the digest."""
    first, newline, rest = card.partition("\n")
    lines = _own_lines(report, with_index="model-index" not in theirs)
    whole = f"{first}{newline}{lines}{rest}" if first.rstrip("\r") == "---" else f"---\n{lines}---\n{card}"
    merged = _metadata_of(whole) or {}
    kept = all(merged.get(key) == value for key, value in theirs.items())
    if kept and merged.get("ppaudit") == card_metadata(report) and card_as_written(whole) == card_as_written(card):
        return whole
    log.warning(
        "warning: the card's metadata can't take the results. Write it with one key a line, and none as ppaudit."
    )
    return card
