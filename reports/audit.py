"""The page of one audit."""

from collections.abc import Sequence
from typing import Any

from ppaudit.formats.report import AttackResult, Breakdown, Report
from ppaudit.reports import charts
from ppaudit.reports.page import MARKS, NEGATIVES, Chart, Mark, Page, Section, Table, metric_name, number, percent

Blocks = list[str | Table | Chart]


def audit_page(report: Report) -> Page:
    notices = ["Confidential: this report quotes private records."] if report.confidential else []
    notices += ["Provisional: reference models were still training."] if report.provisional else []
    sections = [
        Section("Before and after hardening", _hardening(report), brief=True),
        Section("Membership attacks", _attacks(report), brief=True),
        Section("Checks", _checks(report), brief=report.verdict == "pass"),
        Section("Usefulness", _utility(report), brief=True),
        Section("Findings", _findings(report), brief=True),
        Section("Risk by person", _people(report)),
        Section("Differential privacy", _privacy(report), brief=True),
        Section("Other attacks", _threats(report), brief=True),
        *(Section(f"Risk by {part.by}", _breakdown(part)) for part in report.breakdowns),
        Section("Controls", _controls(report)),
        Section("Skipped", _skipped(report), brief=report.data is not None and report.verdict == "inconclusive"),
        Section(
            "Most exposed records",
            [Table(["Row", "Text"], [[str(e.row), e.text] for e in report.exposed])] if report.exposed else [],
        ),
        Section("How to repeat this audit", _provenance(report)),
    ]
    shared = "the weights" if report.access == "weights" else "answers only, not the weights"
    subtitle = f"{report.task} · the recipient gets {shared} · {report.run.date}"
    shown = [section for section in sections if section.blocks]
    return Page(
        report.name, subtitle, report.verdict, report.headline, report.reasons, report.next_steps, notices, shown
    )


def _attack_table(results: Sequence[AttackResult], *, adjusted: bool) -> Table:
    judged = adjusted or not any(result.adjusted for result in results)
    rows: list[list[str | Mark]] = []
    for result in results:
        if shown := result.adjusted if adjusted else result:
            status = [MARKS[result.status]] if judged else []
            rows.append([result.name, *status, number(shown.auc), *map(percent, shown.tpr_at_fpr.values())])
    return Table(["Attack", *["Limits"][:judged], "AUC", "Found at 1% false alarms", "Found at 0.1%"], rows)


def _attacks(report: Report) -> Blocks:
    if not report.attacks:
        return []
    blocks: Blocks = [
        "Each attack tries to tell training records (members) from others. AUC 0.5 is a coin flip and 1 is certainty. "
        f"The limits are AUC {report.limits.auc:.2f}, and {report.limits.tpr:.1%} of members found (TPR) when 1% of "
        "outsiders are wrongly flagged (FPR). Brackets hold 95% intervals."
    ]
    if any(result.adjusted for result in report.attacks):
        blocks += [f"As judged, {report.adjustment}:", _attack_table(report.attacks, adjusted=True), "As measured:"]
    return [
        *blocks,
        _attack_table(report.attacks, adjusted=False),
        Chart(
            "Members found against false alarms, on log scales. The dashed line is guessing.",
            lambda: charts.roc(report),
        ),
        Chart(
            "The strongest attacks' scores. The less the two sets overlap, the more leaks.",
            lambda: charts.histograms(report),
        ),
        Table(
            ["Attack", "How it works"],
            [[result.name, result.summary] for result in report.attacks],
            "What each attack does",
        ),
    ]


def _checks(report: Report) -> Blocks:
    rows: list[list[str | Mark]] = [[check.id, MARKS[check.status], check.message] for check in report.checks]
    return (
        ["A pass needs an answer from each, and none that blocks.", Table(["Check", "Result", "What"], rows)]
        if rows
        else []
    )


