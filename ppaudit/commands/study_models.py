"""Training a study's models. One that is there from an earlier run, on the same inputs, is kept."""

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from ppaudit.commands.study import StudyModel
from ppaudit.commands.train import train
from ppaudit.defenses.preparation import canary_file, kept_file
from ppaudit.formats.digests import shipped_digests
from ppaudit.models.devices import choose_device, torch_threads
from ppaudit.models.folder import locate
from ppaudit.release.own_files import CONFIDENTIAL
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import errors_of
from ppaudit.runtime.executors import cores, run_all, stop_workers
from ppaudit.runtime.files import make_private_folder, write_file
from ppaudit.runtime.progress import advance, log, working_on


def train_missing(entries: Sequence[StudyModel], workers: int | None) -> None:
    """Models train side by side; a student waits for its teacher."""
    waiting = [entry for entry in entries if entry.provider]
    while waiting:
        ready = [entry for entry in waiting if entry.teacher not in {other.name for other in waiting}]
        waiting = [entry for entry in waiting if entry not in ready]
        missing = [entry for entry in ready if not _is_current(entry)]
        if not missing:
            continue
        log.info("Training %s.", ", ".join(entry.name for entry in missing))
        count = workers or (min(cores(), 4) if choose_device(missing[0].scanning.device) == "cpu" else 1)
        processes = 0 if count == 1 or len(missing) == 1 else count
        # In this process, each training shows its own progress.
        with working_on("Training") if processes else nullcontext():
            for done, (position, _) in enumerate(run_all(_train, missing, workers=processes), 1):
                advance(done, len(missing))
                log.info("  %s is trained", missing[position].name)
        if processes:
            stop_workers(processes)


def _stamp(entry: StudyModel) -> Path:
    """A guess at the records can be tested against it."""
    return Path(entry.model).parent.with_name(CONFIDENTIAL) / f"{entry.name}.key"


def _key(entry: StudyModel) -> str:
    options = entry.training
    assert options is not None
    paths = {name: value for name, value in options if isinstance(value, Path)}
    files = {name: [*shipped_digests(path).values()] for name, path in paths.items() if name != "out" and path.exists()}
    start = options.teacher or options.base
    origin = locate(start, role="base").weights_digest() if start else None
    named = {name: value for name, value in options if name not in (*paths, "teacher", "base", "device")}
    return content_key(entry.provider, entry.provider and sorted(entry.provider.model_fields_set), named, files, origin)


def _is_current(entry: StudyModel) -> bool:
    return Path(entry.model).is_dir() and _stamp(entry).is_file() and _stamp(entry).read_text() == _key(entry)


def _train(entry: StudyModel) -> None:
    assert entry.provider is not None and entry.training is not None
    ending = f".earlier-{uuid.uuid4().hex[:6]}"
    for path in (Path(entry.model), canary_file(entry.training), kept_file(Path(entry.model))):
        # It is from other settings, and not ours to delete.
        if path.exists():
            path.rename(path.with_name(path.name + ending))
    with errors_of(entry.name), torch_threads(max(1, cores() // 4)):
        make_private_folder(_stamp(entry).parent)
        write_file(_stamp(entry), _key(entry), private=True)
        train(entry.provider, entry.training)
