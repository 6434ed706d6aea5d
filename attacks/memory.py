"""Looking a record up in a matching network's memory. The attacker has the weights, and the memory ships with them."""

import numpy as np
import torch

from ppaudit.api.attack import Attack
from ppaudit.api.signal import Signal, SignalInput
from ppaudit.api.subject import Subject
from ppaudit.runtime.arrays import Floats


def _nearness(given: SignalInput) -> Floats:
    """Minus the distance to the nearest entry."""
    entries = given.target.stored_examples
    if entries is None:  # a reference that was trained another way
        return np.zeros(len(given.examples))
    vectors = torch.nn.functional.normalize(given.target.head_inputs(given.examples).double())
    distances = [torch.cdist(block, entries.double()).amin(dim=1) for block in vectors.split(1024)]
    return -torch.cat(distances).numpy()


def _why_missing(subject: Subject) -> str | None:
    return "The model has no memory of examples." if subject.target.stored_examples is None else None


SIGNAL = Signal(
    "memory", _nearness, _why_missing, passes=1, needs=("weights",), requirement="a matching network's weights"
)
_SUMMARY = "Looks the record up in a matching network's memory of examples."
ATTACK = Attack("memory", _SUMMARY, lambda evidence: evidence.target[SIGNAL], (SIGNAL,))
