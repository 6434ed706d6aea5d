"""A flag, a manifest or tokenizer.json only claims a length. The position rows or the model's fit must bear it out.

The fit is tried on other readings of the records: cut later or earlier, by windows, or scored in other parts. One of
them is what training saw if it tells members apart better, or if the model takes to it otherwise than references that
were trained as claimed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppaudit.api.check import Answer, Check, Results, not_run, note
from ppaudit.api.signal import Altered, Signal, SignalInput
from ppaudit.api.subject import Subject
from ppaudit.models.batch import Example, at_rows
from ppaudit.records.audit_set import MIN_RECORDS, AuditSet
from ppaudit.runtime.arrays import Array, Bools, Floats
from ppaudit.stats.roc import Roc
from ppaudit.targets.length import length_in_weights

_SHORTEST_USUAL = 64  # tokens; hardly anyone truncates earlier
_SHORTER = (16, 32, 64, 128, 256, 512, 1024)
_TRIED = 400  # records a side
_TAIL = 0.002
_LEAST_GAIN = 0.01  # for a reading's gain in AUC
_TOLERANCE = 0.15  # standard deviations of the margins


def _weights_agree(subject: Subject, members: Sequence[Example]) -> bool | None:
    """None where they don't say. A student's rows show its proxy's length."""
    seen = length_in_weights(subject.model)
    longest = max(map(subject.model.task.longest_input, members))
    if not seen or (subject.provider and subject.provider.needs_public):
        return None
    return subject.length.source == "weights" or abs(min(seen, longest) - min(subject.length.tokens, longest)) <= 2


def other_readings(subject: Subject, audited: AuditSet, examples: Sequence[Example]) -> dict[str, Altered]:
    model = subject.model
    claimed = subject.length.tokens
    if not audited.has_outsiders or subject.origin.run or subject.by_proof:
        return {}
    drawn = np.random.default_rng(subject.options.seed).permutation(audited.size)[:_TRIED]
    rows = np.sort(np.concatenate([audited.member_rows[drawn], audited.other_rows[drawn]]))
    records = [audited.records[row] for row in rows]
    lengths = []
    if _weights_agree(subject, at_rows(examples, audited.member_rows)) is None and subject.options.stride is None:
        usual = np.quantile([len(examples[row].ids) for row in rows], 0.75)
        lengths = [min(max(3 * claimed, _SHORTEST_USUAL), model.window), *[n for n in _SHORTER if n < usual][-3:]]
    readings = model.task.other_readings(records, model.tokenizer, claimed) | {
        f"cut at {tokens} tokens": replace(subject, length=replace(subject.length, tokens=tokens)).encode(records)
        for tokens in lengths
    }
    # Position rows show how much was read at once, and not that the rest was dropped.
    if subject.options.stride is None and not records[0].tokens and any(examples[row].is_cut for row in rows):
        whole = model.task.encode(records, model.tokenizer, claimed, stride=0)
        readings["read by windows"] = [replace(first, rest=first.rest[:1] + first.rest[1:][-1:]) for first in whole]
    altered = {}
    for name, others in readings.items():
        differ = [at for at, other in enumerate(others) if other.content != examples[rows[at]].content]
        if min(np.bincount(audited.is_member[rows[differ]], minlength=2)) >= MIN_RECORDS:
            altered[name] = Altered(rows[differ], [others[at] for at in differ])
    return altered


def _margins(given: SignalInput) -> dict[str, Array]:
    return {name: given.read(reading.examples).margin for name, reading in given.queries.readings.items()}


READINGS = Signal(
    "readings",
    _margins,
    lambda subject: None if subject.queries.readings else "There is one reading.",
    is_for_a_pass=True,
)


def tells_members_better(claimed: Floats, other: Floats, is_member: Bools) -> bool:
    """Each holds margins, of the model and then of any references, by records."""
    calibrated = (rows[0] - (rows[1:].mean(axis=0) if len(rows) > 1 else 0) for rows in (other, claimed))
    first, second = (Roc(scores, is_member, np.arange(len(scores))) for scores in calibrated)
    gain = first.auc_over(second, _TAIL)
    return gain.low > 0 and gain.value > _LEAST_GAIN and first.auc(_TAIL).low > 0.5


def reacts_otherwise(claimed: Floats, other: Floats) -> bool:
    change = other - claimed
    surplus = change[0] - change[1:].mean(axis=0)
    means = change[1:].mean(axis=1)
    by_chance = 3 * (surplus.std() / np.sqrt(len(surplus)) + means.std()) + abs(means.mean()) / 3
    return bool(abs(surplus.mean()) > _TOLERANCE * claimed[0].std() + by_chance)


def run(subject: Subject, results: Results) -> Answer:
    if subject.origin.run:
        return Answer("The saved run has every token that training saw.")
    length = subject.length
    evidence = results.evidence
    members = at_rows(subject.examples, subject.audited.member_rows)
    agree = _weights_agree(subject, members)
    cut = sum(example.is_cut for example in subject.examples)
    if agree is False:
        seen = length_in_weights(subject.model)
        message = f"The {length.source} says {length.tokens} tokens, but the position rows say {seen}."
        return Answer.blocked("length-conflict", message, f"Pass --max-length {seen}.")
    in_doubt = np.mean([subject.model.task.longest_input(example) > _SHORTEST_USUAL for example in members])
    if length.source == "window" and not subject.members[0].tokens and in_doubt > 0.01:
        message = f"The length at which training cut records off is unknown, and it matters for {in_doubt:.0%} of them."
        return Answer.blocked("unknown-length", message, "Pass --max-length.")
    if subject.queries.readings and READINGS in evidence.missing:
        return not_run("Other readings of the records are only tried while a pass is possible.")
    for name, reading in subject.queries.readings.items():
        models = (evidence.target, *evidence.references)
        rows = reading.rows
        claimed = np.array([model.outputs.margin[rows] for model in models])
        other = np.array([model[READINGS][name] for model in models])
        if tells_members_better(claimed, other, subject.audited.is_member[rows]):
            sign = "it tells its members apart better"
        elif results.references and reacts_otherwise(claimed, other):
            sign = "it behaves unlike the references"
            if not results.references.matched:
                sign += ", whose recipe may be wrong"
        else:
            continue
        message = f"The audit read {length.tokens} tokens (from the {length.source}), which the model's fit belies:"
        remedy = "Pass training's --max-length, --stride, --max-target-length or --loss-on."
        return Answer.blocked("length-conflict", f"{message} on records {name}, {sign}.", remedy)
    message = f"{cut:,} audited records are longer than {length.tokens} tokens, and only that much of each was scored."
    notes = [note("long-records", message, "If training read them by windows, pass --stride.")]
    witness = "The position rows bear" if agree else "The model's fit bears"
    borne_out = f"{witness} out a length of {length.tokens} tokens." if cut else "No record is cut."
    return Answer(borne_out, notes if cut and subject.options.stride is None else [])


CHECK = Check(
    "length",
    "Long records were fully tested",
    "The weights or the model's fit bear out where records are cut.",
    run,
    uses=(READINGS,),
    of_attacks=True,
)
