"""PEFT adapters as they are stored. Any but a language model's plain LoRA (`lora.py`) answers merged into its base."""

import json
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ppaudit.models.checkpoint import read_checkpoint
from ppaudit.models.configs import text_config
from ppaudit.models.folder import ModelFolder
from ppaudit.models.loading import refuse_unfilled
from ppaudit.models.origin import recorded_revision
from ppaudit.models.weights import State
from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import InputError
from ppaudit.targets.lora import lora_layers, merged_weights

_MOST_ROUNDED_OTHERWISE = 0.02  # of the values; merging in half precision rounds the change first
_MERGEABLE = ("LORA", "IA3", "LOHA", "LOKR", "OFT")
_NOT_SETTINGS = ("base_model_name_or_path", "auto_mapping", "revision", "megatron_config", "megatron_core")


class LowRank(NamedTuple):
    """LoRA's change of one matrix, `up @ down`."""

    up: Tensor  # outputs by rank, with LoRA's scaling
    down: Tensor  # rank by inputs


def adapter_settings(folder: ModelFolder) -> dict[str, Any]:
    stored = folder.json("adapter_config.json")
    if stored.get("peft_type") not in _MERGEABLE:
        raise InputError(f"{folder.name}: only adapters that merge into their base work ({', '.join(_MERGEABLE)}).")
    return safe_settings(stored)


def safe_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    # peft imports the module that the megatron keys name, so a folder's word is never taken for them.
    return {key: value for key, value in stored.items() if key not in _NOT_SETTINGS} | {"inference_mode": False}


def without_wrapper(network: Any) -> Any:
    """The transformers model, with the adapter still in its layers."""
    return network.get_base_model() if hasattr(network, "get_base_model") else network


def low_rank_factors(network: Any) -> dict[str, LowRank]:
    """By the names that the modules have once merged. Empty unless the network carries a plain LoRA."""
    factors = {}
    for name, module in lora_layers(without_wrapper(network)).items():
        # A variant such as DoRA also rescales the base's weight, so its change has full rank.
        if not module.lora_variant:
            up = module.scaling["default"] * module.lora_B["default"].weight
            factors[name] = LowRank(up.detach().cpu(), module.lora_A["default"].weight.detach().cpu())
    return factors


def merged(network: Any) -> Any:
    """The plain network that answers alike. One with no adapter is returned as it is."""
    if not hasattr(network, "peft_config"):
        return network
    inner = network.get_base_model()
    tables = (inner.get_input_embeddings(), inner.get_output_embeddings())
    if any(hasattr(table, "base_layer") or hasattr(table, "original_module") for table in tables):
        _untie(inner)
    with warnings.catch_warnings(action="ignore"):
        return network.merge_and_unload()


def _untie(network: Any) -> None:
    """Merging into a weight that two layers share would change both, where the adapter changes one."""
    holders = [module for module in network.modules() if module._parameters.get("weight") is not None]
    uses = Counter(id(module.weight) for module in holders)
    shared = [module for module in holders if uses[id(module.weight)] > 1]
    for module in shared:
        module.weight = torch.nn.Parameter(module.weight.detach().clone())
    network.config.tie_word_embeddings = False


def adapter_state(folder: ModelFolder) -> State:
    path = next(iter(folder.weight_files()), None)
    try:
        if path is None:
            raise OSError
        state: State = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        return dict(state)
    except Exception:  # each format's reader raises its own errors
        raise InputError(f"{folder.name}: adapter_model.safetensors is missing, damaged or unsafe.") from None


def fill_adapter(network: Any, state: State, name: str, random_in_base: list[str]) -> list[str]:
    """Returns the tensors that the network has no place for. What the base lacks, the adapter must hold."""
    import peft

    expected = peft.get_peft_model_state_dict(network, save_embedding_layers=False)
    supplied = {key.removeprefix("base_model.model.") for key in state}
    missing = [key for key, weight in expected.items() if key not in state or state[key].shape != weight.shape]
    refuse_unfilled(name, missing + [key for key in random_in_base if key not in supplied], [])
    return list(peft.set_peft_model_state_dict(network, dict(state)).unexpected_keys)


