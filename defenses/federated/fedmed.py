"""Federated mediation, after Wu et al. 2020.

With u_k a client's update, the adaptive rule is Σ |u_k| u_k / Σ |u_k|. It applies in the first round, and while the
clients' mean loss still changes by at least the threshold from round to round. Otherwise FedAvg does.
"""

from collections.abc import Iterator

from pydantic import Field

from ppaudit.api.federation import Change
from ppaudit.defenses.federated.fedavg import RoundBased, Server, Update


class FedMed(RoundBased):
    """Train across clients, weighing them by how far they moved until the loss settles."""

    name = "fedmed"
    example = "--clients 4 --split dirichlet"

    threshold: float = Field(0.1, ge=0, description="The change in loss under which FedAvg takes over.")

    def server(self) -> Server:
        from ppaudit.defenses.federated.aggregation import RunningMean

        losses = [float("inf")]

        def mediate(updates: Iterator[Update]) -> Change:
            by_records = RunningMean()
            by_distance = RunningMean()
            total = 0.0
            records = 0
            for update in updates:
                by_records.add(update.change, update.records)
                by_distance.add(update.change, float(update.change.norm()))
                total = total + update.loss * update.records
                records = records + update.records
            losses.append(total / records)
            return (by_distance if abs(losses[-1] - losses[-2]) >= self.threshold else by_records).value()

        return mediate
