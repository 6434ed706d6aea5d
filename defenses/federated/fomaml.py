"""First-order MAML (Finn et al. 2017), with each client as a task.

A client adapts on a support batch, and sends the gradient of a query batch at the adapted weights. The server
applies the mean of these gradients to the starting point, with Adam.
"""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import Field

from ppaudit.api.federation import Change, Rounds
from ppaudit.api.provider import Examples, Training
from ppaudit.defenses.federated.fedavg import Server, Update, combined
from ppaudit.defenses.federated.few_shot import FewShot
from ppaudit.training.recipe import Recipe


class FirstOrderMaml(FewShot):
    """Learn a starting point from the gradients that clients have after adapting."""

    name = "fomaml"
    example = "--clients 8 --rounds 200"
    embeds_every_record: ClassVar[bool] = False

    rounds: Rounds = 200
    inner_rate: float = Field(0.01, gt=0, description="The rate of a client's one step of plain gradient descent.")

    def records_seen(self, private: int, public: int) -> float:
        return self.rounds * self.client_share * self.clients * 4 * self.batch_size

    def train_client(self, training: Training, network: Any, examples: Examples, recipe: Recipe, seed: int) -> float:
        """Leaves the weights at the start minus the query gradient, so that the update is that gradient."""
        import numpy as np
        import torch

        network.to(training.device).train(self.dropout)
        weights = [weight for weight in network.parameters() if weight.requires_grad]

        def gradient(rows: Sequence[int]) -> Sequence[torch.Tensor]:
            loss = training.task.losses(network, training.task.batch([examples[row] for row in rows], training.device))
            return torch.autograd.grad(loss.mean(), weights, materialize_grads=True)

        torch.manual_seed(seed)
        drawn = np.random.default_rng(seed).permutation(len(examples))[: 2 * recipe.batch_size].tolist()
        start = [weight.detach().clone() for weight in weights]
        for weight, direction in zip(weights, gradient(drawn[::2]), strict=True):
            weight.data.sub_(direction, alpha=self.inner_rate)
        for weight, before, direction in zip(weights, start, gradient(drawn[1::2] or drawn), strict=True):
            torch.sub(before, direction, out=weight.data)
        network.eval()
        return float("nan")

    def server(self) -> Server:
        import torch

        change = torch.zeros(0)  # the first update gives it its size
        optimizer = torch.optim.Adam([change], fused=True)
        rates = (self.local_recipe(number / self.rounds).learning_rate for number in range(self.rounds))

        def descend(updates: Iterator[Update]) -> Change:
            direction = -combined(updates, by_records=False)
            change.resize_as_(direction).zero_()
            change.grad = direction
            optimizer.param_groups[0]["lr"] = next(rates)
            optimizer.step()
            return change

        return descend
