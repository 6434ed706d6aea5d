"""A model, loaded with all that belongs to it: tokenizer, task, base and manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ppaudit.formats.manifest import Manifest
from ppaudit.formats.options import ModelOptions
from ppaudit.models import loading, sentence
from ppaudit.models.contents import is_understood
from ppaudit.models.custom import Loader
from ppaudit.models.folder import ModelFolder
from ppaudit.models.loading import load_tokenizer
from ppaudit.models.origin import at_hand, recorded_revision, unquantized_name
from ppaudit.models.quantized import round_like_quantization
from ppaudit.models.weights import token_table
from ppaudit.records.class_list import read_class_list
from ppaudit.records.labels import MAX_CLASSES, Classes
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.targets.adapter import LowRank, adapter_settings, copies_beside
from ppaudit.targets.change import Change
from ppaudit.targets.description import Description
from ppaudit.targets.ensemble import parts_of
from ppaudit.targets.folder import load
from ppaudit.targets.footprint import Footprint
from ppaudit.targets.lineage import Lineage, compare_with_base, of_lora, round_like_training
from ppaudit.targets.lora import LoraChange
from ppaudit.targets.merged_lora import merged_lora
from ppaudit.targets.target import NO_WEIGHTS, Access, Target, Weights
from ppaudit.tasks.causal import with_loss_on
from ppaudit.tasks.classification import Binary
from ppaudit.tasks.embedding import Embedding
from ppaudit.tasks.factory import ModelFactory
from ppaudit.tasks.kinds import adapter_task
from ppaudit.tasks.language import with_target_length
from ppaudit.tasks.task import Task


@dataclass(frozen=True, repr=False)
class Model:
    """A folder as the audit has opened it. That is more than a recipient may get: see `target`."""

    folder: ModelFolder
    manifest: Manifest
    base: ModelFolder | None
    no_base: str  # why there is none
    config: Any
    task: Task
    tokenizer: Any
    network: Any
    unused_tensors: Sequence[str]  # stored, but no part of the network
    low_rank: Mapping[str, LowRank]  # an adapter's factors
    footprint: Footprint
    loader: Loader | None = None
    keeps_adapter: bool = False  # `network` has a LoRA in its layers, and shares all other weights with the base

    def target(self, device: str, *, ships: bool = True, private_layers: tuple[str, ...] = ()) -> Target:
        """What the recipient gets: the folder if it `ships`, and otherwise the answers alone."""
        lacking: dict[Access, str] = {}
        base = None
        weights = None
        if not ships:
            lacking["weights"] = NO_WEIGHTS
        if self.why_no_base:
            lacking["base"] = self.why_no_base
        else:
            base = Target(self.base_network, self.task, device)
        if not lacking:
            weights = self.weights(private_layers)
        return Target(self.network, self.task, device, base, weights, self.folder if ships else None, lacking)

    def weights(self, private_layers: tuple[str, ...] = ()) -> Weights:
        """The change from the base, which must be known."""
        return Weights.between(self.network, self.base_network, private_layers, self.low_rank)

    def with_task(self, task: Task) -> "Model":
        """The same weights, read another way. What was loaded or worked out of them is kept."""
        other = replace(self, task=task)
        vars(other).update({name: value for name, value in vars(self).items() if name not in {*vars(other), "factory"}})
        return other

    @property
    def frozen_in_training(self) -> tuple[str, ...]:
        """The parameters that a training like this one must be told to leave alone. An adapter freezes its own."""
        if self.lineage is None or self.folder.is_adapter:
            return ()
        return self.lineage.frozen

    @property
    def can_reset_rows(self) -> bool:
        """Whether a copy can have other embedding rows. An adapter or a quantized model ships as it is."""
        return not (self.folder.is_adapter or self.folder.quantization)

    @property
    def is_one_network(self) -> bool:
        """Whether there is one stack of layers to copy from."""
        return len(parts_of(self.network)) == 1 and not self.manifest.ensemble

    def has_body_of(self, network: Any) -> bool:
        """Whether the two differ at most in their heads."""
        theirs = network.base_model.state_dict()
        for name, weight in parts_of(self.network)[0].base_model.state_dict().items():
            if "pooler" not in name and not (name in theirs and torch.equal(theirs[name], weight.cpu())):
                return False
        return True

    @cached_property
    def factory(self) -> ModelFactory | None:
        adapter = adapter_settings(self.folder) if self.folder.is_adapter else None
        factory = ModelFactory.of(self.base, self.config, self.task, adapter) if self.base else None
        kept = self.keeps_adapter
        return factory and replace(factory, loader=self.loader, keeps_adapter=kept, shares_base=kept)

    @cached_property
    def base_network(self) -> Any:
        """The base as training started from it."""
        if self.factory is None:
            return None
        base = self.factory.untouched().eval()
        if self.folder.quantization:
            round_like_quantization(base, self.network)
        elif not self.keeps_adapter:
            round_like_training(base, self.network)
        return base

    @cached_property
    def lineage(self) -> Lineage | None:
        if self.factory is None:
            return None
        if self.keeps_adapter:
            return of_lora(LoraChange(self.network))
        lineage = compare_with_base(self.network, self.base_network, self.factory.base_rows())
        return replace(lineage, is_rounded=True) if self.folder.quantization else lineage

    def is_understood(self, path: Path) -> bool:
        """Whether a file of the folder is what its name promises, and holds no more."""
        return is_understood(path, self.folder, self.base, self.tokenizer, self.weight_files)

    @cached_property
    def weight_files(self) -> list[Path]:
        """Those that were loaded, and those beside an adapter that hold just what merging it gives."""
        return self.folder.weight_files() + copies_beside(self.folder, self.network)

    @cached_property
    def merged_lora(self) -> dict[str, Any] | None:
        """The settings of a LoRA that would give this change, where the folder is no adapter but one was merged in."""
        if self.folder.is_adapter or self.why_no_base or not self.is_one_network or self.loader:
            return None
        assert self.lineage is not None
        return merged_lora(Change(self.network, self.base_network), self.lineage.frozen, adapter_task(self.task))

    @cached_property
    def weight_count(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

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
        revision = recorded_revision(self.folder)
        digest = None if self.manifest.stale else self.manifest.base_digest
        if digest == self.factory.base_digest:
            return None
        is_same_name = unquantized_name(name) == unquantized_name(self.base.name)
        if is_same_name and Path(name).name.casefold() != Path(self.base.name).name.casefold() and not digest:
            return None  # QLoRA's adapter is used on the 4-bit base and on the original alike
        for recorded in at_hand(name, self.folder) if name else ():
            if digest in (None, recorded.weights_digest()):
                if recorded.weights_digest() == self.factory.base_digest:
                    return None
                theirs = replace(self.factory, base=recorded).untouched().parameters()
                if all(map(torch.equal, theirs, self.factory.untouched().parameters())):  # saved another way
                    return None
                return f"The folder records the base {Path(name).name}, whose weights aren't those of {self.base.name}."
        if not adapter or (is_same_name and not digest and (self.base.from_hub or not revision)):
            return None
        recorded_as = f"{Path(name).name or 'no model'}{f' at revision {revision}' if revision else ''}"
        return f"The adapter was trained on {recorded_as}, and nothing shows that {self.base.name} is that."


def open_model(described: Description, options: ModelOptions, records: Sequence[Record] = ()) -> Model:
    folder = described.folder
    config = described.config
    kind = described.kind(records)
    problems = Problems()
    with problems.gathered():
        # Trainers, adapters and Flower leave the tokenizer out by design; any other folder without one is broken.
        borrowed = described.loose_state is not None or folder.trainer_state() or (records and records[0].tokens)
        source = described.base if borrowed and described.base and not folder.tokenizer_folder() else folder
        tokenizer = load_tokenizer(source)
    with problems.gathered():
        classes = _classes(config, kind, options)
    with problems.gathered():
        loaded = load(described, kind)
    problems.raise_any()
    network = loaded.network
    if len(tokenizer) > len(token_table(parts_of(network)[0])):
        raise InputError(f"{folder.name}: its tokenizer has more tokens than the model. Save the model's own.")
    target_length = options.max_target_length or described.manifest.max_target_length
    task = with_target_length(kind.of(config, tokenizer, classes), network, tokenizer, target_length)
    task = with_loss_on(task, options.loss_on or described.manifest.loss_on, described.manifest.form)
    if isinstance(task, Embedding) and task.auto_class == Embedding.auto_class:
        task = replace(task, pooling=sentence.pooling_of(folder), prompts=sentence.prompts_of(folder))
    if getattr(config, "pad_token_id", None) is None:
        config.pad_token_id = network.config.pad_token_id = task.pad_id
    return Model(
        folder=folder,
        manifest=described.manifest,
        base=described.base,
        no_base=described.no_base,
        config=config,
        task=task,
        tokenizer=tokenizer,
        network=network,
        unused_tensors=loaded.unused_tensors,
        low_rank=loaded.low_rank,
        footprint=Footprint.of(described),
        loader=described.loader,
        keeps_adapter=described.keeps_adapter,
    )


def _classes(config: Any, kind: type[Task], options: ModelOptions) -> Classes:
    if config.num_labels > MAX_CLASSES:
        raise InputError(f"The model has over {MAX_CLASSES:,} classes, which is more than ppaudit audits.")
    own = Classes(tuple(str(config.id2label.get(index, f"LABEL_{index}")) for index in range(config.num_labels)))
    if options.labels is None:
        return own
    given = read_class_list(options.labels).for_model(own)
    if len(given.names) != (2 if kind is Binary else len(own.names)):
        raise InputError(f"--labels names {len(given.names)} classes, but the model has {len(own.names)}.")
    return given
