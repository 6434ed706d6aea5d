"""Loading the network of each kind of folder: whole, an adapter, bare weights, an ensemble, or with its own head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import transformers

from ppaudit.formats.options import ScanOptions
from ppaudit.models import checkpoint, loading, sentence
from ppaudit.models.adapters import with_adapter
from ppaudit.models.configs import text_config
from ppaudit.models.folder import locate
from ppaudit.models.memory import MATCHING_FILE, load_matching
from ppaudit.models.quiet import quietly
from ppaudit.targets import adapter
from ppaudit.targets.description import Description, describe
from ppaudit.targets.ensemble import ENSEMBLE_FILE, load_ensemble
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.task import Task


@dataclass(frozen=True, repr=False)
class Loaded:
    network: Any
    unused_tensors: Sequence[str] = ()  # stored, but no part of the network
    low_rank: Mapping[str, adapter.LowRank] = field(default_factory=dict)


def load(described: Description, kind: type[Task]) -> Loaded:
    loaded = _of_any_kind(described, kind)
    loading.refuse_non_finite(described.folder.name, loaded.network)
    return loaded


def trained_network(path: Path, factory: ModelFactory) -> Any:
    """Of a folder that another program made from the same base, for the same task."""
    loader = factory.loader.name if factory.loader else None
    if loader == sentence.SETFIT_LOADER:  # the folder shows that for itself
        loader = None
    options = ScanOptions(base=factory.base.address, task=factory.task.name, loader=loader)
    described = describe(locate(path), options)
    described = replace(described, keeps_adapter=described.keeps_adapter and factory.keeps_adapter)
    return load(described, type(factory.task)).network


def _of_any_kind(described: Description, kind: type[Task]) -> Loaded:
    folder = described.folder

    def untrained() -> Any:
        with quietly():
            return getattr(transformers, kind.auto_class).from_config(described.config)

    if described.loader:
        return _with_own_head(described)
    if (folder.loaded / ENSEMBLE_FILE).is_file():
        return Loaded(load_ensemble(folder.loaded, folder.name, untrained, described.manifest.ensemble or ""))
    if folder.quantization:
        network, account = loading.read_network(folder, kind.auto_class, described.config)
        loading.refuse_unfilled(folder.name, loading.unfilled(account), list(account["unexpected_keys"]))
        return Loaded(network, sorted(account["unexpected_keys"]))
    if described.keeps_adapter:
        return _in_the_shared_base(described, kind)
    if described.loose_state is not None:
        return _on_its_base(described, kind)
    if (folder.loaded / MATCHING_FILE).is_file():
        return Loaded(load_matching(folder.loaded, folder.name, untrained))
    network = loading.load_network(folder, kind.auto_class, described.config)
    return Loaded(network, checkpoint.unaccounted_tensors(folder, network, described.base))


def _with_own_head(described: Description) -> Loaded:
    assert described.loader is not None and described.base is not None
    folder = described.folder
    network = described.loader.load()
    network.config = described.config
    loading.refuse_unfilled(folder.name, checkpoint.unstored_weights(folder, network, described.base), [])
    return Loaded(network, checkpoint.unaccounted_tensors(folder, network, described.base))


def _in_the_shared_base(described: Description, kind: type[Task]) -> Loaded:
    assert described.base is not None and described.loose_state is not None
    network, random_in_base = loading.shared_base(described.base, kind.auto_class, described.config)
    network = with_adapter(network, adapter.adapter_settings(described.folder))
    unused = adapter.fill_adapter(network, described.loose_state, described.folder.name, random_in_base)
    return Loaded(adapter.without_wrapper(network).requires_grad_(False).eval(), unused)


def _on_its_base(described: Description, kind: type[Task]) -> Loaded:
    """An adapter or a bare checkpoint has no config of its own."""
    assert described.base is not None and described.loose_state is not None
    folder = described.folder
    config = described.config
    state = described.loose_state
    network, account = loading.read_network(described.base, kind.auto_class, config)
    if not folder.is_adapter:
        return Loaded(network, checkpoint.fill(network, state, folder.name))
    rows = checkpoint.table_size(state, network)
    if (
        rows > text_config(config).vocab_size
    ):  # tokens were added before training, and the adapter holds the whole table
        with quietly():
            network.resize_token_embeddings(rows, mean_resizing=False)
        text_config(config).vocab_size = rows
    network = with_adapter(network, adapter.adapter_settings(folder))
    unused = adapter.fill_adapter(network, state, folder.name, loading.unfilled(account))
    low_rank = adapter.low_rank_factors(network)
    return Loaded(adapter.faithfully_merged(network, folder.name), unused, low_rank)
