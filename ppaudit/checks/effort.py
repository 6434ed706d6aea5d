"""A weaker audit never passes more easily: its bounds are widened by what the full audit is measured to add."""

import math
from collections.abc import Iterator, Sequence

from ppaudit.api.check import Answer, Check, Results, blocker, note
from ppaudit.api.subject import Subject
from ppaudit.attacks.weight_change import Coverage, coverage
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import AttackResult, Finding

# To the strongest attack's AUC and TPR. They leave room over what `benchmarks/passes.py weaker_audits` measures.
FEWER_REFERENCES = (0.02, 0.015)
SMALLER_SAMPLE = (0.01, 0.01)
# Likewise over `benchmarks/unread.py`. Experts have no measured figure, so they block.
UNREAD = {"further layers": (0.005, 0.005), "the output table": (0.005, 0.005)}
_PROTECT = "use `ppaudit protect`, whose proof needs no attack"


def run(subject: Subject, results: Results) -> Answer:
    options = subject.options
    audited = subject.audited
    full = ScanOptions()
    wanted = max(options.references, full.references)
    count = results.references.count if results.references else 0
    savings = {}
    if 0 < count < wanted:
        savings[f"{count} reference models, not {wanted}"] = FEWER_REFERENCES
    if audited.is_sampled_down and audited.size < max(options.max_records, full.max_records):
        savings[f"a sample of {audited.size:,} records in each set"] = SMALLER_SAMPLE
    compared = subject.origin.run.checkpoints_compared if subject.origin.run else 0
    if compared > 1:
        savings["a checkpoint that the non-members chose"] = _gain_by_choice(compared, subject)
    findings = []
    hurried = results.out_of_time or (audited.is_sampled_down and audited.size < options.max_records)
    if options.time_budget and hurried:
        message = f"The time budget left room for {audited.size:,} records in each set and {count} reference models."
        findings.append(note("time-budget", message, "Run again with more time; finished work is cached."))
    is_over = any(attack.status == "over" for attack in results.attacks)
    if is_over and subject.target.files and len(subject.queries.others) < len(subject.sample.background):
        message = "The attacks on the weights had a list with only some of the members, so they may find too few."
        findings.append(note("lower-bound", message, "For the whole figure, raise --max-records."))
    decoded = None if is_over else coverage(subject)
    if decoded:
        savings |= {f"{part} unread": gain for part, gain in UNREAD.items() if part in decoded.unread}
        findings += _undecoded(decoded)
    if not savings:
        return Answer("No bound needs widening.", findings)
    auc, tpr = map(sum, zip(*savings.values(), strict=True))
    message = f"With {' and '.join(savings)}, the bounds are widened by {auc:.3f} of AUC and {tpr:.1%} of members"
    limits = options.limits
    under = [attack for attack in results.attacks if attack.status == "under"]
    by_person = results.people.attacks if results.people and len(subject.people) < len(subject.members) else []
    close = _close(under, limits, auc, tpr) + _close(by_person, limits.person or limits, auc, tpr)
    close = list(dict.fromkeys(close))
    if close and len(under) == len(results.attacks):
        remedy = f"Run the full audit: {wanted} reference models, with no time budget or --max-records."
        if all(name.endswith((" unread", " chose")) for name in savings):
            remedy = f"Audit more records, or {_PROTECT}."
        findings.append(blocker("weaker-audit", f"{message}, and then reach a limit: {', '.join(close)}.", remedy))
    return Answer(f"{message}.", findings)


def _gain_by_choice(checkpoints: int, subject: Subject) -> tuple[float, float]:
    """A choice among k moves a figure by at most √(2 ln k) of its standard error, on average (Russo and Zou 2016)."""
    errors = math.sqrt(2 * math.log(checkpoints))
    people = len(set(subject.audited.clusters[subject.audited.other_rows]))
    rate = subject.options.limits.tpr
    return errors * math.sqrt(1 / (12 * people)), errors * math.sqrt(rate * (1 - rate) / people)


def _close(attacks: Sequence[AttackResult], limits: RocLimits, auc: float, tpr: float) -> list[str]:
    """The attacks that are under the limits, but not by this much."""
    close = []
    for attack in attacks:
        figures = attack.judged
        highest_tpr = figures.tpr.high if figures.tpr else 0.0
        reaches = min(figures.auc.high + auc, 1) > limits.auc or min(highest_tpr + tpr, 1) > limits.tpr
        if attack.status == "under" and reaches:
            close.append(attack.name)
    return close


def _undecoded(decoded: Coverage) -> Iterator[Finding]:
    if "experts" in decoded.unread:
        message = "Training changed the weights of experts, which no attack here reads."
        yield blocker("partly-decoded", message, f"Share only its answers, with --access api, or {_PROTECT}.")
    if not decoded.has_every_token:
        message = "The attacks on the weights didn't read every token of every member, as an attacker could."
        room = f"{decoded.bytes_needed / 1e9:,.1f} GB free for each worker and one more"
        yield blocker(
            "partly-decoded", message, f"Scan with no time budget and a --cache that has {room}, or {_PROTECT}."
        )


CHECK = Check(
    "effort",
    "No shortcut eased the verdict",
    "The limits hold with room for what a fuller audit would add.",
    run,
    of_attacks=True,
)
