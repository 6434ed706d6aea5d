"""Writing a report's files, so that a folder never holds a verdict that isn't the last run's, or two that disagree."""

import csv
import io
from pathlib import Path

import numpy as np

from ppaudit.audit.outcome import Outcome
from ppaudit.formats.report import Report
from ppaudit.release.own_files import CONFIDENTIAL, INPUTS, RECORDS, write_pages
from ppaudit.release.publishing import publishable
from ppaudit.release.scan_history import inputs_file
from ppaudit.release.stale_reports import drop_set_aside, remove_own_files
from ppaudit.reports import renderings
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.runtime.files import make_private_folder


def save_outcome(outcome: Outcome, folder: Path, cache: Cache) -> None:
    """Under a proof, only what may be handed over lies in the folder itself."""
    report = outcome.report
    public = publishable(outcome.report)
    secret = {INPUTS: inputs_file(public, outcome.inputs, outcome.scanned, folder)} if outcome.inputs else {}
    whole = {RECORDS: _records(outcome)} | _rendered(report, cache)
    files = whole if public is report else _rendered(public, cache)
    secret |= {} if public is report else whole
    for place in (folder, folder / CONFIDENTIAL):
        remove_own_files(place)
    if secret:
        make_private_folder(folder / CONFIDENTIAL)
        write_pages(folder / CONFIDENTIAL, secret, confidential=True)
    write_pages(folder, files, confidential=public.confidential)
    if not report.provisional:
        drop_set_aside(folder)


def _rendered(report: Report, cache: Cache) -> dict[str, bytes]:
    """Drawing the charts is most of what a repeated scan would still cost."""
    key = content_key(report, code_version())
    stored = cache.get("pages", key)
    if stored:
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
    columns = outcome.columns
    if columns:
        listed = (np.where(columns["is_member"], "member", "non-member"), columns["row"], *figures.values())
        writer.writerows(zip(*(column.tolist() for column in listed), strict=True))
    return text.getvalue().encode()
