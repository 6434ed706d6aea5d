"""What is remembered of each scan, in confidence: its verdict, the digests of its inputs, and where its records lay."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import EarlierScans, Report
from ppaudit.release.own_files import CONFIDENTIAL, INPUTS, is_own
from ppaudit.release.publishing import publishable
from ppaudit.runtime.arrays import Array
from ppaudit.runtime.cache import Cache, content_key
from ppaudit.runtime.files import display_path
from ppaudit.runtime.text import read_json

_HALF = 32  # a key is half of the digest that it is looked up by, and half of its own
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


def inputs_file(report: Report, inputs: Digests) -> bytes:
    return json.dumps({"ppaudit_report": _identity(report), "sha256": inputs}).encode() + b"\n"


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
