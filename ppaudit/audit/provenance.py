"""What a report says of its own run: enough to repeat it, and nothing of where it ran."""

import datetime
import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ppaudit.formats.options import ScanOptions, Tag
from ppaudit.formats.report import Run
from ppaudit.models.folder import ModelFolder, looks_like_hub_name
from ppaudit.runtime import VERSION
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.files import display_path, file_digest, files_under


def input_digests(options: ScanOptions) -> dict[str, str]:
    """As confidential as the records, since a guess at one of them can be tested against these."""
    paths = options.input_files()
    place = (options.tagger or "").partition(":")[2]
    if place:
        paths["tagger"] = Path(place)
    return {name: input_digest(path) for name, path in paths.items() if path.exists()}


def input_digest(path: Path) -> str:
    digests = {name: file_digest(file) for name, file in files_under(path).items()}
    return digests[path.name] if path.is_file() else content_key(digests)


def shown_option(name: str, value: Any) -> Any:
    if name == "tagger" and ":" in value:
        kind, _, place = value.partition(":")
        return f"{kind}:{display_path(place)}"
    if name == "train_command":  # its arguments may hold paths and secrets
        return f"{Path(shlex.split(value)[0]).name} ..."
    if isinstance(value, Path) or (name == "base" and not looks_like_hub_name(value)):
        return display_path(value)
    return list(value) if isinstance(value, tuple) else value


def describe_run(model: ModelFolder, options: ScanOptions, device: str) -> Run:
    left_out = {*options.tagged(Tag.NO_EFFECT), "limits", "waivers", "dry_run", "train_timeout", "provider_settings"}
    chosen = {name: value for name, value in options if value not in (None, ()) and value is not False}
    shown = {name: shown_option(name, value) for name, value in chosen.items() if name not in left_out}
    versions = {"ppaudit": VERSION} | {name: version(name) for name in ("torch", "transformers", "scikit-learn")}
    today = datetime.date.today().isoformat()
    return Run(model=display_path(model.address), date=today, device=device, versions=versions, options=shown)
