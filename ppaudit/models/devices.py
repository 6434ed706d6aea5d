"""Where models run, and what to do when that place is full."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

from ppaudit.runtime.errors import InputError


def choose_device(wanted: str) -> str:
    if wanted == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=wanted).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"--device {wanted}: this machine has no such device. Use auto, cpu, cuda or mps.") from None
    return wanted


@cache
def has_bfloat16(device: str) -> bool:
    """Whether the hardware computes in bfloat16, which training uses because it needs no loss scaling."""
    if device.startswith("cuda"):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(device: str, wanted: bool) -> AbstractContextManager[object]:
    kind = torch.device(device).type
    return torch.autocast(kind, torch.bfloat16) if wanted and has_bfloat16(device) else nullcontext()


def is_out_of_memory(error: RuntimeError) -> bool:
    signs = ("out of memory", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