def _utility(report: Report) -> Blocks:
    baselines = {name: f"{value:.3f}" for name, value in report.utility_baseline.items()}
    rows = [
        [metric_name(name), number(value), baselines.get(name, "")] for name, value in report.utility_intervals.items()
    ]
    return [Table([f"On {report.utility_on}", "Model", "Commonest answer"], rows)] if rows else []


def _findings(report: Report) -> Blocks:
    rows: list[list[str | Mark]] = [
        [MARKS["waived"], f.id, f.message, f"Waived until {f.waiver.expires}: {f.waiver.reason}"]
        if f.waiver
        else [MARKS[f.severity], f.id, f.message, f.remedy]
        for f in report.findings
    ]
    return [Table(["Severity", "Finding", "What", "Remedy"], rows)] if rows else []


def _hardening(report: Report) -> Blocks:
    if (before := report.hardening) is None:
        return []
    blocks: Blocks = [
        f"Embedding rows of tokens in fewer than {before.min_records} training records were reset to the base's. "
        "The attacker is assumed to know that."
        if before.min_records
        else "No embedding rows were reset (see why vocabulary was skipped). The copy only leaves other files behind."
    ]
    if before.verdict_before:
        rows: list[list[str | Mark]] = [["verdict", MARKS[before.verdict_before], MARKS[report.verdict]]]
        rows += [
            [metric_name(name), f"{value:.3f}", f"{report.utility[name]:.3f}"]
            for name, value in before.utility_before.items()
        ]
        for name in ("vocabulary", "combined", "loss"):
            if (old := before.attacks_before.get(name)) and (new := report.attack(name)):
                rows.append([f"{name}: AUC", number(old.auc), number(new.judged.auc)])
                rows.append([f"{name}: found at 1%", percent(old.tpr), percent(new.judged.tpr)])
        blocks.append(Table(["", "Before", "After"], rows))
    return blocks


def _people(report: Report) -> Blocks:
    if (people := report.people) is None:
        return []
    summary = (
        f"{people.verdict.capitalize()}, on {people.members:,} people in training and {people.non_members:,} outsiders."
        f" {people.reason}"
    )
    return [summary, _attack_table(people.attacks, adjusted=False)] if people.attacks else [summary]


def _privacy(report: Report) -> Blocks:
    if (claim := report.privacy) is None:
        return []
    claimed, recomputed = (
        "none" if value is None else f"{value:.3g}" for value in (claim.claimed_epsilon, claim.recomputed_epsilon)
    )
    row = [claimed, recomputed, f"{claim.lower_bound:.2f} ({claim.lower_bound_from})", f"{claim.delta:.2g}", claim.unit]
    return [
        "An audit can refute a claim, but can't confirm one. The lower bound holds with 95% confidence.",
        Table(["Claimed ε", "Recomputed ε", "Shown to be at least", "δ", "Protects"], [row]),
    ]


def _threats(report: Report) -> Blocks:
    if not report.threats:
        return []
    rows: list[list[str | Mark]] = [
        [
            threat.name,
            threat.metric,
            number(threat.result),
            f"{threat.baseline:.3f}",
            "" if threat.limit is None else MARKS[threat.status],
        ]
        for threat in report.threats
    ]
    details = [
        [t.name, detail.setting, number(detail.result), f"{detail.baseline:.3f}"]
        for t in report.threats
        for detail in t.details
    ]
    blocks: Blocks = [
        "The baseline is what an attacker gets without the model.",
        Table(["Attack", "Measure", "Result", "Baseline", "Limit"], rows),
    ]
    return blocks + ([Table(["Attack", "Setting", "Result", "Baseline"], details)] if details else [])


