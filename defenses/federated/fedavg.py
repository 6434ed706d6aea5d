"""Federated averaging (McMahan et al. 2017)."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic import Field

from ppaudit.api.federation import Change, Federation, Rounds, client_seed
from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.dp.provider import Clip, Delta, checked_delta
from ppaudit.formats.guarantee import Account, Guarantee
from ppaudit.training.recipe import Recipe, Schedule


class Update(NamedTuple):
    change: Change  # the client's weights minus the global ones
    records: int
    loss: float


Server = Callable[[Iterator[Update]], Change]  # from a round's updates to the change of the global weights


def combined(updates: Iterator[Update], rule: str = "mean", *, by_records: bool = True) -> Change:
    from ppaudit.defenses.federated.aggregation import aggregate

    return aggregate(rule, ((update.change, update.records if by_records else 1) for update in updates))


class RoundBased(Federation):
    """Clients train from the global weights, and a server combines their updates, round after round."""

    epochs: float = Field(2, gt=0, le=10_000, description="Passes over a client's records in a round.")
    schedule: Schedule = "constant"
    rounds: Rounds = 10
    client_share: float = Field(1.0, gt=0, le=1, description="Share of the clients drawn for each round.")
    warm_up_epochs: float = Field(0.0, ge=0, description="Epochs on the labelled --proxy records before round 1.")

    @property
    def needs_public(self) -> bool:
        return self.warm_up_epochs > 0

    @property
    def labels_public(self) -> bool:
        return self.needs_public

    @property
    def embeds_every_record(self) -> bool:
        return self.epochs >= 1 and self.client_share == 1

    def records_seen(self, private: int, public: int) -> float:
        return self.rounds * self.client_share * self.epochs * private + self.warm_up_epochs * public

    def server(self) -> Server:
        return combined

    def schedule_of(self, clients: int, seed: int) -> list[list[int]]:
        """The clients of each round."""
        import numpy as np

        generator, drawn = np.random.default_rng([seed, 2]), max(1, round(self.client_share * clients))
        return [sorted(generator.permutation(clients)[:drawn].tolist()) for _ in range(self.rounds)]

    def train(self, training: Training) -> Release:
        from ppaudit.defenses.federated.aggregation import flat_weights, set_flat_weights
        from ppaudit.training.loop import frozen

        network, clients, server = training.fresh_network(), self.client_records(training), self.server()
        if self.warm_up_epochs:
            training.fit(network, training.public, self.recipe().replace(epochs=self.warm_up_epochs))

        def updates(number: int, chosen: list[int]) -> Iterator[Update]:
            for client in chosen:
                set_flat_weights(network, weights)
                recipe, seed = self.local_recipe(number / self.rounds), client_seed(training.seed, number, client)
                loss = self.train_client(training, network, clients[client], recipe, seed)
                change = flat_weights(network).sub_(weights)
                if training.adversary and client < training.adversary.clients:
                    change *= training.adversary.scale
                yield Update(change, len(clients[client]), loss)

        with frozen(network, self):
            weights = flat_weights(network)
            for number, chosen in enumerate(self.schedule_of(len(clients), training.seed)):
                weights = weights + server(updates(number, chosen))
                set_flat_weights(network, weights)
                if training.progress:
                    training.progress(number + 1, self.rounds)
                if training.after_round:
                    training.after_round(number + 1, network)
        return Release(network)


class FedAvg(RoundBased):
    """Train across clients, averaging their weights by record count."""

    name = "federated"
    example = "--clients 4 --rounds 10"

    aggregation: Literal["mean", "median", "trimmed-mean"] = Field("mean", description="How the server combines.")
    epsilon: float | None = Field(None, gt=0, le=100, description="Run DP-SGD at each client, with this ε in all.")
    delta: Delta = None
    clip: Clip = 1.0
    poisoned_share: float = Field(0.25, gt=0, lt=1)  # of the clients, in the simulation of poisoning

    @property
    def embeds_every_record(self) -> bool:
        return super().embeds_every_record and self.aggregation == "mean"

    def server(self) -> Server:
        return lambda updates: combined(updates, self.aggregation)

    def _account(self, training: Training, records: int, recipe: Recipe) -> Account:
        """One round's steps, with noise enough for a client that is drawn in every round."""
        from ppaudit.defenses.dp.accounting import plan_account

        assert self.epsilon is not None
        delta = checked_delta(self.delta, len(training.examples))
        return plan_account(recipe, records, self.epsilon, delta, self.rounds)

    def train_client(self, training: Training, network: Any, examples: Examples, recipe: Recipe, seed: int) -> float:
        if self.epsilon is None:
            return super().train_client(training, network, examples, recipe, seed)
        from ppaudit.defenses.dp.sgd import fit_privately

        account = self._account(training, len(examples), recipe)
        fit_privately(replace(training, progress=None), network, examples, recipe, account, self.clip, seed)
        return float("nan")

    def train(self, training: Training) -> Release:
        release = super().train(training)
        if self.epsilon is None:
            return release
        clients = self.client_records(training)
        turns = Counter(client for chosen in self.schedule_of(len(clients), training.seed) for client in chosen)
        accounts = [self._account(training, len(examples), self.recipe()) for examples in clients]
        spent = tuple(account.replace(steps=account.steps * turns[client]) for client, account in enumerate(accounts))
        delta = checked_delta(self.delta, len(training.examples))
        return replace(release, privacy=Guarantee(epsilon=self.epsilon, delta=delta, accounts=spent))
