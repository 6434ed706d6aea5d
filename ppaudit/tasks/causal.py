"""Models that predict the next token: of a text, of a prompt's completion, or of a conversation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from ppaudit.models.batch import IGNORED, Batch, Example
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Array
from ppaudit.runtime.errors import InputError, explained
from ppaudit.tasks.chat import TEMPLATE, Rendered, forms_for, rendered
from ppaudit.tasks.language import Inputs, LanguageModel
from ppaudit.tasks.task import Records, Task
from ppaudit.tasks.tokenizing import Window, windows_of

_CONTINUATION = 8  # tokens
_LONGEST_PREFIX = 50  # tokens
_PROMPT_COLUMNS = (("prompt", "completion"), ("prompt", "response"), ("instruction", "response"))
_REFUSED = "The chat template refuses its messages. Check their roles and order, or leave out what training did."


@dataclass(frozen=True)
class CausalLM(LanguageModel):
    name = "causal-lm"
    auto_class = "AutoModelForCausalLM"
    predicts_next = True
    recalls = f"the next {_CONTINUATION} tokens, verbatim, from the record's first half"
    layout = replace(LanguageModel.layout, pairs=_PROMPT_COLUMNS, chats=True)

    loss_on: str | None = None  # None: every answer after the prompt, or all of a record that has none
    form: str | None = None  # of a conversation; None: the first of `forms_for`
    end_token: bool = False  # training put one after each record
    form_is_a_guess: bool = False

    def can_end(self, tokenizer: Any) -> bool:
        """A chat template writes its own end tokens, and so do some tokenizers."""
        end = tokenizer.eos_token_id
        return self.form != TEMPLATE and end is not None and tokenizer("a").input_ids[-1:] != [end]

    def reading(self, record: Record) -> str:
        has_prompt = bool(record.turns or record.pair is not None)
        scored = {"all": "all tokens", "completion": "the last answer"}.get(self.loss_on or "", "the answers")
        parts = [f"the form '{self.form}'"] if self.form else []
        parts.append(f"the loss on {scored if has_prompt else 'all tokens'}")
        if self.end_token:
            parts.append("an end token")
        return ", ".join(parts)

    def _rendered(self, record: Record, tokenizer: Any, form: str) -> Rendered:
        if not record.turns:
            text = "".join(record.parts)
            return Rendered(text, [] if record.pair is None else [(len(record.text), len(text))])
        with explained(f"row {record.row}: {_REFUSED}", Exception):  # a template may raise anything
            return rendered(record.turns, form, tokenizer)

    def encode(self, records: Records, tokenizer: Any, max_length: int, stride: int | None = None) -> list[Example]:
        is_chat = any(record.turns for record in records)
        plain = []
        task = replace(self, form=(self.form or forms_for(tokenizer)[0]) if is_chat else self.form)
        end = tokenizer.eos_token if self.end_token and task.can_end(tokenizer) else ""
        for record in records:
            text, answers = self._rendered(record, tokenizer, task.form or "")
            whole = text if text.endswith(end) else text + end
            answers = [(start, len(whole) if stop == len(text) else stop) for start, stop in answers]
            quoted = sum(turn.in_prompt and turn.role == "assistant" for turn in record.turns)
            last = answers[quoted:] if quoted else answers[-1:]
            scored = {"all": [], "completion": last, "assistant": answers, None: answers[quoted:]}[self.loss_on]
            plain.append(Record(whole, label=scored or None, site=record.site))
        return Task.encode(task, plain, tokenizer, max_length, stride)

    def windows(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> Iterator[list[Window]]:
        texts: Sequence[Sequence[str]] = [record.parts for record in records]
        return windows_of(texts, tokenizer, max_length, stride, add_special_tokens=self.form != TEMPLATE)

    def target(self, record: Record, window: Window) -> Array:
        """At each position, the next token. The label holds the stretches of the text that are scored, if not all."""
        following = np.append(window.ids[1:], IGNORED)
        if record.label is not None:
            tokens = np.array(window.offsets[1:]).reshape(-1, 1, 2)
            spans = np.array(record.label)
            scored = (tokens[..., 1] > spans[:, 0]) & (tokens[..., 0] < spans[:, 1])
            following[:-1][~scored.any(axis=1)] = IGNORED
        return following

    def other_readings(self, records: Records, tokenizer: Any, max_length: int) -> dict[str, list[Example]]:
        name, other = ("only their answers", None) if self.loss_on == "all" else ("their prompts too", "all")
        return {f"scored on {name}": replace(self, loss_on=other).encode(records, tokenizer, max_length)}

    def prediction(self, network: Any, batch: Batch) -> tuple[Inputs, Tensor]:
        inputs = batch.inputs()
        inputs.pop("token_type_ids", None)
        return {**inputs, "use_cache": False}, batch.token_targets()

    def recall_probe(self, record: Record, secret: tuple[int, int], tokenizer: Any, max_length: int) -> Example | None:
        """Greedy decoding gives the continuation exactly if each of its tokens comes top, so one pass decides it."""
        (example,) = replace(self, loss_on="all").encode([record], tokenizer, max_length)
        prefix = len(example.ids) // 2  # a conversation may begin with many tokens that all share
        prefix = prefix if record.turns else min(prefix, _LONGEST_PREFIX)
        if prefix < 2 or prefix + _CONTINUATION > len(example.ids):
            return None
        target = example.target[: prefix + _CONTINUATION - 1].copy()
        target[: prefix - 1] = IGNORED
        return replace(example, ids=example.ids[: len(target)], types=None, target=target)


def with_loss_on(task: Task, part: str | None, form: str | None = None) -> Task:
    if isinstance(task, CausalLM):
        return replace(task, loss_on=part, form=form)
    if part:
        raise InputError(f"--loss-on: is for causal language models, and this one does {task.name}. Drop it.")
    return task
