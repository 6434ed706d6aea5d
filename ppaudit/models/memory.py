"""A matching network's memory (Vinyals et al. 2016): a vector and a label for each example, in place of the head."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import normalize

from ppaudit.runtime.errors import InputError

MATCHING_FILE = "matching.safetensors"  # not the usual name, since transformers would load it with a random head
_SHARPNESS = 20.0
_LEAST_SHARE = 1e-12


def attended(queries: Tensor, keys: Tensor, classes: Tensor, hidden: Tensor | None = None) -> Tensor:
    """The log of the attention that each class gets. `classes` is one-hot, and `hidden` marks keys out of sight."""
    with torch.autocast(queries.device.type, enabled=False):
        scores = _SHARPNESS * normalize(queries.float()) @ normalize(keys.float()).T
        scores = scores if hidden is None else scores.masked_fill(hidden, -1e4)
        return (scores.softmax(dim=1) @ classes + _LEAST_SHARE).log()


class Memory(torch.nn.Module):
    keys: Tensor
    labels: Tensor

    def __init__(self, keys: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__()
        self.out_features = classes
        self.register_buffer("keys", normalize(keys))
        self.register_buffer("labels", labels)

    def forward(self, queries: Tensor) -> Tensor:
        return attended(queries, self.keys, torch.nn.functional.one_hot(self.labels, self.out_features).float())


def memory_of(network: Any) -> Memory | None:
    return next((module for module in network.modules() if isinstance(module, Memory)), None)


def install_memory(network: Any, keys: Tensor, labels: Tensor) -> None:
    name = [name for name, module in network.named_modules() if isinstance(module, torch.nn.Linear | Memory)][-1]
    network.set_submodule(name, Memory(keys, labels, network.config.num_labels))


def save_matching(network: Any, folder: Path) -> None:
    network.config.architectures = [type(network).__name__]
    network.config.save_pretrained(folder)
    save_file({name: weight.cpu().clone() for name, weight in network.state_dict().items()}, folder / MATCHING_FILE)


def load_matching(folder: Path, name: str, build: Callable[[], Any]) -> Any:
    try:
        state = load_file(folder / MATCHING_FILE)
        network = build()
        place = next(key.removesuffix("keys") for key in state if key.endswith(".keys"))
        install_memory(network, state[f"{place}keys"], state[f"{place}labels"])
        network.load_state_dict(state)
        network.get_submodule(place[:-1])(state[f"{place}keys"][:1])
    except Exception:  # safetensors and torch each raise their own
        raise InputError(f"{name}: {MATCHING_FILE} is damaged, or doesn't fit its config. Copy it again.") from None
    return network.eval()
