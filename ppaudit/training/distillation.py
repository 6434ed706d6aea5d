"""Labelling public texts with a model's answers."""

from dataclasses import replace

import numpy as np
from scipy import special

from ppaudit.models.batch import Example, Examples, at_rows
from ppaudit.targets.target import Target


def answered(teacher: Target, examples: Examples, *, soft: bool) -> list[Example]:
    """The examples with the teacher's probabilities as their targets if `soft`, and otherwise with its classes."""
    logits = teacher.logits(examples)
    if not soft:
        targets = logits.argmax(axis=1)
    elif teacher.task.name == "multi-label":
        targets = special.expit(logits).astype(np.float32)
    else:
        targets = special.softmax(logits, axis=1).astype(np.float32)
    pairs = zip(examples, targets, strict=True)
    return [replace(example, target=np.asarray(target), rest=()) for example, target in pairs]


def balanced(examples: Examples, seed: int) -> list[Example]:
    """As many examples, drawn so that each class that occurs is equally likely."""
    classes = np.array([example.target.argmax() if example.target.ndim else example.target for example in examples])
    weights = 1 / np.bincount(classes)[classes]
    rows = np.random.default_rng(seed).choice(len(examples), len(examples), p=weights / weights.sum())
    return at_rows(examples, rows)
