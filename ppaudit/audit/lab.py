"""What a running scan does for a threat: further readings, further attacks and further reference models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppaudit.api.check import Measured
from ppaudit.api.signal import BARE_OUTPUTS, OUTPUTS, Queries, Signal
from ppaudit.api.subject import Sample, Subject
from ppaudit.api.threat import NotApplicable, ReferencePair, require
from ppaudit.attacks import membership_attacks, weight_change
from ppaudit.audit.measurement import base_outputs, gather_evidence, observe
from ppaudit.audit.sample import with_sample
from ppaudit.audit.scores import run_attacks
from ppaudit.models.batch import Examples, at_rows
from ppaudit.records.audit_set import MIN_RECORDS, AuditSet, sample_by_person
from ppaudit.records.overlap import without_repeats
from ppaudit.records.record import Record
from ppaudit.references.job import training_record
from ppaudit.references.plan import ReferencePlan, Trainer, why_no_references
from ppaudit.runtime.arrays import Array
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.stats.roc import Roc
from ppaudit.tasks.outputs import Outputs


@dataclass(frozen=True, repr=False)
class ScanLab:
    """`api.threat.Lab` says what each method gives."""

    subject: Subject
    results: Measured
    cache: Cache
    deadline: float | None = None
    trainer: Trainer | None = None  # of the scan's own references

    def read(self, examples: Examples, *, of_base: bool = False) -> Outputs:
        if of_base and self.subject.target.base is None:
            raise NotApplicable(self.subject.target.why_not("base"))
        return observe(self.subject, self.cache, [OUTPUTS], Queries(examples), of_base=of_base).outputs

    def remembered(self, name: str, inputs: object, work: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        subject = self.subject
        model = subject.model
        recipient = (model.folder.weights_digest(), model.factory, model.task, sorted(subject.target.lacking))
        key = content_key(
            name, inputs, recipient, subject.examples[:1], subject.length, subject.options.seed, code_version()
        )
        found = self.cache.get("threat", key)
        if found is None:
            found = dict(work())
            self.cache.put("threat", key, found)
        return found

    def attack(self, members: Sequence[Record], non_members: Sequence[Record]) -> Mapping[str, Roc]:
        audited = AuditSet.mixed(members, non_members)
        other = replace(self.subject, sample=Sample(audited, Queries(self.subject.encode(audited.records))))
        evidence = gather_evidence(other, self.cache, base_outputs(other, self.cache))
        curves, _ = run_attacks(membership_attacks(), audited, evidence)
        return curves

    def references_with(self, planted: Sequence[Record]) -> ReferencePair:
        if self.trainer is None:
            raise NotApplicable("It needs reference models.")
        subject = self.subject
        audited = subject.audited
        added = AuditSet.mixed(planted, [])
        members = [*at_rows(subject.examples, audited.member_rows), *subject.sample.background]
        records = [*added.records, *audited.records_at(audited.member_rows), *audited.background]
        listed = members[: audited.size + len(subject.queries.others)]
        workload = replace(
            self.trainer.runner.workload,
            queries=Queries(subject.encode(added.records), others=listed),
            in_file_order=added.in_file_order,
            background=members,
            records=[training_record(record) for record in records],
            signals=self._signals,
        )
        runner = replace(self.trainer.runner, workload=workload, audited=added)
        return self._pair(replace(self.trainer, runner=runner))

    def references_without(self, count: int) -> ReferencePair:
        subject = self.subject
        reason = why_no_estimate(subject, self.cache)
        if reason:
            raise NotApplicable(reason)
        # Some members play the non-members, so that the usual halves of an audit set leave them out in turn.
        apart = sample_by_person(without_repeats(subject.members), count, subject.options.seed + 2)
        rows = {record.row for record in apart}
        rest = [record for record in subject.members if record.row not in rows]
        split = subject.with_data(members=rest, non_members=apart, population=(), tagger=None)
        split = with_sample(split, subject.options.max_records)
        split = split.with_queries(Queries(split.examples, others=split.queries.others))
        plan = ReferencePlan(split, self._signals, self.cache, self.deadline)
        return self._pair(Trainer(plan.runner, plan.provider))

    @property
    def _signals(self) -> list[Signal]:
        if weight_change.SIGNAL.unmet(self.subject):
            return [BARE_OUTPUTS]
        return [BARE_OUTPUTS, weight_change.SIGNAL]

    def _pair(self, trainer: Trainer) -> ReferencePair:
        runner = trainer.runner
        jobs = [runner.job(trainer.provider, index) for index in (0, 1)]
        pair = [reference for reference in runner.run(jobs, "further references") if reference]
        require(len(pair) == 2, "The time budget ran out.")
        return ReferencePair(
            observations=[reference.observation for reference in pair],
            trained_on=np.stack([reference.trained_on for reference in pair]),
            clusters=runner.audited.clusters,
            model_margins=self.read(runner.workload.queries.examples).margin,
            training_size=runner.audited.records_per_reference + len(runner.workload.background),
        )


def why_no_estimate(subject: Subject, cache: Cache) -> str | None:
    """Why no references can be trained without some of the members."""
    if len(without_repeats(subject.members)) < 6 * MIN_RECORDS:
        return "There are too few members."
    reason = why_no_references(replace(subject, sample=Sample()))
    if reason:
        return reason
    if ReferencePlan(subject, [], cache).recorded.unknown:
        return "It needs the recipe: --epochs and --learning-rate, or --train-command."
    return None
