"""What is remembered of each scan, in confidence: its verdict, the digests of its inputs, and where its records lay."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppaudit.formats.options import ScanOptions, Tag, anchored
from ppaudit.formats.report import EarlierScans, Report
from ppaudit.release.own_files import CONFIDENTIAL, INPUTS, is_own
from ppaudit.release.publishing import publishable
from ppaudit.runtime.arrays import Array
from ppaudit.runtime.cache import Cache, content_key
from ppaudit.runtime.files import display_path, path_error
from ppaudit.runtime.text import read_json

_HALF = 32  # a key is half of the digest that it is looked up by, and half of its own
_TO_OPEN_AGAIN = Tag.RECORDS | Tag.MODEL | Tag.STRENGTH
RECORD_FILES = ("members", "non_members")

Digests = Mapping[str, str]  # of the input files, by option


def entered(report: Report, inputs: Digests, options: ScanOptions, cache: Cache) -> EarlierScans | None:
    """Enter this scan, and count the others. The same scan again is no further one."""
    members = inputs.get("members")
    if members is None:
        return None
    cache.put("inputs", _identity(report) + content_key(inputs)[:_HALF], {k: np.array(v) for k, v in inputs.items()})
    settings = {name: value for name, value in report.run.options.items() if name not in inputs}
    own = members[:_HALF] + content_key(report.files, inputs, settings, report.limits)[:_HALF]
    paths = {
        role: np.array(str(path.resolve())) for role, path in options.input_files().items() if role in RECORD_FILES
    }
    # An unfinished scan counts too, since its provisional report could be seen.
    cache.put("scan", own, paths | {"passed": np.array(report.verdict == "pass")})
    others = [bool(entry.get("passed")) for key, entry in _entries("scan", members, cache) if key != own]
    return EarlierScans(count=len(others), passed=sum(others))


def _identity(report: Report) -> str:
    public = publishable(report)
    figures = [attack.auc for attack in public.attacks]
    options = {name: value for name, value in public.run.options.items() if name in ScanOptions.model_fields}
    return content_key(public.files, public.run.date, options, figures)[:_HALF]


def inputs_file(report: Report, inputs: Digests, scanned: tuple[str | Path, ScanOptions] | None, folder: Path) -> bytes:
    """Its paths start from the report's `folder`, so that a project can move as a whole."""
    content: dict[str, object] = {"ppaudit_report": _identity(report), "sha256": inputs}
    if scanned:
        model, options = scanned
        wanted = options.model_fields_set & {*options.tagged(_TO_OPEN_AGAIN), "access", "cache"}
        stated = {name: _from(folder, name, value) for name, value in options if name in wanted and value is not None}
        content |= {"model": _from(folder, "base", model), "options": stated}
    return json.dumps(content).encode() + b"\n"


def _from(folder: Path, name: str, value: Any) -> Any:
    if name == "tagger":
        kind, _, place = value.partition(":")
        return f"{kind}:{_from(folder, 'base', place)}" if place else kind
    is_a_path = isinstance(value, Path) or (name == "base" and Path(value).exists())
    return os.path.relpath(Path(value).resolve(), folder.resolve()) if is_a_path else value


def as_scanned(report: Report, folder: Path) -> tuple[str | Path, ScanOptions, Digests]:
    """The model, the options and the inputs' digests of the scan whose report lies in `folder`."""
    path = folder / CONFIDENTIAL / INPUTS
    stored = read_json(path, display_path(path)) if is_own(path) else {}
    if stored.get("ppaudit_report") != _identity(report) or "options" not in stored:
        raise path_error(folder, f"has no {CONFIDENTIAL}/{INPUTS} that says what this report is of. Scan again.")
    model = folder / stored["model"]
    options = ScanOptions.parse(anchored(stored["options"], folder), display_path(path))
    return model if model.exists() else stored["model"], options, stored["sha256"]


def known_inputs(report: Report, folder: Path | None, cache: Cache) -> list[Digests]:
    """Of each scan that gave this report, as far as its `folder` or the cache knows."""
    if report.run.input_digests:
        return [report.run.input_digests]
    for path in (folder / CONFIDENTIAL / INPUTS, folder / INPUTS) if folder else ():
        stored = read_json(path, display_path(path)) if is_own(path) else {}
        if stored.get("ppaudit_report") == _identity(report):
            return [stored["sha256"]]
    entries = (entry for _, entry in _entries("inputs", _identity(report), cache) if entry)
    return [{name: str(digest) for name, digest in entry.items()} for entry in entries]


def known_places(inputs: Digests, role: str, cache: Cache) -> list[Path]:
    return [Path(str(entry[role])) for _, entry in _entries("scan", inputs["members"], cache) if role in entry]


def _entries(kind: str, digest: str, cache: Cache) -> Iterator[tuple[str, dict[str, Array]]]:
    """A damaged entry is empty, and still stands for a scan."""
    for key in cache.keys(kind, digest[:_HALF]):
        yield key, cache.get(kind, key) or {}
