"""A model, loaded with all that belongs to it: tokenizer, task, base and manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ModelOptions, ScanOptions
from ppaudit.models import adapters, checkpoint, loading, sentence
from ppaudit.models.custom import Loader
from ppaudit.models.ensemble import ENSEMBLE_FILE, load_ensemble, parts_of
from ppaudit.models.folder import ModelFolder, locate
from ppaudit.models.lineage import Lineage, compare_with_base, round_like_training
from ppaudit.models.loading import load_config, load_tokenizer, read_network, unfilled
from ppaudit.models.memory import MATCHING_FILE, load_matching
from ppaudit.models.origin import at_hand, find_base, read_manifest
from ppaudit.models.weights import State, token_table
from ppaudit.records.labels import MAX_CLASSES, Classes, read_classes
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.tasks.causal import with_loss_on
from ppaudit.tasks.classification import Binary, Classification
from ppaudit.tasks.embedding import Embedding
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.kinds import HEADS, SUPPORTED, architectures, classifier_kind, head_of, kind_named
from ppaudit.tasks.language import with_target_length
from ppaudit.tasks.task import Task

_WAYS_OUT = f"{SUPPORTED} Name one with --task, or load a head of your own with --loader."


@dataclass(frozen=True)
class Description:
    """What a folder says of its model. It is enough to read records for it."""

    folder: ModelFolder
    manifest: Manifest
    base: ModelFolder | None
    no_base: str  # why there is none
    config: Any
    head: type[Task]
    declared: bool  # the kind was named, so the labels don't decide it
    loose_state: State | None = field(repr=False)  # of an adapter or a bare checkpoint
    loader: Loader | None = None

    def kind(self, records: Sequence[Record] = ()) -> type[Task]:
        if self.declared or self.head is not Classification:
            return self.head
        return classifier_kind(self.config.num_labels, self.config.problem_type, records)


@dataclass(frozen=True, repr=False)
class Model:
    folder: ModelFolder
    manifest: Manifest
    base: ModelFolder | None
    no_base: str
    config: Any
    task: Task
    tokenizer: Any
    network: Any
    unused_tensors: list[str]
    loader: Loader | None = None

    @cached_property
    def factory(self) -> ModelFactory | None:
        adapter = adapters.adapter_settings(self.folder) if self.folder.is_adapter else None
        factory = ModelFactory.of(self.base, self.config, self.task, adapter) if self.base else None
        return factory and replace(factory, loader=self.loader)

    @cached_property
    def base_network(self) -> Any:
        """The base as training started from it."""
        if self.factory is None:
            return None
        base = self.factory.untouched().eval()
        round_like_training(base, self.network)
        return base

    @cached_property
    def lineage(self) -> Lineage | None:
        if self.factory is None:
            return None
        return compare_with_base(self.network, self.base_network, self.factory.base_rows())

    @cached_property
    def window(self) -> int:
        return loading.window(self.network, self.tokenizer)

    @cached_property
    def base_vocabulary(self) -> dict[str, int]:
        return load_tokenizer(self.base).get_vocab() if self.base and self.base.tokenizer_folder() else {}

    @property
    def why_no_base(self) -> str | None:
        """Why the base is of no use to an attack."""
        if self.lineage is None:
            return self.no_base
        if not self.lineage.descends:
            return "The model's weights don't descend from this base."
        return "The model's weights are those of its base." if self.lineage.identical else None

    @cached_property
    def other_base(self) -> str | None:
        """How the base differs from the recorded one. An adapter fits any base of its shape, so it must name it."""
        assert self.base is not None and self.factory is not None
        adapter = self.folder.json("adapter_config.json")
        name = str(adapter.get("base_model_name_or_path") or self.manifest.base or "")
        # A manifest of other weights can't overrule what the adapter says of itself.
        revision, digest = adapter.get("revision"), None if self.manifest.stale else self.manifest.base_digest
        if digest == self.factory.base_digest:
            return None
        for recorded in at_hand(name, self.folder) if name else ():
            if digest in (None, recorded.weights_digest()):
                if recorded.weights_digest() == self.factory.base_digest:
                    return None
                theirs = replace(self.factory, base=recorded).untouched().parameters()
                if all(map(torch.equal, theirs, self.factory.untouched().parameters())):  # saved another way
                    return None
                return f"The folder records the base {Path(name).name}, whose weights aren't those of {self.base.name}."
        named_alike = Path(name).name.casefold() == Path(self.base.name).name.casefold() and not digest
        if not adapter or (named_alike and (self.base.from_hub or not revision)):
            return None
        recorded_as = f"{Path(name).name or 'no model'}{f' at revision {revision}' if revision else ''}"
        return f"The adapter was trained on {recorded_as}, and nothing shows that {self.base.name} is that."


def describe(folder: ModelFolder, options: ModelOptions) -> Description:
    manifest = read_manifest(folder)
    found = find_base(folder, manifest, options.base)
    base, no_base = (None, found) if isinstance(found, str) else (found, "")
    named = options.task or manifest.task
    kind = kind_named(named) if named else None
    if name := getattr(options, "loader", None) or (sentence.is_setfit(folder) and sentence.SETFIT_LOADER):
        if base is None:
            raise InputError(f"{folder.name}: has a head of its own kind, so it needs its base. {no_base}")
        loader = Loader.of(name, folder.loaded)
        config = _with_stored_head(loader.load().config, folder)
        return Description(folder, manifest, base, no_base, config, kind or Classification, bool(kind), {}, loader)
    if not folder.is_adapter and not folder.is_checkpoint:
        config = load_config(folder)
        return Description(folder, manifest, base, no_base, config, _head(folder, config, kind), bool(kind), None)
    if base is None:
        raise InputError(f"{folder.name}: holds only weights, so it needs its base. {no_base}")
    if folder.is_adapter:
        task_type = adapters.adapter_settings(folder).get("task_type")
        head = kind or next((head for head, (_, name) in HEADS.items() if name and name == task_type), None)
        if head is None:
            raise InputError(f"{folder.name}: the adapter doesn't say its task. Pass --task. {SUPPORTED}")
        state = adapters.adapter_state(folder)
    else:
        head, state = kind or Classification, checkpoint.read_checkpoint(folder.root)
    config = load_config(folder if folder.json("config.json") else base)
    if "Classification" in head.auto_class and (size := checkpoint.head_size(state)) not in (None, config.num_labels):
        config.num_labels = size
    return Description(folder, manifest, base, no_base, config, head, bool(kind), state)


def _with_stored_head(config: Any, folder: ModelFolder) -> Any:
    stored = folder.json("config.json")
    names = folder.json("config_setfit.json").get("labels") or list(stored.get("id2label", {}).values())
    if len(names) == config.num_labels:
        config.update(Task.head_settings(Classes(tuple(map(str, names)))))
    config.problem_type = stored.get("problem_type")
    return config


def _head(folder: ModelFolder, config: Any, named: type[Task] | None) -> type[Task]:
    if config.architectures:
        head = head_of(config) or (Embedding if sentence.modules_of(folder) else None)
        if head is None and named is None:
            raise InputError(f"{folder.name}: is a {config.architectures[0]}, which ppaudit can't audit. {_WAYS_OUT}")
        if head and named and head.auto_class != named.auto_class:
            raise InputError(f"--task {named.name}: {folder.name} is a {config.architectures[0]}, of kind {head.name}.")
        return named or head or Classification
    if named:
        return named
    heads = (head for head in HEADS if head is not Embedding)
    fitting = [head for head in heads if config.model_type in architectures(head) and _fits(folder, head, config)]
    if len(fitting) != 1:
        raise InputError(f"{folder.name}: its config doesn't say what kind of model it is. Pass --task. {SUPPORTED}")
    return fitting[0]


def _fits(folder: ModelFolder, head: type[Task], config: Any) -> bool:
    network, account = read_network(folder, head.auto_class, config)
    # A token classifier has a sequence classifier's weights, less the pooler, which loading drops silently.
    lacks_pooler = config.model_type == "bert" and network.base_model.pooler is None and head is not Classification
    stored_pooler = lacks_pooler and not unfilled(read_network(folder, Classification.auto_class, config)[1])
    return not unfilled(account) and not account["unexpected_keys"] and not stored_pooler


def open_model(described: Description, options: ModelOptions, records: Sequence[Record] = ()) -> Model:
    folder, config, kind = described.folder, described.config, described.kind(records)
    problems = Problems()
    with problems.gathered():
        # Trainers, adapters and Flower leave the tokenizer out by design; any other folder without one is broken.
        borrowed = described.loose_state is not None or folder.trainer_state()
        source = described.base if borrowed and described.base and not folder.tokenizer_folder() else folder
        tokenizer = load_tokenizer(source)
    with problems.gathered():
        classes = _classes(config, kind, options)
    with problems.gathered():
        network, unused = _network(described, kind)
    problems.raise_any()
    if len(tokenizer) > len(token_table(parts_of(network)[0])):
        raise InputError(f"{folder.name}: its tokenizer has more tokens than the model. Save the model's own.")
    target_length = options.max_target_length or described.manifest.max_target_length
    task = with_target_length(kind.of(config, tokenizer, classes), network, tokenizer, target_length)
    task = with_loss_on(task, options.loss_on or described.manifest.loss_on, described.manifest.form)
    task = replace(task, pooling=sentence.pooling_of(folder)) if type(task) is Embedding else task
    if getattr(config, "pad_token_id", None) is None:
        config.pad_token_id = network.config.pad_token_id = task.pad_id
    origin = (folder, described.manifest, described.base, described.no_base)
    return Model(*origin, config, task, tokenizer, network, unused, described.loader)


def trained_network(path: Path, factory: ModelFactory) -> Any:
    """Of a folder that another program made from the same base, for the same task."""
    own = factory.loader.name if factory.loader and factory.loader.name != sentence.SETFIT_LOADER else None
    options = ScanOptions(base=factory.base.address, task=factory.task.name, loader=own)
    return _network(describe(locate(path), options), type(factory.task))[0]


def _classes(config: Any, kind: type[Task], options: ModelOptions) -> Classes:
    if config.num_labels > MAX_CLASSES:
        raise InputError(f"The model has over {MAX_CLASSES:,} classes, which is more than ppaudit audits.")
    own = Classes(tuple(str(config.id2label.get(index, f"LABEL_{index}")) for index in range(config.num_labels)))
    if options.labels is None:
        return own
    given = read_classes(options.labels)
    if len(given.names) != (2 if kind is Binary else len(own.names)):
        raise InputError(f"--labels names {len(given.names)} classes, but the model has {len(own.names)}.")
    return given


def _network(described: Description, kind: type[Task]) -> tuple[Any, list[str]]:
    folder, config, state = described.folder, described.config, described.loose_state
    unused: list[str] = []
    network: Any
    if described.loader and described.base:
        network = described.loader.load()
        network.config = config
        loading.refuse_unfilled(folder.name, checkpoint.unstored_weights(folder, network, described.base), [])
        unused = checkpoint.unaccounted_tensors(folder, network, described.base)
    elif (folder.loaded / ENSEMBLE_FILE).is_file():
        with loading.quietly():
            build = getattr(transformers, kind.auto_class).from_config
            rule = described.manifest.ensemble or ""
            network = load_ensemble(folder.loaded, folder.name, lambda: build(config), rule)
    elif state is None and (folder.loaded / MATCHING_FILE).is_file():
        with loading.quietly():
            build = getattr(transformers, kind.auto_class).from_config
            network = load_matching(folder.loaded, folder.name, lambda: build(config))
    elif state is None or described.base is None:
        network = loading.load_network(folder, kind.auto_class, config)
        return network, checkpoint.unaccounted_tensors(folder, network, described.base)
    else:
        network, account = read_network(described.base, kind.auto_class, config)
        if folder.is_adapter:
            rows = checkpoint.table_size(state, network)
            if rows > config.vocab_size:  # tokens were added before training, and the adapter holds the whole table
                with loading.quietly():
                    config.vocab_size = len(network.resize_token_embeddings(rows, mean_resizing=False).weight)
            network = adapters.with_adapter(network, adapters.adapter_settings(folder))
            network, unused = adapters.fill_adapter(network, state, folder.name, unfilled(account))
        else:
            unused = checkpoint.fill(network, state, folder.name)
    loading.refuse_non_finite(folder.name, network)
    return network, unused
