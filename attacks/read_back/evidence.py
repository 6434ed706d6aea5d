"""Step 2: how likely the model finds each next token, and what shows that training saw that token there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppaudit.attacks.decoding.kfac import TINY
from ppaudit.attacks.read_back.contexts import Context, Layout, in_order, laid_out, takes_trees
from ppaudit.attacks.read_back.settings import ReadingSettings
from ppaudit.attacks.read_back.whitening import Whitened, whitened
from ppaudit.models.batch import Examples
from ppaudit.models.fast.kernels import product
from ppaudit.targets.change import Change
from ppaudit.targets.target import Target

_FEWEST_TO_COMPARE = 30  # contexts, for a token's usual rise to be measured on them


class NextTokens(NamedTuple):
    """As contexts by the tokens that were asked about."""

    log_probability: Tensor
    evidence: Tensor  # a log-likelihood ratio, of training having seen the token there
    log_probability_of_an_end: Tensor  # one for each context


@dataclass(frozen=True, repr=False)
class Answers:
    """What anyone can do who may ask the model: take its likeliest text."""

    target: Target
    settings: ReadingSettings
    as_tree: bool

    @torch.no_grad()
    def next_tokens(self, contexts: Sequence[Context], tokens: Tensor, ending: Tensor) -> NextTokens:
        """`ending` marks the tokens of the vocabulary that end an identifier."""
        layouts = laid_out(contexts, self.target.device, as_tree=self.as_tree)
        tokens = tokens.to(self.target.device)
        both = self._chances(self.target.network, layouts, tokens, ending)
        prior = both[:, :-1]
        return NextTokens(prior.cpu(), self._evidence(layouts, tokens, prior).cpu(), both[:, -1].cpu())

    def _chances(self, network: Any, layouts: Sequence[Layout], tokens: Tensor, ending: Tensor) -> Tensor:
        parts = []
        for layout in layouts:
            logs = layout.log_probabilities(network)
            ends = logs[:, : len(ending)][:, ending.to(logs.device)].logsumexp(dim=1, keepdim=True)
            parts.append(torch.cat([logs[:, tokens], ends], dim=1))
        return in_order(layouts, parts)

    def _evidence(self, layouts: Sequence[Layout], tokens: Tensor, prior: Tensor) -> Tensor:
        return torch.zeros_like(prior)


class Contrast(Answers):
    """They may also have the base, and favour what fine-tuning made likelier."""

    def _evidence(self, layouts: Sequence[Layout], tokens: Tensor, prior: Tensor) -> Tensor:
        assert self.target.base is not None
        base = self.target.base.network.to(self.target.device)
        of_base = self._chances(base, layouts, tokens, torch.ones(1, dtype=torch.bool))[:, :-1]
        return self.settings.contrast * (prior - of_base)


@dataclass(frozen=True, repr=False)
class WeightChange(Answers):
    """With the weights and the base: by how much each token rises along the whitened change."""

    between: Any  # opens the network at `settings.point`
    layers: Mapping[str, Whitened]
    table: Whitened | None  # the output table's change, whose outputs are the tokens

    def _evidence(self, layouts: Sequence[Layout], tokens: Tensor, prior: Tensor) -> Tensor:
        with self.between() as network:
            states, inputs = self._states_and_inputs(network, layouts)
            rises = []
            if self.layers:
                rows = network.get_output_embeddings().weight[tokens].float()
                rises.append(product(self._nudged_states(network, layouts, inputs) - states, rows.T))
        if self.table:
            rises.append(self.table._replace(change=self.table.change[:, tokens]).at(states, 0.0))
        chances = prior.softmax(dim=1)
        weights = (chances + chances.mean(dim=0)) / 2  # a memorised token mustn't be all that sets the scale
        deviations = _standardised(torch.stack([_among_contexts(rise, weights) for rise in rises]).sum(dim=0), weights)
        signal = self.settings.signal * (1 - prior.exp())  # a token that was certain had no gradient
        return signal * deviations - signal**2 / 2

    def _states_and_inputs(self, network: Any, layouts: Sequence[Layout]) -> tuple[Tensor, dict[str, Tensor]]:
        found: dict[str, list[Tensor]] = {name: [] for name in self.layers}

        def keep(layout: Layout, name: str, module: object, given: tuple[Tensor, ...], outputs: Tensor) -> None:
            found[name].append(layout.at_ends(given[0]).float())

        states = []
        for layout in layouts:
            with _hooks(network, self.layers, partial(keep, layout)):
                states.append(layout.states(network))
        return in_order(layouts, states), {name: in_order(layouts, parts) for name, parts in found.items()}

    def _nudged_states(self, network: Any, layouts: Sequence[Layout], inputs: Mapping[str, Tensor]) -> Tensor:
        nudges = {}
        for name, layer in self.layers.items():
            assert layer.backprop_covariance is not None
            moved = layer.at(inputs[name], self.settings.context_weight)
            effect = (product(moved, layer.backprop_covariance) * moved).sum(dim=1).mean().sqrt()
            nudges[name] = self.settings.nudge * moved / effect.clamp(min=TINY)  # so that all layers count alike

        def nudge(layout: Layout, name: str, module: object, given: object, outputs: Tensor) -> Tensor:
            flat = outputs.reshape(-1, outputs.shape[-1])
            return flat.index_add(0, layout.ends, nudges[name][layout.rows].to(flat)).view_as(outputs)

        states = []
        for layout in layouts:
            with _hooks(network, self.layers, partial(nudge, layout)):
                states.append(layout.states(network))
        return in_order(layouts, states)


@contextmanager
def _hooks(network: Any, names: Mapping[str, object], hook: Any) -> Iterator[None]:
    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(hook, name)))
        yield


def _standardised(rises: Tensor, weights: Tensor) -> Tensor:
    """Within each context, over the tokens that may follow it."""
    centred = rises - (weights * rises).sum(dim=1, keepdim=True)
    return centred / (weights * centred.square()).sum(dim=1, keepdim=True).sqrt().clamp(min=TINY)


def _among_contexts(rises: Tensor, weights: Tensor) -> Tensor:
    """Some tokens rise and fall more than others after any context, so each is also set against its own spread."""
    rises = _standardised(rises, weights)
    if len(rises) < _FEWEST_TO_COMPARE:
        return rises
    return _standardised(rises / rises.square().mean(dim=0).sqrt().clamp(min=TINY), weights)


@contextmanager
def readers_of(target: Target, similar: Examples, settings: ReadingSettings) -> Iterator[dict[str, Answers]]:
    """The ways that are open to the recipient, by their names. `similar` are records like the members."""
    network = target.network.to(target.device).eval()
    as_tree = takes_trees(network, target.device)
    by_answers = {"the model's own text": Answers(target, settings, as_tree)}
    if target.base:
        by_answers["its contrast with the base"] = Contrast(target, settings, as_tree)
    if target.weights is None:
        yield by_answers
        return
    change = target.weights.changes[-1]
    with ExitStack() as stack:
        # An adapter is scaled in place, and so only for a moment. A whole network's copy is kept.
        between: Any = partial(change.at, settings.point)
        if isinstance(change, Change):
            between = partial(nullcontext, stack.enter_context(between()).to(target.device))
        with between() as halfway:
            layers, table = whitened(target, change, halfway, similar, settings)
        reader = WeightChange(target, settings, as_tree, between, layers, table)
        yield {"the weights' change": reader} if layers or table else by_answers
