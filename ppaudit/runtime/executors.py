"""Where heavy jobs run: this process, local processes or a Dask cluster, behind `concurrent.futures`."""

import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from ppaudit.runtime.errors import InputError, explained
from ppaudit.runtime.heap import keep_freed_memory

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 15
_IDLE_SECONDS = 300


def cores() -> int:
    import loky

    return int(loky.cpu_count())  # respects affinity and a container's quota


def run_all(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    workers: int,
    scheduler: str | None = None,
    deadline: float | None = None,
) -> Iterator[tuple[int, Result]]:
    """Each item's position and result as it finishes, until the deadline. No workers means this process."""
    if not workers and not scheduler:
        yield from ((position, work(item)) for position, item in enumerate(items))
        return
    from cloudpickle import dumps  # a signal may be a lambda

    waiting = dict(enumerate(items))
    for processes in (workers, 1):  # a worker most often dies for lack of memory, so try again with one
        try:
            with _dask(scheduler) if scheduler else _local(processes) as executor:
                # As bytes, so that Dask doesn't search every record for tasks.
                running = {executor.submit(_unpacked, dumps((work, item))): at for at, item in waiting.items()}
                while running:
                    left = None if deadline is None else max(deadline - time.monotonic(), 0)
                    done, _ = wait(running, left, FIRST_COMPLETED)
                    if not done:
                        raise TimeoutError
                    for future in sorted(done, key=lambda future: future.exception() is not None):
                        result = future.result()
                        position = running.pop(future)
                        del waiting[position]
                        yield position, result
            return
        except TimeoutError:
            return
        except BrokenExecutor:
            continue
    raise InputError("A worker died twice, most likely for lack of memory. Free some; what finished is cached.")


def _unpacked(packed: bytes) -> Any:
    work, item = pickle.loads(packed)
    return work(item)


def warm_up(workers: int, module: str) -> None:
    """Let local workers import torch while this process does."""
    for _ in range(workers):
        _pool(workers).submit(_import, module)


def stop_workers(workers: int) -> None:
    """An idle one keeps the memory of its largest job."""
    _pool(workers).shutdown()


def _import(module: str) -> None:
    __import__(module)


def _pool(workers: int) -> Any:
    import loky

    growth = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}  # loky would take the memory that a worker keeps for a leak
    return loky.get_reusable_executor(
        workers, None, _IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),), env=growth
    )


@contextmanager
def _local(workers: int) -> Iterator[Executor]:
    executor = _pool(workers)
    try:
        yield executor
    except BaseException:
        executor.shutdown(kill_workers=True)
        raise


def _serve(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and never outlives it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    keep_freed_memory()
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    with explained("--scheduler needs Dask. Install the extra: pip install 'ppaudit[cluster]'.", ImportError):
        import distributed
    unanswered = "--scheduler: no Dask scheduler answers at this address. Check it, and the TLS set-up."
    with explained(unanswered, OSError, ValueError, TypeError):
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    lost = (distributed.KilledWorker, distributed.client.FutureCancelledError, ModuleNotFoundError)
    problem = "The Dask cluster lost a job, or its workers lack ppaudit. What finished is cached."
    with explained(problem, *lost), client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield client.get_executor(pure=False)
