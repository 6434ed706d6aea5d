"""How long this machine takes for a record, measured on a few of the records at hand."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from ppaudit.models.batch import Example, Examples, all_windows
from ppaudit.models.devices import torch_threads
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.task import Task
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe

_SAMPLE_TOKENS = 4096
_SAMPLE_WORK = 1.5e11  # weights times tokens, so that a large model is timed in seconds too
_ENOUGH_SECONDS = 1.0
_ENOUGH_STEPS = 12


def _sample(examples: Examples, network: Any, device: str) -> list[Example]:
    weights = sum(weight.numel() for weight in network.parameters())
    tokens = min(_SAMPLE_TOKENS, _SAMPLE_WORK / weights) if device == "cpu" else _SAMPLE_TOKENS
    size = max(2, int(tokens / np.mean([len(example.ids) for example in examples[:: len(examples) // 500 + 1]])))
    return [examples[row] for row in np.random.default_rng(0).permutation(len(examples))[:size]]


def scoring_seconds(network: Any, task: Task, examples: Examples, device: str) -> float:
    sample = _sample(examples, network, device)
    read_outputs(network, task, sample[:2], device)
    started = time.monotonic()
    read_outputs(network, task, sample, device)
    return (time.monotonic() - started) / len(sample)


def training_seconds(factory: ModelFactory, examples: Examples, recipe: Recipe, device: str, threads: int) -> float:
    """For one record in one epoch."""
    network = factory.build(0)
    size = min(recipe.batch_size, len(_sample(examples, network, device)))
    windows = all_windows(examples)
    times = list[float]()

    def after_step(step: int, steps: int) -> None:
        times.append(time.monotonic())
        if step == _ENOUGH_STEPS or times[-1] - times[0] > _ENOUGH_SECONDS:
            raise TimeoutError

    brief = recipe.replace(batch_size=size, epochs=_ENOUGH_STEPS, stop_at=1.0, learning_rate=1e-6)
    with torch_threads(threads), suppress(TimeoutError):
        TrainingLoop(network, factory.task, windows, brief, 0, device).run(after_step)
    return float(np.median(np.diff(times))) / size * len(windows) / len(examples)
