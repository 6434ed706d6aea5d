"""Putting a new PEFT adapter on a network, for training."""

import warnings
from typing import Any

from torch.nn import Linear
from transformers.pytorch_utils import Conv1D

from ppaudit.runtime.errors import InputError


def body_matrices(network: Any) -> list[str]:
    """Where a new adapter goes: on every linear layer but the head's."""
    body = set(network.base_model.modules()) - {network.get_output_embeddings()}
    return [name for name, part in network.named_modules() if part in body and isinstance(part, Linear | Conv1D)]


def with_adapter(network: Any, settings: dict[str, Any]) -> Any:
    import peft

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return peft.get_peft_model(network, peft.PeftConfig.from_peft_type(**settings))
    except (ValueError, TypeError, KeyError):
        raise InputError("adapter_config.json doesn't fit the base. Check --base, or upgrade peft.") from None
