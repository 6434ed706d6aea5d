"""Loading a model strictly: nothing random, nothing crippled, and no code from its folder."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from ppaudit.models.folder import ModelFolder
from ppaudit.models.weights import position_table
from ppaudit.runtime.errors import InputError

LOCAL_AND_SAFE = {"local_files_only": True, "trust_remote_code": False}
_USUAL_WINDOW = 512


@contextmanager
def quietly() -> Iterator[None]:
    """transformers' own log lines hold absolute paths, and what they warn of is checked here."""
    logging = transformers.utils.logging
    level = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def load_config(folder: ModelFolder) -> Any:
    stored = folder.json("config.json")
    if stored.get("auto_map") or folder.json("tokenizer_config.json").get("auto_map"):
        remedy = "Save it as an architecture that is built into transformers."
        raise InputError(f"{folder.name}: needs remote code (auto_map), which ppaudit never runs. {remedy}")
    if stored.get("quantization_config"):
        raise InputError(f"{folder.name}: is quantized. Audit the model from before quantization.")
    try:
        with quietly():
            # Left in, these would let a folder fetch attention kernels from the hub.
            plain = {key: value for key, value in stored.items() if not key.endswith("_implementation")}
            return transformers.AutoConfig.for_model(**plain)
    except Exception:  # each config class checks its own fields in its own way
        problem = f"transformers {transformers.__version__} doesn't know its model_type, or refuses a value in it"
        raise InputError(f"{folder.name}/config.json: {problem}. Save it again, or upgrade transformers.") from None


def read_network(folder: ModelFolder, auto_class: str, config: Any) -> tuple[Any, dict[str, Any]]:
    """The network in float32, and transformers' account of the weights that didn't fit."""
    # On a GPU, transformers would otherwise fetch compiled kernels from the hub, and run them.
    load = partial(
        getattr(transformers, auto_class).from_pretrained, weights_only=True, use_kernels=False, **LOCAL_AND_SAFE
    )
    reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        with quietly():
            network, account = load(folder.loaded, config=config, dtype=torch.float32, **reporting)
    except pickle.UnpicklingError:
        problem = "its weights file is damaged, or is a pickle that would run code, which ppaudit refuses"
        raise InputError(f"{folder.name}: {problem}. Save the model as safetensors.") from None
    except (SafetensorError, EOFError, OSError, RuntimeError):
        raise InputError(f"{folder.name}: a weights file is missing, truncated or damaged. Copy it again.") from None
    except (ValueError, TypeError, AttributeError, KeyError):
        raise InputError(f"{folder.name}: its weights and config don't load as {auto_class}. Save it again.") from None
    return network.eval(), account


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
        if not weight.detach().sum().isfinite():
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
    limits = (getattr(network.config, "max_position_embeddings", None), tokenizer.model_max_length)
    return next((int(limit) for limit in limits if limit and 0 < limit < 1e6), _USUAL_WINDOW)
