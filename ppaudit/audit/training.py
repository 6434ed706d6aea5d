"""How the model was trained, as its manifest or the user says. References imitate that."""

from dataclasses import replace

from ppaudit.api.provider import Provider
from ppaudit.defenses import provider_named
from ppaudit.defenses.command import Command
from ppaudit.defenses.dp.declared import Declared
from ppaudit.formats.manifest import MANIFEST
from ppaudit.formats.options import ScanOptions
from ppaudit.records.reading import RecordFile
from ppaudit.records.source import unpacked_name
from ppaudit.runtime.errors import InputError
from ppaudit.targets.description import Description
from ppaudit.targets.model import Model


def provider_of(described: Description, options: ScanOptions, members: int) -> Provider | None:
    manifest = described.manifest
    declared = Declared.of(options, members)
    if manifest.provider and (declared or options.provider):
        raise InputError(f"{described.folder.name}: its manifest says how it was trained. Drop --provider and --dp-*.")
    if manifest.provider:
        return provider_named(manifest.provider).parse(manifest.settings, f"{described.folder.name}/{MANIFEST}")
    if options.provider and (declared or options.train_command):
        raise InputError("--provider: can't go with --train-command or --dp-noise, which say otherwise. Drop one.")
    if options.provider:
        return provider_named(options.provider).parse(options.provider_settings, "provider_settings")
    return declared


def command_of(options: ScanOptions, read: dict[str, RecordFile]) -> Command | None:
    if not options.train_command or not options.members or "members" not in read:
        return None
    if options.members.is_dir():
        return Command.of(options, replace(read["members"].table, encoding=None), ".jsonl")
    unpacked = unpacked_name(options.members)
    ending = unpacked.suffix if unpacked == options.members else f"{unpacked.suffix}.gz"
    return Command.of(options, read["members"].table, ending.lower())


def with_declared_guarantee(model: Model, provider: Provider | None) -> tuple[Model, Provider | None]:
    """A declared run of DP-SGD stands in for a manifest's guarantee. Its references freeze what the model's did."""
    if not isinstance(provider, Declared):
        return model, provider
    model = replace(model, manifest=model.manifest.replace(privacy=provider.guarantee()))
    return model, provider.replace(frozen=model.frozen_in_training)
