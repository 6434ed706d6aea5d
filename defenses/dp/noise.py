"""The randomness that a guarantee rests on."""

import hashlib
import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

_BITS = 52


def _key_stream() -> Callable[[int], bytes]:
    """AES-256 in counter mode gives gigabytes a second, where `os.urandom` would hold a GPU up at every step."""
    cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(os.urandom(16))).encryptor()
    return lambda size: cipher.update(bytes(size))


class Randomness:
    """A cryptographic generator, keyed by the operating system. Only a model that is never released may give a seed."""

    def __init__(self, seed: Sequence[int] | None = None) -> None:
        self._bytes = _key_stream() if seed is None else np.random.default_rng(seed).bytes
        self._key = self._bytes(32)

    def uniform(self, size: int, device: torch.device | str = "cpu") -> Tensor:
        words = torch.from_numpy(np.frombuffer(self._bytes(8 * size), dtype=np.int64).copy()).to(device)
        return (words.bitwise_and(2**_BITS - 1).double() + 0.5).div_(2**_BITS)

    def noised(self, total: Tensor, deviation: float) -> Tensor:
        """Rounding from float64 drops the low bits by which floating-point attacks tell a sample's origin."""
        device = total.device if total.is_cuda else "cpu"  # Apple's GPUs have no float64
        noise = torch.special.ndtri(self.uniform(total.numel(), device)).view(total.shape)
        return noise.mul_(deviation).add_(total.to(device)).float().to(total.device)  # type: ignore[no-any-return]

    def seed_for(self, step: int, content: bytes) -> int:
        """Of one record's masks and dropout in one step, whatever else is in the batch."""
        return int.from_bytes(hashlib.blake2b(step.to_bytes(8) + content, key=self._key, digest_size=7).digest())
