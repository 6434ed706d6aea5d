"""The report of `protect`: the chosen model's audit, with what the protection cost and whether it is worth sharing."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppaudit.api.check import blocker
from ppaudit.audit.outcome import Outcome
from ppaudit.checks import result_of, utility
from ppaudit.defenses.protect.candidates import LOOSE_EPSILON
from ppaudit.defenses.protect.plan import Plan
from ppaudit.defenses.protect.usefulness import Evaluation, Usefulness
from ppaudit.formats.options import ProtectOptions
from ppaudit.formats.policy import POLICY_FPR
from ppaudit.formats.report import Comparison, Finding, Recall, Report, Way
from ppaudit.release.own_files import write_pages
from ppaudit.release.report_folder import save_outcome
from ppaudit.release.stale_reports import drop_set_aside
from ppaudit.reports import renderings
from ppaudit.reports.page import metric_name
from ppaudit.runtime.cache import Cache
from ppaudit.runtime.files import display_path
from ppaudit.targets.length import find_length

NOT_USEFUL = "not-useful"
_LEVEL = 0.05  # the chance that a model which is no better than a baseline seems so


def usefulness_of_original(evaluation: Evaluation) -> Usefulness | None:
    """None where there are only members to measure on, whom it knows."""
    plan = evaluation.plan
    model = plan.original
    if model is None or not plan.strangers:
        return None
    # Perplexities compare only on the same tokens.
    length = plan.noisy_training.inputs.max_length if model.task.base_is_reference else plan.options.max_length
    return evaluation.of_model(model, find_length(model, length).tokens)


def original_way(useful: Usefulness, audit: Outcome | None) -> Way:
    return Way(name="original", kind="original", utility=useful.headline, **_as_measured(audit))


def _as_measured(audit: Outcome | None) -> dict[str, Any]:
    attacks = audit.report.attacks if audit else []
    return {
        "auc": max((attack.judged.auc.value for attack in attacks), default=None),
        "tpr": max((attack.judged.tpr.value for attack in attacks if attack.judged.tpr), default=None),
        "verdict": audit.report.verdict if audit else None,
    }


def loose_way(name: str, useful: Usefulness, audit: Outcome | None) -> Way:
    return Way(name=name, kind="candidate", utility=useful.headline, epsilon=LOOSE_EPSILON, **_as_measured(audit))


def recalls(plan: Plan, ours: Usefulness, original: Usefulness | None) -> list[Recall]:
    """Of each class that occurs, the commonest first."""
    listed = [
        Recall(
            name=name,
            count=count,
            protected=found / count,
            original=original.recall(name) if original else None,
            floor=plan.options.min_recall.get(name),
        )
        for name, (found, count) in ours.found.items()
        if count
    ]
    return sorted(listed, key=lambda recall: -recall.count)


def candidate_way(name: str, useful: Usefulness, report: Report) -> Way:
    return Way(
        name=name,
        kind="candidate",
        utility=useful.headline,
        auc=report.proof.auc if report.proof else None,
        tpr=report.proof.tpr if report.proof else None,
        verdict=report.verdict,
    )


def baseline_way(name: str, useful: Usefulness) -> Way:
    return Way(name=name, kind="baseline", utility=useful.headline, auc=0.5, tpr=POLICY_FPR)


def shortfalls(plan: Plan, ours: Usefulness, baselines: Mapping[str, Usefulness], choices: int) -> Iterator[Finding]:
    """The records that chose among the candidates also judge the choice, which the bound pays for."""
    metric = plan.task.headline_metric
    sign = plan.task.quality({metric: 1.0})  # -1 where lower is better
    stated = f"Its {metric_name(metric)} is {ours.headline.value:.3f}"
    remedy = _remedy(plan.options)
    for finding in utility.judged(plan.task, ours.figures, ours.majority_baseline).findings:
        yield blocker(finding.id, finding.message, remedy)  # a scan only remarks on it
    for name, floor in plan.options.min_recall.items():
        recall = ours.recall(name)
        if recall is None:
            yield blocker(NOT_USEFUL, f"No record of '{name}' was there to measure its recall on.", "Add some.")
        elif recall < floor:
            yield blocker(NOT_USEFUL, f"It finds {recall:.0%} of '{name}', where the policy asks {floor:.0%}.", remedy)
    least = plan.options.min_utility
    if least is not None and sign * ours.headline.value < sign * least:
        yield blocker(NOT_USEFUL, f"{stated}, which doesn't meet --min-utility {least:g}.", remedy)
    for name, theirs in baselines.items():
        if np.quantile(sign * (ours.draws - theirs.draws), _LEVEL / choices) <= 0:
            message = f"{stated}: no better, for all that was measured, than the baseline of {name}"
            yield blocker(NOT_USEFUL, f"{message} ({theirs.headline.value:.3f}), which risks nothing.", remedy)


def _remedy(options: ProtectOptions) -> str:
    helps = ["add records", "try another --encoder or --base", "loosen the limits"]
    if not options.proxy:
        helps.insert(1, "give a --proxy of like public texts")
    folder = shlex.quote(display_path(options.out or ""))
    anew = f"Name a new --out, and pass --replaces {folder}. With --dry-run it shows what to expect."
    return f"The noise costs too much here: {', '.join(helps)}, or describe any classes in --labels. {anew}"


def with_usefulness(outcome: Outcome, useful: Usefulness, evaluation: Evaluation) -> Outcome:
    """The audit had a smaller sample to measure on, or none. `shortfalls` takes the place of its remark."""
    report = outcome.report
    answer = utility.judged(evaluation.plan.task, useful.figures, useful.majority_baseline)
    judged = result_of(utility.CHECK, answer)
    return outcome.amended(
        utility={metric: figure.value for metric, figure in useful.figures.items()},
        utility_intervals=useful.figures,
        utility_baseline=useful.majority_baseline,
        utility_on=evaluation.measured_on,
        checks=[judged if check.id == judged.id else check for check in report.checks],
        findings=[finding for finding in report.findings if finding.id != utility.USELESS],
    )


def as_handed_over(outcome: Outcome, findings: list[Finding], options: ProtectOptions) -> Outcome:
    """Of the model that was chosen, as it lies in --out."""
    report = outcome.report
    declared = {"replaces": display_path(options.replaces)} if options.replaces else {}
    model = f"{display_path(options.out or '')}/model"
    run = report.run.model_copy(update={"model": model, "options": report.run.options | declared})
    marks = {"has_loose_guarantee": report.basis != "proof", "confidential": True}
    return outcome.amended(name="model", run=run, findings=[*findings, *report.findings], **marks)


def write_comparison(final: Report, outcomes: Mapping[str, Outcome], folder: Path, cache: Cache) -> None:
    """Each audit by name, and a page that sets them side by side. All of it is confidential."""
    assert final.protection is not None
    reports = []
    for name, outcome in outcomes.items():
        named = outcome.amended(name=name)
        save_outcome(named, folder / "reports" / name, cache)
        reports.append(named.report)
    chosen = final.protection.chosen
    passes = final.verdict == "pass"
    comparison = Comparison(
        verdict=final.verdict,
        recommended=chosen if passes else None,
        recommendation=f"Share {chosen}. {final.headline}" if passes else " ".join(final.reasons),
        metric=final.protection.metric,
        pareto_front=[],
        differences=[],
        models=reports,
        protection=final.protection,
    )
    write_pages(folder, renderings(comparison), confidential=True)
    drop_set_aside(folder)
