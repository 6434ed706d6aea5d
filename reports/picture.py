"""A hundred people in the training data, with those whom an attack identifies. It reads without colour."""

from ppaudit.reports.page import Crowd, Risk

_STEP = 14
_PANEL = 160
_TOP = 42
_SCALE_Y = 250
_INK = "#1c2128"
_MARKED = "#a8201a"
_FAINT = "#b9bfc7"


def _person(x: float, y: float, kind: str) -> str:
    if kind == "unseen":
        return f'<circle cx="{x}" cy="{y}" r="2.2" fill="{_FAINT}"/>'
    fill = _MARKED if kind == "found" else "#fff"
    return f'<circle cx="{x}" cy="{y}" r="5" fill="{fill}" stroke="{_MARKED}" stroke-width="1.4"/>'


def _text(x: float, y: float, words: str, size: int = 12, anchor: str = "start", weight: int = 400) -> str:
    style = f'font-size="{size}" font-weight="{weight}" text-anchor="{anchor}" fill="{_INK}"'
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'


def _crowd(crowd: Crowd, left: int) -> str:
    kinds = ["found"] * crowd.found + ["maybe"] * (crowd.at_most - crowd.found) + ["unseen"] * 100
    people = (_person(left + 7 + at % 10 * _STEP, _TOP + 7 + at // 10 * _STEP, kinds[at]) for at in range(100))
    return _text(left, 14, crowd.title, 13) + _text(left, 33, crowd.figure, 15, weight=700) + "".join(people)


def _scale(risk: Risk) -> str:
    """From a coin flip to certainty."""
    assert risk.picks is not None

    def x(times: float) -> float:
        return 10 + (min(max(times, 50), 100) - 50) * 8.8

    y = _SCALE_Y
    limit = x(risk.picks_limit)
    own = x(risk.picks)
    parts = [_text(0, y - 28, f"Second test: right guesses in 100, on which of two {risk.unit} is in the data")]
    parts.append(f'<path d="M10 {y}H450" stroke="{_FAINT}" stroke-width="4"/>')
    parts.append(f'<path d="M10 {y - 5}v10M450 {y - 5}v10M{limit:.0f} {y - 8}v18" stroke="{_INK}" stroke-width="2"/>')
    parts.append(_person(round(own), y, "maybe" if risk.is_bound else "found"))
    said = f"this model: {'at most ' * risk.is_bound}{risk.picks}"
    parts.append(_text(own, y - 11, said, 12, "start" if own < 90 else "end" if own > 390 else "middle", 700))
    marks = [(0, "coin toss: 50", "start"), (max(limit, 114), f"limit: {risk.picks_limit}", "middle")]
    if limit < 350:
        marks.append((460, "always: 100", "end"))
    return "".join(parts + [_text(at, y + 23, words, 12, anchor) for at, words, anchor in marks])


def hundred_people(risk: Risk) -> str:
    """It holds no user's text."""
    key = _person(6, 196, "found") + _text(16, 200, "identified") + _person(106, 196, "maybe")
    key += (
        _text(116, 200, "at worst" if risk.is_bound else "margin of error")
        + _person(246, 196, "unseen")
        + _text(256, 200, "not identified")
    )
    panels = "".join(_crowd(crowd, at * _PANEL) for at, crowd in enumerate(risk.crowds))
    scale, height = ("", 206) if risk.picks is None else (_scale(risk), _SCALE_Y + 28)
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 460 {height}">{panels}{key}{scale}</svg>'
