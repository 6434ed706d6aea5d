"""The ways of sharing that `protect` weighed, what the protection cost, and what is left of the budget."""

from collections.abc import Iterator, Mapping, Sequence

from ppaudit.formats.policy import Limits
from ppaudit.formats.report import Interval, Protection, Recall, Releases, Way
from ppaudit.reports import charts
from ppaudit.reports.page import MARKS, Chart, Grid, Mark, Verbatim, metric_name, number

_CLASSES = 20  # in the open part of the table
_FEWEST_OF_A_CLASS = 10
_KINDS = {"original": "your model", "baseline": "saw no private record", "looser": "if the limits were looser"}


def ways_of_sharing(protection: Protection | None, limits: Limits) -> list[str | Grid | Chart]:
    if protection is None:
        return []
    header = ["Model", "What", "Verdict", f"{metric_name(protection.metric)} on {protection.measured_on}", "AUC"]
    table = Grid([*header, "Found at 1% false alarms"], [_row(way, protection.chosen) for way in protection.ways])
    caption = 'A risk that is given as "at most" is proved. Any other is what an audit found, and may be higher.'
    chart = Chart(caption, lambda: charts.ways(protection, limits.auc), "tradeoff.svg")
    notes = [f"Left out: {each.name}. {each.reason}" for each in protection.left_out]
    if any(way.kind == "looser" for way in protection.ways):
        notes.append("The looser models were only measured. For one, raise the limits and name a new --out.")
    return [table, chart, protection.choice, *notes]


def _row(way: Way, chosen: str) -> list[str | Mark]:
    what = _KINDS.get(way.kind, "candidate")
    if way.name == chosen:
        what = "handed over" if way.verdict == "pass" else "held back"
    side = "" if way.epsilon or way.kind in ("original", "baseline") else "at most "
    auc = "not measured" if way.auc is None else f"{side}{way.auc:.3f}"
    found = "not measured" if way.tpr is None else f"{side}{way.tpr:.1%}"
    return [way.name, what, MARKS[way.verdict] if way.verdict else "", number(way.utility), auc, found]


def recall_by_class(protection: Protection | None) -> list[str | Grid | Chart]:
    if protection is None or not protection.recalls:
        return []
    recalls = protection.recalls
    columns: dict[str, Sequence[float | None]] = {"Your model": [each.original for each in recalls]}
    columns["Protected"] = [each.protected for each in recalls]
    columns["The policy's floor"] = [each.floor for each in recalls]
    shown = {title: shares for title, shares in columns.items() if any(share is not None for share in shares)}
    rows = []
    for at, recall in enumerate(recalls):
        figures = ["" if shares[at] is None else f"{shares[at]:.0%}" for shares in shown.values()]
        rows.append([Verbatim(recall.name), f"{recall.count:,}", *figures])
    header = ["Class", "How many", *shown]
    more = [Grid(header, rows[_CLASSES:], f"{len(rows) - _CLASSES} more")] if rows[_CLASSES:] else []
    how = f"The share of each that a model finds, on {protection.measured_on}. A small class's is mostly chance."
    return [how, Grid(header, rows[:_CLASSES]), *more]


def cost_of(protection: Protection) -> Iterator[str]:
    """For the first screen."""
    ours = protection.way(protection.chosen)
    original = protection.way("original")
    assert ours is not None
    metric = protection.metric
    stated = f"The protected model's {metric_name(metric)} is {_figure(ours.utility, metric)}"
    if original:
        yield f"{stated}, where your own model's is {_figure(original.utility, metric)}.{_which_way(metric)}"
    else:
        yield f"{stated}.{_which_way(metric)} No model without protection was measured beside it."
    yield from map(Verbatim, worst_classes(protection.recalls))
    if protection.releases:
        yield _left(protection.releases)


def _which_way(metric: str) -> str:
    return " Lower is better." if "perplexity" in metric else ""


def _figure(utility: Interval, metric: str) -> str:
    if metric == "accuracy":
        return f"{utility.value:.0%}"
    return f"{utility.value:.1f}" if "perplexity" in metric else f"{utility.value:.2f}"


def worst_classes(recalls: Sequence[Recall]) -> Iterator[str]:
    """An average hides a class that is lost."""
    measurable = [each for each in recalls if each.count >= _FEWEST_OF_A_CLASS]
    losses = [(each.original - each.protected, each) for each in measurable if each.original is not None]
    if losses:
        loss, worst = max(losses, key=lambda pair: pair[0])
        if loss > 0:
            yield f"'{worst.name}' loses most: {worst.protected:.0%} of it is found, and {worst.original:.0%} was."
    elif len(measurable) > 1:
        worst = min(measurable, key=lambda each: each.protected)
        yield f"Of the commoner classes, '{worst.name}' does worst: {worst.protected:.0%} of it is found."
    lost = sum(not each.protected for each in recalls)
    if lost:
        yield f"It never finds {lost} of the {len(recalls)} classes."


def _left(releases: Releases) -> str:
    spent = f"With this model, {releases.spent:.0%} of these people's privacy budget is spent."
    if releases.left:
        return f"{spent} There is room for {releases.left} more like it. People who are new start afresh."
    return f"{spent} For a later release, share this model again, or train only on people who are new."


def expected_usefulness(
    figures: Mapping[str, Interval], measured_on: str, metric: str, ways: Sequence[Way]
) -> list[str]:
    """For `protect --dry-run`."""
    stated = ", and ".join(f"{metric_name(name)} {number(figure)}" for name, figure in figures.items())
    lines = [f"Expect {stated}, on {measured_on}. Another draw of the noise gives a little more or less."]
    for way in ways:
        whose = "Your model" if way.kind == "original" else f"With no private record, {way.name}"
        lines.append(f"{whose}: {metric_name(metric)} {number(way.utility)}.")
    return lines
