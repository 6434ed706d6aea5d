"""Loading a model strictly: nothing random, nothing crippled, and no code from its folder."""

import pickle
from copy import deepcopy
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
import transformers
from safetensors import SafetensorError

from ppaudit.models import quantized
from ppaudit.models.configs import text_config
from ppaudit.models.folder import GGUF, ModelFolder
from ppaudit.models.frozen import freeze, stored_dtype, twin_of
from ppaudit.models.quiet import quietly
from ppaudit.models.weights import position_table
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import InputError

LOCAL_AND_SAFE = {"local_files_only": True, "trust_remote_code": False}
_USUAL_WINDOW = 512
_SHARED: WeakValueDictionary[str, Any] = WeakValueDictionary()
_NOT_OF_THE_WEIGHTS = ("_name_or_path", "pad_token_id", "dtype", "transformers_version")


def read_network(
    folder: ModelFolder, auto_class: str, config: Any, dtype: torch.dtype = torch.float32, *, packed: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The network, and transformers' account of the weights that didn't fit.

    Quantized weights become ordinary ones. With `packed`, those of bitsandbytes in 4 bits stay as they are.
    """
    config = deepcopy(config) if folder.quantization else config
    options = quantized.loading_options(folder, config)
    source = folder.root.parent if folder.quantization == GGUF else folder.loaded
    # On a GPU, transformers would otherwise fetch compiled kernels from the hub, and run them.
    load = partial(
        getattr(transformers, auto_class).from_pretrained, weights_only=True, use_kernels=False, **LOCAL_AND_SAFE
    )
    reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        with quietly():
            network, account = load(source, config=config, dtype=dtype, **options, **reporting)
            if folder.quantization and not (packed and getattr(network, "is_loaded_in_4bit", False)):
                network = quantized.as_plain_network(network, auto_class, config, dtype)
    except pickle.UnpicklingError:
        problem = "its weights file is damaged, or is a pickle that would run code, which ppaudit refuses"
        raise InputError(f"{folder.name}: {problem}. Save the model as safetensors.") from None
    except (SafetensorError, EOFError, OSError, RuntimeError):
        raise InputError(f"{folder.name}: a weights file is missing, truncated or damaged. Copy it again.") from None
    except (ValueError, TypeError, AttributeError, KeyError):
        raise InputError(f"{folder.name}: its weights and config don't load as {auto_class}. Save it again.") from None
    return network.eval(), account


def shared_base(folder: ModelFolder, auto_class: str, config: Any) -> tuple[Any, list[str]]:
    """A frozen network on this process's one copy of the weights, and the names of those that the folder lacks."""
    settings = {key: value for key, value in config.to_dict().items() if key not in _NOT_OF_THE_WEIGHTS}
    key = content_key(folder.weights_digest(), auto_class, settings)
    network = _SHARED.get(key)
    if network is None:
        network, account = read_network(folder, auto_class, deepcopy(config), stored_dtype(folder), packed=True)
        network.random_weights = unfilled(account)
        _SHARED[key] = freeze(network)
    return twin_of(network), network.random_weights


def unfilled(account: dict[str, Any]) -> list[str]:
    return sorted({*account["missing_keys"], *(entry[0] for entry in account["mismatched_keys"])})


def load_network(folder: ModelFolder, auto_class: str, config: Any) -> Any:
    network, account = read_network(folder, auto_class, config)
    refuse_unfilled(folder.name, unfilled(account), list(account["unexpected_keys"]))
    refuse_non_finite(folder.name, network)
    return network


def refuse_unfilled(name: str, missing: list[str], unexpected: list[str]) -> None:
    if missing:
        prefixes = {key.split(".")[0] for key in unexpected} & {"_module", "module", "_orig_mod", "model"}
        remedy = f"Save it without the '{min(prefixes)}.' prefix." if prefixes else "Save the fine-tuned model whole."
        problem = f"{len(missing)} weights are missing or misshapen ({', '.join(missing[:2])}, ...)"
        raise InputError(f"{name}: {problem}, so parts of the model would be random. {remedy}")


def refuse_non_finite(name: str, network: Any) -> None:
    for key, weight in network.named_parameters():
        if weight.is_floating_point() and not torch.stack(weight.detach().aminmax()).isfinite().all():
            raise InputError(f"{name}: {key} holds NaN or infinite weights. Train it again with a lower rate.")


def load_tokenizer(folder: ModelFolder) -> Any:
    source = folder.tokenizer_folder()
    if source is None:
        remedy = "Save the tokenizer there with save_pretrained."
        raise InputError(f"{folder.name}: holds no tokenizer files, so every text would look alike. {remedy}")
    try:
        with quietly():
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, **LOCAL_AND_SAFE)
    except Exception:  # the tokenizers library raises bare Exceptions
        raise InputError(f"{folder.name}: its tokenizer files are damaged. Save the tokenizer again.") from None
    if len(tokenizer) - len(tokenizer.all_special_ids) < 5:
        raise InputError(f"{folder.name}: its tokenizer has only {len(tokenizer)} tokens. Save the tokenizer again.")
    return tokenizer


def window(network: Any, tokenizer: Any) -> int:
    """The most tokens that the model can read. A tokenizer may claim 1e30."""
    positions = position_table(network)
    if positions:
        return len(positions[0]) - positions[1]
    limits = (getattr(text_config(network.config), "max_position_embeddings", None), tokenizer.model_max_length)
    return next((int(limit) for limit in limits if limit and 0 < limit < 1e6), _USUAL_WINDOW)
