"""Writing a model folder that holds only what inference needs."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ppaudit.formats.manifest import MANIFEST, Manifest
from ppaudit.models.folder import locate
from ppaudit.models.frozen import stored_dtype
from ppaudit.models.memory import memory_of, save_matching
from ppaudit.models.quiet import quietly
from ppaudit.runtime.errors import explained
from ppaudit.runtime.files import display_path, new_folder
from ppaudit.targets.adapter import copy_adapter
from ppaudit.targets.ensemble import Ensemble
from ppaudit.targets.model import Model

# What transformers remembers of where and how things were loaded.
_LOCAL_KEYS = ("_name_or_path", "name_or_path", "is_local", "local_files_only", "cache_dir")


def save_model(folder: Path, network: Any, tokenizer: Any, manifest: Manifest) -> None:
    """Write a network that was just trained, with a manifest that is bound to its weights."""
    if isinstance(network, Ensemble):
        manifest = manifest.replace(ensemble=network.rule)
    _write_folder(folder, partial(_write_network, network), tokenizer, manifest)


def save_copy(folder: Path, model: Model, manifest: Manifest) -> None:
    """Write an opened model in the form and precision in which it came, and with no other file."""
    _write_folder(folder, partial(_write_as_stored, model), model.tokenizer, manifest)


def _write_network(network: Any, draft: Path) -> None:
    if memory_of(network):
        save_matching(network, draft)
    else:
        network.save_pretrained(draft)


def _write_as_stored(model: Model, draft: Path) -> None:
    config = model.folder.json("config.json")
    if model.folder.is_adapter:
        copy_adapter(model.folder, draft, model.base.name if model.base else None, model.unused_tensors)
        if config:
            model.config.save_pretrained(draft)
        return
    _write_network(model.network.to(stored_dtype(model.folder)), draft)


def _write_folder(folder: Path, write_weights: Callable[[Path], None], tokenizer: Any, manifest: Manifest) -> None:
    problem = f"{display_path(folder)}: can't be written. Free disk space, or name another folder."
    with explained(problem, OSError, SafetensorError), new_folder(folder) as draft, quietly():
        write_weights(draft)
        if tokenizer.is_fast:
            tokenizer.backend_tokenizer.no_truncation()
        tokenizer.save_pretrained(draft)
        for path in draft.glob("*config.json"):
            kept = {key: value for key, value in json.loads(path.read_bytes()).items() if not _is_local(key, value)}
            if kept.get("tokenizer_class") == "TokenizersBackend":  # a recipient's transformers 4 lacks that name
                kept["tokenizer_class"] = "PreTrainedTokenizerFast"
            path.write_text(json.dumps(kept, indent=2) + "\n")
        stamped = manifest.replace(weights_digest=locate(draft).weights_digest())
        (draft / MANIFEST).write_bytes(stamped.text().encode())
        for path in draft.rglob("*.safetensors"):  # safetensors writes for the owner alone, whatever the umask
            shutil.copymode(draft / MANIFEST, path)


def _is_local(key: str, value: object) -> bool:
    is_path = isinstance(value, str) and len(value) > 1 and (key.endswith("_file") or Path(value).is_absolute())
    return key in _LOCAL_KEYS or is_path
