"""When glibc hands freed memory back to the system."""

import ctypes
import gc
import platform
import time
from functools import cache

_SECONDS_BETWEEN_TRIMS = 2.0
_last_trim = 0.0


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system and faults it in again, which costs a fifth of training."""
    gc.set_threshold(100_000)  # at the default, collecting is a fifth of the time that imports take
    library = _glibc()
    if library:
        trim_threshold = -1
        mmap_threshold = -3
        library.mallopt(mmap_threshold, 32 * 1024**2)
        library.mallopt(trim_threshold, 256 * 1024**2)


def trim_now_and_then() -> None:
    """Small results that are kept from each batch split the freed blocks, so the heap would grow with every batch."""
    global _last_trim
    library = _glibc()
    if library and time.monotonic() > _last_trim + _SECONDS_BETWEEN_TRIMS:
        library.malloc_trim(0)
        _last_trim = time.monotonic()
