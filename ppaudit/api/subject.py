"""What is audited: the model, its base, the records and the recipient's access."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ppaudit.api.provider import Provider, Training
from ppaudit.api.signal import Queries
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import BaseOrigin, InputFile, Proof, Report
from ppaudit.models.batch import Example
from ppaudit.models.folder import ModelFolder
from ppaudit.models.updates import SavedRound
from ppaudit.records.audit_set import AuditSet
from ppaudit.records.fields import Unread
from ppaudit.records.record import Entities, Record
from ppaudit.tasks.length import Length
from ppaudit.tasks.model import Model
from ppaudit.tasks.outputs import Outputs
from ppaudit.tasks.scoring import read_outputs
from ppaudit.training.canaries import CanaryList


@dataclass(frozen=True, repr=False)
class Subject:
    model: Model
    options: ScanOptions
    device: str
    length: Length
    # As the files have them.
    members: Sequence[Record] = ()
    non_members: Sequence[Record] = ()
    population: Sequence[Record] = ()
    public: Sequence[Record] = ()
    provider: Provider | None = None  # as the manifest has it, or the user
    command: Provider | None = None  # the user's own script, which then trains the references
    canaries: CanaryList | None = None
    baseline: Report | None = None
    rounds: Sequence[ModelFolder] = ()
    updates: Sequence[SavedRound] = ()
    inputs: Sequence[InputFile] = ()
    unread_fields: Sequence[Unread] = ()  # of the members' file: text that is in no record
    repeating_ids: str | None = None  # a column of it that may name people, where none plainly does
    base_origin: BaseOrigin | None = None  # why the base counts as public, if it does
    base_knows: str | None = None  # how a base that is declared public is shown to know the members
    why_no_tagger: str = ""  # where there are no non-members either
    proof: Proof | None = None  # what the manifest's guarantee allows
    by_proof: bool = False  # that is within the limits, and is what the verdict rests on
    # Drawn from those, and empty where only the folder is inspected.
    audited: AuditSet = field(default_factory=AuditSet)
    queries: Queries = field(default_factory=Queries)
    background: Sequence[Example] = ()  # training records that every reference sees
    entities: Sequence[Entities] = ()  # of the audited records, where there is a tagger
    swap_control: "Subject | None" = None  # unseen records with their swapped copies

    @property
    def examples(self) -> Sequence[Example]:
        return self.queries.examples

    @property
    def ships_weights(self) -> bool:
        return self.options.access == "weights"

    @cached_property
    def people(self) -> set[str]:
        """Those with a record among the members."""
        return {record.group for record in self.members if record.group is not None}

    def encode(self, records: Sequence[Record]) -> list[Example]:
        return self.model.task.encode(records, self.model.tokenizer, self.length.tokens, self.options.stride)

    def read(self, network: object, examples: Sequence[Example], *, embedding: bool = False) -> Outputs:
        return read_outputs(network, self.model.task, examples, self.device, embedding=embedding)

    @cached_property
    def member_examples(self) -> list[Example]:
        """Of every member, audited or not."""
        known = dict(zip(map(id, self.audited.records), self.examples, strict=True))
        rest = iter(self.encode([record for record in self.members if id(record) not in known]))
        return [known.get(id(record)) or next(rest) for record in self.members]

    @cached_property
    def public_examples(self) -> list[Example]:
        """Counting a proxy that this model never saw would explain away the tokens that it did."""
        return self.encode(self.public if self.provider and self.provider.needs_public else [])

    @cached_property
    def training(self) -> Training | None:
        """What the model was trained with, where its base is at hand."""
        if self.model.factory is None or self.model.why_no_base:
            return None
        seed, examples = self.model.manifest.seed or 0, self.member_examples
        return Training(self.model.factory, examples, seed, self.device, self.public_examples, records=self.members)
