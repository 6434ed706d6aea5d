"""Causal models that were tuned to prefer some answers: by DPO, KTO or ORPO.

An answer's reward is how much likelier the model finds it than the base does. DPO (Rafailov et al. 2023) widens the
margin of the chosen answer's reward over the rejected one's. KTO (Ethayarajh et al. 2024) has one answer a record,
whose reward it raises or lowers. ORPO (Hong et al. 2024) needs no base: it trains on the chosen text, and widens the
odds of its answer over the rejected one's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ppaudit.models.batch import Batch, Example, Examples
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import IGNORED, Floats
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.language import summed_losses, token_losses
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Records, Task, as_floats

CHOSEN = 0
REJECTED = 1
_FIT = 1  # the column of `utility_stats` with the log-probability of the chosen answer, less that of the rejected one


def are_preferences(records: Records) -> bool:
    return any(record.rejected or len(record.tokens) == 2 or isinstance(record.label, bool) for record in records[:1])


@dataclass(frozen=True)
class Preference(CausalLM):
    """An example holds its sequences end to end, without their last tokens. Its `types` say which is rejected."""

    name = "preference"
    headline_metric = "preference_accuracy"
    labels_tokens = False
    has_several_rows = True
    recalls = ""

    objective: str = "dpo"  # or "orpo". Records with one answer are KTO's.
    beta: float = 0.1

    @property
    def of_one_answer(self) -> CausalLM:
        """The task that reads each sequence."""
        return CausalLM(self.classes, self.pad_id, self.pad_left, self.loss_on, self.form, self.end_token)

    def reading(self, record: Record) -> str:
        objective = self.objective if record.rejected or len(record.tokens) == 2 else "kto"
        return f"{super().reading(record)}, by {objective.upper()} with β = {self.beta:g}"

    def encode(self, records: Records, tokenizer: Any, max_length: int, stride: int | None = None) -> list[Example]:
        sides = [_sides(record) for record in records]
        # TRL ends a plain answer with the end token, whatever the model then makes of that.
        task = replace(self.of_one_answer, end_token=True)
        sequences = iter(task.encode([side for each in sides for side in each.values()], tokenizer, max_length))
        examples = []
        for record, each in zip(records, sides, strict=True):
            own = [next(sequences) for _ in each]
            types = np.repeat(np.array([*each], dtype=np.int8), [len(sequence.ids) - 1 for sequence in own])
            ids = np.concatenate([sequence.ids[:-1] for sequence in own])
            target = np.concatenate([sequence.target[:-1] for sequence in own])
            whole = sum(sequence.full_length - 1 for sequence in own)
            examples.append(Example(ids, types, target, whole, record.site, predicts_next=True))
        return examples

    def longest_input(self, example: Example) -> int:
        assert example.types is not None
        return int(np.bincount(example.types).max()) + 1 + example.full_length - len(example.ids)

    def other_readings(self, records: Records, tokenizer: Any, max_length: int) -> dict[str, list[Example]]:
        return {}

    def recall_probe(self, record: Record, secret: tuple[int, int], tokenizer: Any, max_length: int) -> Example | None:
        return None

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        raise InputError("--canaries: can't be planted among preferences. Drop it.")

    def with_base_fit(self, examples: Examples, read_base: Callable[[Examples], Outputs]) -> list[Example]:
        lacking = [example for example in examples if example.base_fit is None]
        if self.objective == "orpo" or not lacking:
            return list(examples)
        fits = iter(read_base(lacking).utility_stats[:, _FIT])
        return [replace(each, base_fit=float(next(fits))) if each.base_fit is None else each for each in examples]

    def _rows(self, batch: Batch) -> tuple[Batch, Tensor]:
        """A row for each sequence, next to the other of its record; and as records by rows, -1 for a rejected one."""
        rows = []
        signs = []
        for example in batch.examples:
            assert example.types is not None
            sides = np.unique(example.types)
            for inside in (example.types == side for side in sides):
                rows.append(Example(example.ids[inside], None, example.target[inside], int(inside.sum())))
            signs.append(np.where(sides == CHOSEN, 1.0, -1.0))
        return replace(batch, examples=rows), torch.tensor(np.array(signs), dtype=torch.float32, device=batch.device)

    def _fits(self, network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each record's loss, and its margin."""
        rows, signs = self._rows(batch)
        inputs, targets = self.prediction(network, rows)
        if self.objective == "orpo":
            whole = rows.padded(_with_prompts(rows.examples), IGNORED)
            by_token = token_losses(network, inputs, whole, plain=batch.plain)
            answers = by_token.where(targets != IGNORED, 0).sum(dim=1) / (targets != IGNORED).sum(dim=1).clamp(min=1)
            texts = by_token.sum(dim=1) / (whole != IGNORED).sum(dim=1).clamp(min=1)
            return self._by_odds(-answers.view_as(signs), texts.view_as(signs)[:, 0])
        log_probabilities = -summed_losses(network, inputs, targets, plain=batch.plain).view_as(signs)
        return self._by_rewards((signs * log_probabilities).sum(dim=1), batch, is_paired=signs.shape[1] == 2)

    def _by_rewards(self, fits: Tensor, batch: Batch, *, is_paired: bool) -> tuple[Tensor, Tensor]:
        """KTO also subtracts an estimate of the divergence from the base, which stays near 0."""
        margins = fits - fits.new_tensor([example.base_fit or 0.0 for example in batch.examples])
        return -logsigmoid(self.beta * margins) if is_paired else torch.sigmoid(-self.beta * margins), margins

    def _by_odds(self, means: Tensor, loss_of_chosen: Tensor) -> tuple[Tensor, Tensor]:
        """`means` are the answers' log-probabilities a token."""
        log_odds = means - torch.log(-torch.expm1(means.clamp(max=-1e-6)))
        margins = log_odds[:, 0] - log_odds[:, -1]
        return loss_of_chosen - self.beta * logsigmoid(margins), margins

    def losses(self, network: Any, batch: Batch) -> Tensor:
        return self._fits(network, batch)[0]

    def expected_losses(self, network: Any, batch: Batch) -> Iterator[Tensor]:
        """A margin has the loss's gradient but for a factor, which vanishes for records that were learned well."""
        losses, margins = self._fits(network, batch)
        yield losses if self.objective == "orpo" else -margins

    def read(self, network: Any, batch: Batch) -> Outputs:
        rows, signs = self._rows(batch)
        each = super().read(network, rows)
        totals = -each.utility_stats[:, 0].reshape(signs.shape)
        fits = (totals * as_floats(signs)).sum(axis=1)
        if self.objective == "orpo":
            loss, margin = map(as_floats, self._fits(network, batch))
        else:
            is_paired = signs.shape[1] == 2
            loss, margin = map(as_floats, self._by_rewards(torch.from_numpy(fits), batch, is_paired=is_paired))
        first = each.take(slice(None, None, signs.shape[1]))
        return Outputs(
            margin=-loss if self.objective == "orpo" else margin,
            loss=loss,
            utility_stats=np.column_stack([margin > 0, fits]),
            correct=(margin > 0).astype(float),
            outputs=totals * as_floats(signs),
            embedding=first.embedding,
            by_token=first.by_token if signs.shape[1] == 2 else None,
        )

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        return {self.headline_metric: float(utility_stats[:, 0].mean())}

    def quality(self, utility: Mapping[str, float]) -> float:
        return utility[self.headline_metric]

    def baseline(self, members: Floats, evaluated: Floats) -> dict[str, float]:
        return {self.headline_metric: 0.5}


def _sides(record: Record) -> dict[int, Record]:
    """The record with each of its answers alone."""
    if len(record.tokens) == 2:
        return {side: replace(record, tokens=(tokens,)) for side, tokens in enumerate(record.tokens)}
    if record.rejected:
        prompt = [turn for turn in record.turns if turn.in_prompt or turn.is_common or turn.role == "system"]
        return {CHOSEN: record, REJECTED: replace(record, turns=(*prompt, *record.rejected))}
    if not isinstance(record.label, bool):
        raise InputError(f"row {record.row}: has neither a rejected answer, nor a label that is true or false.")
    return {CHOSEN if record.label else REJECTED: record}


def _with_prompts(rows: Examples) -> list[Any]:
    return [np.append(row.ids[1:], row.target[-1]) for row in rows]


def with_objective(task: Task, objective: str | None, beta: float | None) -> Task:
    if isinstance(task, Preference):
        return replace(task, objective=objective or task.objective, beta=beta or task.beta)
    return task
