"""The memory that a scan takes, from the sizes of the files, before any weight is loaded."""

from dataclasses import dataclass

import psutil
import torch

from ppaudit.models.devices import ACTIVATION_BYTES
from ppaudit.models.folder import ModelFolder
from ppaudit.models.frozen import stored_dtype
from ppaudit.runtime.errors import InputError
from ppaudit.targets.description import Description

PROCESS_BYTES = 0.8e9  # Python, torch and transformers
_TO_DECODE = 3  # float32 copies: the model, its base, and a point between them
_TO_TRAIN = 6  # the weights, their gradients, Adam's two moments, the base and a spare


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    weights: float  # of all networks that a scan with no references holds at once
    for_a_reference: float  # the same in a process that trains one
    is_shared: bool  # references in the scan's own process need no weights of their own
    as_an_adapter: float  # what `weights` would be for a plain LoRA on this base

    @staticmethod
    def of(described: Description) -> "Footprint":
        whole = described.base if described.loose_state is not None and described.base else described.folder
        stored = _file_bytes(whole)
        if described.keeps_adapter:
            return Footprint(stored, stored, True, stored)
        a_copy = 4 * stored / (0.5 if whole.quantization else stored_dtype(whole).itemsize)
        return Footprint(a_copy * (_TO_DECODE if described.base else 1), a_copy * _TO_TRAIN, False, stored)

    def peak(self, workers: int | None = None) -> float:
        """With references in so many further processes; 0 for the scan's own, and None for no references."""
        own = PROCESS_BYTES + ACTIVATION_BYTES + self.weights
        if workers is None or (workers == 0 and self.is_shared):
            return own
        return own + (workers * self.of_a_worker if workers else self.for_a_reference)

    @property
    def of_a_worker(self) -> float:
        return PROCESS_BYTES + ACTIVATION_BYTES + self.for_a_reference


def _file_bytes(folder: ModelFolder) -> float:
    return float(sum(path.stat().st_size for path in folder.weight_files()))


def refuse_what_cannot_fit(described: Description, device: str) -> None:
    """By the weights alone, against all the memory that there is, so that nothing which could run is refused."""
    footprint = Footprint.of(described)
    needs = {"this machine": (footprint.weights, psutil.virtual_memory().total)}
    if device.startswith("cuda"):  # it holds one network at a time
        on_gpu = footprint.weights if footprint.is_shared else footprint.for_a_reference / _TO_TRAIN
        needs["the GPU"] = (on_gpu, torch.cuda.mem_get_info(device)[1])
    for place, (needed, there) in needs.items():
        if needed > there:
            problem = f"its weights take {needed / 1e9:,.1f} GB in a scan, and {place} has {there / 1e9:,.1f} GB"
            raise InputError(f"{described.folder.name}: {problem}. {_what_would_fit(footprint, there)}")


def _what_would_fit(footprint: Footprint, there: float) -> str:
    larger = f"Use a machine with {footprint.peak() / 1e9:,.0f} GB"
    if footprint.is_shared:
        return f"{larger}, or a copy of the base in 4 bits, by bitsandbytes, as --base."
    if footprint.as_an_adapter < there:
        size = footprint.as_an_adapter / 1e9
        return f"{larger}. If it was trained as a plain LoRA, scan that adapter, whose base takes {size:,.1f} GB."
    return f"{larger}."
