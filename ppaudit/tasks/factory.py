"""How to make an untrained twin of a model from its base, in any process."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

from ppaudit.models.adapters import with_adapter
from ppaudit.models.batch import Example, Examples
from ppaudit.models.configs import load_config, text_config, text_settings
from ppaudit.models.custom import Loader
from ppaudit.models.folder import ModelFolder, locate
from ppaudit.models.loading import read_network, shared_base, unfilled
from ppaudit.models.pooling import MEAN_POOLED, install_pooling
from ppaudit.models.quiet import quietly
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.task import Task

_NO_TRAININGS_SEED = 2**31  # so that an attack never has a new head's starting values by luck


@dataclass(frozen=True)
class ModelFactory:
    base: ModelFolder = field(compare=False)
    base_digest: str
    config: dict[str, Any]
    task: Task
    adapter: dict[str, Any] | None = None
    loader: Loader | None = None
    # These two follow from the rest. They stay out of its digest, by which `protect` knows a run that it resumes.
    keeps_adapter: bool = field(default=False, compare=False)  # a trained one stays unmerged
    shares_base: bool = field(default=False, compare=False)  # all networks have one frozen base; see `frozen.py`

    @staticmethod
    def of(base: ModelFolder, config: Any, task: Task, adapter: dict[str, Any] | None = None) -> "ModelFactory":
        settings = {key: value for key, value in config.to_dict().items() if not key.startswith("_")}
        return ModelFactory(base, base.weights_digest(), settings, task, adapter)

    @property
    def width(self) -> int:
        names = ("hidden_size", "dim", "n_embd", "d_model")
        settings = text_settings(self.config)
        return int(next((settings[name] for name in names if name in settings), 768))

    def base_rows(self) -> int:
        """Of the token table; the model may have added more."""
        return int(text_config(load_config(self._base_here())).vocab_size)

    def build(self, seed: int) -> Any:
        """A network to train: the base with a fresh head, and a fresh adapter if the model has one."""
        network = self.untouched(seed)
        return with_adapter(network, self.adapter) if self.adapter else network

    def untouched(self, seed: int = _NO_TRAININGS_SEED) -> Any:
        """The base with a fresh head."""
        torch.manual_seed(seed)
        if self.shares_base:
            network, _ = shared_base(self._base_here(), self.task.auto_class, self._config_with(self.base_rows()))
            torch.manual_seed(seed)  # again, since only a process's first call loads the base
        else:
            network = self._own_copy()
        network.config.pad_token_id = self.config.get("pad_token_id")
        return network

    def with_base_fit(self, examples: Examples, device: str) -> list[Example]:
        """With what the task's loss needs to know of the base, which is only loaded if it does."""
        return self.task.with_base_fit(examples, lambda some: read_outputs(self.untouched(), self.task, some, device))

    def _config_with(self, rows: int) -> Any:
        with quietly():
            config = transformers.AutoConfig.for_model(**deepcopy(self.config))
        text_config(config).vocab_size = rows
        if (self.config.get("pad_token_id") or 0) >= rows:
            config.pad_token_id = None
        return config

    def _own_copy(self) -> Any:
        base = self._base_here()
        base_rows = self.base_rows()
        auto_class = "AutoModel" if self.loader else self.task.auto_class
        network, account = read_network(base, auto_class, self._config_with(base_rows))
        body = "" if network.base_model is network else f"{network.base_model_prefix}."
        own_parts = ["pooler."]
        if self.config.get(MEAN_POOLED):
            pooling_module = install_pooling(network)
            own_parts.append(f"{pooling_module}.")
        missing = [n for n in unfilled(account) if n.startswith(body) and not any(p in n for p in own_parts)]
        if missing:
            raise InputError(f"base {base.name}: has another architecture ({missing[0]} is missing or misshapen).")
        rows = text_settings(self.config)["vocab_size"]
        if rows != base_rows:
            with quietly():
                network.resize_token_embeddings(rows)
        if self.loader:
            network = self.loader.untrained(network)
            network.config = transformers.AutoConfig.for_model(**self.config)
        return network

    def _base_here(self) -> ModelFolder:
        """A cluster's worker may have its own copy, which must be the same."""
        if self.base.loaded.is_dir():
            return self.base
        if not self.base.from_hub:
            raise InputError(f"base {self.base.name}: a worker can't see this folder. Share it, or use a hub name.")
        base = locate(self.base.name, role="base", revision=self.base.root.name)
        if base.weights_digest() != self.base_digest:
            raise InputError(f"base {base.name}: a worker has another revision of it. Download it again on both.")
        return base
