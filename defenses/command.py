"""References from the user's own script, which imitates their training exactly. No manifest can name this provider."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from pydantic import Field

from ppaudit.api.provider import Provider, Release, Training
from ppaudit.formats.options import ScanOptions
from ppaudit.records.table import Table, column_key
from ppaudit.records.writing import encoded
from ppaudit.runtime.cache import COMMAND_LOG, content_key, default_folder
from ppaudit.runtime.errors import InputError, errors_of, explained
from ppaudit.runtime.files import file_digest, write_file
from ppaudit.targets.folder import trained_network

_FLAG = "--train-command"


class Command(Provider):
    name = "command"

    digest: str  # of its words and the files that they name. The rest may hold paths, and stays out of reports.
    words: tuple[str, ...] = Field(exclude=True)
    folder: Path = Field(exclude=True)
    header: Any = Field(exclude=True)  # the members' table, without rows
    ending: str = Field(exclude=True)
    minutes: float = Field(exclude=True)
    log: Path = Field(exclude=True)

    @staticmethod
    def of(options: ScanOptions, members: Table, ending: str) -> "Command":
        with explained(f"{_FLAG}: has a quote that isn't closed.", ValueError):
            words = shlex.split(options.train_command or "")
        lacking = [field for field in ("{records}", "{out}") if not any(field in word for word in words)]
        if lacking:
            raise InputError(
                f'{_FLAG}: lacks {lacking[0]}. Write it as "python train.py {{records}} {{out}} {{seed}}".'
            )
        if not shutil.which(words[0]):
            raise InputError(f"{_FLAG}: {Path(words[0]).name} is no program here. No shell reads the command.")
        named = (word.rpartition("=")[2] for word in words[1:])
        files = [file_digest(Path(name)) for name in named if os.path.isfile(name)]  # noqa: PTH113 (words can be long)
        return Command(
            digest=content_key(words, files),
            words=tuple(words),
            folder=Path.cwd(),
            header=replace(members, rows=[], class_names={}),
            ending=ending,
            minutes=options.train_timeout,
            log=(options.cache or default_folder()).absolute() / COMMAND_LOG,
        )

    def train(self, training: Training) -> Release:
        keys = list(map(column_key, self.header.columns))
        order = np.random.default_rng(training.seed)
        shuffled = (training.records[at].cells or {} for at in order.permutation(len(training.records)))
        content = encoded(self.header, [[cells.get(key) for key in keys] for cells in shuffled], self.ending)
        with tempfile.TemporaryDirectory() as scratch, errors_of(_FLAG):
            records = Path(scratch, f"records{self.ending}")
            out = Path(scratch, "out")
            records.write_bytes(content)
            self._run({"{records}": records, "{out}": out, "{seed}": training.seed}, Path(scratch, "log"))
            if not out.exists():
                raise InputError("wrote nothing to {out}. Save the model there.")
            network = trained_network(out, training.factory)
        theirs = list(network.config.id2label.values())
        ours = list(training.factory.config["id2label"].values())
        if (
            training.task.problem_type != "regression"
            and "Classification" in training.task.auto_class
            and theirs != ours
        ):
            raise InputError(f"{_FLAG}: its model has other classes, or another order. Fix their list in the script.")
        return Release(network)

    def _run(self, values: dict[str, object], output: Path) -> None:
        words = list(self.words)
        for field, value in values.items():
            words = [word.replace(field, str(value)) for word in words]
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        with output.open("wb") as stream, explained("can't be started here, or on a worker.", OSError):
            pipes = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
            process = psutil.Popen(words, cwd=self.folder, env=os.environ | threads, **pipes)
        try:
            status = process.wait(60 * self.minutes)
            problem = f"ended with status {int(status)}" if status else None
        except psutil.TimeoutExpired:
            problem = f"was stopped after {self.minutes:g} minutes; --train-timeout allows more"
        finally:
            with suppress(psutil.Error):
                for each in (*process.children(recursive=True), process):
                    each.kill()
        if problem:
            write_file(self.log, output.read_bytes(), private=True)
            raise InputError(f"{problem}. Its output, which may quote records, is {COMMAND_LOG} in the cache's folder.")
