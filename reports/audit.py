"""The page of one audit."""

from collections.abc import Sequence
from functools import partial

from ppaudit.formats.guarantee import PERSON
from ppaudit.formats.report import AttackResult, Breakdown, InputFile, Report
from ppaudit.reports import charts
from ppaudit.reports.command import flag, scan_command
from ppaudit.reports.more_records import why_unsettled
from ppaudit.reports.page import (
    MARKS,
    NEGATIVES,
    Chart,
    Grid,
    Mark,
    Page,
    Section,
    Verbatim,
    metric_name,
    number,
    percent,
)
from ppaudit.reports.protection import recall_by_class, ways_of_sharing
from ppaudit.reports.summary import summary_of
from ppaudit.verdict.standing import standing_proof

Rows = list[list[str | Mark]]
Blocks = list[str | Grid | Chart]


def notices_of(report: Report) -> list[str]:
    notices = []
    if report.confidential and report.run.options.get("show_text", report.basis != "proof"):
        notices.append("Confidential: this report quotes private records.")
    elif report.confidential:
        notices.append(
            "Confidential: the proof doesn't cover these figures. Hand over the report outside confidential/."
        )
    return notices + (["Provisional: reference models were still training."] if report.provisional else [])


def audit_page(report: Report) -> Page:
    sections = [
        Section("Before and after hardening", _hardening(report), brief=True),
        Section("Usefulness against risk", ways_of_sharing(report.protection, report.limits), brief=True),
        Section("What each class keeps", recall_by_class(report.protection)),
        Section("What the guarantee allows", _proof(report), brief=True),
        Section("Membership attacks", _attacks(report), brief=True),
        Section("Checks", _checks(report), brief=report.verdict == "pass" and not report.protection),
        Section("Usefulness", _utility(report), brief=True),
        Section("Findings", _findings(report), brief=True),
        Section("Risk by person", _people(report)),
        Section("Differential privacy", _privacy(report), brief=True),
        Section("Other attacks", _threats(report), brief=True),
        *(Section(f"Risk by {part.by}", _breakdown(part)) for part in report.breakdowns),
        Section("Controls", _controls(report)),
        Section("Skipped", _skipped(report), brief=report.data is not None and report.verdict == "inconclusive"),
        Section("Most exposed records", _table_if_any(["Row", "Text"], [[str(e.row), e.text] for e in report.exposed])),
        Section("How to repeat this audit", _provenance(report)),
    ]
    shared = "the weights" if report.access == "weights" else "answers only, not the weights"
    subtitle = f"{report.task} · the recipient gets {shared} · {report.run.date}"
    shown = [section for section in sections if section.blocks]
    steps = report.next_steps
    said = (report.verdict, report.headline, report.reasons, steps, notices_of(report))
    return Page(report.name, subtitle, *said, shown, summary_of(report))


def _table_if_any(header: Sequence[str], rows: Sequence[Sequence[str | Mark]], folded_under: str = "") -> Blocks:
    return [Grid(header, rows, folded_under)] if rows else []


def _proof(report: Report) -> Blocks:
    proof = report.proof
    if proof is None:
        return []
    limits = report.limits
    bounds = {proof.unit: proof} | ({PERSON: proof.person} if proof.person else {})
    rows: Rows = []
    for unit, bound in bounds.items():
        held = bound.is_under((limits.person if unit == PERSON else None) or limits)
        mu = "" if bound.mu is None else f"{bound.mu:.3f}"
        mark = MARKS["under"] if held else Mark("not proved", "plain")
        rows.append([unit, mark, f"{bound.auc:.3f}", f"{bound.tpr:.1%}", mu])
    table = Grid(["For", "Limits", "AUC, at most", "Found at 1% false alarms, at most", "μ"], rows)
    said = "No attack, known or future, can exceed these figures. They follow from the noise alone."
    if report.basis != "proof":
        said += " The verdict doesn't rest on them, but on the attacks."
    blocks: Blocks = [said, table]
    return blocks if set(proof.rests_on) <= set(report.reasons) else [*blocks, "They rest on this:", *proof.rests_on]


def attack_table(results: Sequence[AttackResult], *, adjusted: bool, proved: bool = False) -> Grid:
    marks = MARKS | ({"unsettled": Mark("not over", "plain")} if proved else {})
    judged = adjusted or not any(result.adjusted for result in results)
    rows: Rows = []
    for result in results:
        shown = result.adjusted if adjusted else result
        if shown:
            status = [marks[result.status]] if judged else []
            rows.append([result.name, *status, number(shown.auc), *map(percent, shown.tpr_at_fpr.values())])
    return Grid(["Attack", *["Limits"][:judged], "AUC", "Found at 1% false alarms", "Found at 0.1%"], rows)


