"""Noise that keeps what it was added to, for tests of neighbouring files."""

import torch

from ppaudit.defenses.dp.noise import Randomness


class Logged(Randomness):
    """It draws everyone, and gives out an earlier run's noisy sums if it has them."""

    def __init__(self, earlier=None):
        super().__init__([0])
        self.earlier = earlier
        self.totals, self.released, self.deviations = [], [], []

    def uniform(self, size, device="cpu"):
        return torch.zeros(size)

    def noised(self, total, deviation):
        step = len(self.totals)
        self.totals.append(total)
        self.deviations.append(deviation)
        self.released.append(
            self.earlier.released[step] if self.earlier else Randomness([step]).noised(total, deviation)
        )
        return self.released[-1]

    def moves(self):
        """How far each sum lies from the earlier run's."""
        return [float((now - before).norm()) for now, before in zip(self.totals, self.earlier.totals, strict=True)]
