"""Telling the user what is going on, through the `ppaudit` logger."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("ppaudit")
_BEAT_SECONDS = 20


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def heartbeat(status: Callable[[], str]) -> Iterator[None]:
    """Log the status now and then. Plain lines, unlike a bar, read as well in a CI log as in a terminal."""
    finished, started = threading.Event(), time.monotonic()

    def beat() -> None:
        while not finished.wait(_BEAT_SECONDS):
            log.info("  %s (%s so far)", status(), duration(time.monotonic() - started))

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
