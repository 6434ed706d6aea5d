"""Models that place an anchor near its positive and far from the other texts of its batch (Henderson et al. 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ppaudit.models.batch import Batch, Example
from ppaudit.models.sentence import pooled
from ppaudit.records.reading import Layout
from ppaudit.records.record import Record
from ppaudit.records.table import as_text
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.task import Records, Task, as_vectors
from ppaudit.tasks.tokenizing import windows_of

USUAL_SCALE = 20.0  # from cosines to logits, as sentence-transformers has it
SAME_VECTOR = 0.9999  # a cosine
_RIVALS = 1000  # texts that each positive is ranked against
_BLOCK = 2048  # anchors at once
SCORES = ("score", "label")
_PAIRS = (
    ("anchor", "positive"), ("query", "positive"), ("query", "passage"), ("query", "document"), ("query", "answer"),
    ("question", "answer"), *Layout.pairs,
)  # fmt: skip


def ranked(vectors: Floats, scale: float = USUAL_SCALE, *, backwards: bool = False) -> tuple[Floats, Floats, Floats]:
    """Each anchor's margin for its positive, its rank and its cosine; or `backwards`, each positive's for its anchor.

    All meet the same rivals, from members and non-members alike. A record with the same positive is none.
    """
    rivals = vectors[:: -(-len(vectors) // _RIVALS)]
    margins = []
    ranks = []
    cosines = []
    for block in np.split(vectors, range(_BLOCK, len(vectors), _BLOCK)):
        anchors, positives, negatives = block.transpose(1, 0, 2)
        own = (anchors * positives).sum(axis=1)
        others = positives @ rivals[:, 0].T if backwards else anchors @ rivals[:, 1].T
        others = np.where(positives @ rivals[:, 1].T > SAME_VECTOR, -1, others)
        hard = np.where(negatives.any(axis=1), (anchors * negatives).sum(axis=1), -1)
        margins.append(scale * own - special.logsumexp(scale * np.column_stack([others, hard]), axis=1))
        ranks.append((others >= own[:, None]).sum(axis=1))
        cosines.append(own)
    margin, rank, cosine = (np.concatenate(parts).astype(float) for parts in (margins, ranks, cosines))
    return margin, rank, cosine


@dataclass(frozen=True)
class Embedding(Task):
    """An example holds its texts end to end. Its `types` say which is which, and any negative is its label."""

    name = "embedding"
    auto_class = "AutoModel"
    layout = Layout(
        texts=("anchor", *Layout.texts),
        pairs=_PAIRS,
        labels=(),
        needs_pair=True,
        extra=("negative", *SCORES),
        numeric_labels=True,
    )
    headline_metric = "recall_at_1"
    base_is_reference = True
    couples_records = True
    has_several_rows = True

    pooling: str = "mean"
    prompts: tuple[str, str] = ("", "")  # before an anchor, and before any other text
    scale: float = USUAL_SCALE

    def reading(self, record: Record) -> str | None:
        return "the prompts that the folder saves" if any(self.prompts) and not record.tokens else None

    def texts(self, record: Record) -> Sequence[str]:
        is_a_text = isinstance(record.label, str) and any(map(str.isalpha, record.label))
        return [*record.parts, as_text(record.label)] if is_a_text else record.parts

    def encode_texts(self, records: Records, tokenizer: Any, max_length: int, stride: int | None) -> list[Example]:
        texts = [self.texts(record) for record in records]
        # A file may have the prompts in its texts already.
        have_them = [all(parts[part].startswith(prompt) for parts in texts) for part, prompt in enumerate(self.prompts)]
        prompts = ["" if has else prompt for has, prompt in zip(have_them, self.prompts, strict=True)]
        prompted = [[prompts[min(part, 1)] + text] for parts in texts for part, text in enumerate(parts)]
        windows = windows_of(prompted, tokenizer, max_length)
        examples = []
        for record, parts in zip(records, texts, strict=True):
            own = [next(windows)[0] for _ in parts]
            examples.append(self._joined(record, [each.ids for each in own], [each.full_length for each in own]))
        return examples

    def of_tokens(self, record: Record, tokenizer: Any, max_length: int) -> Example:
        if len(record.tokens) < 2:
            raise InputError("needs the tokens of two texts, as in 'anchor_input_ids' and 'positive_input_ids'.")
        texts = [tokens.ids[tokens.padding :] for tokens in record.tokens]
        return self._joined(record, [ids[:max_length] for ids in texts], list(map(len, texts)))

    def _joined(self, record: Record, texts: Sequence[Ints], full_lengths: Sequence[int]) -> Example:
        """Its target is the length of its longest text, and then any score."""
        types = np.repeat(np.arange(len(texts), dtype=np.int8), list(map(len, texts)))
        target = np.array([max(full_lengths), *self._scores(record)], dtype=np.float32)
        return Example(np.concatenate(texts), types, target, sum(full_lengths), record.site)

    def _scores(self, record: Record) -> Sequence[float]:
        return ()

    def longest_input(self, example: Example) -> int:
        return int(example.target[0])

    def _vectors(self, network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """Records by texts by width, and which of them are there. A record's texts are rows next to each other."""
        width = max(int(np.asarray(each.types).max()) for each in batch.examples) + 1
        parts = [[each.ids[each.types == part] for part in range(width)] for each in batch.examples]
        rows = [ids if len(ids) else texts[0][:1] for texts in parts for ids in texts]
        mask = batch.padded([np.ones(len(row)) for row in rows], 0)
        states = network(input_ids=batch.padded(rows, self.pad_id), attention_mask=mask)[0]
        vectors = torch.nn.functional.normalize(pooled(states, mask, self.pooling).float()).unflatten(0, (-1, width))
        return vectors, torch.tensor([[len(ids) > 0 for ids in texts] for texts in parts], device=batch.device)

    def losses(self, network: Any, batch: Batch) -> Tensor:
        vectors, present = self._vectors(network, batch)
        candidates = vectors.transpose(0, 1)[1:][present.T[1:]]  # every positive, then the negatives
        with torch.autocast(vectors.device.type, enabled=False):
            return -(self.scale * vectors[:, 0] @ candidates.T).log_softmax(dim=1).diagonal()

    def read(self, network: Any, batch: Batch) -> Outputs:
        """Only the vectors. The rest needs the other records."""
        vectors, present = self._vectors(network, batch)
        vectors = torch.nn.functional.pad(vectors * present[..., None], (0, 0, 0, 1))
        cosines = (vectors[:, 2:] * vectors[:, :1]).sum(dim=2).where(vectors[:, 2:].any(dim=2), -2)
        hardest = vectors[torch.arange(len(vectors)), 2 + cosines.argmax(dim=1)]
        three = as_vectors(torch.stack([vectors[:, 0], vectors[:, 1], hardest], dim=1))
        return Outputs(np.zeros(len(three)), np.zeros(len(three)), three, embedding=three[:, 0] * three[:, 1])

    def among_all(self, outputs: Outputs) -> Outputs:
        margin, rank, cosine = ranked(outputs.utility_stats, self.scale)
        found = {"margin": margin, "loss": -special.log_expit(margin), "utility_stats": rank[:, None]}
        return replace(outputs, **found, outputs=cosine[:, None], correct=(rank == 0).astype(float))

    def utility(self, utility_stats: Floats) -> dict[str, float]:
        return {f"recall_at_{top}": float((utility_stats < top).mean()) for top in (1, 10)}

    def canary(self, words: Any, generator: np.random.Generator) -> Record:
        return Record(" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :]))
