"""Finding the parts of a network, whatever its architecture calls them."""

from typing import Any, cast

import torch

from ppaudit.models.configs import text_config

State = dict[str, torch.Tensor]

_POSITION_TABLES = ("position_embeddings", "wpe", "embed_positions")


def token_table(network: Any) -> torch.Tensor:
    return cast(torch.Tensor, network.get_input_embeddings().weight)


def is_tied(network: Any) -> bool:
    """Whether the output layer shares the token table, so that every row gets a gradient."""
    output = network.get_output_embeddings()
    return output is not None and output.weight is token_table(network)


def position_table(network: Any) -> tuple[torch.Tensor, int] | None:
    """The learned position rows, and the row of the first position."""
    for name, module in network.named_modules():
        if name.rpartition(".")[2] in _POSITION_TABLES and isinstance(module, torch.nn.Embedding):
            return module.weight, getattr(module, "offset", 0 if module.padding_idx is None else module.padding_idx + 1)
    return None


def embedding_block(network: Any) -> set[str]:
    """The names of all parameters before the first layer."""
    tables = {id(module.weight) for module in network.modules() if isinstance(module, torch.nn.Embedding)}
    return {name for name, weight in network.named_parameters() if id(weight) in tables or ".embeddings." in f".{name}"}


def layer_stack(network: Any) -> tuple[str, int] | None:
    """The name and depth of the (first) stack of layers."""
    depth = getattr(text_config(network.config), "num_hidden_layers", None)
    stacks = ((name, len(part)) for name, part in network.named_modules() if isinstance(part, torch.nn.ModuleList))
    return next((stack for stack in stacks if stack[1] == depth), None)


def body_parameters(network: Any) -> set[str]:
    """The names of those that come from the base: not the head's, nor the pooler's, which a base may lack."""
    inner = {id(weight) for weight in network.base_model.parameters()}
    return {name for name, weight in network.named_parameters() if id(weight) in inner and ".pooler." not in f".{name}"}
