"""The length at which training cut records off. Scoring short of it, or past it, weakens every attack."""

from dataclasses import dataclass

from ppaudit.models.sentence import modules_of
from ppaudit.runtime.errors import InputError
from ppaudit.targets.model import Model


@dataclass(frozen=True)
class Length:
    tokens: int
    source: str  # saved run, flag, manifest, weights, tokenizer or window


def find_length(model: Model, flag: int | None) -> Length:
    """By the first source that has one. The weights outrank tokenizer.json, which only remembers its last call."""
    if flag and flag > model.window:
        raise InputError(f"--max-length {flag}: {model.folder.name} reads at most {model.window} tokens.")
    truncation = model.folder.json("tokenizer.json").get("truncation")
    last_call = truncation.get("max_length") if isinstance(truncation, dict) else None
    # sentence-transformers keeps its length in a config of its own or, since release 6, as the tokenizer's.
    of_encoder = model.tokenizer.model_max_length if modules_of(model.folder) else None
    of_encoder = model.folder.json("sentence_bert_config.json").get("max_seq_length") or of_encoder
    by_source = {
        "flag": flag,
        "manifest": model.manifest.max_length,
        "weights": length_in_weights(model),
        "tokenizer": of_encoder or last_call,
    }
    for source, tokens in by_source.items():
        if isinstance(tokens, int) and tokens > 3:
            return Length(min(tokens, model.window), source)
    return Length(model.window, "window")


def length_in_weights(model: Model) -> int | None:
    """The longest input that training saw, by the position rows that changed."""
    rows = model.lineage.trained_positions if model.lineage and model.lineage.descends else None
    return rows and rows + model.task.predicts_next
