"""Digests of what would ship. Only ppaudit's own parts of the model card are left out, since they quote the report."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from ppaudit.runtime.files import file_digest, files_under

CARD = "README.md"
CARD_START = "<!-- ppaudit:start -->"
CARD_END = "<!-- ppaudit:end -->"
CARD_SECTION = re.compile(rf"\n?{CARD_START}.*?{CARD_END}\n?", re.DOTALL)
METADATA_START = "# ppaudit:start\n"
METADATA_END = "# ppaudit:end\n"
_OWN_LINES = rf"{METADATA_START}(?:[^\n]*\n){{0,2}}{METADATA_END}"
# With the lines of dashes, where they hold nothing else.
CARD_METADATA = re.compile(rf"\A---\n{_OWN_LINES}---\n|(?:(?<=\A---\n)|(?<=\A---\r\n)){_OWN_LINES}")


def card_as_written(text: str) -> str:
    """What the card's authors wrote."""
    return CARD_SECTION.sub("", CARD_METADATA.sub("", text, count=1), count=1)


def shipped_digests(root: Path, names: Iterable[str] = ()) -> dict[str, str]:
    """Each of `names` that ends in a slash gets one digest as a whole, so that its files aren't named."""
    digests = {}
    for name, path in files_under(root).items():
        if name != CARD:
            digests[name] = file_digest(path)
            continue
        rest = card_as_written(path.read_bytes().decode("latin-1"))
        if rest:
            digests[name] = hashlib.sha256(rest.encode("latin-1")).hexdigest()
    for folder in {name for name in names if name.endswith("/")}:
        inside = {name: digests.pop(name) for name in list(digests) if name.startswith(folder)}
        if inside:
            digests[folder] = hashlib.sha256(json.dumps(inside).encode()).hexdigest()
    return dict(sorted(digests.items()))
