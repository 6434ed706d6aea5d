"""One line after training, so that a scan has nothing to guess."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from ppaudit.formats.options import NO_COLUMN
from ppaudit.formats.run import MEMBERS, NO_EVALUATION_SET, NON_MEMBERS, RUN, SavedRun
from ppaudit.models.fingerprints import fingerprints, merged_rows
from ppaudit.models.folder import ModelFolder, locate
from ppaudit.records.table import column_key
from ppaudit.runtime.arrays import IGNORED
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import check_outside_models, check_writable, make_private_folder, path_error, write_files
from ppaudit.runtime.progress import log
from ppaudit.training.runs import people, recipe
from ppaudit.training.runs.examples import Examples, Row, examples_of, padded_as_in_batches, padding_side, usual_width
from ppaudit.training.runs.stages import continues_a_training

_BESIDE = {
    "CONFIDENTIAL.txt": "This folder holds the training records. Guard it as you do them, and never share it.\n",
    ".gitignore": "*\n",
}
_WHOLE = 0.9999  # of an epoch


def save_run(trainer: Any, folder: str | Path, *, records: Sequence[Any] = (), group_column: str | None = None) -> None:
    """Save what a transformers `Trainer` trained on, and how, for `ppaudit scan MODEL --run FOLDER`.

    Args:
        trainer: one that has trained. Its `eval_dataset` gives the non-members.
        folder: a new one, or that of an earlier run, which is replaced. It is as confidential as the records.
        records: the data sets that the trainer's were made from, as in `[train, held_out]`. They say whose each
            example is, where packing or tokenizing dropped that column.
        group_column: the column that names people, or "none". Obvious names, such as `patient_id`, are found.

    Raises:
        InputError: with the cause, before anything is written.
    """
    if not hasattr(trainer, "get_train_dataloader"):
        raise InputError(f"save_run: takes a transformers Trainer, and this is a {type(trainer).__name__}.")
    if not trainer.state.global_step:
        raise InputError("save_run: this trainer hasn't trained. Call it after trainer.train().")
    if not trainer.is_world_process_zero():
        return
    folder = Path(folder).expanduser()
    _check_place(folder, Path(trainer.args.output_dir))
    with torch.random.fork_rng(devices=[]):  # collators and loaders draw from it
        run, tables = _recorded(trainer, records, group_column)
    files = {name: _as_parquet(rows) for name, rows in tables.items()}
    run = run.replace(files={name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    contents: dict[str, str | bytes] = {**_BESIDE, **files, RUN: run.model_dump_json(indent=1)}
    make_private_folder(folder)
    write_files(folder, contents, private=contents)
    if NON_MEMBERS not in files:
        (folder / NON_MEMBERS).unlink(missing_ok=True)
        log.warning("warning: %s %s", *NO_EVALUATION_SET)


def _check_place(folder: Path, model: Path) -> None:
    if folder.resolve().is_relative_to(model.resolve()):
        raise path_error(
            folder, "is inside the trainer's output_dir, and would ship with it. Name another.", "save_run:"
        )
    check_outside_models(folder, "save_run:", model)
    check_writable(folder, "save_run:")
    names = {path.name for path in folder.glob("*")}
    if names and not (names >= {RUN, *_BESIDE} and names <= {RUN, MEMBERS, NON_MEMBERS, *_BESIDE}):
        raise path_error(folder, "holds other files than a saved run. Name a new folder.", "save_run:")


def _recorded(trainer: Any, records: Sequence[Any], group_column: str | None) -> tuple[SavedRun, dict[str, list[Row]]]:
    loader = _loader_of(trainer)
    collate = loader.collate_fn
    trained, epochs, unknown_share = _trained_on(trainer, loader)
    sets = {MEMBERS: [(trainer.train_dataset, trained)]}
    evaluated = trainer.eval_dataset
    for name in evaluated if isinstance(evaluated, Mapping) else [None] * (evaluated is not None):
        examples = examples_of(trainer.get_eval_dataloader(name).dataset, collate, None)
        sets.setdefault(NON_MEMBERS, []).append((evaluated[name] if name else evaluated, examples))

    network = getattr(trainer.model, "transformers_model", trainer.model)
    tokenizer = _tokenizer(trainer)
    names_no_one = (group_column or "").casefold() == NO_COLUMN
    tables: dict[str, list[Row]] = {}
    for name, parts in sets.items():
        tables[name] = []
        for dataset, examples in parts:
            ids = {} if names_no_one else _ids(dataset, examples, records, group_column, tokenizer)
            tables[name] += [row | {key: ids[key][at] for key in ids} for at, row in enumerate(examples.rows)]
    if group_column and not names_no_one and column_key(group_column) not in map(column_key, tables[MEMBERS][0]):
        raise InputError(
            f"save_run: the trainer's data set has no column '{group_column}'. Pass records=[...] that do."
        )

    side = padding_side(loader.dataset, collate)
    if side == "left" and "input_ids" in trained.rows[0] and not network.config.is_encoder_decoder:
        width = usual_width(trained.rows, trainer.args.per_device_train_batch_size)
        pad_id = getattr(tokenizer, "pad_token_id", None) or network.config.pad_token_id or 0
        tables = {name: padded_as_in_batches(rows, width, pad_id) for name, rows in tables.items()}

    first = trained.rows[0]
    is_encoder = "text_0_input_ids" in first
    is_preference = "chosen_input_ids" in first or (not is_encoder and "label" in first)
    is_regression = getattr(network.config, "problem_type", None) == "regression"
    task = "regression" if is_regression else None
    if is_encoder:
        task = "similarity" if isinstance(first.get("label"), float | int) else "embedding"
    is_packed = trained.is_packed or bool(getattr(trainer.args, "packing", False))
    base = _located_base(network)
    how = recipe.recipe_of(trainer, len(trained.rows), epochs)
    has_other_columns = people.has_other_columns(trainer.train_dataset)
    run = SavedRun(
        trainer=type(trainer).__name__,
        files={},
        task=task,
        **_base_of(network, base),
        adapter=_adapter_of(network),
        fingerprints=fingerprints(_trained_tensors(trainer)),
        merged_rows={} if _is_sharded(trainer) else merged_rows(network),
        recipe=how,
        **recipe.loss_of(trainer, loader, is_encoder=is_encoder, is_preference=is_preference),
        group_column=group_column,
        continues_a_training=continues_a_training(trainer, network, None if _is_sharded(trainer) else base, how),
        is_packed=is_packed,
        padding_side="left" if side == "left" else "right",
        lost_its_people=(is_packed or not has_other_columns) and not (records or names_no_one),
        unknown_share=unknown_share,
        checkpoints_compared=recipe.checkpoints_compared(trainer),
    )
    return run, tables


def _trained_on(trainer: Any, loader: Any) -> tuple[Examples, float, float]:
    """The examples, how often training went through them, and the share of them that it may never have got to."""
    epochs = recipe.epochs_done(trainer)
    if not hasattr(loader.dataset, "__len__"):
        drawn = recipe.kept_step(trainer) * recipe.items_a_step(trainer)
        examples = examples_of(loader.dataset, loader.collate_fn, drawn)
        is_known = examples.items < drawn or _is_drawn_alike(examples, loader)
        return examples, drawn / examples.items, 0.0 if is_known else 1.0
    seen = recipe.items_seen(trainer, loader) if epochs < _WHOLE else None
    examples = examples_of(loader.dataset, loader.collate_fn, seen)
    if seen is not None:
        return examples, 1.0, 0.0
    return examples, epochs, 1 - epochs if epochs < _WHOLE else recipe.share_left_out(loader, epochs)


def _is_drawn_alike(first: Examples, loader: Any) -> bool:
    """Whether training got the same start of a stream. Workers take turns among its shards."""
    if loader.num_workers > 1:
        return False
    again = examples_of(loader.dataset, loader.collate_fn, first.items)
    return content_key(_unmasked(first)) == content_key(_unmasked(again))


def _unmasked(examples: Examples) -> list[list[Any]]:
    """Each example's tokens, with any that a collator hid at random put back."""
    sequences = []
    for row in examples.rows:
        own = [ids for name, ids in row.items() if name.endswith("input_ids")]
        labels = row.get("labels")
        has_a_label_a_token = isinstance(labels, np.ndarray) and labels.shape == own[0].shape
        sequences.append([np.where(labels == IGNORED, own[0], labels)] if has_a_label_a_token else own)
    return sequences


