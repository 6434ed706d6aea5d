"""The words that an encoder was trained to read before a text, built into its tokenizer.

They go where the special tokens do, so whoever loads the folder gets them without knowing of them. The text is put in
lower case too: this encoder would otherwise spell out a class's name or a note that is typed in capitals.
"""

from typing import Any

from ppaudit.models.folder import ModelFolder

PROMPT = "text_prompt"  # in the config
_NOMIC_FAMILY = "modernbert-embed"
_NOMIC_PROMPT = "classification:"  # Nussbaum et al. 2024, arXiv:2402.01613


def prompt_settings(encoder: ModelFolder) -> dict[str, str]:
    """For the config of a classifier on this encoder. A downloaded copy is known by the name in its config."""
    names = f"{encoder.name} {encoder.json('config.json').get('_name_or_path')}"
    return {PROMPT: _NOMIC_PROMPT} if _NOMIC_FAMILY in names else {}


def add_prompt(tokenizer: Any, prompt: str | None) -> None:
    from tokenizers import normalizers
    from tokenizers.pre_tokenizers import ByteLevel
    from tokenizers.processors import TemplateProcessing

    if not prompt:
        return
    backend = tokenizer.backend_tokenizer
    backend.normalizer = normalizers.Sequence([*filter(None, [backend.normalizer]), normalizers.Lowercase()])
    words = backend.encode(prompt, add_special_tokens=False)
    start = {"id": "start", "ids": [tokenizer.cls_token_id, *words.ids], "tokens": [tokenizer.cls_token, *words.tokens]}
    end = {"id": "end", "ids": [tokenizer.sep_token_id], "tokens": [tokenizer.sep_token]}
    backend.post_processor = TemplateProcessing("start $A end", "start $A end $B end", [start, end])
    if isinstance(backend.pre_tokenizer, ByteLevel):  # the space after the prompt is part of the first word
        backend.pre_tokenizer.add_prefix_space = True
        tokenizer.add_prefix_space = True
        tokenizer.init_kwargs["add_prefix_space"] = True  # so that it is saved
