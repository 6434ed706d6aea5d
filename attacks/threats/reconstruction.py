"""Reconstruction from a client's first update (Zhu et al. 2019; Fowl et al. 2023). The attacker is the server.

Tokens are the embedding rows that moved or, where those are frozen, the words of the known texts whose gradients best
explain the layers' update. Labels are the classes whose output bias rose. For word order, a token's row and its
position's row get the same gradient, which suggests an order; swaps that bring the order's own gradient closer to the
update then improve it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from ppaudit.api.federation import Federation
from ppaudit.api.subject import Subject
from ppaudit.api.threat import (
    Lab,
    ThreatAttack,
    applicable,
    federation_of,
    outsiders_of,
    require,
    training_of,
    unrelated_texts,
)
from ppaudit.attacks.decoding.decode import Decoder
from ppaudit.attacks.threats.own_words import word_recovery
from ppaudit.formats.report import Measurement, Threat
from ppaudit.models.batch import Example, at_rows, token_occurrences
from ppaudit.models.weights import State, position_table, token_table
from ppaudit.runtime.arrays import Floats, Ints
from ppaudit.stats.interval import mean_interval
from ppaudit.targets.change import Change

_BATCH = 8  # records in an update
_UPDATES = 12  # for each figure
_TRIAL_UPDATES = 4
_GRADIENT_TRIES = 60
_MOST_KNOWN = 1000


def f1(found: Iterable[Hashable], true: Iterable[Hashable]) -> float:
    ours = Counter(found)
    theirs = Counter(true)
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


@dataclass(frozen=True, repr=False)
class Server:
    subject: Subject
    network: Any  # the global model of round 1
    known: Sequence[Example]  # texts like the client's

    def update(self, provider: Federation, batch: Sequence[Example], seed: int) -> State:
        before = {name: weight.detach().clone() for name, weight in self.network.named_parameters()}
        recipe = provider.local_recipe().replace(weight_decay=0.0)
        provider.train_client(training_of(self.subject), self.network, batch, recipe, seed)
        change = {name: weight.detach() - before[name] for name, weight in self.network.cpu().named_parameters()}
        self.network.load_state_dict(before, strict=False)
        return change

    def change_of(self, update: State, table: torch.Tensor) -> torch.Tensor:
        return next(update[name] for name, weight in self.network.named_parameters() if weight is table)

    def words(self, examples: Sequence[Example]) -> set[int]:
        tokens = {int(token) for example in examples for token in example.ids}
        return tokens - set(self.subject.model.tokenizer.all_special_ids)

    def likely_tokens(self, size: int, weights: Floats | None = None) -> set[int]:
        """The commonest tokens of the known texts, as many as such a batch holds."""
        occurs = token_occurrences(self.known, len(token_table(self.network)))
        counts = (np.ones(len(self.known)) if weights is None else weights) @ occurs
        counts[self.subject.model.tokenizer.all_special_ids] = 0
        batches = [self.known[start : start + size] for start in range(0, len(self.known), size)]
        usual = np.mean([len(self.words(batch)) for batch in batches[:20]])
        return set(np.argsort(-counts, kind="stable")[: round(usual)].tolist())

    def tokens(self, update: State, size: int) -> set[int]:
        norms = self.change_of(update, token_table(self.network)).norm(dim=1).numpy()
        usual = np.median(norms)
        # Where every row moves, through noise or a tied head, only those that stand far out count.
        moved = set(np.flatnonzero(norms > usual + 10 * np.median(np.abs(norms - usual))).tolist())
        moved -= set(self.subject.model.tokenizer.all_special_ids)
        if usual > 0:
            return moved | self.likely_tokens(size)
        return moved or self.likely_tokens(size, self.likeness(update) if self.likeness_helps else None)

    @cached_property
    def likeness_helps(self) -> bool:
        """Tried on updates of the server's own texts. Where texts share few words, it does worse than the commonest."""
        client = federation_of(self.subject).replace(epochs=1, batch_size=_BATCH, freeze_embeddings=True)
        gain = 0.0
        for seed, start in enumerate(range(0, len(self.known) // 2, _BATCH)[:_TRIAL_UPDATES]):
            batch = self.known[start : start + _BATCH]
            server = replace(self, known=[*self.known[:start], *self.known[start + _BATCH :]])
            likeness = server.likeness(self.update(client, batch, seed))
            gain += f1(server.likely_tokens(_BATCH, likeness), self.words(batch))
            gain -= f1(server.likely_tokens(_BATCH), self.words(batch))
        return gain > 0

    def likeness(self, update: State) -> Floats | None:
        """How much each known text's gradient explains of the layers' update, where no row moved."""
        local = deepcopy(self.network)
        local.load_state_dict({name: w + update[name] for name, w in self.network.named_parameters()}, strict=False)
        decoded = Decoder.of(Change(local, self.network)).decode(
            self.subject.model.task, self.known, self.subject.device
        )
        shares = decoded.get("layers/listed")
        if shares is None:
            return None
        surplus = (shares - shares.mean()).clip(min=0) ** 2
        return np.asarray(surplus + surplus.mean())  # half of the weight stays on what is common anyway

    def labels(self, update: State) -> set[int]:
        bias = [change for name, change in update.items() if name.endswith("bias")][-1]
        return set(np.flatnonzero(bias.numpy() > 0).tolist())

    def order(self, update: State, batch: Sequence[Example], generator: np.random.Generator) -> list[Ints]:
        """The records' tokens in order, given how long each is and its label."""
        positions = position_table(self.network)
        moved = sorted(self.tokens(update, len(batch)))
        places = [(record, at) for record, example in enumerate(batch) for at in range(1, len(example.ids) - 1)]
        guess = [example.ids.copy() for example in batch]
        assert positions is not None
        by_place = self.change_of(update, positions[0])[[at + positions[1] for _, at in places]]
        likeness = (by_place.sign() @ self.change_of(update, token_table(self.network))[moved].sign().T).numpy()
        chosen = likeness.argmax(axis=1)  # places left over repeat a token
        rows, columns = linear_sum_assignment(likeness, maximize=True)
        chosen[rows] = columns
        for (record, at), token in zip(places, chosen, strict=True):
            guess[record][at] = moved[token]
        # Records share their position rows, so which record a token is in remains to be found.
        swaps = [(a, b) for a, b in combinations(places, 2) if a[1] == b[1] or len(batch) == 1]
        best = self._match(update, batch, guess)
        for (a, i), (b, j) in (swaps[at] for at in generator.permutation(len(swaps))[:_GRADIENT_TRIES]):
            swapped = [ids.copy() for ids in guess]
            swapped[a][i] = guess[b][j]
            swapped[b][j] = guess[a][i]
            match = self._match(update, batch, swapped)
            if match > best:
                best = match
                guess = swapped
        return guess

    def _match(self, update: State, batch: Sequence[Example], guess: list[Ints]) -> float:
        """How well the guess's gradient explains the update. Adam's first step is minus the gradient's sign."""
        task = self.subject.model.task
        table = token_table(self.network)
        weights = {name: w for name, w in self.network.eval().named_parameters() if w.requires_grad and w is not table}
        examples = [replace(example, ids=ids) for example, ids in zip(batch, guess, strict=True)]
        loss = (task.losses(self.network, task.batch(examples)) * task.loss_weights(examples)).sum()
        gradients = zip(weights, torch.autograd.grad(loss, [*weights.values()], materialize_grads=True), strict=True)
        return -sum(float((gradient.sign() * update[name].sign()).sum()) for name, gradient in gradients)


def _word_pairs(records: Iterable[Ints]) -> list[tuple[int, int]]:
    return [pair for ids in records for pair in pairwise(ids[1:-1].tolist())]


def from_updates(subject: Subject) -> Threat:
    provider = federation_of(subject)
    training = training_of(subject)
    task = subject.model.task
    outsiders = outsiders_of(subject)
    generator = np.random.default_rng(subject.options.seed)
    server = Server(subject, training.fresh_network(), (unrelated_texts(subject) or outsiders)[:_MOST_KNOWN])
    require(token_table(server.network).requires_grad, "The clients train an adapter, which has no embedding rows.")
    Trial = Callable[[State, list[Example]], tuple[float, float]]  # the attack's F1, and the baseline's

    def measure(setting: str, trial: Trial, size: int = _BATCH, **changes: Any) -> Measurement:
        client = provider.replace(**{"epochs": 1, "batch_size": size} | changes)
        draws = (generator.permutation(len(training.examples))[:size] for _ in range(_UPDATES))
        batches = enumerate(at_rows(training.examples, rows) for rows in draws)
        found, guessed = np.array([trial(server.update(client, batch, seed), batch) for seed, batch in batches]).T
        return Measurement(setting=setting, result=mean_interval(found), baseline=float(guessed.mean()))

    def tokens(update: State, batch: list[Example]) -> tuple[float, float]:
        true = server.words(batch)
        return f1(server.tokens(update, len(batch)), true), f1(server.likely_tokens(len(batch)), true)

    def labels(update: State, batch: list[Example]) -> tuple[float, float]:
        true = {int(example.target) for example in batch}
        commonest = Counter(int(example.target) for example in outsiders).most_common(len(true))
        return f1(server.labels(update), true), f1(dict(commonest).keys(), true)

    def order(update: State, batch: list[Example]) -> tuple[float, float]:
        true = _word_pairs(example.ids for example in batch)
        shuffled = _word_pairs(generator.permutation(example.ids) for example in batch)
        return f1(_word_pairs(server.order(update, batch, generator)), true), f1(shuffled, true)

    main = measure("", tokens)
    details = [measure(f"tokens, from {size} record{'s' * (size > 1)}", tokens, size) for size in (1, 32)]
    details.append(measure("tokens, 5 local epochs", tokens, epochs=5))
    details.append(measure("tokens, frozen embeddings", tokens, freeze_embeddings=True))
    if "epsilon" in type(provider).model_fields and not provider.is_private:
        details.append(measure("tokens, client DP at ε = 8", tokens, epsilon=8.0))
    if task.name == "classification":
        details += [measure("labels", labels), measure("labels, 5 local epochs", labels, epochs=5)]
        if position_table(server.network):
            details += [measure(f"word order, from {size} record{'s' * (size > 1)}", order, size) for size in (1, 2, 4)]
    metric = f"F1 of the tokens recovered from one update of {_BATCH} records"
    return Threat(name="reconstruction", metric=metric, result=main.result, baseline=main.baseline, details=details)


def run(subject: Subject, lab: Lab) -> list[Threat]:
    """The recipient reads the released weights, and a federation's server the updates too."""
    return applicable(subject, word_recovery, from_updates)


ATTACK = ThreatAttack(
    "reconstruction",
    run,
    {
        "reconstruction": "During training, the server could rebuild records from a site's update.",
        "word-recovery": "Some people's own words, such as names, can be recovered from the model.",
    },
)
