"""Writing a report's files, so that a folder never holds a verdict that isn't the last run's, or two that disagree."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np

from ppaudit.audit.outcome import Outcome
from ppaudit.commands.withdrawal import EARLIER, RECORDS, own_files
from ppaudit.formats.report import Report
from ppaudit.reports import renderings
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.runtime.files import write_files


def save_outcome(outcome: Outcome, folder: Path, cache: Cache) -> None:
    files = {RECORDS: _records(outcome)} | _rendered(outcome.report, cache)
    for path in own_files(folder):
        path.unlink()
    write_files(folder, files, private=files if outcome.report.confidential else [RECORDS])
    if not outcome.report.provisional:
        shutil.rmtree(folder / EARLIER, ignore_errors=True)


def _rendered(report: Report, cache: Cache) -> dict[str, bytes]:
    """Drawing the charts is most of what a repeated scan would still cost."""
    key = content_key(report, code_version())
    if stored := cache.get("pages", key):
        return {name: content.tobytes() for name, content in stored.items()}
    pages = {name: text.encode() for name, text in renderings(report).items()}
    if not report.provisional:
        cache.put("pages", key, {name: np.frombuffer(content, dtype=np.uint8) for name, content in pages.items()})
    return pages


def _records(outcome: Outcome) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = outcome.scores | {name: np.where(np.isnan(v), "", v) for name, v in outcome.by_record.items()}
    # A spreadsheet would run a plugin's name that starts like a formula.
    writer.writerow(["split", "row", *(f"'{name}" if name[:1] in "=+-@" else name for name in figures)])
    if columns := outcome.columns:
        listed = (np.where(columns["is_member"], "member", "non-member"), columns["row"], *figures.values())
        writer.writerows(zip(*(column.tolist() for column in listed), strict=True))
    return text.getvalue().encode()
