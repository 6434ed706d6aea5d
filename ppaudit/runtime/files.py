"""Writing files whole or not at all, and naming them without giving their location away."""

import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from ppaudit.runtime.errors import InputError


def display_path(path: str | Path) -> str:
    """A path as messages and reports name it: an absolute one is cut to its last part."""
    path = Path(path)
    return path.name if path.is_absolute() else path.as_posix()


def path_error(path: str | Path, problem: str, flag: str = "") -> InputError:
    return InputError(f"{flag}{' ' if flag else ''}{display_path(path)}: {problem}")


def is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def file_digest(path: Path) -> str:
    """Remembered for as long as the file's size and times stay the same, since weights are asked for often."""
    state = path.stat()
    recent = time.time_ns() - state.st_ctime_ns < 2e9  # a clock's tick could hide a second write
    stamp = time.time_ns() if recent else (state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    return _digest(path.resolve(), stamp)


@lru_cache(maxsize=1024)
def _digest(path: Path, state: object) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def files_under(root: Path) -> dict[str, Path]:
    """Every file by its relative name. Links are followed, since a copy of the folder would follow them."""
    if root.is_file():
        return {root.name: root}
    found: dict[str, Path] = {}
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_unreadable):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)}
        subfolders[:] = [name for name in subfolders if (here / name).resolve() not in above]
        found |= {(here / name).relative_to(root).as_posix(): here / name for name in names if (here / name).is_file()}
    return dict(sorted(found.items()))


def links_out_of(root: Path) -> list[str]:
    """What such a link leads to can change unseen, and differs from machine to machine."""
    links = (path for path in root.rglob("*") if path.is_symlink() and not is_inside(path, root))
    return sorted(path.relative_to(root).as_posix() for path in links)


def _unreadable(error: OSError) -> None:
    raise path_error(error.filename, f"can't be read ({error.strerror}). Check its permissions.")


def check_outside_models(folder: Path, role: str, model: Path) -> None:
    """Reports, caches and secrets must never ship with a model."""
    if model.is_dir() and is_inside(folder, model):
        raise path_error(folder, "is inside the model folder, and would ship with it. Name another.", role)
    for place in (folder.resolve(), *folder.resolve().parents):
        has_config = any((place / config).is_file() for config in ("config.json", "adapter_config.json"))
        if has_config and any(place.glob("*.safetensors")):
            raise path_error(folder, "is inside a model folder, and would ship with it. Name another.", role)


def check_writable(folder: Path, role: str) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise path_error(folder, f"{existing.name} is a file. Name a folder.", role)
    if not os.access(existing, os.W_OK | os.X_OK):
        raise path_error(folder, "can't be written. Name a folder that you may write to.", role)


def write_files(folder: Path, contents: Mapping[str, str | bytes], *, private: Collection[str] = ()) -> None:
    """Write all files beside their targets first, so that a full disk leaves the old ones as they were."""
    drafts = {name: folder / f".{name}.{uuid.uuid4().hex}.part" for name in contents}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            mode = 0o600 if name in private else 0o666
            with os.fdopen(os.open(drafts[name], os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    except OSError as error:
        raise path_error(folder, f"can't be written ({error.strerror}). Free space or name another.") from None
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()


def write_file(path: Path, content: str | bytes, *, private: bool = False) -> None:
    write_files(path.parent, {path.name: content}, private=[path.name] if private else [])


def make_private_folder(folder: Path) -> None:
    """One that is there already keeps its mode."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise path_error(folder, f"can't be made ({error.strerror}). Free space or name another.") from None


def remove_dead_drafts(folder: Path) -> None:
    """A run that was killed while saving leaves a model beside `folder`, with a draw of the noise of its own."""
    import psutil

    for path in folder.parent.glob(".*.part"):
        draft = re.fullmatch(rf"\.{re.escape(folder.name)}\.(?:(\d+)-)?[0-9a-f]{{32}}\.part", path.name)
        if draft and not (draft[1] and int(draft[1]) != os.getpid() and psutil.pid_exists(int(draft[1]))):
            shutil.rmtree(path, ignore_errors=True)


def check_new_folder(folder: Path, role: str = "--out") -> None:
    check_writable(folder, role)
    if folder.exists() and any(folder.iterdir()):
        raise path_error(folder, "isn't empty. Name a new folder; nothing is overwritten.", role)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A draft folder that takes the name `folder` once it is complete."""
    check_new_folder(folder)
    remove_dead_drafts(folder.resolve())
    draft = folder.resolve().with_name(f".{folder.resolve().name}.{os.getpid()}-{uuid.uuid4().hex}.part")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(folder.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)
