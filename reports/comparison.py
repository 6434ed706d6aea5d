"""The page of a comparison."""

from ppaudit.formats.report import Comparison, Report
from ppaudit.reports import charts
from ppaudit.reports.page import MARKS, NEGATIVES, Chart, Mark, Page, Section, Table, metric_name, number, percent


def comparison_page(comparison: Comparison) -> Page:
    models, first = comparison.models, comparison.models[0]
    metrics = [name for name in first.utility if all(name in model.utility for model in models)]
    majority: list[str | Mark] = [
        "majority",
        "",
        *(f"{first.utility_baseline[name]:.3f}" for name in metrics if name in first.utility_baseline),
    ]
    header = [
        "Model",
        "Verdict",
        *map(metric_name, metrics),
        "Identification",
        "Strongest attack",
        "AUC",
        "Found at 1% false alarms",
    ]
    rows = [[*majority, "50.0%", "", "", ""]] if len(majority) == len(metrics) + 2 else []
    negatives = NEGATIVES[first.identification.negatives if first.identification else "non-members"]
    differences = [[d.name, number(d.utility), number(d.auc)] for d in comparison.differences]
    sections = [
        Section(
            "Privacy and usefulness",
            [
                (
                    "Identification is the accuracy of the probe of Youssef et al. 2023 (their Table 3), with twins"
                    f" kept in one fold and {negatives} as negatives. The verdict rests on the attacks. Brackets hold"
                    " 95% intervals."
                ),
                Table(header, rows + [_row(model, metrics) for model in models]),
                Chart(
                    "The line joins the models that no other beats on both counts.",
                    lambda: charts.tradeoff(comparison),
                    "tradeoff.svg",
                ),
            ],
            brief=True,
        ),
        Section(
            f"Differences from {first.name}",
            [
                "Paired on the same records.",
                Table(["Model", metric_name(comparison.metric), "AUC of the strongest attack"], differences),
            ],
        ),
        Section(
            "Further figures",
            (
                [Table(["Model", "Figure", "Result", "Baseline"], further)]
                if (further := _further(models, metrics))
                else []
            ),
        ),
        Section(
            "Reasons",
            [
                Table(
                    ["Model", "Verdict", "Why"],
                    [[model.name, MARKS[model.verdict], " ".join(model.reasons)] for model in models],
                ),
                "Each model's full report is in the reports folder beside this one.",
            ],
        ),
    ]
    steps = [f"Release only {comparison.recommended}, and attach its own report."] if comparison.recommended else []
    notices = ["Confidential: report.json quotes private records."] if first.confidential else []
    passing = sum(model.verdict == "pass" for model in models)
    subtitle = f"the best verdict among {len(models)} models on the same records, {passing} passing · {first.run.date}"
    shown = [section for section in sections if section.blocks]
    return Page(
        "ways of sharing, compared", subtitle, comparison.verdict, comparison.recommendation, [], steps, notices, shown
    )


def _row(model: Report, metrics: list[str]) -> list[str | Mark]:
    best = model.attack(model.strongest)
    attack = [best.name, number(best.judged.auc), percent(best.judged.tpr)] if best else ["", "", ""]
    probe = percent(model.identification.accuracy) if model.identification else ""
    return [
        model.name,
        MARKS[model.verdict],
        *(number(model.utility_intervals[name]) for name in metrics),
        probe,
        *attack,
    ]


def _further(models: list[Report], shared: list[str]) -> list[list[str]]:
    rows = []
    for model in models:
        rows += [
            [model.name, metric_name(name), number(value), ""]
            for name, value in model.utility_intervals.items()
            if name not in shared
        ]
        if (claim := model.privacy) and claim.claimed_epsilon is not None:
            rows.append(
                [
                    model.name,
                    f"claims ε = {claim.claimed_epsilon:g}; shown to be at least",
                    f"{claim.lower_bound:.2f}",
                    "",
                ]
            )
        rows += [[model.name, f"{t.name}: {t.metric}", number(t.result), f"{t.baseline:.3f}"] for t in model.threats]
    return rows
