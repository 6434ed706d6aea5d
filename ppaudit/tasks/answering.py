"""Extractive question answering: the answer is a span of the context."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special

from ppaudit.models.batch import Batch, Example
from ppaudit.records.reading import Layout, rows_named
from ppaudit.records.record import Record, Tokens
from ppaudit.records.table import as_text
from ppaudit.runtime.arrays import Array, Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.classification import margins
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Task, as_floats, margin_of_loss, mean_vector
from ppaudit.tasks.tokenizing import Window

_ANSWER_COLUMNS = ("answers", "answer")
_LONGEST_ANSWER = 30  # tokens


def _answer_span(cell: Any, context: str) -> tuple[int, int] | None:
    """The first answer's characters: (0, 0) where there is no answer, and None where the context lacks it."""
    try:
        cell = json.loads(cell) if isinstance(cell, str) and cell.startswith(("{", "[")) else cell
    except (ValueError, RecursionError):
        return None
    answer = _first(cell) if isinstance(_first(cell), dict) else {"text": [_first(cell)]}
    text = as_text(_first(answer.get("text")))
    start = _first(answer.get("answer_start"))
    if not isinstance(start, int) or start < 0 or not context.startswith(text, start):
        start = context.find(text)
    if start < 0:
        return None
    return (start, start + len(text)) if text else (0, 0)


def _first(cell: Any) -> Any:
    return next(iter(cell), None) if isinstance(cell, list) else cell


class Answering(Task):
    name = "question-answering"
    auto_class = "AutoModelForQuestionAnswering"
    layout = Layout(("question",), (("question", "context"),), _ANSWER_COLUMNS, blank_labels=True, needs_pair=True)
    headline_metric = "f1"

    def with_targets(self, records: Sequence[Record]) -> list[Record]:
        converted = [replace(record, label=_answer_span(record.label, record.pair or "")) for record in records]
        lost = [record.row for record in converted if record.label is None]
        if lost:
            raise InputError(f"{rows_named(lost)}: the answer isn't in the context. Correct it or remove the row.")
        return converted

    def label_of_tokens(self, record: Record) -> Any:
        """The answer's first and last token. One that was cut off points at token 0."""
        if not (isinstance(record.label, tuple) and all(as_text(end).isdecimal() for end in record.label)):
            raise InputError("needs 'start_positions' and 'end_positions'.")
        ends = tuple(int(as_text(end)) for end in record.label)
        return ends if max(ends) < len(record.tokens[0].ids) else (0, 0)

    def target_of_tokens(self, record: Record, tokens: Tokens, tokenizer: Any) -> Array:
        is_word = ~np.isin(tokens.ids, tokenizer.all_special_ids)
        second = np.flatnonzero(is_word & (np.cumsum(tokens.ids == tokenizer.sep_token_id) > 0))
        context = second if len(second) else np.arange(len(tokens.ids))
        return np.array([*record.label, context[0], context[-1]])

    def of_tokens(self, record: Record, tokenizer: Any, max_length: int) -> Example:
        example = super().of_tokens(record, tokenizer, max_length)
        answer = example.target[:2] if example.target[:2].max() < max_length else (0, 0)
        return replace(example, target=np.array([*answer, *example.target[2:].clip(max=max_length - 1)]))

    def target(self, record: Record, window: Window) -> Array:
        """The answer's first and last token, then the context's. A window without the answer points at token 0."""
        context = np.flatnonzero(window.parts == 1)
        offsets = window.offsets
        if not len(context):
            return np.zeros(4, dtype=np.int64)
        start, end = record.label or (0, 0)
        inside = [place for place in context if offsets[place][0] < end and offsets[place][1] > start]
        whole = inside and offsets[context[0]][0] <= start and end <= offsets[context[-1]][1]
        return np.array([*((inside[0], inside[-1]) if whole else (0, 0)), context[0], context[-1]])

    def scores_any_token(self, example: Example) -> bool:
        return any(window.target[-1] for window in example.windows)

    def losses(self, network: Any, batch: Batch) -> torch.Tensor:
        inputs = batch.inputs()
        targets = batch.targets()
        output = network(**inputs)
        ends = torch.stack([output.start_logits, output.end_logits], dim=2).float()
        ends = ends.masked_fill(inputs["attention_mask"][..., None] == 0, -torch.inf)
        return torch.nn.functional.cross_entropy(ends, targets[:, :2], reduction="none").mean(dim=1)

    def read(self, network: Any, batch: Batch) -> Outputs:
        inputs = batch.inputs()
        output = network(**inputs, output_hidden_states=True)
        ends = as_floats(torch.stack([output.start_logits, output.end_logits], dim=1))
        outputs = Outputs.joined([_of_record(*pair) for pair in zip(ends, batch.examples, strict=True)])
        return replace(outputs, embedding=mean_vector(output.hidden_states[-1], inputs["attention_mask"]))

    def stats_of_windows(self, utility_stats: Floats, starts: Ints) -> Floats:
        """The window that is surest of its span answers."""
        return np.stack([rows[rows[:, 2].argmax()] for rows in np.split(utility_stats, starts[1:])])

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        return {"f1": float(utility_stats[:, 1].mean()), "exact_match": float(utility_stats[:, 0].mean())}

    def rewritten(self, record: Record, part: int, start: int, end: int, new: str) -> Record | None:
        first, last = record.label
        if part and start < last and end > first:
            return None
        moved = len(new) - (end - start) if part and end <= first else 0
        return replace(record.rewritten(part, start, end, new), label=(first + moved, last + moved))

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        context = words[2:]
        at = int(generator.integers(len(words) - 2))
        start = sum(len(word) + 1 for word in context[:at])
        return Record(" ".join(words[:2]), " ".join(context), (start, start + len(context[at])))


def _of_record(ends: Floats, example: Example) -> Outputs:
    ends = ends[:, : len(example.ids)]
    start, end, first, last = example.target
    both = margins(ends, example.target[:2])
    loss = -special.log_expit(both).sum(keepdims=True)
    spans = ends[0, first : last + 1, None] + ends[1, None, first : last + 1]
    reach = np.arange(len(spans)) - np.arange(len(spans))[:, None]
    spans[(reach < 0) | (reach >= _LONGEST_ANSWER)] = -np.inf
    found_start, found_end = np.array(np.unravel_index(spans.argmax(), spans.shape)) + first
    sureness = spans.max() - ends[:, 0].sum()
    found = example.ids[found_start : found_end + 1].tolist() if sureness > 0 else []
    true = example.ids[start : end + 1].tolist() if end else []
    shared = (Counter(found) & Counter(true)).total()
    overlap = 2 * shared / (len(found) + len(true)) if found or true else 1.0
    stats = np.array([[found == true, overlap, sureness]])
    return Outputs(margin_of_loss(loss), loss, stats, correct=np.array([overlap]), outputs=both[None])
