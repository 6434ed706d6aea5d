"""A Trainer's examples as the model got them: through its own collator, and with packed ones taken apart again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from ppaudit.runtime.arrays import IGNORED, Array, Ints
from ppaudit.runtime.errors import InputError

Row = dict[str, Any]  # one record, under the names that `records/tokenized.py` reads
Arrays = Mapping[str, Array]
_SIDES = ("chosen_", "rejected_")
_OF_THE_RECORD = ("start_positions", "end_positions")
_MEDIA = ("pixel_values", "input_features", "input_values", "pixel_values_videos")
_MOST_STREAMED = 100_000  # examples of an evaluation set that has no length


@dataclass(frozen=True)
class Examples:
    """Of one data set."""

    rows: list[Row]
    origins: list[int]  # each row's position in that data set
    items: int  # how many of those there are

    @property
    def is_packed(self) -> bool:
        return len(self.rows) > len(set(self.origins))


def examples_of(dataset: Any, collate: Callable[[list[Any]], Any], positions: Sequence[int] | int | None) -> Examples:
    """Of the items at these `positions`, of the first so many of a stream, or of all."""
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        items: Iterator[tuple[int, Any]] = enumerate(
            islice(dataset, positions if isinstance(positions, int) else _MOST_STREAMED)
        )
    else:
        items = ((at, dataset[at]) for at in (positions if isinstance(positions, Sequence) else range(len(dataset))))
    rows = []
    origins = []
    count = 0
    for position, item in items:
        own = _rows(_as_arrays(collate([item])))
        rows += own
        origins += [position] * len(own)
        count += 1
    return Examples(rows, origins, count)


def _as_arrays(batch: Any) -> Arrays:
    if not isinstance(batch, Mapping):
        raise InputError("The trainer makes its own texts as it goes, as GRPO does, so its examples can't be saved.")
    arrays = {}
    for name, values in batch.items():
        if isinstance(values, torch.Tensor):
            arrays[name] = (values.float() if values.is_floating_point() else values).cpu().numpy()
        elif name == "label" and isinstance(values, list):
            arrays[name] = np.array(values)
    if arrays.keys() & set(_MEDIA):
        raise InputError(f"The examples hold {min(arrays.keys() & set(_MEDIA))}, and ppaudit audits only text.")
    return arrays


def _rows(batch: Arrays) -> list[Row]:
    """Of a batch that was made from one item."""
    if "input_ids" not in batch:
        return [_of_several_texts(batch)]
    labels = batch.get("labels")
    if "completion_mask" in batch:
        labels = np.where(batch["completion_mask"] > 0, batch["input_ids"], IGNORED)
    if labels is None and not batch.keys() >= set(_OF_THE_RECORD):
        raise InputError("The trainer's batches have no labels, so nothing shows what carried the loss.")
    sequences = [_sequence(batch, row, "", labels) for row in range(len(batch["input_ids"]))]
    if len(sequences) == 2:
        return [
            {side + name: values for side, each in zip(_SIDES, sequences, strict=True) for name, values in each.items()}
        ]
    if len(sequences) > 2 or batch["input_ids"].ndim != 2:
        raise InputError("Each example is more than two sequences, as in multiple choice, which ppaudit can't audit.")
    row = sequences[0] | {name: int(batch[name][0]) for name in _OF_THE_RECORD if name in batch}
    desirable = batch.get("label", batch.get("kto_tags"))
    if desirable is not None:
        return [row | {"label": bool(desirable[0])}]
    return _unpacked(row, _starts(batch))


def _of_several_texts(batch: Arrays) -> Row:
    """An encoder's columns, or a chosen and a rejected answer, each with a prefix of its own."""
    prefixes = [name.removesuffix("input_ids") for name in batch if name.endswith("input_ids")]
    prefixes = list(_SIDES) if set(_SIDES) <= set(prefixes) else prefixes
    if len(prefixes) < 2:
        raise InputError(
            "The trainer's batches have no input_ids, or only one text for an encoder, so it can't be saved."
        )
    row: Row = {}
    for number, prefix in enumerate(prefixes):
        name = prefix if f"{prefix}labels" in batch else f"text_{number}_"
        sequence = _sequence(batch, 0, prefix, batch.get(f"{prefix}labels"))
        row |= {name + key: values for key, values in sequence.items()}
    return row | ({"label": batch["label"][0].tolist()} if "label" in batch else {})


