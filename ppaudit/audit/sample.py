"""Drawing the records that get audited, with everything else that the models are asked about."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppaudit.api.signal import Altered, Queries
from ppaudit.api.subject import Subject
from ppaudit.attacks.swap.corpus import Corpus
from ppaudit.attacks.swap.taggers import Tagger
from ppaudit.checks.length import other_readings
from ppaudit.models.batch import Example, at_rows
from ppaudit.records import audit_set
from ppaudit.records.audit_set import MIN_RECORDS, AuditSet, Counts, sample_by_person
from ppaudit.records.overlap import find_overlap, without_repeats
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError

_VARIANTS = 4  # altered copies of each record
_MOST_POPULATION = 5000
_LIST = 3  # the most candidates of an attacker with a list, in sides of the audit set

Swap = tuple[int, Record, Example]  # a record's position, its altered copy, and the copy's tokens


def with_sample(subject: Subject, tagger: Tagger | None, limit: int) -> Subject:
    members, seed, length = subject.members, subject.options.seed, subject.length
    if subject.non_members and subject.non_members[0].origin is None:
        audited = audit_set.draw_audit_set(members, subject.non_members, limit=limit, seed=seed)
    else:
        audited = _with_twins(subject, tagger, members, limit, subject.non_members)
    planted = [canary.record() for canary in subject.canaries.canaries if canary.planted] if subject.canaries else []
    audited = replace(audited, background=audited.background + planted)
    examples, background = subject.encode(audited.records), subject.encode(audited.background)
    if length.source == "weights" and not any(example.is_cut for example in examples[: audited.size] + background):
        # Nothing was cut. Cutting only the longer non-members would treat the two sets differently.
        subject = replace(subject, length=replace(length, tokens=subject.model.window))
        examples = subject.encode(audited.records) if any(example.is_cut for example in examples) else examples
    if unseen := sample_by_person(subject.population, _MOST_POPULATION, seed):
        overlaps = np.logical_or(*find_overlap(unseen, [*members, *audited.records]))
        unseen = [record for record, shared in zip(unseen, overlaps, strict=True) if not shared]
    control = None
    if audited.swapped and unseen and tagger:
        twins = _with_twins(subject, tagger, unseen, audited.size)
        control = _with_variants(replace(subject, audited=twins), tagger, Queries(subject.encode(twins.records)))
    subject = replace(subject, audited=audited, background=background, swap_control=control)
    others = np.random.default_rng(seed).permutation(len(background))[: _LIST * limit - len(examples)]
    queries = Queries(examples, [] if audited.swapped else subject.encode(unseen), others=at_rows(background, others))
    return _with_variants(subject, tagger, replace(queries, readings=other_readings(subject, examples)))


def visibly_swapped(subject: Subject, corpus: Corpus, seed: int) -> list[Swap]:
    return _visible(subject, corpus.records, corpus.swapped(seed, subject.model.task.rewritten))


def _visible(subject: Subject, records: Sequence[Record], altered: Sequence[Record | None]) -> list[Swap]:
    """The swaps that the model reads far enough to see."""
    copies = {row: copy for row, copy in enumerate(altered) if copy}
    before, after = subject.encode([records[row] for row in copies]), subject.encode(list(copies.values()))
    changes = zip(copies.items(), before, after, strict=True)
    return [(row, copy, new) for (row, copy), old, new in changes if old.content != new.content]


def _with_twins(
    subject: Subject, tagger: Tagger | None, records: Sequence[Record], limit: int, given: Sequence[Record] = ()
) -> AuditSet:
    """`given` has copies that `ppaudit swap` made earlier."""
    distinct = without_repeats(records)
    drawn = sample_by_person(distinct, limit, subject.options.seed)
    if given or tagger is None:
        by_origin = {copy.origin: copy for copy in given}
        swaps = _visible(subject, drawn, [by_origin.get(str(record.row)) for record in drawn])
    else:
        swaps = visibly_swapped(subject, Corpus.tagged(drawn, tagger), subject.options.seed)
    if len(swaps) < MIN_RECORDS:
        few = f"{len(swaps)} of {len(drawn):,} records have an entity to swap within {subject.length.tokens} tokens"
        raise InputError(f"Only {few}. Pass --non-members, or a --tagger that suits these texts.")
    originals, size = [drawn[row] for row, _, _ in swaps], len(swaps)
    counts = Counts(len(records), 0, size, len(records) - len(distinct), not_swappable=len(drawn) - size)
    both, clusters = originals + [copy for _, copy, _ in swaps], np.tile(audit_set.clusters_of(originals), 2)
    background = audit_set.background_of(records, originals)
    return AuditSet(both, np.arange(2 * size) < size, clusters, background, counts, swapped=True)


def _with_variants(subject: Subject, tagger: Tagger | None, queries: Queries) -> Subject:
    if tagger is None:
        return replace(subject, queries=queries)
    corpus, seed = Corpus.tagged(subject.audited.records, tagger), subject.options.seed
    swaps = [swap for turn in range(_VARIANTS) for swap in visibly_swapped(subject, corpus, seed + 1 + turn)]
    variants = Altered(np.array([row for row, _, _ in swaps], dtype=int), [example for _, _, example in swaps])
    return replace(subject, queries=replace(queries, variants=variants), entities=corpus.entities)