def _breakdown(part: Breakdown) -> Blocks:
    groups = (
        sorted(part.groups, key=lambda group: -group.auc.value)
        if part.by in ("class", "slice", "site")
        else part.groups
    )
    judged = any(group.status != "not-judged" for group in groups)
    rows: list[list[str | Mark]] = [
        [
            g.name,
            f"{g.members:,} / {g.non_members:,}",
            g.attack,
            number(g.auc),
            percent(g.tpr),
            *[MARKS[g.status]][:judged],
        ]
        for g in groups
    ]
    header = [
        part.by.capitalize(),
        "Members / others",
        "Attack",
        "AUC",
        "Found at 1% false alarms",
        *["Limits"][:judged],
    ]
    blocks: Blocks = [Table(header, rows[:10])] if rows else []
    blocks += [Table(header, rows[10:], f"{len(rows) - 10} more")] if rows[10:] else []
    return blocks + ([f"{part.left_out:,} groups are too small to show."] if part.left_out else [])


def _controls(report: Report) -> Blocks:
    if not report.controls:
        return []
    rows: list[list[str | Mark]] = [
        [
            control.name,
            control.summary,
            number(control.auc),
            Mark("sets differ", "doubt") if control.shifted else Mark("no shift", "good"),
        ]
        for control in report.controls
    ]
    blocks: Blocks = [
        "If these can tell the two sets apart, raw attack figures partly measure that.",
        Table(["Control", "What", "AUC", "Result"], rows),
    ]
    if refs := report.references:
        recipe = refs.recipe.get("teacher_settings") or refs.recipe
        stated = ", ".join(
            f"{key.replace('_', ' ')} {recipe[key]:.3g}"
            for key in ("epochs", "learning_rate", "batch_size")
            if key in recipe
        )
        blocks.append(
            f"{refs.count} reference models came from the {refs.provider} provider ({stated}; recipe from"
            f" {refs.source}). They {'match' if refs.matched else 'do not match'} the model: their margins lie"
            f" {refs.member_distance:.2f} standard deviations from its own on members and"
            f" {refs.non_member_distance:.2f} on non-members, and {refs.tolerance:.2f} is tolerated."
        )
    if probe := report.identification:
        split = (
            f", or {percent(probe.with_twins_split)} with twins split across folds, as published"
            if probe.with_twins_split
            else ""
        )
        blocks.append(
            f"The probe of Youssef et al. 2023, with {NEGATIVES[probe.negatives]} as negatives, has an accuracy of "
            f"{percent(probe.accuracy)}{split}. It plays no part in the verdict."
        )
    return blocks


def _skipped(report: Report) -> Blocks:
    by_reason: dict[str, list[str]] = {}
    for skipped in report.skipped:
        by_reason.setdefault(skipped.reason, []).append(skipped.name)
    return (
        [Table(["Attacks", "Why"], [[", ".join(names), reason] for reason, names in by_reason.items()])]
        if by_reason
        else []
    )


def _flag(name: str, value: Any) -> str:
    return f"--{name.replace('_', '-')}" + (
        "" if value is True else f" {','.join(value) if isinstance(value, list) else value}"
    )


def _provenance(report: Report) -> Blocks:
    run = report.run
    rows = [
        [
            "Command",
            " ".join(["ppaudit scan", report.name, *(_flag(name, value) for name, value in run.options.items())]),
        ],
        ["Base", report.base or "unknown"],
        ["Software", ", ".join(f"{name} {version}" for name, version in run.versions.items()) + f", on {run.device}"],
    ]
    if data := report.data:
        left_out = {
            "repeats": data.repeats,
            "overlapping": data.overlap_exact + data.overlap_near,
            "with nothing to swap": data.not_swappable,
        }
        rows += [
            [
                "Records",
                (
                    f"{data.audited_a_side:,} a side, of {data.members_given:,} members and {data.non_members_given:,}"
                    " non-members"
                ),
            ],
            ["Left out", ", ".join(f"{count:,} {name}" for name, count in left_out.items() if count) or "none"],
            [
                "Length",
                f"{data.max_length} tokens (from the {data.max_length_source}); {data.truncated:,} records are longer",
            ],
        ]
    digests = [
        *([f"--{name.replace('_', '-')}", digest] for name, digest in run.input_digests.items()),
        *map(list, report.files.items()),
    ]
    return [Table([], rows), Table(["File", "SHA-256"], digests[:200], "Digests of the inputs and of what would ship")]