def faithfully_merged(network: Any, name: str) -> Any:
    """What is audited must give the logits that the recipient gets."""
    unmerged = _answers(network)
    with suppress(NotImplementedError, ValueError, RuntimeError):
        network = merged(network)
        if torch.allclose(unmerged, _answers(network), atol=2e-3 * float(unmerged.std()) + 1e-5, rtol=1e-3):
            return network
    raise InputError(f"{name}: merged into its base, the adapter answers otherwise. Merge it yourself, and ship that.")


def copies_beside(folder: ModelFolder, network: Any) -> list[Path]:
    """The files beside an adapter whose every tensor is its own or the merged model's, as torchtune saves them."""
    if not folder.is_adapter:
        return []
    paths = sorted(folder.loaded.glob("*.safetensors"))
    copies = [path for path in paths if path not in folder.weight_files() and _holds_only_merged_weights(path, network)]
    return copies + [path for path in folder.loaded.glob("adapter_model.pt") if _holds_only_the_adapter(path, folder)]


def _holds_only_the_adapter(path: Path, folder: ModelFolder) -> bool:
    """torchtune saves it again under its own names, and with the rows of queries and keys in its own order."""
    with suppress(InputError):
        ours = {_sorted_values(weight) for weight in adapter_state(folder).values()}
        return all(_sorted_values(weight) in ours for weight in read_checkpoint(path).values())
    return False


def _sorted_values(weight: Tensor) -> str:
    return content_key(weight.detach().float().flatten().sort().values.numpy())


def _holds_only_merged_weights(path: Path, network: Any) -> bool:
    with suppress(SafetensorError, OSError), safe_open(path, "pt") as stored:
        unmatched = set(stored.keys())
        for name, weight in merged_weights(network):
            if name in unmatched and _is_rounding_of(stored.get_tensor(name), weight.detach().cpu()):
                unmatched.remove(name)
        return not unmatched
    return False


def _is_rounding_of(stored: Tensor, exact: Tensor) -> bool:
    """In half precision, a further training can hide within one step of rounding. So nearly all must be the nearest."""
    if stored.shape != exact.shape or not stored.is_floating_point():
        return False
    precision = max(torch.finfo(stored.dtype).eps, 1e-5)
    exact = exact.float()
    if not torch.allclose(stored.float(), exact, rtol=precision, atol=precision * float(exact.abs().mean())):
        return False
    if stored.dtype.itemsize >= 4:
        return True
    share_off = (stored != exact.to(stored.dtype)).float().mean()
    return bool(share_off <= _MOST_ROUNDED_OTHERWISE)


def copy_adapter(folder: ModelFolder, draft: Path, base_name: str | None, unused: Collection[str]) -> None:
    """Write its tensors, less the `unused` ones, and its settings with no local path."""
    stray = {name.replace(".default.", ".") for name in unused}
    state = {name: weight.contiguous() for name, weight in adapter_state(folder).items() if name not in stray}
    save_file(state, draft / "adapter_model.safetensors")
    settings = adapter_settings(folder)
    settings["base_model_name_or_path"] = base_name
    settings["inference_mode"] = True
    settings["revision"] = recorded_revision(folder)
    (draft / "adapter_config.json").write_text(json.dumps(settings))


@torch.no_grad()
def _answers(network: Any) -> torch.Tensor:
    ids = torch.randint(text_config(network.config).vocab_size, (1, 16), generator=torch.Generator().manual_seed(0))
    ids[0, -1] = network.config.eos_token_id if network.config.is_encoder_decoder else ids[0, -1]
    decoding = {"decoder_input_ids": ids} if network.config.is_encoder_decoder else {}
    answers: torch.Tensor = network.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), **decoding)[0]
    return answers
