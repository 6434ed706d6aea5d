"""One pass of a model over records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from ppaudit.models.batch import Batch, Example, all_windows, at_rows
from ppaudit.models.devices import in_batches
from ppaudit.models.head import head_forward, head_input
from ppaudit.runtime.arrays import IGNORED, Floats, Ints
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.multi_label import MultiLabel
from ppaudit.tasks.outputs import Outputs, ragged
from ppaudit.tasks.task import Task, as_vectors

Result = TypeVar("Result")


def read_outputs(
    network: Any, task: Task, examples: Sequence[Example], device: str = "cpu", *, embedding: bool = False
) -> Outputs:
    def read(network: Any, batch: Batch) -> Outputs:
        outputs = task.read(network, batch)
        return outputs if embedding else replace(outputs, embedding=None)

    windows = all_windows(examples)
    parts, restore = _in_batches(read, network, task, windows, device)
    outputs = task.among_all(Outputs.joined(parts).take(restore))
    if len(windows) == len(examples):
        return outputs
    # A record's signal is the mean over its windows, weighted by their lengths.
    starts = np.cumsum([0, *(len(example.windows) for example in examples[:-1])])
    sizes = np.array([len(window.ids) for window in windows], dtype=float)
    totals = np.add.reduceat(sizes, starts)
    plain = replace(outputs, by_token=None).arrays()
    means = {name: (np.add.reduceat(rows.T * sizes, starts, -1) / totals).T for name, rows in plain.items()}
    if outputs.by_token is not None:
        means["by_token"] = ragged([np.concatenate(list(part)) for part in np.split(outputs.by_token, starts[1:])])
    return Outputs(**means | {"utility_stats": task.stats_of_windows(outputs.utility_stats, starts)})


def read_logits(network: Any, task: Task, examples: Sequence[Example], device: str = "cpu") -> Floats:
    assert isinstance(task, Classification | MultiLabel)
    parts, restore = _in_batches(task.logits, network, task, examples, device)
    return np.concatenate(parts)[restore]


def read_vectors(network: Any, task: Task, examples: Sequence[Example], device: str) -> Floats:
    """What the head reads. The examples need no targets."""

    def read(network: Any, batch: Batch) -> Floats:
        return as_vectors(head_forward(network, batch)[1])

    parts, restore = _in_batches(read, network, task, examples, device)
    return np.concatenate(parts)[restore]


def read_word_vectors(network: Any, task: Task, examples: Sequence[Example], device: str) -> Floats:
    """What a tagger's head reads: a row for each word of each example in turn, in half precision to save room."""

    def read(network: Any, batch: Batch) -> list[Floats]:
        states = network.base_model(**batch.inputs()).last_hidden_state.half().cpu().numpy()
        are_first = (batch.token_targets() != IGNORED).cpu().numpy()
        return [tokens[is_first] for tokens, is_first in zip(states, are_first, strict=True)]

    parts, restore = _in_batches(read, network, task, examples, device)
    by_example = [words for part in parts for words in part]
    return np.concatenate([by_example[at] for at in restore])


def head_inputs(network: Any, task: Task, examples: Sequence[Example], device: str) -> torch.Tensor:
    parts, restore = _in_batches(head_input, network, task, examples, device)
    return torch.cat(parts)[restore]


def _in_batches(
    run: Callable[[Any, Batch], Result], network: Any, task: Task, examples: Sequence[Example], device: str
) -> tuple[list[Result], Ints]:
    """Each batch's result, and the indices that put their rows back in the order of the examples."""
    network.to(device).eval()

    def of_batch(rows: list[int]) -> tuple[Result, list[int]]:
        return run(network, task.batch(at_rows(examples, rows), device)), rows

    with torch.no_grad():
        batches = list(in_batches(of_batch, examples, task.batch_tokens))
    return [result for result, _ in batches], np.argsort([row for _, rows in batches for row in rows])
