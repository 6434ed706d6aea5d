"""What a report shows, whatever it is shown in. Every string here is plain text, which each format escapes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ppaudit.formats.report import Interval, Verdict

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Mark:
    """A cell that is a status, and is coloured as one."""

    text: str
    tone: str  # good, bad, doubt or plain

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Mark]]
    folded_under: str = ""  # a long table starts closed where the format can do that


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[[], str]  # SVG; only drawn for formats that show it
    file: str = ""  # where Markdown finds it


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Chart]
    brief: bool = False  # the terminal shows its first table too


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