def _loader_of(trainer: Any) -> Any:
    """The one that training used, since a new one may have another seed."""
    used = trainer.callback_handler.train_dataloader
    return trainer.get_train_dataloader() if used is None else used


def _tokenizer(trainer: Any) -> Any:
    given = trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    return getattr(given, "tokenizer", given)


def _ids(
    dataset: Any, examples: Examples, records: Sequence[Any], named: str | None, tokenizer: Any
) -> Mapping[str, Sequence[str]]:
    """By column, for each of the examples."""
    if not records:
        columns = people.id_columns(people.columns_of(dataset, max(examples.origins) + 1), named)
        return {name: [cells[origin] for origin in examples.origins] for name, cells in columns.items()}
    if tokenizer is None:
        raise InputError("save_run: to match records, the trainer needs its tokenizer, as processing_class.")
    texts = []
    for row in examples.rows:
        sequences = [ids.tolist() for name, ids in row.items() if name.endswith("input_ids")]
        texts.append("\n".join(tokenizer.batch_decode(sequences)))
    datasets = records.values() if isinstance(records, Mapping) else records
    is_one = not isinstance(records, Mapping | list | tuple) or isinstance(next(iter(datasets)), dict)
    return people.matched_ids(texts, [records] if is_one else list(datasets), named)


