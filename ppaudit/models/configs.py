"""Reading a folder's config, with no code from the folder and whatever the architecture calls its sizes."""

from typing import Any

import transformers

from ppaudit.models.folder import ModelFolder
from ppaudit.models.quiet import quietly
from ppaudit.runtime.errors import InputError


def load_config(folder: ModelFolder) -> Any:
    """Of the architecture alone. How the weights are stored is for `read_network` to find."""
    stored = folder.json("config.json")
    if not all(_names_only_built_in_classes(each) for each in (stored, folder.json("tokenizer_config.json"))):
        remedy = "Save it as an architecture that is built into transformers."
        raise InputError(f"{folder.name}: needs remote code (auto_map), which ppaudit never runs. {remedy}")
    # A key that ends in _implementation would let a folder fetch attention kernels from the hub.
    plain = {key: value for key, value in stored.items() if not key.endswith("_implementation")}
    for key in ("auto_map", "quantization_config"):
        plain.pop(key, None)
    try:
        with quietly():
            config = transformers.AutoConfig.for_model(**plain)
    except Exception:  # each config class checks its own fields in its own way
        problem = f"transformers {transformers.__version__} doesn't know its model_type, or refuses a value in it"
        raise InputError(f"{folder.name}/config.json: {problem}. Save it again, or upgrade transformers.") from None
    padding = getattr(config, "pad_token_id", None)
    if padding is not None and not _is_a_token(padding, config):  # such as -1, for "none"
        config.pad_token_id = None
    return config


def _names_only_built_in_classes(settings: dict[str, Any]) -> bool:
    """A model that came with its own code keeps its `auto_map` after transformers has taken that code in."""
    mapped = settings.get("auto_map") or {}
    entries = mapped.values() if isinstance(mapped, dict) else [mapped]
    names = [name for entry in entries for name in (entry if isinstance(entry, list) else [entry]) if name]
    return all(str(name).rpartition(".")[2] in dir(transformers) for name in names)


def _is_a_token(number: object, config: Any) -> bool:
    return isinstance(number, int) and 0 <= number < getattr(text_config(config), "vocab_size", number + 1)


def text_config(config: Any) -> Any:
    """A model that also takes images keeps the sizes of its language model apart."""
    return getattr(config, "text_config", None) or config


def text_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """`text_config`, for a config as a dictionary."""
    nested: dict[str, Any] | None = settings.get("text_config")
    return nested or settings
