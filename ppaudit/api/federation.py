"""What every federated provider shares: who the clients are, and how one of them trains."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import Field

from ppaudit.api.provider import Examples, Provider, Training
from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ppaudit.formats.options import TrainOptions
    from ppaudit.records.record import Record
    from ppaudit.runtime.arrays import Ints
    from ppaudit.tasks.task import Task
    from ppaudit.training.inputs import TrainingInputs

Change: TypeAlias = "Tensor"  # of all trainable weights, end to end
Rounds = Annotated[int, Field(ge=1, le=100_000, description="Rounds of communication.")]
SecureAggregation = Annotated[bool, Field(description="The server sees only each round's sum; a scan attacks that.")]
Aggregation = Literal["mean", "median", "trimmed-mean", "krum"]
Split = Literal["even", "dirichlet", "site"]


class Federation(Provider):
    """Training across clients. An audit simulates them, to see what the server learns and what they can do."""

    takes: ClassVar[tuple[str, ...]] = ("site_column",)
    rate_at_width_128 = 1e-3

    clients: int = Field(4, ge=1, le=100_000, description="Clients to split the records among, if there are no sites.")
    split: Split = Field("even", description="Sites are used wherever records have them.")
    alpha: float = Field(0.5, gt=0, description="Dirichlet concentration; lower is more uneven.")

    def fitted_to(self, inputs: "TrainingInputs", options: "TrainOptions") -> Self:
        sites = {record.site for record in inputs.members}
        if inputs.members[0].site is None or "split" in self.model_fields_set:
            return self
        return self.replace(split="site", clients=len(sites))

    @property
    def trains_by_site(self) -> bool:
        return self.split == "site"

    @property
    def hides_updates(self) -> bool:
        """Whether the server sees only the sum of a round's updates."""
        return False

    @property
    def simulated_poisoners(self) -> float:
        """The share of clients that misbehave in the threat `poisoning`, or 0 where that can't be simulated."""
        return 0.0

    @property
    def aggregation_rule(self) -> Aggregation:
        return "mean"

    def start_of_next_round(self, training: Training, released: Any) -> Any:
        """The network that a client would train from, in an attack's replay of one round."""
        return released

    def client_rows(
        self, examples: Examples, task: "Task", seed: int, records: Sequence["Record"] = ()
    ) -> dict[str, "Ints"]:
        """The positions of each client's records. Under a guarantee, a person that `records` name is at one client."""
        import numpy as np

        generator = np.random.default_rng([seed, 1])
        if self.is_private and self.split != "site":
            return self._each_on_its_own(examples, task, seed, [record.group for record in records])
        places = {(record.group, record.site) for record in records if record.group is not None}
        if self.is_private and len(places) > len({person for person, _ in places}):
            remedy = "Keep each person's records at one site, or pass --group-column none to protect only records."
            raise InputError(f"Some people have records at several sites, which the guarantee can't cover. {remedy}")
        if self.split == "site":
            if any(example.site is None for example in examples):
                raise InputError("The clients are sites. Pass --site-column, or a folder with one file a site.")
            names, owners = np.unique([str(example.site) for example in examples], return_inverse=True)
        else:
            names = np.array([f"client {number + 1}" for number in range(self.clients)])
            owners = generator.permutation(len(examples)) % self.clients
        if self.split == "dirichlet":  # each class is shared out unevenly (Hsu et al. 2019); with no classes, the sizes
            known = task.class_ids(examples)
            classes = np.zeros(len(examples), dtype=int) if known is None else known
            for rows in (np.flatnonzero(classes == label) for label in np.unique(classes)):
                shares = generator.dirichlet([self.alpha] * self.clients)
                owners[rows] = generator.choice(self.clients, len(rows), p=shares)
        return {str(names[owner]): np.flatnonzero(owners == owner) for owner in np.unique(owners)}

    def _each_on_its_own(
        self, examples: Examples, task: "Task", seed: int, people: Sequence[str | None]
    ) -> dict[str, "Ints"]:
        """A client follows from the person or record alone, so one more moves no other. No client is left out."""
        import numpy as np

        known = task.class_ids(examples)
        owners = np.zeros(len(examples), dtype=int)
        for row, example in enumerate(examples):
            person = people[row] if people else None
            unit = example.content[0] if person is None else person.encode()
            by_class = np.random.default_rng([seed, 1, 0 if known is None or person else known[row]])
            shares = by_class.dirichlet([self.alpha] * self.clients) if self.split == "dirichlet" else None
            owners[row] = np.random.default_rng([seed, zlib.crc32(unit)]).choice(self.clients, p=shares)
        return {f"client {owner + 1}": np.flatnonzero(owners == owner) for owner in range(self.clients)}

    def client_records(self, training: Training) -> list[Examples]:
        rows = self.client_rows(training.examples, training.task, training.seed, training.records)
        clients = ([training.examples[row] for row in held] for held in rows.values())
        adversary = training.adversary
        return [adversary.records(number, held) if adversary else held for number, held in enumerate(clients)]

    def clients_in_a_round(self, clients: int) -> int:
        return clients

    def local_recipe(self, progress: float = 0.0) -> Recipe:
        """The rate is constant within a round, and follows the schedule from round to round."""
        factor = 1.0 if self.schedule == "constant" else 1 - progress
        return self.recipe().replace(learning_rate=self.learning_rate * factor, schedule="constant", warmup=0.0)

    def train_client(self, training: Training, network: Any, examples: Examples, recipe: Recipe, seed: int) -> float:
        """One client's work in one round, in place. Returns its mean loss."""
        return replace(training, progress=None).fit(network, examples, recipe, seed)


class SplitTraining(Provider):
    """The parties share records, not columns, and exchange activations and gradients."""

    activation_noise: float = Field(
        0.0, ge=0, le=1000, description="Noise on the activations, in multiples of their spread."
    )

    def gradients_received(self, training: Training) -> "Tensor":
        """By the texts' holder in a whole training: the sum of each record's."""
        raise NotImplementedError


def client_seed(seed: int, round_number: int, client: int) -> int:
    return hash((seed, round_number, client)) % 2**30
