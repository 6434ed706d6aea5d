"""A check is one condition of a pass: a pure function of the subject and the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ppaudit.api.attack import Evidence
from ppaudit.api.signal import Signal
from ppaudit.api.subject import Subject
from ppaudit.formats import report
from ppaudit.formats.report import Finding
from ppaudit.runtime.arrays import Bools, Floats
from ppaudit.stats.excess import Curve
from ppaudit.stats.roc import Roc


@dataclass(frozen=True, repr=False)
class Adjustment:
    """What each attack is judged on: its curve as measured, or cleared of what a control explains."""

    curves: Mapping[str, Curve]  # an attack without one isn't judged
    how: str | None = None  # None where nothing was adjusted
    kept: Bools | None = None  # the records whose scores can be taken as they are
    if_unseen: Mapping[str, Roc] = field(default_factory=dict)  # the members against themselves, had they been left out
    glaring_only: bool = False


@dataclass(frozen=True, repr=False, kw_only=True)
class Measured:
    """All that a proof is checked with. Without non-members, no attack is among it."""

    attacks: list[report.AttackResult] = field(default_factory=list)
    controls: list[report.Control] = field(default_factory=list)
    threats: list[report.Threat] = field(default_factory=list)
    skipped: list[report.Skipped] = field(default_factory=list)
    privacy: report.Privacy | None = None
    utility: dict[str, report.Interval] = field(default_factory=dict)
    utility_draws: dict[str, Floats] = field(default_factory=dict)  # resampled alike for all models, so they pair up
    utility_baseline: dict[str, float] = field(default_factory=dict)
    by_record: Mapping[str, Floats] = field(default_factory=dict)  # what threats say of single records
    out_of_time: bool = False


@dataclass(frozen=True, repr=False)
class Results(Measured):
    """All that was measured, where attacks ran."""

    evidence: Evidence
    raw: Mapping[str, Roc]  # by attack
    adjustment: Adjustment
    people: report.People | None = None
    breakdowns: list[report.Breakdown] = field(default_factory=list)
    references: report.References | None = None
    why_few_references: str = ""  # why there are none, or fewer than asked for
    has_failed_early: bool = False  # so that no references were trained


@dataclass(frozen=True)
class Answer:
    """Unless one of its findings blocks a pass, `message` says what holds, or why the check doesn't apply."""

    message: str
    findings: Sequence[Finding] = ()
    applies: bool = True
    ran: bool = True

    @staticmethod
    def blocked(finding: str, message: str, remedy: str) -> "Answer":
        """No pass, for the reason in `message`. `finding` is the name of that reason in reports."""
        return Answer(message, [blocker(finding, message, remedy)])


def does_not_apply(because: str, *notes: Finding) -> Answer:
    return Answer(because, notes, applies=False)


def not_run(because: str, *notes: Finding) -> Answer:
    """It rules a pass out, as a blocked check does, but gives the team nothing to mend."""
    return Answer(because, notes, ran=False)


@dataclass(frozen=True)
class Check:
    """One condition of a pass.

        CHECK = Check("size", "It has enough records", "There are over 100 members.", run)

    Attributes:
        label: its tick on the report's first screen, for a reader who knows nothing of the field.
        summary: the condition, as a sentence for the manual.
        run: from the subject and what was measured to an `Answer`. That is a `Results` where attacks ran, a
            `Measured` where there are no non-members, and None where there are no records.
        needs_records: False where the folder alone can settle it, so that `run` takes None too.
        uses: signals that it reads from the evidence.
        of_attacks: it asks whether the attacks could have seen a leak. Then `run` always gets a `Results`, and a proof
            doesn't need it.
    """

    name: str
    label: str
    summary: str
    run: Callable[[Subject, Any], Answer]
    needs_records: bool = True
    uses: tuple[Signal, ...] = ()
    of_attacks: bool = False


def failure(name: str, message: str, remedy: str) -> Finding:
    return Finding(id=name, severity="high", message=message, remedy=remedy, blocks_pass=True)


def blocker(name: str, message: str, remedy: str) -> Finding:
    return Finding(id=name, severity="medium", message=message, remedy=remedy, blocks_pass=True)


def warning(name: str, message: str, remedy: str) -> Finding:
    return Finding(id=name, severity="medium", message=message, remedy=remedy)


def note(name: str, message: str, remedy: str) -> Finding:
    return Finding(id=name, severity="low", message=message, remedy=remedy)
