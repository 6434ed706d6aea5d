"""A study file: the data, the base, and the models to train and audit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppaudit.api.provider import Provider
from ppaudit.defenses import provider_named
from ppaudit.formats.options import ModelOptions, ScanOptions, TrainOptions, anchored, read_config
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.files import display_path

Values = dict[str, Any]  # as TOML gives them
_NAME = re.compile(r"\w[\w.=+-]{0,63}")
_RECIPE = ("epochs", "learning_rate", "batch_size")
_FOR_ITS_SCAN = ("threats", "references", "tagger")
_FOR_ITS_TRAINING = ("canaries", "validation")


@dataclass(frozen=True)
class StudyModel:
    """One model of a comparison. Without a provider, it exists already."""

    name: str
    model: str | Path
    scanning: ScanOptions
    provider: Provider | None = None
    training: TrainOptions | None = None
    teacher: str | None = None  # the entry that it learns from


def read_study(
    path: Path, given: Mapping[str, Any], out: Path, data: Path | None, policy: ScanOptions | None = None
) -> list[StudyModel]:
    """`policy` has the limits, waivers and release that hold where the study states none."""
    content = read_config(path, data)
    source = display_path(path)
    models = content.pop("models", None)
    if not isinstance(models, list) or len(models) < 2 or not all(isinstance(model, dict) for model in models):
        raise InputError(f"{source}: needs two or more [[models]], each with a name and a provider.")
    if policy:
        content = {"limits": policy.limits, "waivers": policy.waivers, "release": policy.release} | content
    content |= {name: value for name, value in given.items() if value is not None}
    # In a study these say how to train. The scans read each model's own recipe from its manifest.
    recipe = {name: content.pop(name) for name in _RECIPE if name in content}
    shared = ScanOptions.parse(content, source)
    problems = Problems()
    if shared.members is None or shared.dry_run:
        problems.add(f"{source}: a study needs members, and has no dry run.")
    entries: dict[str, StudyModel] = {}
    for number, model in enumerate(models, 1):
        with problems.gathered():
            settings = anchored(model, data or path.parent)
            entry = _entry(settings, shared, recipe, entries, out, f"{source}, model {number}")
            entries[entry.name] = entry
    problems.raise_any()
    return list(entries.values())


def _entry(
    settings: Values, shared: ScanOptions, recipe: Values, earlier: dict[str, StudyModel], out: Path, source: str
) -> StudyModel:
    kind = settings.pop("provider", None)
    name = settings.pop("name", kind)
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name.lower() in map(str.lower, earlier):
        raise InputError(f"{source}: needs a name of its own, made of letters, digits, dots and hyphens.")
    own = {key: settings.pop(key) for key in _FOR_ITS_SCAN if key in settings}
    scanning = ScanOptions.parse({key: getattr(shared, key) for key in shared.model_fields_set} | own, source)
    if set(settings) == {"folder"} and kind is None:
        return StudyModel(name, settings["folder"], scanning)
    if not isinstance(kind, str):
        raise InputError(f"{source}: needs either a provider, or only a folder.")
    provider_type = provider_named(kind)
    teacher = settings.pop("teacher", None)
    training = {key: getattr(shared, key) for key in ModelOptions.model_fields} | {"out": out / "models" / name}
    training |= {key: settings.pop(key) for key in _FOR_ITS_TRAINING if key in settings}
    provider = provider_type.parse((recipe if kind == "teacher" else {}) | settings, source)
    if provider.is_student():
        teacher = teacher or next(iter(earlier), None)
        if not isinstance(teacher, str) or teacher not in earlier:
            raise InputError(f"{source}: its teacher must be the name of an earlier model.")
        training["teacher"] = earlier[teacher].model
    return StudyModel(name, out / "models" / name, scanning, provider, TrainOptions.parse(training, source), teacher)
