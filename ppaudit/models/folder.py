"""Finding a model's files and reading what they record, without loading the model."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppaudit.runtime.cache import content_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, file_digest
from ppaudit.runtime.text import read_json

TRAINER_STATE = "trainer_state.json"
GGUF = "gguf"
SETFIT_HEAD = "model_head.safetensors"
WEIGHTS = re.compile(r"(adapter_model|model|pytorch_model|ensemble|matching)(-\d+-of-\d+)?\.(safetensors|bin)")
_SENTENCEPIECE_FILES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "spm.model")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", *_SENTENCEPIECE_FILES)
_ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_WHOLE_FILES = ("model.safetensors", "pytorch_model.bin")
_OWN_FILES = ("ensemble.safetensors", "matching.safetensors")
_MODEL_FILES = (*_OWN_FILES, *(name + index for name in _WHOLE_FILES for index in ("", ".index.json")))
_CHECKPOINTS = (".npz", ".pt", ".pth", ".bin", ".safetensors", ".gguf")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_TEXT_FILES = ["*.json", "*.txt", "*.md", "*.csv", "*.tsv", "*.jsonl"]
_HUB_FILES = [*_HUB_TEXT_FILES, "*.model", "model*.safetensors", "adapter_model.*"]


@dataclass(frozen=True)
class ModelFolder:
    name: str  # safe to show
    root: Path  # everything that would ship
    loaded: Path  # the folder with the weights: the root, or a checkpoint in it
    from_hub: bool = False

    def json(self, name: str) -> dict[str, Any]:
        """A JSON file beside the weights or in the root; empty where there is none."""
        path = next(filter(Path.is_file, (self.loaded / name, self.root / name)), None)
        return read_json(path, f"{self.name}/{name}") if path else {}

    def trainer_state(self) -> dict[str, Any]:
        """A Trainer's final model has none beside it, but its last or best checkpoint holds the same weights."""
        checkpoints = (replace(self, loaded=path.parent) for path in self.root.glob(f"checkpoint-*/{TRAINER_STATE}"))
        same = (each for each in checkpoints if each.weights_digest() == self.weights_digest())
        return self.json(TRAINER_STATE) or next(same, self).json(TRAINER_STATE)

    @property
    def address(self) -> str:
        """By which `locate` finds it again."""
        return self.name if self.from_hub else str(self.root)

    @property
    def is_adapter(self) -> bool:
        return (self.loaded / "adapter_config.json").is_file()

    @property
    def is_checkpoint(self) -> bool:
        return self.root.is_file()

    @property
    def quantization(self) -> str | None:
        """The method by which its weights are stored. A config beside an adapter only tells of the base's."""
        if self.is_checkpoint:
            return GGUF if self.root.suffix == ".gguf" else None
        config = {} if self.is_adapter else self.json("config.json")
        settings = config.get("quantization_config")
        if not settings:
            return None
        unnamed = "mlx" if "quantization" in config else "bitsandbytes"  # early releases of which named no method
        return str(settings.get("quant_method", unnamed)) if isinstance(settings, dict) else "an unknown method"

    def tokenizer_folder(self) -> Path | None:
        folders = (self.loaded, self.root)
        return next((folder for folder in folders if any((folder / name).is_file() for name in TOKENIZER_FILES)), None)

    def weight_files(self) -> list[Path]:
        """The files that get loaded, by the order in which transformers looks for them."""
        if self.is_checkpoint:
            return [self.root]
        for name in _ADAPTER_FILES if self.is_adapter else _MODEL_FILES:
            path = self.loaded / name
            if path.is_file():
                shards = self.json(name).get("weight_map") if name.endswith(".json") else None
                named = set(map(str, shards.values())) if isinstance(shards, dict) else {path.name}
                return [path for path in _weights_in(self.loaded) if path.name in named] + [
                    *self.loaded.glob(SETFIT_HEAD)
                ]
        return []

    def weights_digest(self) -> str:
        return content_key([file_digest(path) for path in self.weight_files()])


