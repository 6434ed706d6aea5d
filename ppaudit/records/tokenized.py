"""Records that a file holds as token ids, as trainers prepare them and as a saved run keeps them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppaudit.records.record import Record, Tokens
from ppaudit.records.table import Table, column_key, is_blank
from ppaudit.runtime.arrays import IGNORED, Ints
from ppaudit.runtime.errors import InputError, errors_of

IDS = "inputids"
_OF_THE_LOSS = ("completionmask", "assistantmasks", "lossmask")
_OF_A_SEQUENCE = (IDS, "labels", "attentionmask", "tokentypeids", *_OF_THE_LOSS)
_OF_TRL = ("promptids", "chosenids", "rejectedids", "completionids")
_OF_A_RECORD = ("label", "ktotags", "startpositions", "endpositions")
_LENGTHS = "seqlengths"
_COMMON_SHARE = 0.02
_COMMON_WORDS = 6  # the fewest in a line that is left out for being common


def is_token_column(name: str) -> bool:
    return column_key(name).endswith((*_OF_A_SEQUENCE, *_OF_TRL))


def token_columns(table: Table) -> dict[str, int]:
    """By column key. Empty where the table has no token ids."""
    keys = [column_key(name) for name in table.columns]
    if not any(key.endswith(IDS) or key == "promptids" for key in keys):
        return {}
    return {key: at for at, key in enumerate(keys) if is_token_column(key) or key in _OF_A_RECORD}


def unpacked(table: Table) -> Table:
    """TRL packs several records into a row, and lists their lengths."""
    keys = [column_key(name) for name in table.columns]
    if _LENGTHS not in keys or IDS not in keys:
        return table
    rows = []
    for number, row in enumerate(table.rows, 1):
        with errors_of(f"row {number}"):
            lengths = _numbers(row[keys.index(_LENGTHS)], "seq_lengths")
            pieces = {key: _numbers(row[keys.index(key)], key) for key in _OF_A_SEQUENCE if key in keys}
            if lengths.sum() != len(pieces[IDS]):
                raise InputError("'seq_lengths' don't add up to its tokens.")
        for end, length in zip(np.cumsum(lengths), lengths, strict=True):
            own = {key: values[end - length : end] for key, values in pieces.items()} | {_LENGTHS: None}
            rows.append([own.get(key, cell) for key, cell in zip(keys, row, strict=True)])
    return replace(table, rows=rows)


def tokens_and_label(cells: Mapping[str, Any]) -> tuple[tuple[Tokens, ...], Any]:
    """Of one row, by column keys: its sequences, and any label that is of the whole record."""
    cells = {key: cell for key, cell in cells.items() if not is_blank(cell)}
    label = cells.get("label", cells.get("ktotags"))
    if "startpositions" in cells:
        label = (cells["startpositions"], cells.get("endpositions"))
    if "labels" in cells and not _are_whole_numbers(cells["labels"]):
        label = cells.pop("labels")
    if "promptids" in cells:
        prompt = _numbers(cells["promptids"], "prompt_ids")
        answers = [_numbers(cells[key], key) for key in _OF_TRL[1:] if key in cells]
        unscored = np.full_like(prompt, IGNORED)
        sequences = [Tokens(np.append(prompt, answer), np.append(unscored, answer)) for answer in answers]
    else:
        prefixes = [key.removesuffix(IDS) for key in cells if key.endswith(IDS)]
        if {"chosen", "rejected"} <= set(prefixes):
            prefixes = ["chosen", "rejected"]
        elif "" in prefixes:
            prefixes = [""]
        sequences = [_sequence(cells, prefix) for prefix in prefixes]
    if not sequences or not all(len(each.ids) > each.padding for each in sequences):
        raise InputError("has no tokens. Remove it.")
    return tuple(sequences), label.tolist() if isinstance(label, np.ndarray) else label


def _are_whole_numbers(cell: Any) -> bool:
    values = _as_array(cell)
    return values.ndim == 1 and values.dtype.kind in "iu"


def _as_array(cell: Any) -> Any:
    """A spreadsheet's cell has a list as text."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        words = cell.strip().strip("[]").replace(",", " ").split()
        cell = [int(word) if word.lstrip("-").isdecimal() else word for word in words]
    return np.asarray(cell, dtype=object if isinstance(cell, list) and list in map(type, cell) else None)


def _numbers(cell: Any, name: str) -> Ints:
    values = _as_array(cell)
    if values.ndim != 1 or (len(values) and (values.dtype.kind not in "iub" or values.max() >= 2**31)):
        raise InputError(f"'{name}' isn't a list of whole numbers.")
    return np.asarray(values, dtype=np.int32)


def _sequence(cells: Mapping[str, Any], prefix: str) -> Tokens:
    given = {key: _numbers(cells[prefix + key], prefix + key) for key in _OF_A_SEQUENCE if prefix + key in cells}
    ids = given[IDS]
    for key, values in given.items():
        if key != "labels" and len(values) != len(ids):
            raise InputError(f"'{prefix + key}' has another length than its tokens.")
    labels = given.get("labels")
    masks = [given[key] for key in _OF_THE_LOSS if key in given]
    if labels is None and masks:
        labels = np.where(np.all(masks, axis=0), ids, IGNORED)
    real = np.flatnonzero(given.get("attentionmask", np.ones_like(ids)))
    end = real.max(initial=-1) + 1
    if labels is not None and len(labels) == len(ids):
        if end < len(ids) and (labels[end:] == ids[end:]).all() and ((labels == ids) | (labels == IGNORED)).all():
            end += 1  # the loss was on the padding too, whose first token then says where the text ends
            labels = labels[:end]
        elif (labels[end:] == IGNORED).all():  # any others are a decoder's, and as many as the tokens by chance
            labels = labels[:end]
    types = given.get("tokentypeids")
    return Tokens(ids[:end], labels, None if types is None else types[:end], int(real.min(initial=end)))


def with_texts(sets: Sequence[Sequence[Record]], tokenizer: Any, *, decodes_labels: bool) -> list[list[Record]]:
    """Each record with the text of its tokens, by which copies are found and files are searched.

    A prompt that many share would make them all look like copies, so its lines are left out, in every set alike.
    """
    decoded = [[_lines(record, tokenizer, decodes_labels) for record in records] for records in sets]
    uses = Counter(line for records in decoded for lines in records for line in set(lines))
    most = max(_COMMON_SHARE * sum(map(len, sets)), 2)
    common = {line for line, count in uses.items() if count > most and len(line.split()) >= _COMMON_WORDS}
    result = []
    for records, texts in zip(sets, decoded, strict=True):
        own = ([line for line in lines if line not in common] or lines for lines in texts)
        result.append([replace(each, text="\n".join(lines)) for each, lines in zip(records, own, strict=True)])
    return result


def _lines(record: Record, tokenizer: Any, decodes_labels: bool) -> list[str]:
    pieces = []
    for ids, labels, _, padding in record.tokens:
        pieces.append(ids[padding:])
        if labels is not None and decodes_labels:
            pieces.append(labels[labels != IGNORED])
    if any(ids.min(initial=0) < 0 or ids.max(initial=0) >= len(tokenizer) for ids in pieces):
        raise InputError(f"Row {record.row} has token ids that the model's tokenizer lacks. They are another model's.")
    # Lines end at special tokens too, since some templates write no line breaks.
    special = tokenizer.all_special_ids
    stretches = [part for ids in pieces for part in np.split(ids, np.flatnonzero(np.isin(ids, special)))]
    texts = (tokenizer.decode(part.tolist(), skip_special_tokens=True) for part in stretches)
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]
