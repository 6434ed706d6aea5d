"""Whether a file of a model folder is what its name promises, and holds no more. Nothing is ever run or unpickled."""

import json
import pickletools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ppaudit.models.folder import ModelFolder
from ppaudit.runtime.files import file_digest
from ppaudit.runtime.text import safetensors_metadata

PICKLES = (".bin", ".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib")
PAPERS = re.compile(r"(readme|licen[cs]e|notice)(\.md|\.txt)?|\.gitattributes", re.IGNORECASE)  # nothing loads them
_SETTINGS = re.compile(
    r"((adapter_|generation_|tokenizer_|sentence_bert_|processor_|(video_)?preprocessor_)?config"
    r"|config_(sentence_transformers|setfit)|modules|special_tokens_map|ppaudit|trainer_state|tokenizer|chat_template"
    r"|(all|train|eval|test|predict)_results|original_repo_id|\w+\.\w+\.index)\.json"
)
_RECIPES = ("training_args.yaml", "llamaboard_config.yaml", "torchtune_config.yaml")  # LLaMA-Factory's and torchtune's
_TEMPLATES = ("chat_template.jinja", "Modelfile")  # the second is for Ollama
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "added_tokens.json", "tokenizer.json")
# Long by nature, with one entry for each class, token, weight or client. Their text is searched like any other.
_LONG = re.compile(
    r"id2label|label2id|weight_map|target_modules|frozen|accounts|added_tokens(_decoder)?|\w+_special_tokens|vocab"
    r"|merges|precompiled_charsmap|layer_types|chat_template"
)
_MOST_VALUES = 400
_MOST_CHARACTERS = 300
_MOST_PROSE_BYTES = 100_000
_MOST_SETTINGS_BYTES = 8 * 1024**2
_NOT_PROSE = re.compile(r"[A-Za-z0-9+/=]{200}|\0|(?:\d[\d.e-]*+[\s,;\[\]-]++){100}")  # encoded data, or many numbers


def is_understood(
    path: Path, folder: ModelFolder, base: ModelFolder | None, tokenizer: Any, audited_weights: list[Path]
) -> bool:
    if path in audited_weights:
        return _is_brief(safetensors_metadata(path))
    of_module = path.name == "config.json" and re.fullmatch(r"\d_(Pooling|Normalize)", path.parent.name)
    if path.parents[bool(of_module)] not in (folder.root, folder.loaded):
        return False
    size = path.stat().st_size
    of_base = base and base.loaded / path.name
    try:
        if PAPERS.fullmatch(path.name) or path.name in _TEMPLATES:
            return is_prose(path)
        if path.name in _VOCABULARIES or path.suffix == ".model":
            is_public = of_base and of_base.is_file() and file_digest(of_base) == file_digest(path)
            return bool(is_public or (path.suffix != ".model" and _restates(path, tokenizer.get_vocab())))
        if path.name == "training_args.bin":
            return _holds_only_arguments(path)
        if path.name in _RECIPES:
            return is_prose(path) and _is_brief(_without_aliases(path.read_text("utf-8")))
        if path.name == "trainer_log.jsonl":  # LLaMA-Factory's
            return size < _MOST_SETTINGS_BYTES and all(map(_is_a_steps_metrics, path.read_bytes().splitlines()))
        is_settings = _SETTINGS.fullmatch(path.name) and size < _MOST_SETTINGS_BYTES
        return bool(is_settings and _is_brief(json.loads(path.read_bytes())))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, yaml.YAMLError, zipfile.BadZipFile):
        return False


def is_prose(path: Path) -> bool:
    return path.stat().st_size < _MOST_PROSE_BYTES and not _NOT_PROSE.search(path.read_text("latin-1"))


def _without_aliases(text: str) -> Any:
    """A few of those can stand for billions of values."""
    if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
        raise ValueError
    return yaml.safe_load(text)


def _is_a_steps_metrics(line: bytes) -> bool:
    entry = json.loads(line)
    figures = (value for key, value in entry.items() if not key.endswith("_time") or len(str(value)) > 20)
    return (
        "current_steps" in entry and len(entry) < 20 and all(isinstance(each, int | float | None) for each in figures)
    )


def _is_brief(settings: Any) -> bool:
    values = list(_values(settings))
    return len(values) <= _MOST_VALUES and all(len(str(value)) <= _MOST_CHARACTERS for value in values)


def _values(item: Any, key: str = "") -> Iterator[Any]:
    if key == "log_history":  # a Trainer's metrics: single numbers, at any number of steps
        for entry in item:
            yield from _values([v for v in entry.values() if "step" not in entry or not isinstance(v, int | float)])
    elif isinstance(item, dict | list) and not _LONG.fullmatch(key):
        for name, value in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _values(value, str(name))
    elif not _LONG.fullmatch(key):
        yield item


def _restates(path: Path, vocabulary: dict[str, int]) -> bool:
    """Known tokens in another order could spell out records, so their ids count too."""
    text = path.read_text("utf-8")
    lines = text.removesuffix("\n").split("\n")
    if path.name == "merges.txt":
        merges = lines[text.startswith("#version") :]
        return len(set(merges)) == len(merges) and all(line.replace(" ", "") in vocabulary for line in merges)
    stored: Any = {token: at for at, token in enumerate(lines)} if path.name == "vocab.txt" else json.loads(text)
    if path.name != "tokenizer.json":
        return bool(stored.items() <= vocabulary.items())
    tokens = [piece if isinstance(piece, str) else piece[0] for piece in stored["model"]["vocab"]]
    tokens += [token["content"] for token in stored.get("added_tokens", ())]
    return set(tokens) <= vocabulary.keys() and _is_brief(stored)


def _holds_only_arguments(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 20_000 or "/data/" in " ".join(archive.namelist()):
            return False
        pickled = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
    steps = list(pickletools.genops(pickled))
    classes = [str(argument) for code, argument, _ in steps if code.name == "GLOBAL"]
    numbers = [argument for code, argument, _ in steps if code.name.startswith(("BININT", "BINFLOAT"))]
    return bool(classes) and classes[0].endswith(("Arguments", "Config")) and _is_brief(numbers)
