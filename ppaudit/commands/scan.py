"""The front door. A repeated scan is answered from the cache, before torch is even imported."""

import datetime
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppaudit.audit.outcome import Outcome
from ppaudit.audit.provenance import input_digests
from ppaudit.formats.ledger import ledger_path
from ppaudit.formats.options import ScanOptions, Tag
from ppaudit.formats.report import Report
from ppaudit.models.folder import locate
from ppaudit.models.origin import find_base, read_manifest
from ppaudit.release.report_folder import save_outcome
from ppaudit.release.scan_history import entered
from ppaudit.release.stale_reports import set_aside, with_out_cleared
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.files import (
    check_outside_models,
    check_writable,
    display_path,
    file_digest,
    files_under,
    links_out_of,
)


def scan(model: str | Path, *, config: str | Path | None = None, **options: Any) -> Report:
    """Audit a model folder or hub name. The options are those of `ppaudit scan`, as in `non_members="holdout.csv"`.

    Files are written only if `out` is given. Bad input raises `InputError`.
    """
    try:
        return scan_with(model, ScanOptions.resolve(config, options)).report
    except InputError:
        out = options.get("out")
        if isinstance(out, str | Path) and not options.get("dry_run"):
            set_aside(Path(out))
        raise


def scan_with(
    model: str | Path, options: ScanOptions, *, side_by_side: bool = False, share_teachers: bool = False
) -> Outcome:
    started = time.monotonic()
    cache = checked_places(model, options)
    options = with_out_cleared(options)
    options.limits.warn_if_void()

    def published(outcome: Outcome) -> Outcome:
        if options.dry_run:
            return outcome
        inputs = input_digests(options)
        earlier_scans = entered(outcome.report, inputs, options, cache)
        outcome = replace(outcome, inputs=inputs, scanned=(model, options))
        outcome = outcome.amended(release=options.release, earlier_scans=earlier_scans)
        if options.out:
            save_outcome(outcome, options.out, cache)
        return outcome

    contents = _contents(model, options)
    ledger = ledger_path(options.ledger)
    releases = file_digest(ledger) if ledger.is_file() else None
    key = contents and content_key(contents, releases, side_by_side, datetime.date.today())  # waivers expire
    stored = cache.get("outcome", key) if key else None
    if stored:
        outcome = Outcome.from_arrays(stored)
    else:
        from ppaudit.audit.pipeline import run_audit

        early = published if options.out else None
        outcome = run_audit(
            model,
            options,
            cache,
            provisional=early,
            side_by_side=side_by_side,
            share_teachers=share_teachers,
            started=started,
        )
        if contents and contents != _contents(model, options):
            raise InputError("The model or an input file changed during the scan. Run it again.")
        is_open = outcome.report.base and not outcome.report.base_origin  # until its hub model is downloaded
        if key and outcome.complete and not (is_open and outcome.report.verdict != "fail"):
            cache.put("outcome", key, outcome.arrays())
    return published(outcome)


def checked_places(model: str | Path, options: ScanOptions) -> Cache:
    cache = Cache.at(options.cache)
    problems = Problems()
    for role, folder in (("--out", options.out), ("--cache", cache.folder)):
        with problems.gathered():
            if folder:
                check_outside_models(folder, role, Path(model))
                check_writable(folder, role)
    problems.raise_any()
    return cache


def _contents(model: str | Path, options: ScanOptions) -> str | None:
    """All that the outcome depends on; None where that can't be told, or where the preflight has errors to list."""
    try:
        folder = locate(model, download=False)
        digests = input_digests(options)
        base = find_base(folder, read_manifest(folder), options.base)
        roots = [folder.root] if isinstance(base, str) else [folder.root, base.root]
        files = [{name: file_digest(path) for name, path in files_under(root).items()} for root in roots]
    except (InputError, OSError):
        return None
    uses_tagger = options.members and (options.tagger or not options.non_members)
    if options.train_command or options.loader:  # the user's code may have changed
        return None
    if options.dry_run or folder.from_hub or (uses_tagger and "tagger" not in digests):
        return None
    settings = options.model_dump(exclude=set(options.tagged(Tag.NO_EFFECT))), "references" in options.model_fields_set
    return content_key(
        folder.name, display_path(folder.address), files, links_out_of(folder.root), digests, settings, code_version()
    )
