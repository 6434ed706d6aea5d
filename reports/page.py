"""What a report shows, whatever it is shown in. Every string here is plain text, which each format escapes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppaudit.formats.report import Interval, Verdict

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Verbatim(str):
    """A user's own words, in which not even a command between backticks is set apart."""


@dataclass(frozen=True)
class Mark:
    """A cell that is a status, and is coloured as one."""

    text: str
    tone: str  # good, bad, doubt or plain

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Mark]]
    folded_under: str = ""  # a long table starts closed where the format can do that


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[[], str]  # SVG; only drawn for formats that show it
    file: str = ""  # where Markdown finds it


@dataclass(frozen=True)
class SignatureLines:
    roles: Sequence[str]
    header = ("Role", "Name", "Date", "Signature")


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Grid | Chart | SignatureLines]
    brief: bool = False  # the terminal shows its first table too


class Crowd(NamedTuple):
    """A hundred people, or records."""

    title: str
    figure: str
    found: int
    at_most: int


class Risk(NamedTuple):
    crowds: Sequence[Crowd]
    picks: int | None  # the AUC, in hundredths
    picks_limit: int
    is_bound: bool  # the model's figures are the most that a proof allows
    unit: str  # people or records

    @property
    def caption(self) -> str:
        return (
            f"How many of 100 {self.unit} an attack identifies as being in the data. It also flags 1 in 100 outsiders."
        )


class Tick(NamedTuple):
    label: str
    status: str  # a check's

    @property
    def sign(self) -> str:
        return {"ok": "✔", "failed": "✘", "waived": "○"}.get(self.status, "?")

    @property
    def note(self) -> str:
        return {"ok": "", "failed": "no", "blocked": "not confirmed"}.get(self.status, self.status.replace("-", " "))


class Question(NamedTuple):
    question: str
    sentences: Sequence[str]


class Summary(NamedTuple):
    context: Mapping[str, str]
    may_we_share: str
    answers: Sequence[Question]
    risk: Risk
    ticks: Sequence[Tick]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: Verdict
    headline: str
    reasons: Sequence[str]
    next_steps: Sequence[str]
    notices: Sequence[str]
    sections: Sequence[Section]
    summary: Summary | None = None  # it takes the first screen, and the reasons go below
    kind: str = "Privacy audit"


NEGATIVES = {"swapped": "swapped copies", "non-members": "non-members"}
_TONES = {
    "good": "pass under ok",
    "bad": "fail over high failed",
    "doubt": "inconclusive unsettled medium blocked not-run",
    "plain": "not-judged low waived not-applicable",
}
MARKS = {name: Mark(name.replace("-", " "), tone) for tone, names in _TONES.items() for name in names.split()}


def printable(text: object) -> str:
    """On one line, and without characters that a terminal or a parser would act on."""
    return _CONTROL.sub(" ", str(text))


def number(value: Interval | None) -> str:
    if value is None:
        return "not measurable"
    digits = 3 if abs(value.value) < 10 else 1
    return f"{value.value:.{digits}f} ({value.low:.{digits}f} to {value.high:.{digits}f})"


def percent(value: Interval | None) -> str:
    return "not measurable" if value is None else f"{value.value:.1%} ({value.low * 100:.1f} to {value.high * 100:.1f})"


def metric_name(key: str) -> str:
    return key.replace("_f1", "-F1").replace("f1", "F1").replace("r2", "R²").replace("_", " ")
