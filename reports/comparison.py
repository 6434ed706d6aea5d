"""The page of a comparison."""

from ppaudit.formats.report import Comparison, Report
from ppaudit.reports import charts
from ppaudit.reports.page import MARKS, NEGATIVES, Chart, Grid, Mark, Page, Section, metric_name, number, percent
from ppaudit.reports.protection import ways_of_sharing


def comparison_page(comparison: Comparison) -> Page:
    models = comparison.models
    first = comparison.models[0]
    if comparison.protection:
        ways = Section("Usefulness against risk", ways_of_sharing(comparison.protection, first.limits), brief=True)
        return _page(comparison, [ways])
    metrics = [name for name in first.utility if all(name in model.utility for model in models)]
    negatives = NEGATIVES[_usual_negatives(models)]
    legend = (
        "Identification is the accuracy of the probe of Youssef et al. 2023 (their Grid 3), with a record and its"
        f" copies in one fold and {negatives} as negatives. The verdict rests on the attacks."
        " Brackets hold 95% intervals."
    )
    caption = "The line joins the models that no other beats on both counts."
    chart = Chart(caption, lambda: charts.tradeoff(comparison), "tradeoff.svg")
    charts_shown = [chart] if comparison.metric else []
    changes = [[d.name, number(d.utility), number(d.auc)] for d in comparison.differences]
    differences = Grid(["Model", metric_name(comparison.metric), "AUC of the strongest attack"], changes)
    further = Grid(["Model", "Figure", "Result", "Baseline"], _further(models, metrics))
    sections = [
        Section("Privacy and usefulness", [legend, _overview(models, metrics), *charts_shown], brief=True),
        *([Section(f"Differences from {first.name}", ["Paired on the same records.", differences])] if changes else []),
        *([Section("Further figures", [further])] if further.rows else []),
    ]
    return _page(comparison, sections)


def _usual_negatives(models: list[Report]) -> str:
    return next((model.identification.negatives for model in models if model.identification), "non-members")


def _page(comparison: Comparison, sections: list[Section]) -> Page:
    models = comparison.models
    first = comparison.models[0]
    reasons = Grid(["Model", "Verdict", "Why"], [[m.name, MARKS[m.verdict], " ".join(m.reasons)] for m in models])
    sections.append(Section("Reasons", [reasons, "Each model's full report is in the reports folder beside this one."]))
    steps = [f"Release only {comparison.recommended}, and attach its own report."] if comparison.recommended else []
    notices = ["Confidential: hand over only the chosen model's own report."] if comparison.confidential else []
    if any(model.exposed for model in models):
        notices.append("report.json quotes private records.")
    title = "ways of sharing, compared"
    passing = sum(model.verdict == "pass" for model in models)
    subtitle = f"the best verdict among {len(models)} models on the same records, {passing} passing · {first.run.date}"
    return Page(title, subtitle, comparison.verdict, comparison.recommendation, [], steps, notices, sections)


def _overview(models: list[Report], metrics: list[str]) -> Grid:
    baseline = models[0].utility_baseline
    rows = [_row(model, metrics, _usual_negatives(models)) for model in models]
    if metrics and all(name in baseline for name in metrics):
        rows.insert(0, ["majority", "", *(f"{baseline[name]:.3f}" for name in metrics), "50.0%", "", "", ""])
    risks = ["Identification", "Strongest attack", "AUC", "Found at 1% false alarms"]
    return Grid(["Model", "Verdict", *map(metric_name, metrics), *risks], rows)


def _row(model: Report, metrics: list[str], negatives: str) -> list[str | Mark]:
    best = model.attack(model.strongest)
    attack = [best.name, number(best.judged.auc), percent(best.judged.tpr)] if best else ["", "", ""]
    found = model.identification
    probe = percent(found.accuracy) if found else ""
    if found and found.negatives != negatives:
        probe += f", with {NEGATIVES[found.negatives]}"
    utility = [number(model.utility_intervals[name]) for name in metrics]
    return [model.name, MARKS[model.verdict], *utility, probe, *attack]


def _further(models: list[Report], shared: list[str]) -> list[list[str]]:
    rows = []
    for model in models:
        own = {name: value for name, value in model.utility_intervals.items() if name not in shared}
        rows += [[model.name, metric_name(name), number(value), ""] for name, value in own.items()]
        claim = model.privacy
        if claim and claim.claimed_epsilon is not None:
            figure = f"claims ε = {claim.claimed_epsilon:g}; shown to be at least"
            rows.append([model.name, figure, f"{claim.lower_bound:.2f}", ""])
        rows += [[model.name, f"{t.name}: {t.metric}", number(t.result), f"{t.baseline:.3f}"] for t in model.threats]
    return rows
