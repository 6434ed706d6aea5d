"""What a folder records of where it came from: its manifest and its base."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from ppaudit.formats.manifest import MANIFEST, Manifest
from ppaudit.models.folder import ModelFolder, locate, looks_like_hub_name
from ppaudit.runtime.errors import InputError

_QUANTIZED_ENDING = re.compile(r"(-unsloth)?(-bnb)?-[48]bit$")


def read_manifest(folder: ModelFolder) -> Manifest:
    stored = folder.json(MANIFEST)
    if stored.get("format_version", 1) != 1:
        raise InputError(f"{folder.name}/{MANIFEST}: a newer ppaudit wrote it. Upgrade ppaudit.")
    manifest = Manifest.parse(stored, f"{folder.name}/{MANIFEST}")
    if manifest.weights_digest == folder.weights_digest() or not stored:
        return manifest
    # The model was trained further or converted, or the manifest names no weights. Only where it came from holds.
    return Manifest(base=manifest.base, base_digest=manifest.base_digest, ensemble=manifest.ensemble, stale=True)


def recorded_revision(folder: ModelFolder) -> str | None:
    """Of an adapter's base. Unsloth writes its own name there."""
    revision = folder.json("adapter_config.json").get("revision")
    return revision if isinstance(revision, str) and revision != "unsloth" else None


def unquantized_name(name: str) -> str:
    """What the names of a model and of its 4-bit copies, by any publisher, have in common."""
    return _QUANTIZED_ENDING.sub("", Path(name).name.casefold()).removeprefix("meta-")


def find_base(folder: ModelFolder, manifest: Manifest, named: str | None) -> ModelFolder | str:
    """The base model, or the reason that there is none. Only a base that the user named is downloaded."""
    revision = recorded_revision(folder)
    if named and manifest.provider == "private-head":  # a config's base is seldom its encoder
        recorded = find_base(folder, manifest, None)
        return locate(named, role="base") if isinstance(recorded, str) else recorded
    if named:
        return locate(named, role="base", revision=revision)
    reason = "The folder doesn't record its base model. Pass --base."
    for name in _recorded_bases(folder, manifest):
        for base in at_hand(name, folder):
            if manifest.base_digest in (None, base.weights_digest()):
                return base
        remedy = f"--base {name}" if looks_like_hub_name(name) and "/" in name else "--base"
        reason = f"The base that the folder records ({Path(name).name}) isn't at hand. Pass {remedy}."
    return reason


def at_hand(name: str, folder: ModelFolder) -> Iterator[ModelFolder]:
    """The models on this machine that a folder may mean by this name."""
    revision = recorded_revision(folder)
    for candidate in (name, folder.root.absolute().parent / name):
        with suppress(InputError):
            base = locate(candidate, role="base", download=False, revision=revision)
            if base.root.resolve() not in (folder.root.resolve(), folder.loaded.resolve()):
                yield base


def _recorded_bases(folder: ModelFolder, manifest: Manifest) -> list[str]:
    names = (
        manifest.base,
        folder.json("adapter_config.json").get("base_model_name_or_path"),
        _base_in_card(folder.root / "README.md"),
        folder.json("config.json").get("_name_or_path"),
        folder.json("tokenizer_config.json").get("name_or_path"),
    )
    return [name for name in names if isinstance(name, str) and name]


def _base_in_card(card: Path) -> object:
    """The first, of a merge. A card that doesn't parse names none."""
    if not card.is_file():
        return None
    from huggingface_hub import ModelCard

    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError, yaml.YAMLError):
        content = card.read_text(errors="replace")
        if content.lstrip().startswith("---"):  # without metadata the library warns
            named = ModelCard(content, ignore_metadata_errors=True).data.get("base_model")
            return named[0] if isinstance(named, list) and named else named
    return None
