"""A chat template is a program. Its sandbox keeps it from files, but not from running forever."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from types import FrameType
from typing import Any

import jinja2

from ppaudit.runtime.errors import InputError

_SECONDS = 2.0  # of the processor; real templates take a thousandth of that
_SECONDS_A_MESSAGE = 0.01
_LARGEST_FACTOR = 10_000
_RUNS_ON = "The model's chat template doesn't come to an end. Save the template of training with the tokenizer."


@lru_cache(maxsize=8)
def _has_huge_arithmetic(template: str) -> bool:
    """One power or product can take hours, within a single step that no timer interrupts."""
    tokens = [text for _, kind, text in jinja2.Environment().lex(template) if kind in ("operator", "integer", "name")]
    is_large = any(text.isdecimal() and int(text[:9]) > _LARGEST_FACTOR for text in tokens)
    has_power = any(text == "**" and before not in ("(", ",") for before, text in pairwise(tokens))
    return has_power or ("*" in tokens and is_large)


@contextmanager
def bounded(template: str, messages: int) -> Iterator[None]:
    """Stop a rendering that takes too long. Tracing works in any thread and on any system, as a signal doesn't."""
    if _has_huge_arithmetic(template):
        raise InputError(_RUNS_ON)
    deadline = time.thread_time() + _SECONDS + _SECONDS_A_MESSAGE * messages

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if time.thread_time() > deadline:
            raise InputError(_RUNS_ON)
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        return on_line(frame, event, argument) if frame.f_code.co_filename == "<template>" else None

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)