def _sequence(batch: Arrays, row: int, prefix: str, labels: Array | None) -> Row:
    sequence: Row = {"input_ids": batch[f"{prefix}input_ids"][row].astype(np.int32)}
    mask = batch.get(f"{prefix}attention_mask")
    if mask is not None and mask.ndim == 2:
        sequence["attention_mask"] = (mask[row] > 0).astype(np.int8)
    else:
        sequence["attention_mask"] = np.ones(len(sequence["input_ids"]), dtype=np.int8)
    if f"{prefix}token_type_ids" in batch:
        sequence["token_type_ids"] = batch[f"{prefix}token_type_ids"][row].astype(np.int8)
    if labels is not None:
        own = np.asarray(labels[row])
        sequence["labels"] = own.astype(np.int32) if own.ndim and own.dtype.kind in "iu" else own.tolist()
    return sequence


def _starts(batch: Arrays) -> Ints:
    """Where a further record begins in a packed row: positions start again, or attention doesn't reach back."""
    length = batch["input_ids"].shape[1]
    is_start = np.zeros(length, dtype=bool)
    mask = batch.get("attention_mask")
    if mask is not None and mask.ndim == 4:
        sees_the_one_before = np.diagonal(mask[0, 0], offset=-1)
        is_start[1:] = sees_the_one_before < 0 if mask.dtype.kind == "f" else sees_the_one_before == 0
    elif mask is not None:  # each record's number
        is_start[1:] = (np.diff(mask[0].astype(int)) != 0) & (mask[0, 1:] > 0) & (mask[0, :-1] > 0)
    if "position_ids" in batch and batch["position_ids"].shape == (1, length):
        is_real = mask[0, :-1] > 0 if mask is not None and mask.ndim == 2 else True
        is_start[1:] |= (batch["position_ids"][0, 1:] == 0) & is_real
    return np.flatnonzero(is_start)


def _unpacked(row: Row, starts: Ints) -> list[Row]:
    if not len(starts):
        return [row]
    edges = [0, *starts, len(row["input_ids"])]
    pieces = [{name: values[start:end] for name, values in row.items()} for start, end in pairwise(edges)]
    return [piece for piece in pieces if (piece["labels"][1:] != IGNORED).any()]  # the rest are padding


def padding_side(dataset: Any, collate: Callable[[list[Any]], Any]) -> str:
    items = list(
        islice(dataset if isinstance(dataset, IterableDataset) else map(dataset.__getitem__, range(len(dataset))), 16)
    )
    mask = _as_arrays(collate(items)).get("attention_mask")
    return "left" if mask is not None and mask.ndim == 2 and not mask[:, 0].all() else "right"


def padded_as_in_batches(rows: Sequence[Row], usual_width: int, pad_id: int) -> list[Row]:
    """Padding on the left moves a record by as much as the longest of its batch exceeds it."""
    fillers = {"input_ids": pad_id, "attention_mask": 0, "token_type_ids": 0, "labels": IGNORED}
    padded = []
    for row in rows:
        length = len(row["input_ids"])
        count = max(usual_width - length, 0)
        of_each_token = [name for name in fillers if isinstance(row.get(name), np.ndarray) and len(row[name]) == length]
        padded.append(
            row | {name: np.pad(row[name], (count, 0), constant_values=fillers[name]) for name in of_each_token}
        )
    return padded


def usual_width(rows: Sequence[Row], batch_size: int) -> int:
    """The median length of a batch's longest row."""
    return int(np.quantile([len(row["input_ids"]) for row in rows], 0.5 ** (1 / batch_size), method="higher"))