def _located_base(network: Any) -> ModelFolder | None:
    name = str(network.config.name_or_path)
    if not name:
        raise InputError("save_run: the model wasn't loaded by from_pretrained, so it has no base to compare with.")
    with suppress(InputError):
        return locate(name, role="base", download=False, revision=getattr(network.config, "_commit_hash", None))
    return None


def _base_of(network: Any, base: ModelFolder | None) -> dict[str, Any]:
    name = str(network.config.name_or_path)
    if base:
        name = base.name if base.from_hub else str(base.root.absolute())
    is_4bit = getattr(network, "is_loaded_in_4bit", False)
    precision = "4 bits" if is_4bit else str(network.get_input_embeddings().weight.dtype).removeprefix("torch.")
    return {"base": name, "base_digest": base.weights_digest() if base else None, "base_precision": precision}


def _adapter_of(network: Any) -> dict[str, Any] | None:
    configs = getattr(network, "peft_config", None)
    if not configs:
        return None
    settings = configs.get("default") or next(iter(configs.values()))
    plain: dict[str, Any] = json.loads(json.dumps(settings.to_dict(), default=sorted))
    return plain | {"inference_mode": False}


def _is_sharded(trainer: Any) -> bool:
    return bool(trainer.is_fsdp_enabled or any(hasattr(weight, "ds_id") for weight in trainer.model.parameters()))


def _trained_tensors(trainer: Any) -> Iterator[torch.Tensor]:
    """Where each process holds only a part of them, they are read from the saved model."""
    if not _is_sharded(trainer):
        yield from (weight for weight in trainer.model.parameters() if weight.requires_grad)
        return
    paths = sorted(Path(trainer.args.output_dir).glob("*model*.safetensors"))
    if not paths:
        raise InputError("save_run: the weights are spread over processes. Call trainer.save_model() first.")
    for path in paths:
        with safe_open(path, "pt") as stored:
            yield from map(stored.get_tensor, stored.keys())


def _as_parquet(rows: Sequence[Row]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = dict.fromkeys(name for row in rows for name in row)
    buffer = io.BytesIO()
    pq.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}), buffer)
    return buffer.getvalue()
