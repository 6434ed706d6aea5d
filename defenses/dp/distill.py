"""Distilling a private model. The student never meets a private record, so the teacher's guarantee is its own."""

from typing import TYPE_CHECKING, ClassVar

from ppaudit.api.provider import Examples, Provider, Release, Training
from ppaudit.training.recipe import Epochs

if TYPE_CHECKING:
    from ppaudit.targets.model import Model


class Distill(Provider):
    """Teach the base a private model's answers on public texts, which keeps that model's guarantee."""

    name = "distill"
    example = "--teacher private --proxy public.csv"
    tasks = ("classification", "multi-label")
    needs_private_teacher = True
    rate_at_width_128 = 1e-3
    is_private: ClassVar[bool] = True
    needs_public: ClassVar[bool] = True
    embeds_every_record: ClassVar[bool] = False

    epochs: Epochs = 6

    def records_seen(self, private: int, public: int) -> float:
        return self.epochs * public

    def belied_by(self, model: "Model", proxy: Examples) -> str | None:
        from ppaudit.models.batch import token_counts

        assert model.lineage is not None
        moved = model.lineage.moved_tokens
        taught = token_counts(proxy, len(moved)) > 0
        taught[[token for token in model.tokenizer.all_special_ids if token < len(taught)]] = True
        return "Rows of tokens that the proxy lacks changed" if proxy and (moved & ~taught).any() else None

    def train(self, training: Training) -> Release:
        """`training.public` has the teacher's answers as its targets."""
        network = training.fresh_network()
        training.fit(network, training.public, self)
        return Release(network)
