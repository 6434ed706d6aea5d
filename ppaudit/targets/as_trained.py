"""How training read the records, where nothing says so: what the model's fit shows, and which other ways remain.

Members and non-members are asked alike, so the answer favours neither.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ppaudit.models.weights import position_table
from ppaudit.records.conversations import AS_WRITTEN, JOINED
from ppaudit.records.messages import ASSISTANT
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import IGNORED, Floats
from ppaudit.targets.model import Model
from ppaudit.tasks.answering import Answering
from ppaudit.tasks.causal import EVERY_ANSWER, CausalLM
from ppaudit.tasks.chat import GUESSES, SPELT_OUT, TEMPLATE, answers_of_a_text, first_form, unwritten_fields
from ppaudit.tasks.embedding import Embedding
from ppaudit.tasks.outputs import LOG_PROBABILITY
from ppaudit.tasks.preference import Preference
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.task import Task

MOST_READINGS = 6
_RECORDS = 16  # of each set
_TOKENS = 512  # of each record
_CLEARLY = 0.2  # nats a record, by which a later form must beat an earlier one
_CLEARLY_A_TOKEN = 0.01
_SHARE_OF_GAIN = 0.5  # what is learned of answers carries over to prompts, but only in part
_END_GAIN = 0.5  # nats; a model that never met the end token expects it less than its base does


@dataclass(frozen=True, repr=False)
class Readings:
    """`model` has the task as the folder and the flags give it."""

    model: Model
    records: Sequence[Record]
    length: int
    device: str
    kind_is_named: bool

    @staticmethod
    def of(model: Model, sets: Sequence[Sequence[Record]], length: int, device: str, kind_is_named: bool) -> "Readings":
        records = [record for each in sets for record in each[:: len(each) // _RECORDS + 1]]
        return Readings(model, records, length, device, kind_is_named)

    def first(self) -> Task:
        """The one that training seems to have used. A guess never takes the place of the model's own template."""
        task = self.model.task
        if not self.records or self.records[0].tokens:
            return task
        if not isinstance(task, CausalLM):
            return self._with_padding(task) if self._says_left and not self._is_settled else task
        if task.form is None and self.records[0].turns:
            task = self._with_form(task)
        if self.model.manifest.is_of_our_training or isinstance(task, Preference):
            return task
        if not self.model.why_no_base:
            task = self._with_learned_parts(task)
        return self._with_padding(task)

    def others(self, first: Task) -> Iterator[Task]:
        """Those that remain possible, the likeliest first. Finding a form takes passes, so forms come last."""
        if self._is_settled:
            return iter(())
        return islice(self._others(first), MOST_READINGS - 1)

    def count(self, first: Task) -> int:
        """The most that `others` may give, and the first."""
        if self._is_settled:
            return 1
        return min(1 + len(list(self._variants(first))) + 2 * self._has_guesses(first), MOST_READINGS)

    @property
    def _is_settled(self) -> bool:
        return not self.records or bool(self.records[0].tokens or self.model.manifest.is_of_our_training)

    def _others(self, first: Task) -> Iterator[Task]:
        yield from self._variants(first)
        if isinstance(first, CausalLM) and self._has_guesses(first):
            fits = self._fits(first, [first.form or "", *GUESSES])
            for at in np.argsort(-fits[1:], kind="stable")[:2]:
                if fits[1 + at] > fits[0] - _CLEARLY and GUESSES[at] != first.form:
                    guess = replace(first, form=GUESSES[at], form_is_a_guess=True)
                    if not (isinstance(guess, Preference) or self.model.why_no_base):
                        guess = self._with_learned_parts(replace(guess, loss_on=self._stated_loss))
                    yield guess

    def _has_guesses(self, first: Task) -> bool:
        is_chat = isinstance(first, CausalLM) and bool(self.records[0].turns)
        return is_chat and self.records[0].form is None and not self.records[0].rendering

    @property
    def _stated_loss(self) -> str | None:
        return self.model.task.loss_on if isinstance(self.model.task, CausalLM) else None

    def _variants(self, first: Task) -> Iterator[Task]:
        tokenizer = self.model.tokenizer
        if isinstance(first, Embedding) and any(first.prompts):  # they may have come with the base
            yield replace(first, prompts=("", ""))
        if isinstance(first, Preference):
            if not self.kind_is_named:  # such files also serve to tune on the chosen answers alone
                yield replace(first.of_one_answer, loss_on="all")
            return
        if self._says_left and self._minds_padding(first):
            yield replace(first, padded_to=0 if first.padded_to else self._widths(first)[0])
        if not isinstance(first, CausalLM):
            return
        if self._stated_loss is None:
            yield from (replace(first, loss_on=part) for part in self._other_losses(first))
        if first.form == TEMPLATE and unwritten_fields(self.records, TEMPLATE, tokenizer):
            yield replace(first, form=SPELT_OUT)
        if self.records[0].rendering and tokenizer.chat_template:
            other = replace(first, form=TEMPLATE if first.form == AS_WRITTEN else AS_WRITTEN)
            if self._contents(other) != self._contents(first):
                yield other

    def _other_losses(self, first: CausalLM) -> Iterator[str | None]:
        """Those that score other tokens."""
        seen = [self._contents(first)]
        for part in ("all", None, ASSISTANT, EVERY_ANSWER, "completion"):
            contents = self._contents(replace(first, loss_on=part))
            if contents not in seen:
                seen.append(contents)
                yield part

    def _contents(self, task: Task) -> list[list[bytes]]:
        return [example.content for example in task.encode(self.records, self.model.tokenizer, self.length)]

    def _with_form(self, task: CausalLM) -> CausalLM:
        form = first_form(self.records[0], self.model.tokenizer)
        if form != GUESSES[0]:
            return replace(task, form=form)
        fits = self._fits(task, GUESSES)
        form = GUESSES[np.argmax(fits > fits.max() - _CLEARLY)]
        return replace(task, form=form, form_is_a_guess=form != JOINED)

    def _fits(self, task: CausalLM, forms: Sequence[str]) -> Floats:
        """By the chance of the whole answers, since each form has other tokens."""
        model = self.model
        task = task.of_one_answer if isinstance(task, Preference) else task
        chances = []
        for reading in (replace(task, form=form, loss_on=None, end_token=False, padded_to=0) for form in forms):
            examples = reading.encode(self.records, model.tokenizer, min(model.window, _TOKENS))
            losses, counts = read_outputs(model.network, reading, examples, self.device).utility_stats.T
            chances.append(np.where([each.is_cut for each in examples] | (counts == 0), np.nan, -losses))
        table = np.array(chances)
        usable = np.isnan(table).mean(axis=1) <= max(0.5, np.isnan(table).mean(axis=1).min())
        whole = ~np.isnan(table[usable]).any(axis=0)
        return np.where(usable, table[:, whole].sum(axis=1) / max(whole.sum(), 1), -np.inf)

    def _with_learned_parts(self, task: CausalLM) -> CausalLM:
        """Whether the end token and the prompts carried loss, by how much likelier they are than under the base."""
        model = self.model
        length = min(self.length, _TOKENS)
        whole = replace(task, loss_on="all", end_token=True)
        every_token = whole.encode(self.records, model.tokenizer, length)

        def log_probabilities(network: Any) -> list[Floats]:
            by_token = read_outputs(network, whole, every_token, self.device).by_token
            assert by_token is not None
            return [columns[:, LOG_PROBABILITY] for columns in by_token]

        pairs = zip(log_probabilities(model.network), log_probabilities(model.base_network), strict=True)
        gains = [own - of_base for own, of_base in pairs]
        is_one_text = task.form == AS_WRITTEN or any(
            answers_of_a_text(record.text, model.tokenizer)
            for record in self.records
            if not record.turns and not record.pair
        )
        on_answers = ASSISTANT if is_one_text else None
        answers_only = replace(whole, loss_on=on_answers).encode(self.records, model.tokenizer, length)
        if task.can_end(model.tokenizer):
            ends = [gain[-1:] for gain, example in zip(gains, answers_only, strict=True) if not example.is_cut]
            task = replace(task, end_token=_mean(ends) > _END_GAIN)
        gain = np.concatenate(gains)
        is_answer = np.concatenate([example.target[:-1] != IGNORED for example in answers_only])
        if task.loss_on is None and is_answer.any() and not is_answer.all():
            learned_prompts = gain[~is_answer].mean() > max(_SHARE_OF_GAIN * gain[is_answer].mean(), 0)
            task = replace(task, loss_on="all" if learned_prompts else on_answers)
        return task

    @property
    def _says_left(self) -> bool:
        return bool(self.model.tokenizer.padding_side == "left")

    def _minds_padding(self, task: Task) -> bool:
        """Learned positions know a record only where it stood."""
        is_one_sequence = not (task.has_several_rows or task.labels_are_text or isinstance(task, Answering))
        return is_one_sequence and position_table(self.model.network) is not None

    def _widths(self, task: Task) -> list[int]:
        """To which training may have padded on the left: its length, or the longest record of each batch."""
        task = replace(task, padded_to=0)
        longest = max(len(example.ids) for example in task.encode(self.records, self.model.tokenizer, self.length))
        may_be_fixed = self.length <= 2 * longest or self.length < self.model.window
        return list(dict.fromkeys([self.length] * (may_be_fixed and self.length <= _TOKENS) + [longest]))

    def _with_padding(self, task: Task) -> Task:
        model = self.model
        if not self._minds_padding(task):
            return task
        readings = [task, *(replace(task, padded_to=width) for width in self._widths(task))]
        encoded = [reading.encode(self.records, model.tokenizer, self.length) for reading in readings]
        if not any(example.padding for examples in encoded for example in examples):
            return task
        losses = np.array([read_outputs(model.network, task, each, self.device).loss for each in encoded])
        if not task.predicts_next:  # the true reading makes a classifier surer of its wrong answers too
            losses = np.sort(losses)[:, : -(-len(self.records) // 2)]
        best = losses.mean(axis=1).argmin()
        gains = losses[0] - losses[best]
        return readings[best] if gains.mean() > max(_CLEARLY_A_TOKEN, 2 * gains.std() / np.sqrt(len(gains))) else task


def _mean(rows: Sequence[Floats]) -> float:
    return float(np.concatenate(rows).mean()) if any(map(len, rows)) else -np.inf
