"""Drawing the records that get audited, with everything else that the models are asked about."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppaudit.api.signal import Altered, Queries
from ppaudit.api.subject import Sample, Subject
from ppaudit.attacks.swap.corpus import Corpus
from ppaudit.checks.length import other_readings
from ppaudit.models.batch import Example, at_rows
from ppaudit.records import audit_set
from ppaudit.records.audit_set import MIN_RECORDS, AuditSet, Counts, SwappedSet, sample_by_person
from ppaudit.records.overlap import find_overlap, without_repeats
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError

_VARIANTS = 4  # altered copies of each record
_MOST_POPULATION = 5000
_LIST = 3  # the most candidates of an attacker with a list, in sides of the audit set


class Swap(NamedTuple):
    row: int  # of the original
    record: Record
    example: Example


def with_sample(subject: Subject, limit: int) -> Subject:
    """With at most `limit` records a side."""
    audited = _draw(subject, limit)
    examples = subject.encode(audited.records)
    background = subject.tokenized(audited.background)
    trained = at_rows(examples, audited.member_rows) + background
    if subject.length.source == "weights" and not any(example.is_cut for example in trained):
        # Nothing was cut. Cutting only the longer non-members would treat the two sets differently.
        subject = replace(subject, length=replace(subject.length, tokens=subject.model.window))
        if any(example.is_cut for example in examples):
            examples = subject.encode(audited.records)

    unseen = _unseen(subject, audited)
    listed = np.random.default_rng(subject.options.seed).permutation(len(background))[: _LIST * limit - len(examples)]
    queries = Queries(
        examples,
        population=subject.encode(unseen) if audited.has_outsiders else [],
        others=at_rows(background, listed),
        readings=other_readings(subject, audited, examples),
    )
    control = None
    if not audited.has_outsiders and unseen and subject.data.tagger:
        twins = _with_twins(subject, unseen, audited.size)
        control = _with_variants(subject, Sample(twins, Queries(subject.encode(twins.records))))
    sample = Sample(audited, queries, background, swap_control=control)
    return replace(subject, sample=_with_variants(subject, sample))


def _draw(subject: Subject, limit: int) -> AuditSet:
    others = subject.data.non_members
    if others and others[0].origin is None:
        audited = audit_set.draw_audit_set(subject.members, others, limit=limit, seed=subject.options.seed)
    else:
        audited = _with_twins(subject, subject.members, limit, others)
    return replace(audited, background=audited.background + subject.origin.planted)


def _unseen(subject: Subject, audited: AuditSet) -> list[Record]:
    """Of the population, without copies of any member or audited record."""
    drawn = sample_by_person(subject.data.population, _MOST_POPULATION, subject.options.seed)
    if not drawn:
        return []
    overlaps = np.logical_or(*find_overlap(drawn, [*subject.members, *audited.records]))
    return [record for record, shared in zip(drawn, overlaps, strict=True) if not shared]


def visibly_swapped(subject: Subject, corpus: Corpus, seed: int) -> list[Swap]:
    return _visible(subject, corpus.records, corpus.swapped(seed, subject.model.task.rewritten))


def _visible(subject: Subject, records: Sequence[Record], altered: Sequence[Record | None]) -> list[Swap]:
    """The swaps that the model reads far enough to see."""
    copies = {row: copy for row, copy in enumerate(altered) if copy}
    before = subject.encode([records[row] for row in copies])
    after = subject.encode(list(copies.values()))
    changes = zip(copies.items(), before, after, strict=True)
    return [Swap(row, copy, new) for (row, copy), old, new in changes if old.content != new.content]


def _with_twins(subject: Subject, records: Sequence[Record], limit: int, given: Sequence[Record] = ()) -> SwappedSet:
    """`given` has copies that `ppaudit swap` made earlier."""
    distinct = without_repeats(records)
    drawn = sample_by_person(distinct, limit, subject.options.seed)
    if given or subject.data.tagger is None:
        by_origin = {copy.origin: copy for copy in given}
        swaps = _visible(subject, drawn, [by_origin.get(str(record.row)) for record in drawn])
    else:
        swaps = visibly_swapped(subject, Corpus.tagged(drawn, subject.data.tagger), subject.options.seed)
    if len(swaps) < MIN_RECORDS:
        few = f"{len(swaps)} of {len(drawn):,} records have an entity to swap within {subject.length.tokens} tokens"
        raise InputError(f"Only {few}. Pass --non-members, or a --tagger that suits these texts.")

    originals = [drawn[swap.row] for swap in swaps]
    counts = Counts(
        members_given=len(records),
        audited_a_side=len(swaps),
        repeats=len(records) - len(distinct),
        not_swappable=len(drawn) - len(swaps),
    )
    return SwappedSet.mixed(
        originals,
        [swap.record for swap in swaps],
        clusters=np.tile(audit_set.clusters_of(originals), 2),
        background=audit_set.background_of(records, originals),
        counts=counts,
    )


def _with_variants(subject: Subject, sample: Sample) -> Sample:
    if subject.data.tagger is None:
        return sample
    corpus = Corpus.tagged(sample.audited.records, subject.data.tagger)
    swaps = []
    for turn in range(1, _VARIANTS + 1):
        swaps += visibly_swapped(subject, corpus, subject.options.seed + turn)
    variants = Altered(np.array([swap.row for swap in swaps], dtype=int), [swap.example for swap in swaps])
    return replace(sample, queries=replace(sample.queries, variants=variants), entities=corpus.entities)