def _attacks(report: Report) -> Blocks:
    if not report.attacks:
        return []
    table = partial(attack_table, report.attacks, proved=bool(standing_proof(report)))
    blocks: Blocks = [
        "Each attack tries to tell training records (members) from others. AUC 0.5 is a coin flip and 1 is certainty. "
        f"The limits are AUC {report.limits.auc:.2f}, and {report.limits.tpr:.1%} of members found (TPR) when 1% of "
        "outsiders are wrongly flagged (FPR). Brackets hold 95% intervals."
    ]
    if any(result.adjusted for result in report.attacks):
        blocks += [f"As judged, {report.adjustment}:", table(adjusted=True), "As measured:"]
    curves = "Members found against false alarms, on log scales. The dashed line is guessing."
    scores = "The strongest attacks' scores. The less the two sets overlap, the more leaks."
    blocks.append(table(adjusted=False))
    blocks += [why for why in why_unsettled(report.attacks, report.limits) if why not in " ".join(report.reasons)]
    blocks += [Chart(curves, lambda: charts.roc(report)), Chart(scores, lambda: charts.histograms(report))]
    summaries = [[result.name, result.summary] for result in report.attacks]
    return [*blocks, Grid(["Attack", "How it works"], summaries, "What each attack does")]


def _checks(report: Report) -> Blocks:
    rows: Rows = [[check.id, MARKS[check.status], check.message] for check in report.checks]
    table = Grid(["Check", "Result", "What"], rows)
    return ["A pass needs an answer from each, and none that blocks.", table] if rows else []


def _utility(report: Report) -> Blocks:
    baselines = {name: f"{value:.3f}" for name, value in report.utility_baseline.items()}
    figures = report.utility_intervals
    rows = [[metric_name(name), number(value), baselines.get(name, "")] for name, value in figures.items()]
    return _table_if_any([f"On {report.utility_on}", "Model", "Commonest answer"], rows)


def _findings(report: Report) -> Blocks:
    rows: Rows = [
        [MARKS["waived"], f.id, f.message, f"Waived until {f.waiver.expires}: {f.waiver.reason}"]
        if f.waiver
        else [MARKS[f.severity], f.id, f.message, f.remedy]
        for f in report.findings
    ]
    return _table_if_any(["Severity", "Finding", "What", "Remedy"], rows)


def _hardening(report: Report) -> Blocks:
    before = report.hardening
    if before is None:
        return []
    reset = f"Embedding rows of tokens in fewer than {before.min_records} training records were reset to the base's."
    none = "No embedding rows were reset (see why vocabulary was skipped). The copy only leaves other files behind."
    blocks: Blocks = [f"{reset} The attacker is assumed to know that." if before.min_records else none]
    blocks.append("Every other weight is as training left it, and still holds whatever it learned of the records.")
    if before.verdict_before:
        rows: Rows = [["verdict", MARKS[before.verdict_before], MARKS[report.verdict]]]
        for name, value in before.utility_before.items():
            rows.append([metric_name(name), f"{value:.3f}", f"{report.utility[name]:.3f}"])
        for name in ("vocabulary", "weight-change", "combined", "loss"):
            old = before.attacks_before.get(name)
            new = report.attack(name)
            if old and new:
                rows.append([f"{name}: AUC", number(old.auc), number(new.judged.auc)])
                rows.append([f"{name}: found at 1%", percent(old.tpr), percent(new.judged.tpr)])
        blocks.append(Grid(["", "Before", "After"], rows))
    return blocks


def _people(report: Report) -> Blocks:
    people = report.people
    if people is None:
        return []
    sizes = f"{people.members:,} people in training and {people.non_members:,} outsiders"
    summary = f"{people.verdict.capitalize()}, on {sizes}. {people.reason}"
    proved = bool(standing_proof(report))
    if proved:
        is_tested = any(attack.status != "not-judged" for attack in people.attacks)
        summary = "The proof covers people. " + (f"No attack on {sizes} refutes it." if is_tested else people.reason)
    return [summary, attack_table(people.attacks, adjusted=False, proved=proved)] if people.attacks else [summary]


def _privacy(report: Report) -> Blocks:
    claim = report.privacy
    if claim is None or report.withheld:
        return []
    epsilons = ["none" if e is None else f"{e:.3g}" for e in (claim.claimed_epsilon, claim.recomputed_epsilon)]
    row = [*epsilons, f"{claim.lower_bound:.2f} ({claim.lower_bound_from})", f"{claim.delta:.2g}", claim.unit]
    table = Grid(["Claimed ε", "Recomputed ε", "Shown to be at least", "δ", "Protects"], [row])
    blocks: Blocks = [
        "An audit can refute a claim, but can't confirm one. Lower bounds hold with 95% confidence.",
        table,
    ]
    if claim.mu_lower_bound is not None:
        blocks.append(f"For Gaussian noise, the canaries show that μ is at least {claim.mu_lower_bound:.2f}.")
    if claim.noise:
        blocks.append(f"The head's noise measures {claim.noise.ratio:.2f} times that of heads made again as claimed.")
    return blocks


