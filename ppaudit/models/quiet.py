"""Keeping transformers from logging."""

from collections.abc import Iterator
from contextlib import contextmanager

import transformers


@contextmanager
def quietly() -> Iterator[None]:
    """transformers' own log lines hold absolute paths, and what they warn of is checked here."""
    logging = transformers.utils.logging
    level = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
