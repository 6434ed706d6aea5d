"""What a folder says of its model, before any weight is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ModelOptions
from ppaudit.models import checkpoint, sentence
from ppaudit.models.configs import load_config
from ppaudit.models.custom import Loader
from ppaudit.models.folder import ModelFolder
from ppaudit.models.loading import read_network, unfilled
from ppaudit.models.origin import find_base, read_manifest
from ppaudit.models.weights import State
from ppaudit.records.labels import Classes
from ppaudit.records.reading import Layout
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError
from ppaudit.targets import adapter
from ppaudit.targets.lora import is_plain_lora
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.embedding import Embedding
from ppaudit.tasks.kinds import HEADS, SUPPORTED, architectures, classifier_kind, head_of, kind_named
from ppaudit.tasks.language import SequenceToSequence
from ppaudit.tasks.preference import Preference, are_preferences
from ppaudit.tasks.similarity import Similarity, have_scores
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
    keeps_adapter: bool = False  # it is a causal language model's plain LoRA, which needs no merging

    def kind(self, records: Sequence[Record] = ()) -> type[Task]:
        if self.declared:
            return self.head
        if self.head is CausalLM and are_preferences(records):
            return Preference
        if self.head is Embedding and have_scores(records):
            return Similarity
        if self.head is not Classification:
            return self.head
        return classifier_kind(self.config.num_labels, self.config.problem_type, records)

    def layout(self) -> Layout:
        """Of the files that a scan of it reads."""
        stored = self.config.id2label or {}
        return replace(self.kind().layout, classes=tuple(map(str, stored.values())), takes_tokens=True)


def describe(folder: ModelFolder, options: ModelOptions) -> Description:
    manifest = read_manifest(folder)
    found = find_base(folder, manifest, options.base)
    base, no_base = (None, found) if isinstance(found, str) else (found, "")
    named = options.task or manifest.task
    kind = kind_named(named) if named else None
    name = getattr(options, "loader", None) or (sentence.is_setfit(folder) and sentence.SETFIT_LOADER)
    if name:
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
    config = load_config(folder if folder.json("config.json") else base)
    keeps_adapter = False
    if folder.is_adapter:
        settings = adapter.adapter_settings(folder)
        state = adapter.adapter_state(folder)
        head = kind or _head_of_adapter(folder, settings, state, config)
        is_batch_major = config.model_type != "xlnet"
        keeps_adapter = issubclass(head, CausalLM) and is_batch_major and is_plain_lora(settings, state)
    elif folder.quantization:  # a GGUF file
        head = kind or CausalLM
        state = {}
    else:
        head = kind or Classification
        state = checkpoint.read_checkpoint(folder.root)
    if "Classification" in head.auto_class:
        size = checkpoint.head_size(state)
        if size not in (None, config.num_labels):
            config.num_labels = size
    return Description(folder, manifest, base, no_base, config, head, bool(kind), state, keeps_adapter=keeps_adapter)


def _head_of_adapter(folder: ModelFolder, settings: dict[str, Any], state: State, config: Any) -> type[Task]:
    """With no `task_type`, an adapter that brings no head of its own uses that of a base that writes text."""
    for head, (_, task_type) in HEADS.items():
        if task_type and task_type == settings.get("task_type"):
            return head
    of_base = head_of(config) if config.architectures else None
    if of_base not in (CausalLM, SequenceToSequence) or checkpoint.head_size(state):
        raise InputError(f"{folder.name}: the adapter doesn't say its task. Pass --task. {SUPPORTED}")
    assert of_base is not None
    return of_base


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
