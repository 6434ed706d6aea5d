"""The ways of sharing that `protect` weighed."""

from ppaudit.formats.policy import Limits
from ppaudit.formats.report import Protection, Way
from ppaudit.reports import charts
from ppaudit.reports.page import MARKS, Chart, Grid, Mark, metric_name, number

_KINDS = {"original": "your model", "baseline": "saw no private record", "looser": "if the limits were looser"}


def ways_of_sharing(protection: Protection | None, limits: Limits) -> list[str | Grid | Chart]:
    if protection is None:
        return []
    header = ["Model", "What", "Verdict", f"{metric_name(protection.metric)} on {protection.measured_on}", "AUC"]
    table = Grid([*header, "Found at 1% false alarms"], [_row(way, protection.chosen) for way in protection.ways])
    caption = "The original's risk is what a brief audit found, and may be higher. The others' can't be."
    chart = Chart(caption, lambda: charts.ways(protection, limits.auc), "tradeoff.svg")
    notes = [f"Left out: {each.name}. {each.reason}" for each in protection.left_out]
    if any(way.kind == "looser" for way in protection.ways):
        notes.append("The looser models were only measured. For one, raise the limits and name a new --out.")
    return [table, chart, protection.choice, *notes]


def _row(way: Way, chosen: str) -> list[str | Mark]:
    what = _KINDS.get(way.kind) or ("handed over" if way.name == chosen else "candidate")
    side = {"original": "", "baseline": ""}.get(way.kind, "at most ")
    auc = "not measured" if way.auc is None else f"{side}{way.auc:.3f}"
    found = "not measured" if way.tpr is None else f"{side}{way.tpr:.1%}"
    return [way.name, what, MARKS[way.verdict] if way.verdict else "", number(way.utility), auc, found]
