"""Step 1: choosing the modules whose change is decoded."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ppaudit.attacks.decoding.settings import DecodingSettings
from ppaudit.models.rows import touched_rows
from ppaudit.models.weights import is_tied
from ppaudit.targets.change import Change

Group = Literal["layers", "head", "table"]
Unread = Literal["further layers", "the output table", "experts"]


@dataclass(frozen=True, repr=False)
class Block:
    """One module's change, which is one diagonal block of K-FAC. Every kind is treated as a linear layer."""

    change: Tensor  # outputs by inputs. A bias has one input, which is always 1, and a table one for each token.
    kind: Literal["matrix", "head", "bias", "table"]
    input_basis: Tensor | None = None  # of a low-rank change, which is then given in this basis of the inputs

    @property
    def group(self) -> Group:
        """The blocks of a group are regressed together, with one coefficient for each record."""
        if self.kind == "head" or self.kind == "table":
            return self.kind
        return "layers"

    @property
    def is_wide(self) -> bool:
        """Whether it is a fully trained matrix with more inputs than outputs, as at a feed-forward block's end."""
        outputs, inputs = self.change.shape
        return self.kind == "matrix" and self.input_basis is None and inputs > outputs


def choose_blocks(change: Change, settings: DecodingSettings, only_layers: Collection[str] = ()) -> dict[str, Block]:
    """Some matrices of the layers or, if none moved, their biases; any new head; and the token table. By module.

    With `only_layers`, nothing outside those modules is read.
    """
    blocks = _matrix_blocks(change, _moved_matrices(change, only_layers), settings)
    if not blocks:
        blocks = _bias_blocks(change, only_layers)
    if only_layers:
        return blocks
    for name in change.new_layers:
        # Its random start is unknown, and stays in as noise.
        blocks[name] = Block(change.trained_matrix(name), "head")
    return blocks | _table_block(change)


def unread_parts(change: Change, read: Collection[str], only_layers: Collection[str] = ()) -> set[Unread]:
    """The kinds of weight that training moved, and that aren't among the modules `read`."""
    unread: set[Unread] = set()
    if set(_moved_matrices(change, only_layers)) - set(read):
        unread.add("further layers")
    base_weights = dict(change.base.named_parameters(remove_duplicate=False))
    output_table = change.network.get_output_embeddings()
    for name, weight in change.network.named_parameters(remove_duplicate=False):
        is_output = output_table is not None and weight is output_table.weight
        if weight.dim() < 2 or not (is_output or "expert" in name) or not _is_within(name, only_layers):
            continue
        if touched_rows(weight.flatten(end_dim=-2), base_weights[name].flatten(end_dim=-2)).any():
            unread.add("the output table" if is_output else "experts")
    return unread


def _is_within(name: str, only_layers: Collection[str]) -> bool:
    return not only_layers or any(name.startswith(f"{layer}.") for layer in only_layers)


def _moved_matrices(change: Change, only_layers: Collection[str]) -> list[str]:
    """From the first layer to the last, without a new head's."""
    from_base = [name for name in change.linear_layers if name not in change.new_layers]
    return [name for name in from_base if _is_within(name, only_layers) and change.has_moved(name)]


def _matrix_blocks(change: Change, moved: list[str], settings: DecodingSettings) -> dict[str, Block]:
    """A few that are spread over the depth, then more up to a budget of weights, and then any outliers."""
    # Those with more inputs than outputs have most to tell tokens apart by. The last third of the layers says least.
    preferred = [name for name in moved if len(change.trained_matrix(name)) < _inputs(change, name)]
    preferred = preferred[: max(len(preferred) * 2 // 3, settings.matrices)]
    blocks = {name: matrix_block(change, name) for name in _evenly_spaced(preferred, settings.matrices)}

    budget = settings.matrices * settings.weights_per_matrix
    for name in (*preferred, *moved):
        if sum(block.change.numel() for block in blocks.values()) > budget:
            break
        if name not in blocks:
            blocks[name] = matrix_block(change, name)

    for name in _outliers(change, moved, blocks, settings):
        blocks[name] = matrix_block(change, name)
    return blocks


def _inputs(change: Change, name: str) -> int:
    return change.trained_matrix(name).shape[1]


def _evenly_spaced(names: list[str], count: int) -> list[str]:
    if len(names) <= count:
        return names
    return [names[number * len(names) // count] for number in range(count)]


def matrix_block(change: Change, name: str) -> Block:
    values, input_basis = change.of_matrix(name)
    return Block(values, "matrix", input_basis)


def _outliers(change: Change, moved: list[str], chosen: Collection[str], settings: DecodingSettings) -> list[str]:
    """Matrices that moved much further than any chosen one, those with most inputs first.

    The records may lie there alone, as after a last stage that trained only the late layers.
    """
    if len(chosen) == len(moved):
        return []
    distances = {}
    for name in moved:
        difference = change.trained_matrix(name) - change.base_matrix(name)
        distances[name] = float(difference.square().mean().sqrt())
    threshold = settings.outlier_distance * max(distances[name] for name in chosen)
    outliers = [name for name in moved if distances[name] > threshold]
    return sorted(outliers, key=lambda name: -_inputs(change, name))[: settings.matrices]


def _bias_blocks(change: Change, only_layers: Collection[str]) -> dict[str, Block]:
    blocks = {}
    for name, _ in change.plain_modules():
        if name in change.new_layers or not _is_within(name, only_layers):
            continue
        column = change.of_bias(name)
        if column is not None:
            blocks[name] = Block(column, "bias")
    return blocks


def _table_block(change: Change) -> dict[str, Block]:
    """A table that is tied to the output layer mostly holds that layer's gradients, which aren't taken."""
    if is_tied(change.network) or not change.moved_tokens().any():
        return {}
    table = change.network.get_input_embeddings()
    name = next(name for name, module in change.network.named_modules() if module is table)
    return {name: Block(change.of_token_table(), "table")}
