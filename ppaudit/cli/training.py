"""`ppaudit train`: one command for each provider."""

from typing import Any

import typer

from ppaudit.api.provider import Provider
from ppaudit.cli.flags import Config, example, stated, with_flags
from ppaudit.cli.output import relative, say
from ppaudit.defenses import providers
from ppaudit.formats.options import ModelOptions, ScanOptions, TrainOptions

_NEEDS = {"teacher": "teacher_settings", "validation": "eval_every", "keep_rounds": "rounds", "site_column": "clients"}


def _add(app: typer.Typer, kind: type[Provider]) -> None:
    """A flag in `_NEEDS` is offered only where the provider has the setting that goes with it."""

    @with_flags(TrainOptions, kind, without=[flag for flag, field in _NEEDS.items() if field not in kind.model_fields])
    def command(config: Config = None, **given: Any) -> None:
        settings, stored = stated(given), ScanOptions.resolve(config, {})
        shared = {name: getattr(stored, name) for name in stored.model_fields_set if name in ModelOptions.model_fields}
        own = {name: settings.pop(name) for name in TrainOptions.model_fields if name in settings}
        options, provider = TrainOptions.parse(shared | own), kind.parse(settings)
        from ppaudit.commands.train import canary_file, train

        train(provider, options)
        assert options.out is not None
        say(f"Model: {relative(options.out)}")
        if options.canaries:
            say(f"Secret list of canaries, for `scan --canaries`: {relative(canary_file(options))}")

    usage = f"train {kind.name} --base google-bert/bert-base-cased --members train.csv {kind.example} --out {kind.name}"
    app.command(kind.name, help=kind.__doc__, epilog=example(usage))(command)


def add_providers(app: typer.Typer) -> None:
    for kind in providers().values():
        _add(app, kind)
