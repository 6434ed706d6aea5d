"""Canaries: random records, each planted by a coin flip, whose list stays secret (Steinke et al. 2023)."""

import secrets
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from ppaudit.formats.settings import Settings
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path
from ppaudit.runtime.text import read_json
from ppaudit.tasks.task import Task

_WORDS = 8


class Canary(Settings):
    text: str = Field(min_length=1)
    pair: str | None = None
    label: int | list[int] | list[float] | None = None
    planted: bool

    def record(self, site: str | None = None) -> Record:
        fractions = isinstance(self.label, list) and any(isinstance(item, float) for item in self.label)
        return Record(self.text, self.pair, np.array(self.label, np.float32) if fractions else self.label, site=site)


class CanaryList(Settings):
    format_version: Literal[1] = 1
    weights_digest: str = ""  # of the model that they went into
    canaries: list[Canary] = Field(min_length=1)


def invent_canaries(count: int, task: Task, tokenizer: Any) -> list[Canary]:
    """They come from the system's randomness, since anyone may know the training seed."""
    generator = np.random.default_rng(secrets.randbits(128))
    pieces = (tokenizer.convert_tokens_to_string([token]).strip() for token in tokenizer.get_vocab())
    words = sorted({piece for piece in pieces if piece.isalpha()})
    if len(words) < _WORDS:
        raise InputError("--canaries: the tokenizer has too few whole words to make them from.")
    canaries = []
    for _ in range(count):
        record = task.canary([words[at] for at in generator.integers(len(words), size=_WORDS)], generator)
        label = np.asarray(record.label).tolist()
        planted = generator.random() < 0.5
        canaries.append(Canary(text=record.text, pair=record.pair, label=label, planted=planted))
    return canaries


def read_canaries(path: Path) -> CanaryList:
    if not path.is_file():
        raise InputError(f"--canaries {display_path(path)}: no such file. Name the list that `train --canaries` wrote.")
    return CanaryList.parse(read_json(path, display_path(path)), display_path(path))
