"""Text from the bytes of a file, in the encodings that editors and spreadsheets write."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import chardet

from ppaudit.runtime.errors import InputError, explained

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_LEAST_CONFIDENCE = 0.01  # text in another script gets less, when it is read as Windows-1252
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}")  # an accent, or a sign such as a dash
_UNKNOWN = "is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8, or pass --encoding."


class Decoded(NamedTuple):
    text: str
    encoding: str


def text_of(raw: bytes | bytearray, encoding: str | None = None) -> Decoded:
    if encoding:
        with explained(f"isn't valid {encoding}. Correct --encoding.", UnicodeError):
            return Decoded(raw.decode(encoding).lstrip("\ufeff"), encoding)
    found = chardet.detect(bytes(raw), max_bytes=len(raw) + 1, include_encodings=_ENCODINGS, compat_names=False)
    encoding = (found["encoding"] or "ascii").replace("ascii", "utf-8").removesuffix("-sig")
    if encoding == "cp1252" and _UTF8_SEQUENCE.search(raw):
        raise InputError("mixes UTF-8 with another encoding. Save all of it as UTF-8, or pass --encoding.")
    if encoding == "cp1252" and found["confidence"] < _LEAST_CONFIDENCE:
        raise InputError(_UNKNOWN)
    with explained(_UNKNOWN, UnicodeError):
        return Decoded(raw.decode(encoding).lstrip("\ufeff"), encoding)


def read_json(path: Path, name: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, OSError):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict):
            return content
    raise InputError(f"{name}: isn't a readable JSON object. Copy or save it again.")


def safetensors_metadata(path: Path) -> Any:
    """The free text in such a file's header."""
    with path.open("rb") as stream:
        header = stream.read(int.from_bytes(stream.read(8), "little")) if path.suffix == ".safetensors" else b"{}"
    return json.loads(header).get("__metadata__", {})
