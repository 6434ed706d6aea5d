"""What is audited: the model, the records and the policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ppaudit.api.provider import Provider, Training
from ppaudit.api.signal import Queries
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import BaseOrigin, InputFile, Proof, Report
from ppaudit.formats.run import SavedRun
from ppaudit.models.batch import Example, Examples
from ppaudit.models.folder import ModelFolder
from ppaudit.models.updates import SavedRound
from ppaudit.records.audit_set import AuditSet
from ppaudit.records.fields import Unread
from ppaudit.records.record import Entities, Record, Tagger
from ppaudit.targets.adapter import safe_settings
from ppaudit.targets.as_trained import Readings
from ppaudit.targets.length import Length
from ppaudit.targets.model import Model
from ppaudit.targets.target import Target
from ppaudit.tasks.factory import ModelFactory
from ppaudit.training.canaries import CanaryList


@dataclass(frozen=True, repr=False)
class Data:
    """The records as the files have them, and what else the user gave to read."""

    members: Sequence[Record] = ()
    non_members: Sequence[Record] = ()
    population: Sequence[Record] = ()
    public: Sequence[Record] = ()  # the proxy
    files: Sequence[InputFile] = ()  # how each was read
    unread_fields: Sequence[Unread] = ()  # of the members' file: text that is in no record
    repeating_ids: str | None = None  # a column of it that may name people, where none plainly does
    tagger: Tagger | None = None
    why_no_tagger: str = ""  # where there are no non-members either
    baseline: Report | None = None
    readings: Readings | None = None  # the ways in which training may have read them
    reading_count: int = 1  # the most of those that the scan may try
    open_readings: Sequence[str] = ()  # other ways than the subject's, under which the limits aren't shown to hold


@dataclass(frozen=True, repr=False)
class Origin:
    """How the model was made, as far as its manifest, the user and its base say."""

    provider: Provider | None = None
    command: Provider | None = None  # the user's own script, which then trains the references
    run: SavedRun | None = None
    canaries: CanaryList | None = None
    rounds: Sequence[ModelFolder] = ()
    updates: Sequence[SavedRound] = ()
    base_is_public: BaseOrigin | None = None  # why it counts as public, if it does
    base_knows: str | None = None  # how a base that is declared public is shown to know the members
    proof: Proof | None = None  # what the manifest's guarantee allows
    why_no_proof: str | None = "No records were given."  # None where the verdict rests on that proof

    @property
    def planted(self) -> list[Record]:
        """The canaries that were trained on besides the members."""
        listed = self.canaries.canaries if self.canaries else []
        return [canary.record() for canary in listed if canary.planted]


@dataclass(frozen=True, repr=False)
class Sample:
    """The records that are audited. It is empty until they are drawn, and where there are no non-members."""

    audited: AuditSet = field(default_factory=AuditSet)
    queries: Queries = field(default_factory=Queries)
    background: Examples = ()  # training records that every reference sees
    entities: Sequence[Entities] = ()  # of the audited records, where there is a tagger
    swap_control: "Sample | None" = None  # unseen records with their swapped copies


@dataclass(frozen=True, repr=False)
class Subject:
    """One audit's inputs. Attacks read its `target`, which is what the recipient gets; checks also read its `model`."""

    model: Model
    options: ScanOptions
    device: str
    length: Length
    data: Data = field(default_factory=Data)
    origin: Origin = field(default_factory=Origin)
    sample: Sample = field(default_factory=Sample)

    @cached_property
    def target(self) -> Target:
        provider = self.origin.provider
        layers = provider.private_layers(self.model.network) if provider else ()
        return self.model.target(self.device, ships=self.options.access == "weights", private_layers=layers)

    @property
    def members(self) -> Sequence[Record]:
        return self.data.members

    @property
    def provider(self) -> Provider | None:
        return self.origin.provider

    @property
    def by_proof(self) -> bool:
        return self.origin.why_no_proof is None

    @property
    def audited(self) -> AuditSet:
        return self.sample.audited

    @property
    def queries(self) -> Queries:
        return self.sample.queries

    @property
    def examples(self) -> Examples:
        """The audited records as tokens."""
        return self.sample.queries.examples

    @cached_property
    def people(self) -> set[str]:
        """Those with a record among the members."""
        return {record.group for record in self.members if record.group is not None}

    def with_data(self, **changes: Any) -> "Subject":
        return replace(self, data=replace(self.data, **changes))

    def with_queries(self, queries: Queries) -> "Subject":
        return replace(self, sample=replace(self.sample, queries=queries))

    def encode(self, records: Sequence[Record]) -> list[Example]:
        """As the model reads them, and ready to be scored."""
        examples = self.tokenized(records)
        base = self.target.base
        return self.model.task.with_base_fit(examples, base.read) if base else examples

    def tokenized(self, records: Sequence[Record]) -> list[Example]:
        """The same, where they are only trained on or counted."""
        return self.model.task.encode(records, self.model.tokenizer, self.length.tokens, self.options.stride)

    @cached_property
    def member_examples(self) -> list[Example]:
        """Of every member, audited or not."""
        known = dict(zip(map(id, self.audited.records), self.examples, strict=True))
        rest = iter(self.tokenized([record for record in self.members if id(record) not in known]))
        return [known.get(id(record)) or next(rest) for record in self.members]

    @cached_property
    def public_examples(self) -> list[Example]:
        """Counting a proxy that this model never saw would explain away the tokens that it did."""
        saw_proxy = self.provider and self.provider.needs_public
        return self.encode(self.data.public if saw_proxy else [])

    @property
    def factory_for_training(self) -> ModelFactory:
        """Only plain fine-tuning is known to leave the base's weights alone, so only that may share them."""
        factory = self.model.factory
        assert factory is not None
        if self.provider:
            return replace(factory, shares_base=False)
        run = self.origin.run
        recorded = safe_settings(run.adapter) if run and run.adapter else None
        return replace(factory, adapter=factory.adapter or recorded or self.model.merged_lora)

    @cached_property
    def training(self) -> Training | None:
        """What the model was trained with, where its base is at hand."""
        if self.model.factory is None or self.target.base is None:
            return None
        return Training(
            factory=self.factory_for_training,
            examples=self.member_examples,
            seed=self.model.manifest.seed or 0,
            device=self.device,
            public=self.public_examples,
            records=self.members,
        )
