"""Models that predict the next token: of a text, of a prompt's completion, or of a conversation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from ppaudit.models.batch import Batch, Example
from ppaudit.records.conversations import AS_WRITTEN
from ppaudit.records.messages import ASSISTANT
from ppaudit.records.record import Record, Span, Tokens, Turn
from ppaudit.runtime.arrays import IGNORED, Array
from ppaudit.runtime.errors import InputError, explained
from ppaudit.tasks.chat import SPELT_OUT, TEMPLATE, Rendered, answers_of_a_text, first_form, rendered
from ppaudit.tasks.language import Inputs, LanguageModel
from ppaudit.tasks.task import Records, Task
from ppaudit.tasks.tokenizing import Window, windows_of

EVERY_ANSWER = "every answer"  # a `loss_on` of trainers that pass over the switches of single turns
_CONTINUATION = 8  # tokens
_LONGEST_PREFIX = 50  # tokens
_PROMPT_COLUMNS = (("prompt", "completion"), ("prompt", "response"), ("instruction", "response"))
_REFUSED = "The chat template refuses its messages. Check their roles and order, or leave out what training did."
_SCORED = {"all": "all tokens", "completion": "the last answer", EVERY_ANSWER: EVERY_ANSWER}


@dataclass(frozen=True)
class CausalLM(LanguageModel):
    name = "causal-lm"
    auto_class = "AutoModelForCausalLM"
    predicts_next = True
    recalls = f"the next {_CONTINUATION} tokens, verbatim, from the record's first half"
    layout = replace(LanguageModel.layout, pairs=_PROMPT_COLUMNS, chats=True)

    loss_on: str | None = None  # None: every answer after the prompt, or all of a record that is one text
    form: str | None = None  # of a conversation; None: its `first_form`
    end_token: bool = False  # training put one after each record
    form_is_a_guess: bool = False

    def can_end(self, tokenizer: Any) -> bool:
        """A chat template writes its own end tokens, and so do some tokenizers."""
        end = tokenizer.eos_token_id
        return self.form not in (TEMPLATE, SPELT_OUT) and end is not None and tokenizer("a").input_ids[-1:] != [end]

    def reading(self, record: Record) -> str:
        if record.tokens:
            return "the tokens and the loss mask of the file"
        is_one_text = self.form == AS_WRITTEN or not (record.turns or record.pair is not None)
        scored = _SCORED.get(self.loss_on or "", "all tokens" if is_one_text and not self.loss_on else "the answers")
        parts = [f"the form '{self.form}'"] if self.form else []
        parts.append(f"the loss on {scored}")
        if self.end_token:
            parts.append("an end token")
        return ", ".join(filter(None, [*parts, super().reading(record)]))

    def _rendered(self, record: Record, tokenizer: Any) -> Rendered:
        if record.turns:
            with explained(f"row {record.row}: {_REFUSED}", Exception):  # a template may raise anything
                return rendered(record, self.form or "", tokenizer)
        text = "".join(record.parts)
        if record.pair is not None:
            return Rendered(text, [(len(record.text), len(text))])
        return Rendered(text, [] if self.loss_on in (None, "all") else answers_of_a_text(text, tokenizer))

    def _scored(self, record: Record, written: Rendered) -> list[Span] | None:
        """The stretches that carry the loss. None stands for all."""
        text, answers, prompt_end = written
        if self.loss_on == "all" or not answers or (self.loss_on is None and self.form == AS_WRITTEN):
            return None
        if prompt_end is not None and self.loss_on in (None, "completion"):
            return [(prompt_end, len(text))]
        if self.loss_on == "completion":
            return answers[-1:]
        if self.loss_on == EVERY_ANSWER or not record.turns:
            return answers
        return list(_as_switched(record.turns, written))

    def encode_texts(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> list[Example]:
        chat = next((record for record in records if record.turns), None)
        task = replace(self, form=self.form or first_form(chat, tokenizer)) if chat else self
        end = tokenizer.eos_token if self.end_token and task.can_end(tokenizer) else ""
        plain = []
        for record in records:
            written = task._rendered(record, tokenizer)
            text = written.text
            whole = (
                text if text.rstrip("\n").endswith(end) and task.form == AS_WRITTEN else text.removesuffix(end) + end
            )
            scored = task._scored(record, written)
            if scored:
                scored = [(start, len(whole) if stop == len(text) else stop) for start, stop in scored]
            plain.append(Record(whole, label=scored, site=record.site))
        return Task.encode_texts(task, plain, tokenizer, max_length, stride)

    def windows(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> Iterator[list[Window]]:
        texts: Sequence[Sequence[str]] = [record.parts for record in records]
        has_its_start = tokenizer.bos_token and all(record.text.startswith(tokenizer.bos_token) for record in records)
        is_whole = self.form in (TEMPLATE, SPELT_OUT) or (self.form == AS_WRITTEN and has_its_start)
        return windows_of(texts, tokenizer, max_length, stride, add_special_tokens=not is_whole)

    def target(self, record: Record, window: Window) -> Array:
        """At each position, the next token. The label holds the stretches of the text that are scored, if not all."""
        following = np.append(window.ids[1:], IGNORED)
        if record.label is not None:
            starts, ends = np.array(window.offsets[1:], dtype=int).reshape(-1, 2).T
            spans = np.array([*sorted(record.label), (2**62, 2**62)])
            nearest = spans[np.searchsorted(np.maximum.accumulate(spans[:, 1]), starts, side="right")]
            following[:-1][ends <= nearest[:, 0]] = IGNORED
        return following

    def target_of_tokens(self, record: Record, tokens: Tokens, tokenizer: Any) -> Array:
        labels = tokens.labels
        if labels is None:
            labels = np.where(np.arange(len(tokens.ids)) < tokens.padding, IGNORED, tokens.ids)
        if len(labels) != len(tokens.ids) or not ((labels == tokens.ids) | (labels == IGNORED)).all():
            raise InputError("each label must be its own token or -100, as a causal model takes them.")
        return np.append(labels[1:], IGNORED)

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
        prefix = (len(example.ids) - example.padding) // 2  # a conversation may begin with many tokens that all share
        is_chat = record.turns or (example.target[example.padding : -1] == IGNORED).any()
        prefix = prefix if is_chat else min(prefix, _LONGEST_PREFIX)
        start = example.padding + prefix
        if prefix < 2 or start + _CONTINUATION > len(example.ids):
            return None
        target = example.ids[1 : start + _CONTINUATION].astype(np.int64)
        target[: start - 1] = IGNORED
        return replace(example, ids=example.ids[: len(target)], types=None, target=target)


def _as_switched(turns: Sequence[Turn], written: Rendered) -> Iterator[Span]:
    """The answers, but for what the file exempts from the loss; and any other turn that it puts under it."""
    answers = iter(written.answers)
    position = 0
    for turn in turns:
        if turn.role == ASSISTANT:
            start, end = next(answers)
        elif turn.trained and turn.content.strip() in written.text[position:]:
            start = written.text.find(turn.content.strip(), position)
            end = start + len(turn.content.strip())
        else:
            continue
        position = end
        if turn.trained is False:
            continue
        for exempt in filter(None, map(str.strip, turn.untrained)):
            found = written.text.find(exempt, start, end)
            if found >= 0:
                if written.text[start:found].strip():
                    yield start, len(written.text[:found].rstrip())
                start = found + len(exempt)
        yield start, end


def with_loss_on(task: Task, part: str | None, form: str | None = None) -> Task:
    if isinstance(task, CausalLM):
        return replace(task, loss_on=part, form=form)
    if part:
        raise InputError(f"--loss-on: is for causal language models, and this one does {task.name}. Drop it.")
    return task
