"""Signing a report in the OpenSSF's model-signing format. The report's digests carry the signature on to the model."""

import base64
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ppaudit.formats.report import Report
from ppaudit.formats.stored import read_any_report
from ppaudit.release.own_files import CONFIDENTIAL, PAGES, RECORDS, check_replaceable
from ppaudit.runtime.errors import InputError, explained
from ppaudit.runtime.files import display_path, file_digest, path_error, write_file
from ppaudit.runtime.progress import log

_CURVES = ("secp256r1", "secp384r1", "secp521r1")
_MAKE_ONE = "Make one with `openssl ecparam -name prime256v1 -genkey -noout -out private.pem`."
_EXPORT_IT = "Export it with `openssl ec -in private.pem -pubout -out public.pem`."


def signature_of(report: Path) -> Path:
    return report.with_suffix(".sig")


@contextmanager
def _pages_alone(report: Path) -> Iterator[Path]:
    """The format signs a folder, and would name whatever else lies beside the report."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "report")
        folder.mkdir()
        for name in PAGES if report.name == PAGES[0] else [report.name]:
            if (report.parent / name).is_file():
                shutil.copyfile(report.parent / name, folder / name)
        yield folder


def _key(path: Path, flag: str, password: bytes | None = None) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    private = flag == "--key"
    remedy = _MAKE_ONE if flag == "--key" else _EXPORT_IT
    if not path.is_file():
        raise path_error(path, f"no such file. {remedy}", flag)
    try:
        pem = path.read_bytes()
        key = serialization.load_pem_private_key(pem, password) if private else serialization.load_pem_public_key(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if private and b"ENCRYPTED" in pem:
            raise path_error(path, "needs its password in PPAUDIT_KEY_PASSWORD.", flag) from None
        raise path_error(path, f"is no {'private' if private else 'public'} key in PEM. {remedy}", flag) from None
    if getattr(getattr(key, "curve", None), "name", None) not in _CURVES:
        raise path_error(path, f"isn't on the elliptic curve P-256, P-384 or P-521. {_MAKE_ONE}", flag)
    return key


def sign(report: Path, key: Path) -> Path:
    from model_signing import hashing, signing

    stored = read_any_report(report)
    signature = signature_of(report)
    if isinstance(stored, Report) and stored.provisional:
        raise path_error(report, "is of an unfinished scan. Sign the final one.")
    check_replaceable(signature.parent, [signature.name])
    if isinstance(stored, Report) and stored.release.unstated and report.parent.name != CONFIDENTIAL:
        unstated = ", ".join(stored.release.unstated)
        remedy = "State them under [release] in ppaudit.toml, run the same command again, and sign that report."
        log.warning("warning: the annex that you sign has 'Not stated' for: %s. %s", unstated, remedy)
    locked = key.is_file() and b"ENCRYPTED" in key.read_bytes()
    password = os.environ.get("PPAUDIT_KEY_PASSWORD", "").encode() if locked else None
    _key(key, "--key", password)
    # So that other tools accept the report's folder as a scan leaves it.
    beside = hashing.Config().set_ignored_paths(paths=[RECORDS, CONFIDENTIAL, signature.name], ignore_git_paths=False)
    with _pages_alone(report) as folder:
        signer = signing.Config().use_elliptic_key_signer(private_key=key, password=password)
        draft = folder.with_suffix(".sig")
        signer.set_hashing_config(beside).sign(folder, draft)
        write_file(signature, draft.read_bytes())
    whole = report.parent / CONFIDENTIAL / report.name
    if whole.is_file() and getattr(stored, "withheld", False):
        sign(whole, key)
    return signature


def check_signature(report: Path, public_key: Path | None) -> None:
    signature = signature_of(report)
    if public_key is None:
        if signature.exists():
            log.warning("warning: the report is signed, but without --public-key the signature isn't checked.")
        return
    from model_signing import verifying

    key = _key(public_key, "--public-key")
    if not signature.is_file():
        raise path_error(report, f"isn't signed: {signature.name} isn't beside it. Sign it with `ppaudit sign`.")
    damaged = f"{display_path(signature)}: is damaged or forged. Get the signed report again."
    with _pages_alone(report) as folder, explained(damaged, Exception):  # each of its parsers has errors of its own
        try:
            verifying.Config().use_elliptic_key_verifier(public_key=public_key).verify(folder, signature)
        except ValueError:
            raise InputError(_why_refused(json.loads(signature.read_bytes()), key, folder) or damaged) from None


def _why_refused(bundle: Any, key: Any, folder: Path) -> str | None:
    """Nothing here is trusted. It only words the refusal."""
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    if bundle["verificationMaterial"]["publicKey"]["hint"] != hashlib.sha256(pem).hexdigest():
        return "The report was signed with another key than --public-key. Check whose key that is."
    resources = json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))["predicate"]["resources"]
    signed = {(each["name"], each["digest"]) for each in resources}
    changed = sorted({name for name, _ in signed ^ {(path.name, file_digest(path)) for path in folder.iterdir()}})
    return f"Changed, added or missing since the report was signed: {', '.join(changed)}." if changed else None
