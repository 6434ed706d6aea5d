"""Where models run, and what to do when that place is full."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import torch

from ppaudit.models.batch import Examples, by_length
from ppaudit.models.configs import text_config
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.heap import trim_now_and_then
from ppaudit.runtime.progress import advance

ACTIVATION_BYTES = 1.3e9
_FLOATS_A_UNIT = 32  # that one layer keeps for a token, for each unit of its width

Result = TypeVar("Result")


def choose_device(wanted: str) -> str:
    if wanted == "auto":
        if torch.cuda.is_available():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=wanted).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"--device {wanted}: this machine has no such device. Use auto, cpu, cuda or mps.") from None
    return wanted


def spread_over(device: str) -> list[str]:
    """The devices that workers take in turn: every GPU, unless one was named."""
    if device == "cuda":
        return [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [device]


@cache
def has_bfloat16(device: str) -> bool:
    """Whether the hardware computes in bfloat16, which training uses because it needs no loss scaling."""
    if device.startswith("cuda"):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(device: str, wanted: bool) -> AbstractContextManager[object]:
    kind = torch.device(device).type
    return torch.autocast(kind, torch.bfloat16) if wanted and has_bfloat16(device) else nullcontext()


def tokens_that_fit(network: Any, wanted: int, device: str, share_of_depth: float = 1.0) -> int:
    """For a backward pass. A GPU says when it is full, but a processor's memory is just taken."""
    config = text_config(network.config)
    depth, width = (getattr(config, name, None) or 1 for name in ("num_hidden_layers", "hidden_size"))
    head = getattr(network, "get_output_embeddings", lambda: None)()
    keeps_logits = head is not None and any(weight.requires_grad for weight in head.parameters())
    floats = _FLOATS_A_UNIT * share_of_depth * depth * width + 3 * config.vocab_size * keeps_logits
    return min(wanted, max(int(ACTIVATION_BYTES / (4 * floats)), 1)) if device == "cpu" else wanted


def is_out_of_memory(error: RuntimeError) -> bool:
    signs = ("out of memory", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def in_batches(run: Callable[[list[int]], Result], examples: Examples, tokens: int) -> Iterator[Result]:
    """`run` gets the positions of examples of like length. A batch that the device has no room for is split."""
    pending = list(by_length(examples, tokens))[::-1]
    in_all = sum(len(example.ids) for example in examples)
    done = 0
    while pending:
        rows = pending.pop()
        try:
            result = run(rows)
        except RuntimeError as error:
            if not is_out_of_memory(error) or len(rows) == 1:
                raise
            pending += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
            continue
        done += sum(len(examples[row].ids) for row in rows)
        advance(done, in_all)
        trim_now_and_then()
        yield result


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
