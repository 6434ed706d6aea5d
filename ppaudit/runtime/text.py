"""Text from the bytes of a file, in the encodings that editors and spreadsheets write."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppaudit.runtime.errors import InputError

_MARKS = {"utf-32": (BOM_UTF32_LE, BOM_UTF32_BE), "utf-8-sig": (BOM_UTF8,), "utf-16": (BOM_UTF16_LE, BOM_UTF16_BE)}


def decode(raw: bytes) -> str:
    """The text, with line feeds for line ends."""
    encoding = next((name for name, marks in _MARKS.items() if raw.startswith(marks)), None) or _unmarked_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} isn't valid {encoding}, unlike the rest. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError("holds binary data. Save it as UTF-8 text.")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _unmarked_encoding(raw: bytes) -> str:
    start = raw[:4096]
    if start.count(0) > len(start) // 8:
        return "utf-16-le" if start[1::2].count(0) > start[0::2].count(0) else "utf-16-be"
    text = raw.decode("utf-8", errors="surrogateescape")
    invalid = len(re.findall("[\udc80-\udcff]", text))
    if not invalid:
        return "utf-8"
    valid = len(re.findall("[^\0-\x7f\udc80-\udcff]", text))
    if valid * 10 > invalid:  # a mix of encodings: no reading of it is right
        return "utf-8"
    # Western text has its accents singly. Long runs of them are Cyrillic, Greek or CJK in some code page.
    if sum(map(len, re.findall(rb"[\x80-\xff]{4,}", raw))) * 2 > invalid:
        raise InputError("is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8.")
    return "cp1252"


def read_json(path: Path, name: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, OSError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    raise InputError(f"{name}: isn't a readable JSON object. Copy or save it again.")


def safetensors_metadata(path: Path) -> Any:
    """The free text in such a file's header."""
    with path.open("rb") as stream:
        header = stream.read(int.from_bytes(stream.read(8), "little")) if path.suffix == ".safetensors" else b"{}"
    return json.loads(header).get("__metadata__", {})
