"""Federated averaging (McMahan et al. 2017)."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import Field, model_validator

from ppaudit.api.federation import Aggregation, Change, Federation, Rounds, SecureAggregation, client_seed
from ppaudit.api.provider import Examples, Release, Training
from ppaudit.defenses.dp.provable import Delta
from ppaudit.defenses.dp.provider import Clip
from ppaudit.formats.guarantee import Account
from ppaudit.training.recipe import Recipe, Schedule

if TYPE_CHECKING:
    from ppaudit.defenses.dp.accounting import Budget
    from ppaudit.records.record import Record
    from ppaudit.tasks.factory import ModelFactory


class Client(NamedTuple):
    records: int  # as it tells the server
    train: Callable[[Any, Recipe, int], float]  # the network in place, from a seed; gives its mean loss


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

    takes = ("site_column", "keep_rounds")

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

    def clients_in_a_round(self, clients: int) -> int:
        return max(1, round(self.client_share * clients))

    def schedule_of(self, clients: int, seed: int) -> list[list[int]]:
        """The clients of each round."""
        import numpy as np

        generator = np.random.default_rng([seed, 2])
        drawn = self.clients_in_a_round(clients)
        return [sorted(generator.permutation(clients)[:drawn].tolist()) for _ in range(self.rounds)]

    def plain_clients(self, training: Training) -> list[Client]:
        def client(held: Examples) -> Client:
            return Client(len(held), lambda network, *how: self.train_client(training, network, held, *how))

        return list(map(client, self.client_records(training)))

    def train(self, training: Training) -> Release:
        return Release(self.federate(training, self.plain_clients(training)))

    def federate(self, training: Training, clients: list[Client], server: Server | None = None) -> Any:
        from ppaudit.defenses.federated.aggregation import flat_weights, set_flat_weights
        from ppaudit.training.loop import frozen

        network = training.fresh_network()
        server = server or self.server()
        adversary = training.adversary
        if self.warm_up_epochs:
            training.fit(network, training.public, self.recipe().replace(epochs=self.warm_up_epochs))

        def updates(number: int, chosen: list[int]) -> Iterator[Update]:
            for client in chosen:
                scale = adversary.scale if adversary and client < adversary.clients else 1
                if not scale:
                    continue
                set_flat_weights(network, weights)
                recipe = self.local_recipe(number / self.rounds)
                seed = client_seed(training.seed, number, client)
                loss = clients[client].train(network, recipe, seed)
                yield Update(flat_weights(network).sub_(weights).mul_(scale), clients[client].records, loss)

        with frozen(network, self):
            weights = flat_weights(network)
            for number, chosen in enumerate(self.schedule_of(len(clients), training.seed)):
                weights = weights + server(updates(number, chosen))
                set_flat_weights(network, weights)
                if training.progress:
                    training.progress(number + 1, self.rounds)
                if training.after_round:
                    training.after_round(number + 1, network)
        return network


class FedAvg(RoundBased):
    """Train across clients, averaging their weights by record count."""

    name = "federated"
    example = "--clients 4 --rounds 10"
    protects_people = True
    aggregation: Aggregation = Field("mean", description="How the server combines.")
    secure_aggregation: SecureAggregation = False
    epsilon: float | None = Field(None, gt=0, le=100, description="Run DP-SGD at each client, with this ε in all.")
    delta: Delta = None
    clip: Clip = 1.0
    poisoned_share: float = Field(0.25, gt=0, lt=1)  # of the clients, in the simulation of poisoning

    @model_validator(mode="after")
    def _sums_if_secure(self) -> Self:
        if self.secure_aggregation and self.aggregation != "mean":
            raise ValueError(f"--aggregation {self.aggregation} needs each update, which --secure-aggregation hides")
        return self

    @property
    def embeds_every_record(self) -> bool:
        return super().embeds_every_record and self.aggregation == "mean"

    @property
    def hides_updates(self) -> bool:
        return self.secure_aggregation

    @property
    def simulated_poisoners(self) -> float:
        return self.poisoned_share

    @property
    def aggregation_rule(self) -> Aggregation:
        return self.aggregation

    def server(self) -> Server:
        return lambda updates: combined(updates, self.aggregation)

    @property
    def is_private(self) -> bool:
        return self.epsilon is not None

    def settled(self, factory: "ModelFactory") -> Self:
        """Under DP, dropout makes records go through the network one by one."""
        settled = super().settled(factory)
        return settled.replace(dropout=False) if self.is_private and "dropout" not in self.model_fields_set else settled

    def train_client(self, training: Training, network: Any, examples: Examples, recipe: Recipe, seed: int) -> float:
        """An attack's replay of one round. What is released comes from `train`."""
        if not self.is_private:
            return super().train_client(training, network, examples, recipe, seed)
        budget = self._budget().for_count(len(training.examples))
        account = budget.account_of_sgd(len(examples), recipe, self.rounds)
        return self._private_client(training, examples, account).train(network, recipe, seed)

    def _budget(self) -> "Budget":
        from ppaudit.defenses.dp.accounting import Budget

        return Budget(self.epsilon, delta=self.delta)

    def _private_client(
        self, training: Training, examples: Examples, account: Account, records: Sequence["Record"] = ()
    ) -> Client:
        from ppaudit.defenses.dp.sgd import fit_privately

        def train(network: Any, recipe: Recipe, seed: int) -> float:
            own = replace(training, examples=examples, records=records, seed=seed, progress=None)
            fit_privately(own, network, recipe, account, self.clip)
            return float("nan")

        return Client(account.count or 1, train)

    def train(self, training: Training) -> Release:
        if not self.is_private:
            return super().train(training)
        from ppaudit.defenses.dp.sgd import randomness_of
        from ppaudit.defenses.dp.units import names_people, units_of

        held = self.client_records(training)
        budget = self._budget()
        randomness = randomness_of(training, 0)
        rows = self.client_rows(training.examples, training.task, training.seed, training.records).values()
        records = [[training.records[row] for row in own if training.records] for own in rows]
        counts = [budget.counted(len(units), randomness) for units in map(units_of, held, records)]
        budget = budget.for_count(sum(counts))
        # One round's steps, with noise enough for a client that is drawn in every round.
        accounts = [budget.account_of_sgd(count, self, self.rounds) for count in counts]
        network = self.federate(training, list(map(partial(self._private_client, training), held, accounts, records)))
        turns = Counter(client for chosen in self.schedule_of(len(held), training.seed) for client in chosen)
        spent = [account.replace(steps=account.steps * turns[client]) for client, account in enumerate(accounts)]
        return Release(network, privacy=budget.guarantee(spent, by_person=names_people(training.records)))
