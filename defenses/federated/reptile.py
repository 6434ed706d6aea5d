"""Reptile (Nichol et al. 2018), with each client as a task: w += step * mean(w_k - w)."""

from pydantic import Field

from ppaudit.defenses.federated.fedavg import Server, combined
from ppaudit.defenses.federated.few_shot import FewShot


class Reptile(FewShot):
    """Learn a starting point that a new client can adapt with a few records."""

    name = "reptile"
    example = "--clients 8 --split dirichlet"

    outer_step: float = Field(1.0, gt=0, description="Share of the clients' mean update that the server takes.")

    def server(self) -> Server:
        return lambda updates: self.outer_step * combined(updates, by_records=False)
