"""Keeping gradients or their factors, in bfloat16: in memory as far as they fit, and the rest on disk."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ppaudit.models.devices import has_bfloat16
from ppaudit.runtime.errors import explained

BYTES_PER_VALUE = 2
MEMORY_BYTES = 2**30
_CHUNK_VALUES = 2**20  # small batches are joined to about this size, at which matrix products are fast
_NO_ROOM = "The disk has no room for the records' gradients. Free 10 GB where --cache is, or lower --max-records."


class Factors(NamedTuple):
    """One row for each token. The token's gradient of the module's weights is backprop ⊗ activation."""

    activations: Tensor  # the module's inputs; for a table, the token's id
    backprops: Tensor  # the gradient of the record's fit by the module's outputs
    owners: Tensor  # the number i of the gradient that this token is a term of


class _OnDisk(NamedTuple):
    offset: int
    shape: torch.Size


Rows = TypeVar("Rows", bound=tuple[Tensor, ...])  # tensors with equally many rows


class RowStore(ExitStack, Generic[Rows]):
    """Rows by module, in chunks. The file has no name, so nobody else reads it and a kill leaves nothing."""

    def __init__(self, kind: Callable[..., Rows], scratch: Path | None, device: str, memory_bytes: int) -> None:
        super().__init__()
        self._kind = kind
        self.precision = torch.bfloat16 if has_bfloat16(device) else torch.float32  # in which factors are handed out
        self._scratch = scratch
        self._device = device
        self._free_bytes = torch.cuda.mem_get_info(device)[0] // 2 if device.startswith("cuda") else memory_bytes
        self._chunks: dict[str, list[list[Tensor | _OnDisk]]] = defaultdict(list)
        self._pending: dict[str, list[Rows]] = defaultdict(list)
        self._file: IO[bytes] | None = None

    def add(self, module: str, rows: Rows) -> None:
        pending = self._pending[module]
        pending.append(rows)
        if sum(values.numel() for each in pending for values in each if values.is_floating_point()) > _CHUNK_VALUES:
            self._flush(module)

    def tokens(self, module: str) -> int:
        self._flush(module)
        return sum(chunk[0].shape[0] for chunk in self._chunks[module])

    def read(self, module: str) -> Iterator[Rows]:
        self._flush(module)
        for chunk in self._chunks[module]:
            yield self._kind(*map(self._load, chunk))

    def _flush(self, module: str) -> None:
        pending = self._pending.pop(module, None)
        if pending:
            joined = map(torch.cat, zip(*pending, strict=True))
            self._chunks[module].append([self._save(values) for values in joined])

    def _save(self, values: Tensor) -> Tensor | _OnDisk:
        if not values.is_floating_point():
            return values
        values = values.bfloat16().contiguous()
        self._free_bytes -= values.nbytes
        if self._free_bytes > 0:
            return values
        with explained(_NO_ROOM, OSError):
            if self._file is None:
                self._file = self.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
            end = self._file.seek(0, 2)
            self._file.write(values.cpu().view(torch.int16).numpy().data)  # numpy has no bfloat16
        return _OnDisk(end, values.shape)

    def _load(self, saved: Tensor | _OnDisk) -> Tensor:
        if isinstance(saved, Tensor):
            return saved.to(self.precision) if saved.is_floating_point() else saved
        assert self._file is not None
        values = torch.empty(saved.shape, dtype=torch.int16)
        self._file.seek(saved.offset)
        self._file.readinto(values.numpy().data)  # type: ignore[attr-defined]
        return values.view(torch.bfloat16).to(self._device, self.precision)


class FactorStore(RowStore[Factors]):
    def __init__(self, scratch: Path | None, device: str) -> None:
        super().__init__(Factors, scratch, device, MEMORY_BYTES)
