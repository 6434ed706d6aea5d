"""`ppaudit train`: one command for each provider."""

from typing import Annotated, Any

import typer

from ppaudit.api.provider import Provider
from ppaudit.cli.flags import Config, example, stated, with_flags
from ppaudit.cli.output import relative, say
from ppaudit.defenses import providers
from ppaudit.defenses.dp.head import ENCODER, PrivateHead
from ppaudit.formats.options import ModelOptions, ScanOptions, TrainOptions
from ppaudit.training.recipe import Recipe

_NEEDS = {"validation": "eval_every", "keep_rounds": "rounds", "site_column": "clients"}
_ENCODER = typer.Option(metavar="MODEL", help=f"The frozen sentence encoder.  [default: {ENCODER}]")


def _unoffered(kind: type[Provider]) -> list[str]:
    """A flag in `_NEEDS` is offered only where the provider has the setting that goes with it."""
    flags = [flag for flag, field in _NEEDS.items() if field not in kind.model_fields]
    flags += [] if "teacher_settings" in kind.model_fields or kind.needs_private_teacher else ["teacher"]
    return flags + (list(Recipe.model_fields) if kind is PrivateHead else [])


def _default_rate(kind: type[Provider]) -> dict[str, str]:
    if kind.needs_teacher:
        return {"learning_rate": "the teacher's"}
    rate = kind.rate_at_width_128
    return {"learning_rate": f"{rate:g} x 128 / the model's width"} if rate else {}


def _train(kind: type[Provider], settings: dict[str, Any], stored: ScanOptions) -> None:
    of_config = ModelOptions.model_fields.keys() & stored.model_fields_set
    own = {name: settings.pop(name) for name in TrainOptions.model_fields if name in settings}
    options = TrainOptions.parse({name: getattr(stored, name) for name in of_config} | own)
    provider = kind.parse(settings)
    from ppaudit.commands.train import canary_file, train

    train(provider, options)
    assert options.out is not None
    say(f"Model: {relative(options.out)}")
    if options.canaries:
        say(f"Secret list of canaries, for `scan --canaries`: {relative(canary_file(options))}")


def _add(app: typer.Typer, kind: type[Provider]) -> None:
    def command(config: Config = None, **given: Any) -> None:
        _train(kind, stated(given), ScanOptions.resolve(config, {}))

    def head_command(encoder: Annotated[str | None, _ENCODER] = None, config: Config = None, **given: Any) -> None:
        from ppaudit.stats.tradeoff import proving_mu

        settings, stored = stated(given), ScanOptions.resolve(config, {})
        budget = {} if "epsilon" in settings else {"mu": proving_mu(stored.limits)}
        # A config's base is what the team fine-tunes, which needn't be a sentence encoder.
        _train(kind, budget | settings | {"base": encoder or given["base"] or ENCODER}, stored)

    flags = with_flags(TrainOptions, kind, without=_unoffered(kind), defaults=_default_rate(kind))
    base = "" if kind is PrivateHead else " --base google-bert/bert-base-cased"
    usage = f"train {kind.name}{base} --members train.csv {kind.example} --out {kind.name}"
    app.command(kind.name, help=kind.__doc__, epilog=example(usage))(
        flags(head_command if kind is PrivateHead else command)
    )


def add_providers(app: typer.Typer) -> None:
    for kind in providers().values():
        _add(app, kind)
