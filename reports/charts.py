"""Charts as SVG text."""

import io
import warnings
from typing import Any

from ppaudit.formats.report import AttackResult, Comparison, Protection, Report
from ppaudit.reports.page import metric_name, printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7")
_BY_VERDICT = {"pass": ("#1a7f4b", "o"), "fail": ("#b3261e", "X"), "inconclusive": ("#946200", "s")}
_BY_KIND = {"original": ("#b3261e", "X"), "candidate": ("#1a7f4b", "o")}
_BY_KIND |= {"baseline": ("#555555", "s"), "looser": ("#0072b2", "^")}
_CORNERS = (7 + 7j, -7 + 7j, 7 - 7j, -7 - 7j)  # in points; clear of the error bars
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "ppaudit", "font.family": "sans-serif"}


def _figure(width: float, height: float, columns: int = 1) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots(1, columns, squeeze=False)[0]
    for plot in axes:
        plot.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _svg(figure: Any) -> str:
    import matplotlib

    text = io.StringIO()
    # It warns of glyphs that the browser will have, though matplotlib lacks them.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _label(text: str) -> str:
    return printable(text)[:40].replace("$", r"\$")


def _leading(report: Report) -> list[AttackResult]:
    return sorted(report.attacks, key=lambda result: (result.name != report.strongest, -result.auc.value))


def roc(report: Report) -> str:
    figure, (plot,) = _figure(6.4, 3.8)
    results = [result for result in _leading(report) if result.roc]
    least = min((result.roc[0][0] for result in results), default=0.001)
    for place, result in enumerate(results):
        style = {"color": "#c4c9d0", "lw": 1, "label": "other attacks" if place == len(_COLOURS) else None}
        if place < len(_COLOURS):
            style = {"color": _COLOURS[place], "lw": 2, "zorder": 9 - place, "label": _label(result.name)}
            style |= {"marker": "os^D"[place], "markevery": (0.04 * place, 0.16), "markersize": 5}
        plot.plot(*zip(*((x, max(y, least / 2)) for x, y in result.roc), strict=True), **style)
    plot.plot([least, 1], [least, 1], "--", color="#555", lw=1)
    if report.proof:
        plot.plot(*zip(*report.proof.roc, strict=True), ":", color="black", lw=2, label="most that the noise allows")
    elif report.privacy and report.privacy.claimed_epsilon is not None:
        rates = [least ** (1 - step / 200) for step in range(201)]
        claim = report.privacy
        bound = [claim.highest_tpr(rate) for rate in rates]
        plot.plot(rates, bound, ":", color="black", lw=2, label=f"most that ε = {claim.claimed_epsilon:g} allows")
    plot.plot([0.01], [report.limits.tpr], "v", color="black", label="limit", zorder=10)
    plot.set(xscale="log", xlim=(least, 1), xlabel="Outsiders wrongly flagged")
    plot.set(yscale="log", ylim=(least, 1.1), ylabel="Members found")
    for axis in (plot.xaxis, plot.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value * 100:g}%")
    plot.minorticks_off()
    plot.grid(color="#eceef1")
    plot.legend(loc="lower right", frameon=False, fontsize=9)
    return _svg(figure)


def histograms(report: Report) -> str:
    shown = [(result.name, result.histogram) for result in _leading(report) if result.histogram][:3]
    figure, plots = _figure(6.4, 2.3, max(len(shown), 1))
    for plot, (name, bins) in zip(plots, shown, strict=False):
        plot.stairs(bins.members, bins.edges, fill=True, alpha=0.5, color=_COLOURS[0], label="members")
        plot.stairs(bins.non_members, bins.edges, lw=1.5, color=_COLOURS[1], label="others")
        plot.set_title(_label(name), fontsize=10)
        plot.tick_params(labelsize=8)
        plot.locator_params(nbins=4)
    plots[0].set_ylabel("Records")
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return _svg(figure)


def _number(plot: Any, points: dict[int, tuple[float, float]]) -> None:
    """Put each point's number at the corner that is farthest from the other points and numbers."""
    plot.autoscale_view()
    spots = {place: complex(*plot.transData.transform(at)) * 72 / plot.figure.dpi for place, at in points.items()}
    written: list[complex] = []
    for place, spot in spots.items():
        taken = written + [other for key, other in spots.items() if key != place]
        room = {corner: min((abs(spot + corner - other) for other in taken), default=0) for corner in _CORNERS}
        best = max(room, key=room.__getitem__)
        written.append(spot + best)
        offset = (best.real, best.imag)
        plot.annotate(str(place), points[place], offset, textcoords="offset points", ha="center", va="center", size=9)


def tradeoff(comparison: Comparison) -> str:
    figure, (plot,) = _figure(7.6, 4.2)
    points = {}
    for place, model in enumerate(comparison.models, 1):
        best = model.attack(model.strongest)
        if best is None:
            continue
        risk = best.judged.auc
        use = model.utility_intervals[comparison.metric]
        (colour, marker) = _BY_VERDICT[model.verdict]
        points[place] = (risk.value, use.value)
        spans = [[[span.value - span.low], [span.high - span.value]] for span in (use, risk)]
        plot.errorbar(risk.value, use.value, *spans, fmt="none", ecolor=colour, alpha=0.45, lw=1)
        plot.plot(risk.value, use.value, marker, color=colour, label=f"{place}. {_label(model.name)} ({model.verdict})")
    front = sorted(at for place, at in points.items() if comparison.models[place - 1].name in comparison.pareto_front)
    plot.plot([x for x, _ in front], [y for _, y in front], color="#8a919c", lw=1, zorder=0, label="Pareto front")
    plot.axvline(comparison.models[0].limits.auc, ls="--", color="#555", lw=1, label="AUC limit")
    plot.set(xlabel="Risk: AUC of the strongest attack", ylabel=f"Usefulness: {metric_name(comparison.metric)}")
    plot.grid(color="#eceef1")
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    _number(plot, points)
    return _svg(figure)


def ways(protection: Protection, limit: float) -> str:
    figure, (plot,) = _figure(7.6, 4.0)
    shown = {place: way for place, way in enumerate(protection.ways, 1) if way.auc is not None}
    points = {place: (way.auc or 0.5, way.utility.value) for place, way in shown.items()}
    for place, way in shown.items():
        (colour, marker) = _BY_KIND[way.kind]
        use = way.utility
        span = [[use.value - use.low], [use.high - use.value]]
        plot.errorbar(*points[place], span, fmt="none", ecolor=colour, alpha=0.45, lw=1)
        filled = {} if way.kind != "candidate" or way.name == protection.chosen else {"markerfacecolor": "white"}
        plot.plot(*points[place], marker, color=colour, label=f"{place}. {_label(way.name)}", **filled)
    for way in (way for way in protection.ways if way.auc is None):
        plot.axhline(way.utility.value, ls=":", color=_BY_KIND[way.kind][0], label=f"{_label(way.name)}, risk unknown")
    plot.axvline(limit, ls="--", color="#555", lw=1, label="AUC limit")
    plot.set(xlabel="Risk: AUC, as proved or, without a proof, as measured")
    plot.set(ylabel=f"Usefulness: {metric_name(protection.metric)}")
    plot.grid(color="#eceef1")
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    _number(plot, points)
    return _svg(figure)
