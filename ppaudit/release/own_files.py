"""Telling ppaudit's files in a report's folder from the user's, which are never replaced or removed."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ppaudit.runtime.files import path_error, write_files

RECORDS = "records.csv"
INPUTS = "inputs.json"
SIGNATURE = "report.sig"
CONFIDENTIAL = "confidential"
# The file that gates read comes first.
PAGES: tuple[str, ...] = ("report.json", "junit.xml", "report.html", "report.md", "checklist.md", "tradeoff.svg")
PAGES += ("annex.html", "annex.md", "bom.cdx.json")
EXPLANATION = "explain.html"
OF_A_PERSON = "person.html"
ALL_NAMES = (*PAGES, SIGNATURE, RECORDS, INPUTS, EXPLANATION, OF_A_PERSON)

# Formats without comments are known by their own fields.
_FORMS = {
    "report.json": rb'\s*\{\s*"schema_version":\s*\d+,.*"verdict".*"input_digests"',
    "bom.cdx.json": rb'\s*\{\s*"bomFormat".{0,300}"name":\s*"ppaudit"',
    SIGNATURE: rb'.*"dsseEnvelope"',
    RECORDS: rb"split,row",
    INPUTS: rb'\{"ppaudit_report"',
}
_SEALED = re.compile(rb"(.*)<!-- ppaudit ([0-9a-f]{16}) -->\n?", re.DOTALL)
_OF_RELEASE_0_1 = re.compile(rb'"ppaudit":\s*"0\.1\.')
_UNSEALED_PAGE = re.compile(rb'# Privacy |<.{0,400}(<title>Privacy |name="ppaudit )|<\?xml.{0,400}<svg|<svg', re.DOTALL)


def _checksum(page: bytes) -> bytes:
    return hashlib.sha256(page.replace(b"\r\n", b"\n")).hexdigest()[:16].encode()


def sealed(name: str, content: str | bytes) -> bytes:
    """A page ends in a comment with its checksum, so that one that the user has edited is theirs."""
    page = content.encode() if isinstance(content, str) else content
    return page if name in _FORMS else page + b"<!-- ppaudit " + _checksum(page) + b" -->\n"


def is_own(path: Path) -> bool:
    with suppress(OSError):
        content = path.read_bytes().replace(b"\r\n", b"\n")
        form = _FORMS.get(SIGNATURE if path.suffix == ".sig" else path.name)
        if form:
            return bool(re.match(form, content, re.DOTALL))
        seal = _SEALED.fullmatch(content)
        if seal:
            return _checksum(seal[1]) == seal[2]
        return bool(_UNSEALED_PAGE.match(content) and _OF_RELEASE_0_1.search(path.with_name(PAGES[0]).read_bytes()))
    return False


def own_files(folder: Path) -> list[Path]:
    return [folder / name for name in ALL_NAMES if is_own(folder / name)]


def check_replaceable(folder: Path, names: Iterable[str] = (*PAGES, RECORDS)) -> None:
    paths = (folder / name for name in names)
    theirs = [path.name for path in paths if path.is_symlink() or (path.exists() and not is_own(path))]
    if theirs:
        problem = f"holds {', '.join(theirs)}, which ppaudit didn't write or which changed since."
        raise path_error(folder, f"{problem} Move that, or name another folder; nothing is overwritten.", "--out")


def write_pages(folder: Path, files: Mapping[str, str | bytes], *, confidential: bool) -> None:
    check_replaceable(folder, files)
    private = files if confidential else [RECORDS, INPUTS]
    write_files(folder, {name: sealed(name, content) for name, content in files.items()}, private=private)
