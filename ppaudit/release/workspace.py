"""The folder of one `protect`: one run at a time, and only ever one draw of the noise, from one set of inputs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ppaudit.audit.provenance import input_digests
from ppaudit.defenses.protect.candidates import STUDENT, loose_name
from ppaudit.defenses.protect.plan import Plan
from ppaudit.formats.manifest import MANIFEST, Manifest
from ppaudit.models.folder import locate
from ppaudit.models.origin import read_manifest
from ppaudit.release.own_files import CONFIDENTIAL
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.files import files_under, make_private_folder, path_error, remove_dead_drafts, write_file

_CANDIDATES = "candidates"
_STATE = "state.json"
_LOCK = ".lock"


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def candidates(self) -> Path:
        """Release 0.1 had them in the folder itself."""
        earlier = self.out / _CANDIDATES
        return earlier if (earlier / _STATE).is_file() else self.out / CONFIDENTIAL / _CANDIDATES

    @property
    def models(self) -> Path:
        return self.candidates / "models"

    @property
    def is_started(self) -> bool:
        return (self.candidates / _STATE).is_file()

    def check_is_ours(self) -> None:
        """A run that found the disk full may have left empty folders, its lock or a draft."""
        names = files_under(self.out) if self.out.is_dir() and not self.is_started else ()
        if any(not (name.startswith(f"{CONFIDENTIAL}/") and name.endswith((_LOCK, ".part"))) for name in names):
            raise path_error(self.out, "holds other files. Name a new folder; nothing is overwritten.", "--out")

    def state(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.candidates / _STATE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def manifests(self) -> list[Manifest]:
        """Of the models that earlier runs left."""
        return [read_manifest(locate(path.parent)) for path in sorted(self.models.glob(f"[!.]*/{MANIFEST}"))]

    def remember(self, **values: Any) -> None:
        write_file(self.candidates / _STATE, json.dumps(self.state() | values), private=True)

    def check_inputs(self, plan: Plan) -> None:
        stored = self.state()
        inputs = _inputs(plan)
        is_same = "inputs" in stored and all(stored.get(name, value) == value for name, value in inputs.items())
        if not is_same and any(self.models.glob("[!.]*")):
            raise path_error(
                self.out, "holds a model from other records, limits or options. Name a new folder.", "--out"
            )

    @contextmanager
    def claimed(self, plan: Plan) -> Iterator[None]:
        make_private_folder(self.out / CONFIDENTIAL)
        lock = FileLock(self.out / CONFIDENTIAL / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise path_error(self.out, "is in use by another run of protect. Wait, or name another.", "--out") from None
        try:
            self.check_inputs(plan)
            if self.candidates.parent == self.out:
                self.candidates.rename(self.out / CONFIDENTIAL / _CANDIDATES)
            if not any(self.models.glob("[!.]*")):
                write_file(self.candidates / _STATE, "{}", private=True)
            self.remember(**_inputs(plan))
            for folder in (
                self.out / "model",
                *(self.models / name for name in (plan.name, STUDENT, loose_name(plan))),
            ):
                remove_dead_drafts(folder)
            yield
        finally:
            lock.release()


def _inputs(plan: Plan) -> dict[str, str]:
    """The files and settings, and what was read from them."""
    private = plan.noisy_training
    digests = input_digests(plan.options)
    settings = private.provider.model_dump(mode="json", exclude=set(plan.provider.settled_by_a_run))
    if not settings.get("descriptions"):
        settings.pop("descriptions", None)
    starts = [(start.factory, start.max_length) if start else None for start in (private.inputs, plan.student_inputs)]
    columns = private.options.model_dump(include={"text_column", "pair_column", "label_column"})
    columns["group_column"] = private.inputs.person_column and (
        private.options.group_column or private.inputs.person_column
    )
    files = [digests.get(name) for name in ("members", "proxy", "label_file")]
    examples = [example.content for example in (*private.training.examples, *private.training.public)]
    people = [record.group for record in plan.members]
    return {"inputs": content_key(settings, starts, columns, *files), "examples": content_key(examples, people)}
