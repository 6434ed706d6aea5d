"""What the benchmarks share."""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil


def arguments(description: str, parts: dict[str, Callable[[Any], None]] | None = None, **extra: Any) -> Any:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for models and reports")
    if parts:
        parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name, default in extra.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    given.data, given.work = given.data.resolve(), given.work.resolve()
    given.work.mkdir(parents=True, exist_ok=True)
    return given


def run_parts(description: str, *parts: Callable[[Any], None], **extra: Any) -> None:
    named = {part.__name__: part for part in parts}
    given = arguments(description, named, **extra)
    for name in given.parts:
        print(f"\n## {name}", flush=True)
        named[name](given)


def files_of(data: Path, name: str) -> dict[str, Path]:
    return {"members": data / name / "train.csv", "non_members": data / name / "holdout.csv"}


def flags(**options: Any) -> list[str]:
    return [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", str(value))]


def command(*words: Any, **options: Any) -> tuple[int, float, float]:
    """Run ppaudit as a user would. Returns its exit status, seconds, and peak memory in GB with its workers."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "ppaudit", *map(str, words), *flags(**options)], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        except psutil.Error:
            continue
        time.sleep(0.1)
    if process.returncode == 2:
        raise SystemExit(f"ppaudit {words[0]} failed")
    return process.returncode, time.perf_counter() - started, peak / 1e9


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def stopwatch(times: dict[str, float], name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    times[name] = time.perf_counter() - started


def row(*cells: Any) -> None:
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
