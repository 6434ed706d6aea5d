"""A head that transformers doesn't know, on a body that it does. The user's own function loads it."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import ModelOutput

from ppaudit.models.quiet import quietly
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import file_digest


@contextmanager
def _users_code(what: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:  # its message may quote a record or a path
        problem = InputError(f"--loader: {what} raised {type(error).__name__}. PPAUDIT_DEBUG=1 shows where.")
        raise error if os.environ.get("PPAUDIT_DEBUG") else problem from None


class Custom(torch.nn.Module):
    """Gives the user's module what ppaudit asks of a network."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner
        known = [name for name, part in self.named_modules() if isinstance(part, transformers.PreTrainedModel)]
        if not known:
            raise InputError("--loader: its module holds no transformers model, so nothing can be set beside a base.")
        owner = self.get_submodule(known[0])
        self.base_model_prefix = next(name for name, part in self.named_modules() if part is owner.base_model)
        self.config = deepcopy(self.base_model.config)

    @property
    def base_model(self) -> Any:
        return self.get_submodule(self.base_model_prefix)

    def get_input_embeddings(self) -> Any:
        return self.base_model.get_input_embeddings()

    def set_input_embeddings(self, table: Any) -> None:
        self.base_model.set_input_embeddings(table)

    def get_output_embeddings(self) -> None:
        return None

    def set_attn_implementation(self, name: str) -> None:
        self.base_model.set_attn_implementation(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, **more: Any) -> ModelOutput:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        states = list[torch.Tensor]()
        types = more.get("token_type_ids")
        if types is not None and types.any():
            inputs["token_type_ids"] = types
        with self.base_model.register_forward_hook(lambda _, given, output: states.append(output[0])):
            answer = self.inner(**inputs)
        logits = answer["logits"] if isinstance(answer, Mapping) else getattr(answer, "logits", answer)
        return ModelOutput(logits=logits[0] if isinstance(logits, tuple) else logits, hidden_states=tuple(states))


@dataclass(frozen=True)
class Loader:
    name: str  # MODULE:FUNCTION
    digest: str  # of the module's source
    model: Path = field(compare=False)
    folder: Path = field(compare=False)  # where the module is looked for first

    @staticmethod
    def of(name: str, model: Path) -> "Loader":
        module = Loader(name, "", model, Path.cwd())._module()
        if not callable(getattr(module, name.partition(":")[2], None)):
            raise InputError(f"--loader {name}: the module has no such function.")
        return Loader(name, file_digest(Path(module.__file__)), model.absolute(), Path.cwd())

    def _module(self) -> Any:
        sys.path.insert(0, str(self.folder))
        try:
            with _users_code(f"importing {self.name.partition(':')[0]}"):
                return importlib.import_module(self.name.partition(":")[0])
        finally:
            sys.path.remove(str(self.folder))

    def load(self, model: Path | None = None) -> Custom:
        function = getattr(self._module(), self.name.partition(":")[2])
        with _users_code(self.name):
            inner = function(str(model or self.model))
        if not isinstance(inner, torch.nn.Module):
            raise InputError(f"--loader {self.name}: gives no torch module.")
        network = Custom(inner).float().cpu().eval()
        ids = torch.ones(2, 4, dtype=torch.long)
        with _users_code("its module, given input_ids and attention_mask,"), torch.no_grad():
            network.config.num_labels = network(ids, ids).logits.shape[-1]
        return network

    def untrained(self, body: Any) -> Custom:
        """With the base's body, and a head that has forgotten."""
        network = self.load().requires_grad_(True)
        inside = set(network.base_model.modules())
        for part in (part for part in network.modules() if part not in inside):
            reset = getattr(part, "reset_parameters", None)
            if reset:
                reset()
                continue
            for weight in part.parameters(recurse=False):
                torch.nn.init.normal_(weight, std=0.02)
        if network.base_model.load_state_dict(body.state_dict(), strict=False).missing_keys:
            raise InputError("--loader: its module's body has weights that the base lacks. Check --base.")
        return network