def _weights_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if WEIGHTS.fullmatch(path.name) and path.is_file())


def looks_like_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not Path(name.split("/")[0]).exists()


def locate(name: str | Path, *, role: str = "model", download: bool = True, revision: str | None = None) -> ModelFolder:
    path = Path(name).expanduser()
    if path.is_dir():
        label = display_path(path.absolute() if path.name not in ("", "..") else path.resolve())
        return ModelFolder(label, path, _loaded_folder(path, f"{role} {label}"))
    if role == "model" and path.is_file() and path.suffix in _CHECKPOINTS:
        return ModelFolder(path.name, path, path)
    if path.exists():
        raise InputError(f"{role} {display_path(path)}: is a file. Name the folder that save_pretrained wrote.")
    if isinstance(name, Path) or not looks_like_hub_name(name):
        raise InputError(f"{role} {display_path(path)}: no such folder. Check the path.")
    snapshot = _snapshot(name, role, download, revision)
    return ModelFolder(name, snapshot, _loaded_folder(snapshot, f"{role} {name}"), from_hub=True)


def _loaded_folder(root: Path, name: str) -> Path:
    """In a Trainer's output folder: the final model, else the best checkpoint, else the last."""
    folder = root
    if not _weights_in(root):
        if (root / "adapters.safetensors").is_file():
            remedy = "Run `mlx_lm.fuse --dequantize`, and scan the folder that it writes."
            raise InputError(f"{name}: is an adapter in the format of mlx-lm, which ppaudit doesn't read. {remedy}")
        if any(root.glob("*.gguf")):
            raise InputError(f"{name}: holds GGUF files. Name the one that ships, and pass --base.")
        checkpoints = [path for path in root.glob("checkpoint-*") if path.name[11:].isdigit() and _weights_in(path)]
        if not checkpoints:
            raise InputError(f"{name}: holds no model.safetensors or pytorch_model.bin. Name the model's own folder.")
        folder = max(checkpoints, key=lambda path: int(path.name[11:]))
        state = folder / TRAINER_STATE
        if state.is_file():
            best = re.split(r"[/\\]", str(read_json(state, f"{name}/{state.name}").get("best_model_checkpoint")))[-1]
            folder = root / best if root / best in checkpoints else folder
    if not (folder / "config.json").is_file() and not (folder / "adapter_config.json").is_file():
        raise InputError(
            f"{name}: holds no config.json. Save the model with save_pretrained or, for --loader, its body's config."
        )
    return folder


def _snapshot(name: str, role: str, download: bool, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    local = Path(cached).parent if isinstance(cached, str) else None
    complete = local and _weights_in(local) and any((local / file).is_file() for file in TOKENIZER_FILES)
    # A base doesn't change, so a copy at hand is used without asking; a target may have been updated.
    if local and complete and (role != "model" or not download):
        return local
    if not download:
        raise InputError(f"{role} {name}: isn't downloaded. Pass --base {name} to fetch it.")
    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=_HUB_FILES, ignore_patterns=["*/*"]))
        if role == "model" and (folder / "modules.json").is_file():
            snapshot_download(name, revision=revision, allow_patterns=["*_Pooling/config.json"])
        if not _weights_in(folder):
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=["pytorch_model*.bin"]))
    except Exception as error:  # the hub client raises its own errors and those of its HTTP library
        if local and complete:
            return local
        problem = f"is no folder here, and the hub didn't supply it ({type(error).__name__})"
        raise InputError(f"{role} {name}: {problem}. Check the name and the network.") from None
    return folder


def unfetched_files(folder: ModelFolder) -> list[str] | None:
    """What a hub repository holds beyond the copy here; None where the hub doesn't say."""
    from huggingface_hub import list_repo_files

    try:
        names = list_repo_files(folder.name, revision=folder.root.name)
    except Exception:  # the hub client raises its own errors and those of its HTTP library
        return None
    return [name for name in names if name != ".gitattributes" and not (folder.root / name).exists()]
