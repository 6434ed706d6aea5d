"""Telling the user what is going on, and how long it will take, through the `ppaudit` logger."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

log = logging.getLogger("ppaudit")
_BEAT_SECONDS = 20

Item = TypeVar("Item")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@dataclass
class Work:
    """One long piece of work, and how far it is."""

    title: str
    expected_seconds: float | None = None  # in all; it serves until a part is done
    share_done: float = 0.0
    span: tuple[float, float] = (0.0, 1.0)  # the start and the size of the share that the running code stands for
    started: float = field(default_factory=time.monotonic)
    seconds_at_share: float = 0.0  # that `share_done` took
    redraw: Callable[[], None] = lambda: None

    def advance(self, done: float, total: float = 1) -> None:
        """So much of the running span is done."""
        start, size = self.span
        share = start + size * done / total
        if share > self.share_done:
            self.share_done = share
            self.seconds_at_share = time.monotonic() - self.started
            self.redraw()

    def timing(self) -> str:
        spent = time.monotonic() - self.started
        expected = self.seconds_at_share / self.share_done if self.share_done else self.expected_seconds
        if expected is None or expected < spent:
            return f"{duration(spent)} so far"
        return f"about {duration(expected - spent)} left"


_running: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def working_on(title: str, expected_seconds: float | None = None) -> Iterator[Work]:
    """A terminal gets a bar, and a log a line now and then. Within other work, only that is shown."""
    work = Work(title, expected_seconds)
    if _running.get():
        yield work
        return
    shown = _as_bar if sys.stderr.isatty() and log.isEnabledFor(logging.INFO) else _as_lines
    token = _running.set(work)
    try:
        with shown(work):
            yield work
    finally:
        _running.reset(token)


@contextmanager
def portion(start: float, end: float) -> Iterator[None]:
    """The code within stands for this part of the running work."""
    work = _running.get()
    if work is None:
        yield
        return
    outer = work.span
    work.span = (outer[0] + outer[1] * start, outer[1] * (end - start))
    try:
        yield
        work.advance(1)
    finally:
        work.span = outer


@contextmanager
def reported_to(progress: Callable[[int, int], None] | None) -> Iterator[None]:
    """The code within tells `progress` how far it is, if anyone, and doesn't advance the running work."""
    work = Work("")
    if progress:
        work.redraw = lambda: progress(round(1000 * work.share_done), 1000)
    token = _running.set(work)
    try:
        yield
    finally:
        _running.reset(token)


def advance(done: float, total: float) -> None:
    work = _running.get()
    if work:
        work.advance(done, total)


def tracked(items: Sequence[Item]) -> Iterator[Item]:
    """Each item stands for an equal part of the running work."""
    for number, item in enumerate(items):
        with portion(number / len(items), (number + 1) / len(items)):
            yield item


@contextmanager
def _as_lines(work: Work) -> Iterator[None]:
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(_BEAT_SECONDS):
            log.info("  %s: %.0f%%, %s", work.title, 100 * work.share_done, work.timing())

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@contextmanager
def _as_bar(work: Work) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn, TaskProgressColumn, TextColumn
    from rich.text import Text

    class Timing(ProgressColumn):
        def render(self, task: object) -> Text:
            return Text(work.timing())

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), Timing())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(work.title, total=1)
        work.redraw = lambda: bar.update(task, completed=work.share_done)
        yield
