"""A private store of arrays, keyed by the content they were computed from."""

import dataclasses
import hashlib
import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from ppaudit.runtime.arrays import Array
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error, write_file

COMMAND_LOG = "train-command.log"
_ENTRY = re.compile(rf"\.?[a-z]+-[0-9a-f]{{64}}\.npz(\.\w+\.part)?|{COMMAND_LOG}")
_CHECKSUM_BYTES = 32


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ppaudit"


def content_key(*parts: object) -> str:
    """A stored format: manifests and canary lists hold these digests."""
    digest = hashlib.sha256()
    _feed(digest, parts)
    return digest.hexdigest()


def _feed(digest: Any, part: object) -> None:
    if part is None or isinstance(part, str | int):  # most parts, and the tests below are slow
        digest.update(f"{part!r},".encode())
    elif isinstance(part, np.ndarray):
        digest.update(f"{part.dtype.char}{part.shape}".encode() + part.tobytes())
    elif isinstance(part, list | tuple):
        digest.update(f"[{len(part)}".encode())
        for item in part:
            _feed(digest, item)
    elif isinstance(part, Mapping):
        _feed(digest, sorted(part.items(), key=lambda item: str(item[0])))
    elif isinstance(part, BaseModel):
        _feed(digest, (type(part).__name__, part.model_dump(mode="json")))
    elif dataclasses.is_dataclass(part):
        compared = [getattr(part, field.name) for field in dataclasses.fields(part) if field.compare]
        _feed(digest, (type(part).__name__, *compared))
    else:
        digest.update(f"{part!r},".encode())


@cache
def code_version() -> str:
    """Changes with any of ppaudit's source or a plugin's, and with the libraries that compute."""
    groups = ("ppaudit.attacks", "ppaudit.threats", "ppaudit.checks", "ppaudit.providers")
    plugins = [point.module for group in groups for point in entry_points(group=group)]
    sources = []
    for package in ("ppaudit", "ppaudit.attacks", "ppaudit.defenses", "ppaudit.reports", *sorted(plugins)):
        spec = find_spec(package if package.startswith("ppaudit.") else package.partition(".")[0])
        if spec is None:  # skipping it could serve what other code computed
            raise InputError(f"The module {package} can't be found. Install it again, or remove its plugin.")
        inside = (path for place in spec.submodule_search_locations or () for path in Path(place).rglob("*.*"))
        files = sorted(path for path in inside if path.suffix in (".py", ".j2", ".css", ".js")) or [
            Path(str(spec.origin))
        ]
        sources += [file.read_bytes() for file in files]
    return content_key(sources, [version(name) for name in ("torch", "transformers", "numpy", "scikit-learn")])


@dataclass(frozen=True)
class Cache:
    """Entries appear by an atomic rename, so two scans may share a cache and a killed one leaves no half entry."""

    folder: Path

    @staticmethod
    def at(folder: Path | None) -> "Cache":
        """In a folder that others can enter, the user gets a private one of their own."""
        folder = folder or default_folder()
        is_shared = os.name == "posix" and folder.is_dir() and folder.stat().st_mode & 0o077
        return Cache(folder / f"private-{os.getuid()}" if is_shared else folder)

    def create(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            problem = f"can't be made ({error.strerror}). Name a folder of your own."
            raise path_error(self.folder, problem, "--cache") from None

    def get(self, kind: str, key: str) -> dict[str, Array] | None:
        """The entry, or None where it is missing or damaged."""
        try:
            stored = (self.folder / f"{kind}-{key}.npz").read_bytes()
        except OSError:
            return None
        payload = stored[:-_CHECKSUM_BYTES]
        checksum = stored[-_CHECKSUM_BYTES:]
        if hashlib.sha256(key.encode() + payload).digest() != checksum:
            return None
        with np.load(io.BytesIO(payload), allow_pickle=False) as arrays:
            return dict(arrays)

    def put(self, kind: str, key: str, arrays: Mapping[str, Array]) -> None:
        self.create()
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        payload = buffer.getvalue()
        checksum = hashlib.sha256(key.encode() + payload).digest()
        write_file(self.folder / f"{kind}-{key}.npz", payload + checksum, private=True)

    def keys(self, kind: str, start: str) -> list[str]:
        return sorted(path.stem.removeprefix(f"{kind}-") for path in self.folder.glob(f"{kind}-{start}*.npz"))

    def entries(self) -> list[Path]:
        """Only files that ppaudit wrote, so that clearing a shared folder is safe."""
        return sorted(path for path in self.folder.glob("*") if _ENTRY.fullmatch(path.name))
