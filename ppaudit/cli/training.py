"""`ppaudit train`: one command for each provider."""

from typing import Annotated, Any

import typer

from ppaudit.api.provider import Provider
from ppaudit.cli.flags import Config, GroupedCommand, example, stated, with_flags
from ppaudit.cli.output import relative, say
from ppaudit.defenses import providers
from ppaudit.formats.options import ModelOptions, ScanOptions, TrainOptions

Encoder = Annotated[
    str | None, typer.Option(metavar="MODEL", help="The frozen sentence encoder; another name for --base.")
]


def add_providers(app: typer.Typer) -> None:
    for kind in providers().values():
        _add(app, kind)


def _add(app: typer.Typer, kind: type[Provider]) -> None:
    def command(config: Config = None, **given: Any) -> None:
        _train(kind, stated(given), ScanOptions.resolve(config, {}))

    def with_encoder(encoder: Encoder = None, config: Config = None, **given: Any) -> None:
        given["base"] = encoder or given["base"]
        command(config, **given)

    flags = with_flags(TrainOptions, kind, without=kind.unused_options(), defaults=_shown_defaults(kind))
    base = "" if kind.default_base else " --base google-bert/bert-base-cased"
    usage = f"train {kind.name}{base} --members train.csv {kind.example} --out {kind.name}"
    register = app.command(kind.name, cls=GroupedCommand, help=kind.__doc__, epilog=example(usage))
    register(flags(with_encoder if kind.default_base else command))


def _shown_defaults(kind: type[Provider]) -> dict[str, str]:
    defaults = {"base": kind.default_base} if kind.default_base else {}
    if kind.needs_teacher:
        defaults["learning_rate"] = "the teacher's"
    elif kind.rate_at_width_128:
        defaults["learning_rate"] = f"{kind.rate_at_width_128:g} x 128 / the model's width"
    return defaults


def _train(kind: type[Provider], settings: dict[str, Any], config: ScanOptions) -> None:
    from_config = {name: getattr(config, name) for name in ModelOptions.model_fields.keys() & config.model_fields_set}
    from_flags = {name: settings.pop(name) for name in TrainOptions.model_fields if name in settings}
    options = TrainOptions.parse(from_config | from_flags)
    provider = kind.parse(kind.defaults_for(config.limits, settings) | settings)
    if kind.default_base and options.members and "base" not in from_flags:
        # A config's base is what the team fine-tunes, which needn't be a sentence encoder.
        options = options.replace(base=provider.base_for(options))

    from ppaudit.commands.train import train
    from ppaudit.defenses.preparation import canary_file

    train(provider, options)
    assert options.out is not None
    say(f"Model: {relative(options.out)}")
    if options.canaries:
        say(f"Secret list of canaries, for `scan --canaries`: {relative(canary_file(options))}")
