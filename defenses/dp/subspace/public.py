"""What is learned, and which texts are written, without reading a private record."""

from typing import Any

import numpy as np
import torch

from ppaudit.api.provider import Examples, Training
from ppaudit.defenses.dp.subspace.provider import DIRECTIONS_TEXTS
from ppaudit.models.adapters import body_matrices, with_adapter
from ppaudit.models.batch import Example
from ppaudit.models.loading import load_tokenizer
from ppaudit.models.quiet import quietly
from ppaudit.runtime.arrays import IGNORED
from ppaudit.runtime.cache import code_version, content_key
from ppaudit.targets.adapter import merged
from ppaudit.training.recipe import Recipe

_RANK = 8
_RECIPE = Recipe(epochs=2, learning_rate=1e-3, batch_size=8, warmup=0.05, dropout=False)
_MOST_RECORDS = 4000  # that the adapter sees, over all epochs
_WRITTEN_TOKENS = 48  # of a text that the model writes


def warmed_up(training: Training) -> Any:
    """The base, with a LoRA of the proxy merged in if there is one."""
    network = training.factory.untouched(training.seed)
    if not training.public:
        return network
    settings = {"r": _RANK, "lora_alpha": 2 * _RANK, "target_modules": body_matrices(network)}
    adapter = with_adapter(network, {"peft_type": "LORA", "task_type": "CAUSAL_LM", **settings})
    key = content_key(training.factory, [each.content for each in training.public], training.seed, code_version())
    stored = training.cache.get("warm-up", key) if training.cache else None
    if stored:
        adapter.load_state_dict({name: torch.from_numpy(values) for name, values in stored.items()}, strict=False)
        return merged(adapter)
    epochs = min(_RECIPE.epochs, _MOST_RECORDS / len(training.public))
    training.fit(adapter, training.public, _RECIPE.replace(epochs=epochs))
    if training.cache:
        trained = {name: each.detach().cpu().numpy() for name, each in adapter.named_parameters() if each.requires_grad}
        training.cache.put("warm-up", key, trained)
    return merged(adapter)


def public_texts(training: Training, network: Any) -> Examples:
    """An even sample of the proxy. Where that is too small, the model writes the rest itself."""
    scored = _scored_proxy(training)
    sample = scored[:: max(len(scored) // DIRECTIONS_TEXTS, 1)][:DIRECTIONS_TEXTS]
    return [*sample, *_written(training, network, DIRECTIONS_TEXTS - len(sample))]


def writes_texts(training: Training) -> bool:
    return len(_scored_proxy(training)) < DIRECTIONS_TEXTS


def _scored_proxy(training: Training) -> Examples:
    return [example for example in training.public if training.task.scores_any_token(example)]


@torch.no_grad()
def _written(training: Training, network: Any, count: int) -> Examples:
    if not count:
        return []
    tokenizer = load_tokenizer(training.factory.base)
    first = next(
        each for each in (tokenizer.bos_token_id, tokenizer.eos_token_id, training.task.pad_id) if each is not None
    )
    tokens = torch.full((count, 1), first, device=training.device)
    length = min(_WRITTEN_TOKENS, getattr(network.config, "max_position_embeddings", _WRITTEN_TOKENS) - 1)
    plain = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
    torch.manual_seed(training.seed)
    with quietly():
        written = network.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            min_new_tokens=length,
            max_new_tokens=length,
            pad_token_id=first,
            **plain,
        )
    rows = written[:, 1:].cpu().numpy()
    return [Example(ids, None, np.append(ids[1:], IGNORED), len(ids), predicts_next=True) for ids in rows]
