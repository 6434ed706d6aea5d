"""What a causal model's fit shows of its training: the form of the records, what carried the loss, the end token.

Members and non-members are asked alike, so the answer favours neither.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppaudit.models.batch import IGNORED
from ppaudit.records.conversations import INPUT
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import Floats
from ppaudit.targets.model import Model
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.chat import JOINED, TEMPLATE, forms_for
from ppaudit.tasks.outputs import LOG_PROBABILITY
from ppaudit.tasks.scoring import read_outputs

_RECORDS = 16  # of each set
_TOKENS = 512  # of each record
_CLEARLY = 0.2  # nats a record, by which a later form must beat an earlier one
_SHARE_OF_GAIN = 0.5  # what is learned of answers carries over to prompts, but only in part
_END_GAIN = 0.5  # nats; a model that never met the end token expects it less than its base does


def as_trained(model: Model, sets: Sequence[Sequence[Record]], length: int, device: str) -> Model:
    """The model with a task that reads records as its training seems to have. Only a causal model's can differ."""
    task = model.task
    records = [record for each in sets for record in each[:: len(each) // _RECORDS + 1]]
    if not (isinstance(task, CausalLM) and records):
        return model
    if task.form is None and any(record.turns for record in records):
        task = _with_form(task, model, records, device)
    if not (model.manifest.provider or model.why_no_base):
        task = _with_learned_parts(task, model, records, min(length, _TOKENS), device)
    return model if task == model.task else replace(model, task=task)


def _with_form(task: CausalLM, model: Model, records: Sequence[Record], device: str) -> CausalLM:
    """Real conversations go through the tokenizer's template, if there is one."""
    forms = forms_for(model.tokenizer)
    is_chat = any(len(record.turns) > 2 and record.turns[-2].role != INPUT for record in records)
    form = TEMPLATE if forms[0] == TEMPLATE and is_chat else _likeliest(forms, model, task, records, device)
    return replace(task, form=form, form_is_a_guess=form not in (TEMPLATE, JOINED))


def _with_learned_parts(task: CausalLM, model: Model, records: Sequence[Record], length: int, device: str) -> CausalLM:
    """Whether the end token and the prompts carried loss, by how much likelier they are than under the base."""
    whole = replace(task, loss_on="all", end_token=True)
    every_token = whole.encode(records, model.tokenizer, length)

    def log_probabilities(network: Any) -> list[Floats]:
        by_token = read_outputs(network, whole, every_token, device).by_token
        assert by_token is not None
        return [columns[:, LOG_PROBABILITY] for columns in by_token]

    pairs = zip(log_probabilities(model.network), log_probabilities(model.base_network), strict=True)
    gains = [own - of_base for own, of_base in pairs]
    answers_only = replace(whole, loss_on=None).encode(records, model.tokenizer, length)
    if task.can_end(model.tokenizer):
        ends = [gain[-1:] for gain, example in zip(gains, answers_only, strict=True) if not example.is_cut]
        task = replace(task, end_token=_mean(ends) > _END_GAIN)
    gain = np.concatenate(gains)
    is_answer = np.concatenate([example.target[:-1] != IGNORED for example in answers_only])
    if task.loss_on is None and is_answer.any() and not is_answer.all():
        learned_prompts = gain[~is_answer].mean() > max(_SHARE_OF_GAIN * gain[is_answer].mean(), 0)
        task = replace(task, loss_on="all" if learned_prompts else None)
    return task


def _likeliest(forms: list[str], model: Model, task: CausalLM, records: Sequence[Record], device: str) -> str:
    """By the chance of the whole answers, since each form has other tokens."""
    chances = []
    for reading in (replace(task, form=form, loss_on=None) for form in forms):
        examples = reading.encode(records, model.tokenizer, min(model.window, _TOKENS))
        losses, counts = read_outputs(model.network, reading, examples, device).utility_stats.T
        chances.append(np.where([each.is_cut for each in examples] | (counts == 0), np.nan, -losses))
    table = np.array(chances)
    usable = np.isnan(table).mean(axis=1) <= max(0.5, np.isnan(table).mean(axis=1).min())
    whole = ~np.isnan(table[usable]).any(axis=0)
    fits = np.where(usable, table[:, whole].sum(axis=1) / max(whole.sum(), 1), -np.inf)
    return forms[np.argmax(fits > fits.max() - _CLEARLY)]


def _mean(rows: Sequence[Floats]) -> float:
    return float(np.concatenate(rows).mean()) if any(map(len, rows)) else -np.inf
