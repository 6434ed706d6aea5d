"""Folders of sentence-transformers and SetFit, read without those libraries and their pickles."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from ppaudit.models.configs import load_config
from ppaudit.models.folder import SETFIT_HEAD, ModelFolder, locate
from ppaudit.models.loading import load_network
from ppaudit.runtime.errors import InputError

SETFIT_LOADER = f"{__name__}:load_setfit"
_MODES = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "lasttoken", "max_tokens": "max"}
_QUERY_PROMPTS = ("query", "anchor", "question")
_DOCUMENT_PROMPTS = ("document", "passage", "corpus", "positive", "answer")
_HAND_OVER = (
    "its head is a pickle, which would run code and is never opened. In your own code, with head = model.model_head,"
    " run safetensors.numpy.save_file({'weight': head.coef_.copy(), 'bias': head.intercept_},"
    f" 'FOLDER/{SETFIT_HEAD}'), and remove model_head.pkl."
)


def modules_of(folder: ModelFolder) -> dict[str, str]:
    """The path of each by its kind. Empty for any other folder."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        listed = json.loads((folder.loaded / "modules.json").read_bytes())
        return {module["type"].rpartition(".")[2]: Path(module["path"]).name for module in listed}
    return {}


def pooling_of(folder: ModelFolder) -> str:
    modules = modules_of(folder)
    others = modules.keys() - {"Transformer", "Pooling", "Normalize"}
    if others:
        raise InputError(f"{folder.name}: has a {min(others)} module, whose weights no attack would read.")
    if "Pooling" not in modules:
        return "mean"
    stored = folder.json(f"{modules['Pooling']}/config.json")
    modes = [mode for key, mode in _MODES.items() if stored.get(f"pooling_mode_{key}")] or [
        stored.get("pooling_mode", "")
    ]
    if len(modes) > 1 or modes[0] not in _MODES.values():
        raise InputError(f"{folder.name}: its pooling's config is missing, or none of {', '.join(_MODES.values())}.")
    return str(modes[0])


def prompts_of(folder: ModelFolder) -> tuple[str, str]:
    """Those that the library puts before a query, and before a document."""
    stored = folder.json("config_sentence_transformers.json")
    named = stored.get("prompts")
    prompts = {name: text for name, text in named.items() if text} if isinstance(named, dict) else {}
    default = prompts.get(stored.get("default_prompt_name"), "")
    query = next((prompts[name] for name in _QUERY_PROMPTS if name in prompts), default)
    document = next((prompts[name] for name in _DOCUMENT_PROMPTS if name in prompts), default)
    pooling = folder.json(f"{modules_of(folder).get('Pooling')}/config.json")
    if (query or document) and pooling.get("include_prompt") is False:
        raise InputError(f"{folder.name}: its pooling leaves the prompts out, which ppaudit can't imitate.")
    return str(query), str(document)


def pooled(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    real = mask[..., None].to(states.dtype)
    if mode == "mean":
        return (states * real).sum(dim=1) / real.sum(dim=1)
    if mode == "max":
        return states.masked_fill(real == 0, -1e4).amax(dim=1)
    return states[:, 0] if mode == "cls" else states[torch.arange(len(states)), mask.sum(dim=1) - 1]


def is_setfit(folder: ModelFolder) -> bool:
    if (folder.loaded / "model_head.pkl").is_file() and not (folder.loaded / SETFIT_HEAD).is_file():
        raise InputError(f"{folder.name}: {_HAND_OVER}")
    return (folder.loaded / SETFIT_HEAD).is_file()


class _SetFit(torch.nn.Module):
    def __init__(self, folder: ModelFolder) -> None:
        super().__init__()
        self.body = load_network(folder, "AutoModel", load_config(folder))
        self.mode = pooling_of(folder)
        self.normalized = "Normalize" in modules_of(folder) or folder.json("config_setfit.json").get(
            "normalize_embeddings"
        )
        state = load_file(folder.loaded / SETFIT_HEAD)
        self.head = torch.nn.Linear(state["weight"].shape[1], len(state["weight"]))
        self.head.load_state_dict(state)

    def forward(self, attention_mask: Tensor, **inputs: Tensor) -> Any:
        vectors = pooled(self.body(attention_mask=attention_mask, **inputs)[0], attention_mask, self.mode)
        logits = self.head(torch.nn.functional.normalize(vectors) if self.normalized else vectors)
        return torch.nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits  # two classes have one row


def load_setfit(path: str) -> torch.nn.Module:
    return _SetFit(locate(Path(path)))