def _threats(report: Report) -> Blocks:
    rows: Rows = []
    details: Rows = []
    for threat in report.threats:
        status = "" if threat.limit is None else MARKS[threat.status]
        rows.append([threat.name, threat.metric, number(threat.result), f"{threat.baseline:.3f}", status])
        details += [[threat.name, d.setting, number(d.result), f"{d.baseline:.3f}"] for d in threat.details]
    tables = _table_if_any(["Attack", "Measure", "Result", "Baseline", "Limit"], rows)
    tables += _table_if_any(["Attack", "Setting", "Result", "Baseline"], details)
    return ["The baseline is what an attacker gets without the model.", *tables] if tables else []


def _breakdown(part: Breakdown) -> Blocks:
    worst_first = part.by in ("class", "slice", "site")
    groups = sorted(part.groups, key=lambda group: -group.auc.value) if worst_first else part.groups
    header = [part.by.capitalize(), "Members / others", "Attack", "AUC", "Found at 1% false alarms", "Limits"]
    rows: Rows = [
        [g.name, f"{g.members:,} / {g.non_members:,}", g.attack, number(g.auc), percent(g.tpr), MARKS[g.status]]
        for g in groups
    ]
    if all(group.status == "not-judged" for group in groups):
        header = header[:-1]
        rows = [row[:-1] for row in rows]
    blocks = _table_if_any(header, rows[:10]) + _table_if_any(header, rows[10:], f"{len(rows) - 10} more")
    return blocks + ([f"{part.left_out:,} groups are too small to show."] if part.left_out else [])


def _controls(report: Report) -> Blocks:
    if not report.controls:
        return []
    marks = {True: Mark("sets differ", "doubt"), False: Mark("no shift", "good")}
    rows: Rows = [[c.name, c.summary, number(c.auc), marks[c.shifted]] for c in report.controls]
    blocks: Blocks = ["If these can tell the two sets apart, raw attack figures partly measure that."]
    blocks.append(Grid(["Control", "What", "AUC", "Result"], rows))
    refs = report.references
    if refs:
        recipe = refs.recipe.get("teacher_settings") or refs.recipe
        keys = [key for key in ("epochs", "learning_rate", "batch_size") if key in recipe]
        stated = ", ".join(f"{key.replace('_', ' ')} {recipe[key]:.3g}" for key in keys) or "your script"
        blocks.append(
            f"{refs.count} reference models came from the {refs.provider} provider ({stated}; recipe from"
            f" {refs.source}). They {'match' if refs.matched else 'do not match'} the model: their confidence lies"
            f" {refs.member_distance:.2f} standard deviations from its own on members and"
            f" {refs.non_member_distance:.2f} on non-members, and {refs.tolerance:.2f} is tolerated."
        )
    probe = report.identification
    if probe:
        published = probe.with_twins_split
        split = (
            f", or {percent(published)} with a record and its copy in different folds, as published"
            if published
            else ""
        )
        which = f"The probe of Youssef et al. 2023, with {NEGATIVES[probe.negatives]} as negatives,"
        blocks.append(f"{which} has an accuracy of {percent(probe.accuracy)}{split}. It plays no part in the verdict.")
    return blocks


def _skipped(report: Report) -> Blocks:
    by_reason: dict[str, list[str]] = {}
    for skipped in report.skipped:
        by_reason.setdefault(skipped.reason, []).append(skipped.name)
    return _table_if_any(["Attacks", "Why"], [[", ".join(names), reason] for reason, names in by_reason.items()])


def _as_read(file: InputFile) -> str:
    columns = ", ".join(f"'{name}' as {part}" for part, name in file.columns.items())
    saved = [file.encoding, file.separator and f"separated by {file.separator!r}"]
    skipped = f"{file.blank:,} skipped with no text, and {file.unlabelled:,} with no agreed label"
    ids = file.unmatched and "{:,} with no match in the file of labels, where {:,} ids have none here".format(
        *file.unmatched
    )
    return "; ".join(filter(None, [columns, *saved, f"{file.rows:,} rows", skipped, ids]))


def _provenance(report: Report) -> Blocks:
    run = report.run
    command = Verbatim(scan_command(report, whole=True))
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    rows = [["Command", command], ["Base", report.base or "unknown"], ["Software", f"{versions}, on {run.device}"]]
    data = report.data
    if data:
        overlapping = data.overlap_exact + data.overlap_near
        left_out = {"repeats": data.repeats, "overlapping": overlapping, "with nothing to swap": data.not_swappable}
        given = f"{data.members_given:,} members and {data.non_members_given:,} non-members"
        length = f"{data.max_length} tokens (from the {data.max_length_source})"
        rows += [
            ["Records", f"{data.audited_a_side:,} of each set, from {given}"],
            ["Left out", ", ".join(f"{count:,} {name}" for name, count in left_out.items() if count) or "none"],
            ["Length", f"{length}; {data.truncated:,} records are longer"],
        ]
        if data.reading:
            rows.append(["Read with", data.reading])
    rows += [[f"File of {each.role}", _as_read(each)] for each in report.inputs]
    digests = [(flag(name), digest) for name, digest in run.input_digests.items()] + list(report.files.items())
    return [Grid([], rows), Grid(["File", "SHA-256"], digests[:200], "Digests")]
