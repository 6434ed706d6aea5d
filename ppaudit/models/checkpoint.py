"""Weights as they are stored. Flower saves bare ones: an .npz of arrays in order, or a state dict."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from ppaudit.models.folder import ModelFolder
from ppaudit.models.loading import refuse_unfilled
from ppaudit.models.weights import State
from ppaudit.runtime.errors import InputError

_MAX_UNPACKED_BYTES = 32 * 1024**3


def read_checkpoint(path: Path) -> State:
    try:
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise ValueError
            with np.load(path, allow_pickle=False) as arrays:
                state = {name: torch.from_numpy(arrays[name]) for name in arrays.files}
        else:
            state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        if state and all(isinstance(weight, torch.Tensor) for weight in state.values()):
            return _in_order(state)
    except Exception:  # each format's reader raises its own errors
        pass
    raise InputError(
        f"{path.name}: is damaged, nested, or a pickle that would run code. "
        "Save a flat state dict, or np.savez(path, *arrays)."
    )


def _in_order(state: State) -> State:
    numbers = {name: re.fullmatch(r"(?:arr_)?(\d+)", name) for name in state}
    if not all(numbers.values()):
        return state
    return {f"#{number}": state[name] for number, name in sorted((int(m[1]), n) for n, m in numbers.items() if m)}


def _mark(weight: torch.Tensor) -> tuple[int, float]:
    return weight.numel(), float(weight.detach().flatten()[:: weight.numel() // 5003 + 1].float().double().abs().sum())


def _stored(source: ModelFolder) -> State:
    return {name: weight for path in source.weight_files() for name, weight in read_checkpoint(path).items()}


def unstored_weights(folder: ModelFolder, network: Any, base: ModelFolder) -> list[str]:
    """The network's weights that neither folder holds: they are random, or from somewhere else."""
    known = {_mark(weight) for source in (folder, base) for weight in _stored(source).values()}
    return [name for name, weight in network.named_parameters() if _mark(weight) not in known and "pooler" not in name]


def unaccounted_tensors(folder: ModelFolder, network: Any, base: ModelFolder | None) -> list[str]:
    """Stored tensors that are neither the network's, the base's nor constants. A name proves nothing, so by value."""
    own = _stored(folder)
    loaded = set(map(_mark, (*network.parameters(), *network.buffers())))
    # transformers fuses or splits some weights as it loads them, and those then fill the network's other weights.
    converted = sum(size for size, _ in set(map(_mark, network.parameters())) - set(map(_mark, own.values())))
    left = {name: weight for name, weight in own.items() if _mark(weight) not in loaded and not _is_constant(weight)}
    public = set(map(_mark, _stored(base).values())) if left and base else set()
    left = {name: weight for name, weight in left.items() if _mark(weight) not in public}
    return sorted(left) if sum(weight.numel() for weight in left.values()) > converted else []


def _is_constant(weight: torch.Tensor) -> bool:
    """Older checkpoints store positions and attention masks."""
    is_mask = weight.dim() > 1 and torch.equal(weight, torch.ones_like(weight).tril())
    is_filler = weight.numel() == 1 and float(weight) <= -9000  # what such a mask fills in
    return is_filler or is_mask or torch.equal(weight.flatten().long(), torch.arange(weight.numel()))


def head_size(state: State) -> int | None:
    """The number of outputs, where the head is stored: its last layer is named as one, or comes last."""
    last = [*state.values()][-1]
    if next(iter(state)).startswith("#"):
        return len(last) if last.dim() else None
    named = r"(^|\.)(classifier|classifier\.out_proj|score)\.weight$"
    return next((len(weight) for name, weight in state.items() if re.search(named, name)), None)


def table_size(state: State, network: Any) -> int:
    """The rows of the token table, where it is stored."""
    name = next(name for name, module in network.named_modules() if module is network.get_input_embeddings())
    tables = (
        weight for key, weight in state.items() if re.search(rf"{name}(.token_adapter)?(.base_layer)?.weight$", key)
    )
    return max(map(len, tables), default=0)


def fill(network: Any, state: State, name: str) -> list[str]:
    """Returns the stored tensors that the network has no place for."""
    expected = network.state_dict()
    if next(iter(state)).startswith("#"):
        if len(state) != len(expected):
            raise InputError(
                f"{name}: has {len(state)} arrays, but the base has {len(expected)}. Check --base and --task."
            )
        state = dict(zip(expected, state.values(), strict=True))
    # safetensors stores a weight that two layers share under one of its names.
    by_storage = {expected[key].data_ptr(): weight for key, weight in state.items() if key in expected}
    tied = {key: by_storage[weight.data_ptr()] for key, weight in expected.items() if weight.data_ptr() in by_storage}
    state = tied | state
    missing = [key for key, weight in expected.items() if key not in state or state[key].shape != weight.shape]
    unused = [key for key in state if key not in expected]
    refuse_unfilled(name, missing, unused)
    network.load_state_dict({key: state[key] for key in expected})
    return unused
