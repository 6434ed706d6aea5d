"""Models that predict tokens. Vocabulary-sized logits are reduced within the batch and never kept."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.batch import Batch, Example
from ppaudit.models.configs import text_config
from ppaudit.models.loading import window
from ppaudit.models.logits import logits_at
from ppaudit.records.labels import Classes
from ppaudit.records.plain_text import read_lines
from ppaudit.records.reading import Layout
from ppaudit.records.record import Record, Tokens
from ppaudit.runtime.arrays import IGNORED, Array, Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import LOG_PROBABILITY, RANKED_FIRST, Outputs, ragged
from ppaudit.tasks.task import Records, Task, as_floats, margin_of_loss, mean_vector
from ppaudit.tasks.tokenizing import Window

MASK_PASSES = 6  # each hides a sixth of the tokens, about the share that training hides
_LEAST_LIKELY_SHARE = 0.2
_BLOCK = 16  # positions whose logits fit the processor's cache
_LEAST_LOG = -1e4  # a floor for a forbidden token
_SOURCE_COLUMNS = (
    ("source", "target"), ("input", "output"), ("input", "target"), ("text", "target"), ("text", "summary"),
    ("document", "summary"), ("prompt", "completion"), ("question", "answer"),
)  # fmt: skip

Inputs = dict[str, Any]  # a network's keyword arguments


def summed_losses(network: Any, inputs: Inputs, targets: Tensor, *, plain: bool) -> Tensor:
    return token_losses(network, inputs, targets, plain=plain).sum(dim=1)


def token_losses(network: Any, inputs: Inputs, targets: Tensor, *, plain: bool) -> Tensor:
    """In the shape of `targets`, with 0 where there is none."""
    wanted = targets != IGNORED
    each = logits_at(network, inputs, wanted, plain=plain).losses(targets[wanted])
    return each.new_zeros(targets.shape).masked_scatter(wanted, each)


def _token_columns(logits: Tensor, targets: Tensor) -> Tensor:
    """Those of `Outputs.by_token`."""
    parts = zip(logits.split(_BLOCK), targets.split(_BLOCK), strict=True)
    return torch.cat([_columns_of_few(*part) for part in parts])


def _columns_of_few(logits: Tensor, targets: Tensor) -> Tensor:
    logs = logits.log_softmax(dim=1).clamp_(min=_LEAST_LOG)
    own = logs.gather(1, targets[:, None])[:, 0]
    weighted = logs.exp().mul_(logs)
    mean = weighted.sum(dim=1)
    spread = (torch.linalg.vecdot(weighted, logs) - mean**2).clamp(min=1e-8).sqrt()
    return torch.stack([own, own >= logs.amax(dim=1), (own - mean) / spread], dim=1)


class LanguageModel(Task):
    layout = Layout(pairs=(), labels=(), plain_text=read_lines)
    headline_metric = "perplexity"
    base_is_reference = True
    labels_tokens = True
    batch_tokens = 1024

    @abstractmethod
    def prediction(self, network: Any, batch: Batch) -> tuple[Inputs, Tensor]:
        """The inputs of a training pass, and the token to predict at each position of its output."""

    def scoring_passes(self, network: Any, batch: Batch) -> Iterator[tuple[Inputs, Tensor]]:
        yield self.prediction(network, batch)

    def losses(self, network: Any, batch: Batch) -> Tensor:
        inputs, targets = self.prediction(network, batch)
        return summed_losses(network, inputs, targets, plain=batch.plain) / (targets != IGNORED).sum(1).clamp(min=1)

    def expected_losses(self, network: Any, batch: Batch) -> Iterator[Tensor]:
        for inputs, targets in self.scoring_passes(network, batch):
            yield summed_losses(network, inputs, targets, plain=False)

    def read(self, network: Any, batch: Batch) -> Outputs:
        passes = []
        vectors = []
        for inputs, targets in self.scoring_passes(network, batch):
            wanted = targets != IGNORED
            logits = logits_at(network, inputs, wanted, plain=batch.plain)
            states = (logits.output.get("encoder_hidden_states") or logits.output.hidden_states)[-1]
            vectors.append(mean_vector(states, inputs["attention_mask"]))
            columns = torch.zeros(*targets.shape, 3, device=targets.device)
            columns[wanted] = torch.cat([_token_columns(*block) for block in logits.blocks(targets[wanted])])
            passes.append(as_floats(torch.cat([columns, wanted[..., None]], dim=2)))
        table = np.sum(passes, axis=0)
        losses = -table[..., LOG_PROBABILITY]
        hits = table[..., RANKED_FIRST]
        scored = table[..., -1]
        tokens = ragged([row[row[:, -1] > 0, :-1].astype(np.float32) for row in table])
        counts = scored.sum(axis=1)
        worst_first = np.sort(losses, axis=1)[:, ::-1].cumsum(axis=1)
        few = np.maximum((counts * _LEAST_LIKELY_SHARE).astype(int), 1)
        # A text with no token to predict says nothing, and mustn't look perfectly fitted.
        unknown = np.where(counts > 0, 0, np.log(text_config(network.config).vocab_size))
        loss = losses.sum(axis=1) / np.maximum(counts, 1) + unknown
        stats = np.column_stack([losses.sum(axis=1), counts])
        correct = hits.sum(axis=1) / np.maximum(counts, 1)
        margin = margin_of_loss(np.maximum(loss, 1e-8))
        answer = np.column_stack([losses.max(axis=1), counts])
        unlikely = -worst_first[np.arange(len(few)), few - 1] / few - unknown
        vector = np.mean(vectors, axis=0)
        return Outputs(
            margin, loss, stats, correct, outputs=answer, embedding=vector, least_likely=unlikely, by_token=tokens
        )

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        loss = utility_stats[:, 0].sum() / max(utility_stats[:, 1].sum(), 1)
        return {self.headline_metric: float(np.exp(min(loss, 700)))}

    def quality(self, utility: Mapping[str, float]) -> float:
        return -utility[self.headline_metric]


@dataclass(frozen=True)
class MaskedLM(LanguageModel):
    name = "masked-lm"
    auto_class = "AutoModelForMaskedLM"
    headline_metric = "pseudo_perplexity"
    recalls = "a masked entity or rare word"
    draws_at_random = True
    batch_tokens = 2048

    mask_id: int = 0

    @classmethod
    def of(cls, config: Any, tokenizer: Any, classes: Classes) -> Self:
        if tokenizer.mask_token_id is None:
            raise InputError("The tokenizer has no mask token, which a masked language model needs.")
        return replace(super().of(config, tokenizer, classes), mask_id=tokenizer.mask_token_id)

    def target(self, record: Record, window: Window) -> Array:
        return np.where(window.parts >= 0, window.ids, IGNORED)

    def target_of_tokens(self, record: Record, tokens: Tokens, tokenizer: Any) -> Array:
        return np.where(np.isin(tokens.ids, tokenizer.all_special_ids), IGNORED, tokens.ids)

    def of_tokens(self, record: Record, tokenizer: Any, max_length: int) -> Example:
        """Masks are drawn anew for each pass, so those of the file are taken off."""
        tokens = record.tokens[0]
        if tokens.labels is not None and len(tokens.labels) == len(tokens.ids):
            tokens = tokens._replace(ids=np.where(tokens.labels == IGNORED, tokens.ids, tokens.labels))
        return super().of_tokens(replace(record, tokens=(tokens,)), tokenizer, max_length)

    def prediction(self, network: Any, batch: Batch) -> tuple[Inputs, Tensor]:
        """BERT's scheme: 15% of tokens are predicted, of which 80% are masked and 10% replaced at random."""
        inputs = batch.inputs()
        targets = batch.token_targets()
        chosen = (torch.rand_like(targets, dtype=torch.float) < 0.15) & (targets != IGNORED)
        fate = torch.rand_like(targets, dtype=torch.float)
        random = torch.randint_like(targets, text_config(network.config).vocab_size)
        altered = torch.where(fate < 0.8, self.mask_id, torch.where(fate < 0.9, random, inputs["input_ids"]))
        return inputs | {"input_ids": torch.where(chosen, altered, inputs["input_ids"])}, targets.where(chosen, IGNORED)

    def scoring_passes(self, network: Any, batch: Batch) -> Iterator[tuple[Inputs, Tensor]]:
        inputs = batch.inputs()
        targets = batch.token_targets()
        turns = batch.padded([masking_turns(example) for example in batch.examples], -1)
        for turn in range(MASK_PASSES):
            hidden = (turns == turn) & (targets != IGNORED)
            masked = inputs["input_ids"].masked_fill(hidden, self.mask_id)
            yield inputs | {"input_ids": masked}, targets.where(hidden, IGNORED)

    def recall_probe(self, record: Record, secret: tuple[int, int], tokenizer: Any, max_length: int) -> Example | None:
        (window,) = next(self.windows([record], tokenizer, max_length, None))
        in_secret = np.array([start < secret[1] and end > secret[0] for start, end in window.offsets])
        hidden = in_secret & (window.parts == 0)
        if not hidden.any():
            return None
        ids = np.where(hidden, self.mask_id, window.ids)
        target = np.where(hidden, window.ids, IGNORED)
        return Example(ids, window.types, target, window.full_length)


