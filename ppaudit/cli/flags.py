"""Making flags from the fields of settings, so that each option is defined once."""

import inspect
import types
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
import typer.core
from pydantic.fields import FieldInfo

from ppaudit.formats.options import ModelOptions, Tag, tags_of
from ppaudit.formats.settings import Settings


def path_option(text: str) -> Any:
    return typer.Option(metavar="PATH", help=text)


Command = TypeVar("Command", bound=Callable[..., Any])
Config = Annotated[Path | None, path_option("Options file.  [default: ppaudit.toml]")]
_PLAIN = {bool: None, int: "N", float: "X", Path: "PATH"}


_USUAL = "Usual options"
_METHOD = "The method"
_GROUPS = {  # in the order of --help; an option goes under the first that it is tagged with
    Tag.USUAL: _USUAL,
    Tag.POLICY: _USUAL,
    Tag.RECORDS: "Reading the records",
    Tag.MODEL: "Reading the model",
    Tag.RECIPE: "How the model was trained",
    Tag.STRENGTH: "How much is tried",
    Tag.THIS_RUN: "This run",
    Tag.ONE_TRAINING: "Your own DP-SGD, canaries and federations",
}


class GroupedCommand(typer.core.TyperCommand):
    """Its help lists the options in groups. The command's own come first, with the usual ones."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = dict.fromkeys(["Arguments", _USUAL, _METHOD, *_GROUPS.values()])
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in titles}
        for parameter in self.get_params(ctx):
            row = parameter.get_help_record(ctx)
            if row and parameter.param_type_name == "argument":
                rows["Arguments"].append(row)
            elif row:
                rows[getattr(parameter, "rich_help_panel", None) or _USUAL].append(row)
        for title, listed in rows.items():
            if listed:
                with formatter.section(title):
                    formatter.write_dl(listed)


def _group_of(field: FieldInfo) -> str:
    return next(title for tag, title in _GROUPS.items() if tag & tags_of(field))


def _parameter(name: str, field: FieldInfo, default: str | None, group: str) -> inspect.Parameter:
    """Every flag defaults to None, so that a config file can tell what wasn't given."""
    union = typing.get_origin(field.annotation) in (typing.Union, types.UnionType)
    kinds = list(set(typing.get_args(field.annotation)) - {type(None)}) if union else [field.annotation]
    kind = kinds[0] if len(kinds) == 1 and kinds[0] in _PLAIN else str
    flag = f"--{name.replace('_', '-')}"
    text = str(field.description)
    metavar = _PLAIN.get(kind, "TEXT")
    if len(kinds) == 1 and typing.get_origin(kinds[0]) is typing.Literal:
        metavar = "|".join(typing.get_args(kinds[0]))
    if kind is bool:
        if field.default or name in ("dropout", "show_text"):
            flag += f"/--no-{flag[2:]}"
    elif field.is_required():
        text += "  [required]"
    elif (default or field.default not in (None, ())) and "[default" not in text:
        text += f"  [default: {default or field.default}]"
    option = typer.Option(None, flag, help=text, metavar=metavar, show_default=False, rich_help_panel=group)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)


def with_flags(
    *settings: type[Settings],
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    defaults: Mapping[str, str] | None = None,
) -> Callable[[Command], Command]:
    """Give a command, which takes them as `**given`, a flag for each described field. `defaults` are for --help."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        fields = {name: field for model in settings for name, field in model.model_fields.items() if field.description}
        taken = {*without, *(parameter.name for parameter in own)}
        wanted = [name for name in fields if name not in taken and (only is None or name in only)]
        of_method = {name for model in settings if not issubclass(model, ModelOptions) for name in model.model_fields}
        parameters = list(own)
        for name in wanted:
            group = _METHOD if name in of_method else _group_of(fields[name])
            parameters.append(_parameter(name, fields[name], (defaults or {}).get(name), group))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def stated(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value is not None}


def example(arguments: str) -> str:
    return f"\b\nExample:\n  ppaudit {arguments}"
