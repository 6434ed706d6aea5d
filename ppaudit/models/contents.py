"""Whether a file of a model folder is what its name promises, and holds no more. Nothing is ever run or unpickled."""

import json
import pickletools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppaudit.models.folder import ModelFolder
from ppaudit.runtime.files import file_digest
from ppaudit.runtime.text import safetensors_metadata

PICKLES = (".bin", ".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib")
_PROSE = re.compile(r"(readme|licen[cs]e|notice)(\.md|\.txt)?|\.gitattributes|chat_template\.jinja", re.IGNORECASE)
_SETTINGS = re.compile(
    r"((adapter_|generation_|tokenizer_)?config|special_tokens_map|ppaudit|trainer_state|tokenizer|\w+\.\w+\.index)\.json"
)
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "added_tokens.json", "tokenizer.json")
# Long by nature, with one entry for each class, token, weight or client. Their text is searched like any other.
_LONG = re.compile(
    r"id2label|label2id|weight_map|target_modules|frozen|accounts|added_tokens(_decoder)?|\w+_special_tokens|vocab"
    r"|merges|precompiled_charsmap|layer_types"
)
_MOST_VALUES, _MOST_CHARACTERS, _MOST_PROSE_BYTES = 400, 300, 100_000
_NOT_PROSE = re.compile(r"[A-Za-z0-9+/=]{200}|\0|(?:\d+[\s,;]+){100}")  # encoded data, or a run of numbers


def is_understood(path: Path, folder: ModelFolder, base: ModelFolder | None, tokenizer: Any) -> bool:
    if path in folder.weight_files():
        return _is_brief(safetensors_metadata(path))
    if path.parent not in (folder.root, folder.loaded):
        return False
    try:
        if _PROSE.fullmatch(path.name):
            return path.stat().st_size < _MOST_PROSE_BYTES and not _NOT_PROSE.search(path.read_text("latin-1"))
        if path.name in _VOCABULARIES or path.suffix == ".model":
            if (
                base
                and (base.loaded / path.name).is_file()
                and file_digest(base.loaded / path.name) == file_digest(path)
            ):
                return True
            if path.suffix == ".model" or not set(_tokens_in(path)) <= tokenizer.get_vocab().keys():
                return False
            return path.name != "tokenizer.json" or _is_brief(json.loads(path.read_bytes()))
        if path.name == "training_args.bin":
            return _holds_only_arguments(path)
        return bool(_SETTINGS.fullmatch(path.name)) and _is_brief(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile):
        return False


def _is_brief(settings: Any) -> bool:
    values = list(_values(settings))
    return len(values) <= _MOST_VALUES and all(len(str(value)) <= _MOST_CHARACTERS for value in values)


def _values(item: Any, key: str = "") -> Iterator[Any]:
    if key == "log_history":  # a Trainer's metrics, any number of them
        yield from (value for entry in item for value in _values(entry) if not isinstance(value, int | float))
    elif key == "chat_template" and isinstance(item, str):
        yield from item.splitlines()
    elif isinstance(item, dict | list) and not _LONG.fullmatch(key):
        for name, value in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _values(value, str(name))
    elif not _LONG.fullmatch(key):
        yield item


def _tokens_in(path: Path) -> list[str]:
    text = path.read_text("utf-8")
    if path.suffix == ".txt":
        lines = [line for line in text.split("\n") if line and not line.startswith("#version")]
        return [line.replace(" ", "") for line in lines] if path.name == "merges.txt" else lines
    stored = json.loads(text)
    if path.name != "tokenizer.json":
        return list(stored)
    pieces = [piece if isinstance(piece, str) else piece[0] for piece in stored["model"]["vocab"]]
    return pieces + [token["content"] for token in stored.get("added_tokens", ())]


def _holds_only_arguments(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 20_000 or "/data/" in " ".join(archive.namelist()):
            return False
        steps = list(
            pickletools.genops(b"".join(archive.read(n) for n in archive.namelist() if n.endswith("data.pkl")))
        )
    classes = [str(argument) for code, argument, _ in steps if code.name == "GLOBAL"]
    numbers = [argument for code, argument, _ in steps if code.name.startswith(("BININT", "BINFLOAT"))]
    return bool(classes) and classes[0].endswith(("Arguments", "Config")) and _is_brief(numbers)