def masking_turns(example: Example) -> Ints:
    """The pass in which each token is hidden. The record itself is the seed, so every model gets the same masks."""
    return np.random.default_rng(zlib.crc32(example.ids.tobytes())).permutation(len(example.ids)) % MASK_PASSES


@dataclass(frozen=True)
class SequenceToSequence(LanguageModel):
    name = "seq2seq"
    auto_class = "AutoModelForSeq2SeqLM"
    layout = Layout(texts=("source", *Layout.texts), pairs=_SOURCE_COLUMNS, labels=(), needs_pair=True)

    labels_are_text = True

    target_length: int = 512  # targets are cut apart from their sources
    target_window: int = 512

    def other_readings(self, records: Records, tokenizer: Any, max_length: int) -> dict[str, list[Example]]:
        lengths = {min(max_length, self.target_length // 2), 16, 64, min(3 * self.target_length, self.target_window)}
        tasks = [(n, replace(self, target_length=n)) for n in sorted(lengths) if n <= self.target_window]
        return {f"with targets cut at {n} tokens": task.encode(records, tokenizer, max_length) for n, task in tasks}

    def texts(self, record: Record) -> Sequence[str]:
        return [record.text]

    def target_of_tokens(self, record: Record, tokens: Tokens, tokenizer: Any) -> Array:
        if tokens.labels is None:
            raise InputError("has no 'labels', which are the decoder's tokens.")
        return np.asarray(tokens.labels[tokens.labels != IGNORED][: self.target_length], dtype=np.int64)

    def encode_texts(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> list[Example]:
        cut = {"truncation": True, "max_length": self.target_length}
        labelled = [replace(record, label=tokenizer(text_target=record.pair, **cut).input_ids) for record in records]
        return super().encode_texts(labelled, tokenizer, max_length, stride)

    def prediction(self, network: Any, batch: Batch) -> tuple[Inputs, Tensor]:
        inputs = batch.inputs()
        targets = batch.token_targets()
        inputs.pop("token_type_ids", None)
        shifted = getattr(network, "prepare_decoder_input_ids_from_labels", None)
        if shifted:
            before = shifted(labels=targets.clone())
        else:  # M2M100 and its kin shift inside their forward pass
            before = targets.roll(1, dims=1).where(targets.roll(1, dims=1) != IGNORED, self.pad_id)
            before[:, 0] = network.config.decoder_start_token_id
        return {**inputs, "decoder_input_ids": before, "use_cache": False}, targets

    def canary(self, words: Sequence[str], generator: np.random.Generator) -> Record:
        return Record(" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :]))


def with_target_length(task: Task, network: Any, tokenizer: Any, tokens: int | None) -> Task:
    if not isinstance(task, SequenceToSequence):
        return task
    most = window(network, tokenizer)
    return replace(task, target_length=min(tokens or most, most), target_window=most)
