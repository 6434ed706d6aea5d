"""The confidential list of the models that were handed over, with keyed digests of whose records they learned from."""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock

from ppaudit.formats.guarantee import Account
from ppaudit.formats.settings import Settings
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, path_error, write_file
from ppaudit.runtime.text import read_json

_KEY_BYTES = 32
_DIGEST_BYTES = 8


class Handover(Settings):
    """One draw of the noise."""

    date: str
    folder: str  # where it was written
    weights: tuple[str, ...]  # the digests of the models that come from this draw
    accounts: tuple[Account, ...]
    people: tuple[str, ...]  # empty where the guarantee is for a record
    texts: tuple[str, ...]
    replaced: bool = False  # the team declares that it was never shared


class Ledger(Settings):
    format_version: Literal[1] = 1
    handovers: tuple[Handover, ...] = ()

    def standing(self, besides: str | None = None) -> list[Handover]:
        """Those that count, but for the one with these weights."""
        return [each for each in self.handovers if not each.replaced and besides not in each.weights]

    def of_weights(self, weights: str | None) -> Handover | None:
        return next((each for each in self.handovers if weights in each.weights), None)


def ledger_path(named: Path | None) -> Path:
    return named or platformdirs.user_data_path("ppaudit", appauthor=False) / "ledger.json"


def read_ledger(path: Path) -> Ledger:
    """A damaged one is an error, and never an empty one, which would clear any release."""
    if not path.exists():
        return Ledger()
    name = f"--ledger {display_path(path)}"
    stored = read_json(path, name)
    if "handovers" not in stored:
        raise InputError(f"{name}: is no ledger of ppaudit's. Name another file.")
    if stored.get("format_version") != 1:
        raise InputError(f"{name}: a newer ppaudit wrote it. Upgrade ppaudit.")
    return Ledger.parse(stored, name)


def write_ledger(path: Path, ledger: Ledger) -> None:
    write_file(path, ledger.model_dump_json() + "\n", private=True)


@contextmanager
def locked(path: Path) -> Iterator[Ledger]:
    """No other run reads the ledger to change it meanwhile. A new one gets its key here."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(path.with_name(f".{path.name}.lock")):
        ledger = read_ledger(path)
        if not ledger.handovers and not _key_file(path).exists():
            write_file(_key_file(path), secrets.token_hex(_KEY_BYTES), private=True)
        yield ledger


def _key_file(path: Path) -> Path:
    """Apart from the ledger, so that a copy of that alone tells nobody who is in it."""
    return path.with_name(f"{path.name}.key")


def read_key(path: Path) -> bytes:
    try:
        key = bytes.fromhex(_key_file(path).read_text())
    except (OSError, ValueError):
        key = b""
    if len(key) != _KEY_BYTES:
        raise path_error(_key_file(path), "is missing or damaged, so the ledger can't be read. Restore it.")
    return key


def keyed_digest(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(), "sha256")[:_DIGEST_BYTES].hex()
