"""Setting an earlier report aside, so that a run that fails or is killed leaves no pass in place and loses nothing."""

from contextlib import suppress
from pathlib import Path

from ppaudit.formats.options import ScanOptions
from ppaudit.release.own_files import CONFIDENTIAL, INPUTS, PAGES, RECORDS, check_replaceable, own_files

EARLIER = "before-unfinished-scan"


def set_aside(folder: Path) -> None:
    for place in (folder, folder / CONFIDENTIAL):
        files = own_files(place)
        report = place / "report.json"
        if report in files and b'"provisional": true' in report.read_bytes():  # it mustn't displace a final one
            remove_own_files(place)
        elif files:
            if report in files:
                remove_own_files(place / EARLIER)
            (place / EARLIER).mkdir(mode=0o700, exist_ok=True)
            check_replaceable(place / EARLIER, [path.name for path in files])
            for path in files:
                path.replace(place / EARLIER / path.name)


def remove_own_files(folder: Path) -> None:
    for path in own_files(folder):
        path.unlink()


def drop_set_aside(folder: Path) -> None:
    for place in (folder / EARLIER, folder / CONFIDENTIAL / EARLIER):
        remove_own_files(place)
        with suppress(OSError):  # the user keeps something there
            place.rmdir()


def check_out(folder: Path) -> None:
    check_replaceable(folder)
    check_replaceable(folder / CONFIDENTIAL, (*PAGES, RECORDS, INPUTS))


def with_out_cleared(options: ScanOptions) -> ScanOptions:
    """The baseline may be the very report that is set aside."""
    out = options.out
    baseline = options.baseline
    if out is None or options.dry_run:
        return options
    set_aside(out)
    check_out(out)
    for place in (out, out / CONFIDENTIAL):
        if baseline and baseline.resolve() in (place.resolve(), place.resolve() / "report.json"):
            return options.replace(baseline=place / EARLIER / "report.json")
    return options
