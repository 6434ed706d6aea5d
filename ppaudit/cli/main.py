"""Running a command so that only a verdict can end in exit status 0, 1 or 3."""

import io
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import typer

from ppaudit.cli.commands import DEFAULT_OUT, app, train_app
from ppaudit.formats.options import CONFIG, read_config
from ppaudit.formats.report import COULD_NOT_AUDIT
from ppaudit.release.stale_reports import set_aside
from ppaudit.reports.page import printable
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.heap import keep_freed_memory
from ppaudit.runtime.progress import log


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM. Typer would turn a KeyboardInterrupt into an exit status of its own."""


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


def _stop(number: int, frame: object) -> None:
    raise _Stopped


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character mustn't cost the verdict
        sys.stdout.reconfigure(errors="replace")
    keep_freed_memory()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    earlier = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    status = COULD_NOT_AUDIT
    try:
        with warnings.catch_warnings(action="ignore"):  # libraries' warnings quote paths, and at times text
            status = _run(arguments)
    except BaseException as error:
        if os.environ.get("PPAUDIT_DEBUG"):
            traceback.print_exc()
        for problem in _explained(error):
            print(f"error: {printable(problem)}", file=sys.stderr)
    finally:
        for number, before in earlier.items():
            signal.signal(number, before)
    if status == COULD_NOT_AUDIT and arguments[:1] in (["scan"], ["compare"]) and "--dry-run" not in arguments:
        with suppress(OSError, InputError):
            set_aside(_intended_out(arguments))
    return status


def _intended_out(arguments: list[str]) -> Path:
    """Even of a command line or config that doesn't parse as a whole."""
    pairs = [word for argument in arguments for word in argument.split("=", 1)]
    given = dict(pairwise(pairs))
    with suppress(InputError):
        given.setdefault("--out", read_config(Path(given.get("--config", CONFIG))).get("out", DEFAULT_OUT))
    return Path(str(given.get("--out", DEFAULT_OUT)))


def _run(arguments: list[str]) -> int:
    if arguments[:1] == ["train"] and not train_app.registered_commands:  # finding providers takes a moment
        from ppaudit.cli.training import add_providers

        add_providers(train_app)
    command = typer.main.get_command(app)
    try:
        with command.make_context("ppaudit", arguments) as context:
            return int(command.invoke(context) or 0)
    except typer.Exit as done:
        return done.exit_code
    except Exception as error:
        if not hasattr(error, "show"):  # Click's usage errors, which Typer doesn't export
            raise
        error.show()
        return COULD_NOT_AUDIT


def _explained(error: BaseException) -> Sequence[str]:
    if isinstance(error, InputError):
        return error.problems
    if isinstance(error, _Stopped | KeyboardInterrupt):
        return ["Stopped. Finished work is cached, so the same command goes on from there."]
    if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate" in str(error):
        return ["Out of memory. Lower --workers or --max-records."]
    if isinstance(error, OSError) and error.strerror:
        named = isinstance(error.filename, str | Path)
        return [f"{Path(error.filename).name}: {error.strerror}." if named else f"{error.strerror}."]
    # The message of an unforeseen error may quote a record, so only its type and place are shown.
    place = traceback.extract_tb(error.__traceback__)[-1]
    return [
        f"An internal {type(error).__name__} at {Path(place.filename).name}:{place.lineno}; there is no verdict. "
        "Please report it. PPAUDIT_DEBUG=1 shows the details, which may quote records."
    ]
