"""Several classifiers that answer as one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from ppaudit.models.batch import Batch
from ppaudit.models.head import head_forward
from ppaudit.runtime.errors import InputError

ENSEMBLE_FILE = "ensemble.safetensors"
_VOTE_SMOOTHING = 1e-3  # keeps a class with no vote from having a margin of minus infinity


class Ensemble(torch.nn.Module):
    """`rule` is hard or soft, for a vote with `shares`; or stacking, for a linear layer on the log-probabilities."""

    shares: Tensor

    def __init__(self, parts: Sequence[Any], rule: str, classes: int) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(parts)
        self.rule = rule
        self.config = parts[0].config
        self.register_buffer("shares", torch.full((len(parts),), 1 / len(parts)))
        self.stacker = torch.nn.Linear(len(parts) * classes, classes) if rule == "stacking" else None

    def combine(self, logits: Tensor) -> Tensor:
        """From logits of records by parts by classes to the ensemble's own."""
        if self.stacker is not None:
            return cast(Tensor, self.stacker(stacking_features(logits)))
        if self.rule == "hard":
            votes = torch.nn.functional.one_hot(logits.argmax(dim=2), logits.shape[2])
            return ((votes * self.shares[:, None]).sum(dim=1) + _VOTE_SMOOTHING).log()
        return (logits.log_softmax(dim=2) + self.shares.log()[:, None]).logsumexp(dim=1)

    def save_pretrained(self, folder: Path) -> None:
        self.config.architectures = [type(self.parts[0]).__name__]
        self.config.save_pretrained(folder)
        save_file({name: weight.cpu().clone() for name, weight in self.state_dict().items()}, folder / ENSEMBLE_FILE)


@head_forward.register
def _vote(network: Ensemble, batch: Batch) -> tuple[Tensor, Tensor]:
    logits, vectors = zip(*(head_forward(part, batch) for part in network.parts), strict=True)
    return network.combine(torch.stack(logits, dim=1)), torch.stack(vectors).mean(dim=0)


def stacking_features(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=2).flatten(1)


def parts_of(network: Any) -> list[Any]:
    return list(network.parts) if isinstance(network, Ensemble) else [network]


def load_ensemble(folder: Path, name: str, build_part: Any, rule: str) -> Ensemble:
    try:
        state = load_file(folder / ENSEMBLE_FILE)
        parts = [build_part() for _ in state["shares"]]
        ensemble = Ensemble(parts, rule, parts[0].config.num_labels)
        ensemble.load_state_dict(state)
    except Exception:  # safetensors and torch each raise their own
        raise InputError(f"{name}: {ENSEMBLE_FILE} is damaged, or doesn't fit its manifest. Copy it again.") from None
    return ensemble.eval()
