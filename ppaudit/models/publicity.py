"""Whether a base is public. Neither an audit nor a proof covers what it learned before this fine-tuning."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ppaudit.formats.report import BaseOrigin
from ppaudit.models.folder import ModelFolder
from ppaudit.runtime.errors import InputError

_SHAPE = ("model_type", "vocab_size", "hidden_size", "num_hidden_layers", "n_embd", "n_layer", "dim", "d_model")
_SECONDS = 10

START_AGAIN = "Start from a model that never saw the records."


def base_origin(base: ModelFolder, *, declared: bool) -> BaseOrigin | None:
    """None where the base isn't known to be public."""
    from huggingface_hub import get_token

    if base.from_hub and _is_public(base.name):
        return "hub"
    for model in () if base.from_hub else _hub_models_like(base):
        if _has_weights_of(base, model) and (get_token() is None or _is_public(model.name)):
            return "hub-weights"
    return "declared" if declared else None


def not_known_public(base: ModelFolder) -> tuple[str, str]:
    """The doubt about such a base, and its remedy."""
    doubt = f"The base {base.name} is no public hub model, nor a copy of one that is at hand. It may know the records."
    return doubt, "Name the public model on the hub or, if this one never saw private records, pass --public-base."


def _hub_models_like(base: ModelFolder) -> Iterator[ModelFolder]:
    """The downloaded ones that have its shape."""
    from huggingface_hub import constants

    ours = base.json("config.json")
    for config in sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*/config.json")):
        name = config.parents[2].name.removeprefix("models--").replace("--", "/")
        model = ModelFolder(name, config.parent, config.parent, from_hub=True)
        with suppress(InputError):
            theirs = model.json("config.json")
            if all(ours[key] == theirs[key] for key in _SHAPE if key in ours and key in theirs):
                yield model


@cache
def _is_public(name: str) -> bool:
    """A team's private repository has a hub name too. Only a token could have fetched one."""
    from huggingface_hub import get_token, model_info
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        return not model_info(name, token=False, timeout=_SECONDS).private
    except RepositoryNotFoundError:
        return False
    except Exception:  # the hub client raises its own errors and those of its HTTP library
        return get_token() is None


def _has_weights_of(base: ModelFolder, model: ModelFolder) -> bool:
    """It may be saved in another format or precision, and without a head. Its vocabulary may hold names too."""
    from ppaudit.models.loading import load_tokenizer

    if not model.weight_files() or not model.tokenizer_folder() or not base.tokenizer_folder():
        return False
    if base.weights_digest() != model.weights_digest() and not _tensors_within(base, model):
        return False
    return bool(load_tokenizer(base).get_vocab() == load_tokenizer(model).get_vocab())


def _tensors_within(base: ModelFolder, model: ModelFolder) -> bool:
    """By value, since names change with the class that saved them."""
    by_shape: dict[Any, list[Any]] = {}
    for tensor in _tensors(model):
        by_shape.setdefault(tensor.shape, []).append(tensor)
    for tensor in _tensors(base):
        start = tensor.flatten()[:8]
        alike = (each for each in by_shape.get(tensor.shape, ()) if start.equal(each.flatten()[:8].to(tensor.dtype)))
        if not any(tensor.equal(each.to(tensor.dtype)) for each in alike):
            return False
    return True


def _tensors(folder: ModelFolder) -> Iterator[Any]:
    from transformers.modeling_utils import load_state_dict

    for path in folder.weight_files():
        yield from (tensor for tensor in load_state_dict(str(path)).values() if tensor.is_floating_point())
