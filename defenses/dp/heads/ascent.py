"""Noisy gradient ascent on a classifier's head, from what the classes' descriptions predict.

A class's gradient takes each record less that class's anchor, which is where its texts are thought to lie. So a
record's clip isn't spent on what is known already, and the noise moves a class's logit least where its own texts are.
An anchor follows from public texts and earlier noisy sums alone.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ppaudit.defenses.dp.heads.problem import Problem
from ppaudit.defenses.dp.heads.spaces import Space
from ppaudit.defenses.dp.heads.sums import Head, NoisySums

_STEPS = 8
_MOST_BIAS_STEP = 1.5

_TEXTS_SURER = 1.1  # times the logits, by which public texts are shared out among the classes
_FEW_TEXTS = 6.0  # at a class's mean so far, added to its public ones
_PULL = 0.08  # of a class's weights, toward the centre of its public texts in each step


@dataclass(frozen=True, repr=False)
class Ascent:
    problem: Problem
    noisy: NoisySums
    space: Space
    sizes: Tensor  # of the classes
    placed: Tensor  # the records
    texts: Tensor | None  # public ones, placed too, where they can show the classes' centres

    def head(self, share: float) -> Head:
        """All steps together take this share of μ²."""
        space = self.space
        settings = space.settings
        directions = space.directions(self.problem.public.names)
        head = space.first_head(directions, self.sizes, several_labels=self.problem.several_labels)
        means = settings.names_length * directions
        noise = self.noisy.deviation(share / _STEPS) ** 2
        for rate in self._rates():
            centres = self._centres(head, means)
            anchors = self._anchor_length * centres
            of_weight, of_bias = self._gradients(head, anchors, share / _STEPS)
            move = self._move(of_weight, noise)
            means = means + settings.following * move
            change = rate * space.read(move)
            at_anchors = settings.anchoring * (change * anchors).sum(dim=1)
            head = Head(head.weight + change, head.bias - at_anchors + self._bias_step(of_bias, noise))
            if self.texts is not None:
                head = Head(torch.lerp(head.weight, space.sharpness * normalize(centres), _PULL), head.bias)
        return head

    def _rates(self) -> Tensor:
        settings = self.space.settings
        rate = settings.labels_rate if self.problem.several_labels else settings.rate
        rates: Tensor = rate * settings.slowing ** torch.linspace(-0.5, 0.5, _STEPS)
        return rates

    @property
    def _anchor_length(self) -> float:
        settings = self.space.settings
        length = settings.labels_anchor_length if self.problem.several_labels else settings.anchor_length
        return float(length * self.space.evidence**settings.anchor_power)

    def _centres(self, head: Head, means: Tensor) -> Tensor:
        if self.texts is None:
            return means
        chances = (_TEXTS_SURER * head.outputs(self.texts)).softmax(dim=1)
        counts = chances.sum(dim=0)[:, None]
        return (chances.T @ self._texts_directions + _FEW_TEXTS * means) / (counts + _FEW_TEXTS)

    @cached_property
    def _texts_directions(self) -> Tensor:
        assert self.texts is not None
        return normalize(self.texts)

    @cached_property
    def _inputs(self) -> Tensor:
        return pad(normalize(self.placed), (0, 1), value=self.space.settings.constant)

    def _gradients(self, head: Head, anchors: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Of the weight and the bias. A record's part is nearly 1 long, unless the head is very sure and right."""
        settings = self.space.settings
        anchors = pad(anchors, (0, 1))
        logits = head.outputs(self.placed)
        errors = self.problem.targets - (logits.sigmoid() if self.problem.several_labels else logits.softmax(dim=1))
        squares = (errors * torch.cdist(self._inputs, anchors)).square().sum(dim=1, keepdim=True)
        sums = self.noisy.of(errors / (squares + settings.least_error**2).sqrt(), self._inputs, share, anchors)
        return sums[:, :-1], sums[:, -1] / settings.constant

    def _move(self, gradient: Tensor, noise: float) -> Tensor:
        """Of each class's mean. A large class would overshoot, since a small error counts as much as a large one."""
        settings = self.space.settings
        move = self.space.believed(gradient, self.sizes, settings.gradients_noise * noise / _STEPS) / _STEPS
        lengths: Tensor = move.norm(dim=1, keepdim=True)
        return move / (1 + (lengths / settings.longest_move) ** 2).sqrt()

    def _bias_step(self, gradient: Tensor, noise: float) -> Tensor:
        settings = self.space.settings
        believed = self.sizes / (self.sizes**2 + settings.bias_noise * noise / settings.constant**2 + 1)
        return (settings.bias_rate * believed * gradient).clamp(-_MOST_BIAS_STEP, _MOST_BIAS_STEP)
