"""From a report's own checks and figures to its verdict, the reasons and what to do next. `verify` runs this too."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from ppaudit.formats.guarantee import PERSON
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import ESTIMATE, REVERSED, AttackResult, Figures, Report, Threat, why_unsettled
from ppaudit.reports.command import flag_words
from ppaudit.reports.kinds import tests_by_kind

# Without each of these a report that lists checks can't pass. A later check needn't be added: older reports lack it.
_OF_THE_FOLDER = ("base", "folder", "manifest", "tokenizer", "weights")
REQUIRED_CHECKS = {*_OF_THE_FOLDER, "controls", "coverage", "effort", "epsilon", "length", "members", "references"}
_CLEARED = ("ok", "not-applicable", "waived")
_COLUMNS = ("text_column", "pair_column", "label_column", "group_column", "encoding", "separator", "loss_on")
_FOR_PROTECT: tuple[str, ...] = ("members", "non_members", "proxy", "base", "labels", "task", "max_length", *_COLUMNS)
_FOR_PROTECT += ("label_file", "id_column", "ignore_columns", "public_base", "max_target_length", "population")
_SHIP = "Attach this report to the release, and run `ppaudit verify` on the folder that ships."
_READ_ON = "Read confidential/report.html, which says why and what to do."
_NEED_WEIGHTS = ("vocabulary", "weight-change", "weight-change-single", "layer-change", "cls-probe", "memory")
_WITH_AN_ENCODER = ("classification", "binary", "multi-label")  # `protect` doesn't start from their base
USUAL_RECORDS = 500  # a side, with which a model that doesn't leak mostly passes

Reason = tuple[str, str]  # what is wrong, and the remedy


def decided(report: Report) -> Report:
    failures, doubts = list(_failures(report)), list(_doubts(report))
    passed = [(reason, _SHIP) for reason in _why_it_passes(report)]
    update: dict[str, Any] = {"verdict": "fail" if failures else "inconclusive" if doubts else "pass"}
    columns = zip(*failures or doubts or passed, strict=True)
    update["reasons"], update["next_steps"] = (list(dict.fromkeys(column)) for column in columns)
    return report.model_copy(update=update | {"headline": _headline(report, failures, bool(doubts))})


def _why_it_passes(report: Report) -> list[str]:
    limits = f"AUC {report.limits.auc:.2f}, and {report.limits.tpr:.0%} of members found at 1% false alarms"
    if report.basis == "proof" and (proof := report.proof):
        judged = sum(attack.status != "not-judged" for attack in report.attacks)
        tried = f"None of {judged} attacks refutes that." if judged else "No attack tested that."
        tried = "What the audit measured is in the confidential report." if report.withheld else tried
        bound = f"Differential privacy holds every attack on {proof.unit} to AUC {proof.auc:.3f} and {proof.tpr:.1%}"
        return [f"{bound}; the limits are {limits}. {tried}", *proof.rests_on]
    return [
        f"These {len(report.attacks)} attacks found nothing above these limits: {limits}. That is evidence, not a"
        " guarantee against other attacks."
        + ("" if report.people else " It is of single records; --group-column audits people.")
    ]


def _protect(report: Report) -> str:
    """The remedy for a leak, as a command for this very model and its records."""
    model, options = report.run.model or report.name, report.run.options
    if report.task in ("embedding", "retrieval"):
        return "Share the base, or an encoder tuned on public texts. Fewer epochs may only hide the leak."
    doubtful = next((file.repeating_ids for file in report.inputs if file.role == "members"), None)
    options = options | ({"group_column": doubtful} if doubtful else {})
    flags = [word for name in _FOR_PROTECT if name in options for word in flag_words(name, options[name])]
    command = shlex.join(["ppaudit", "protect", f"./{model}" if model[:1] == "-" else model, *flags])
    advice = f"Run `{command} --out protected` for a model that passes by proof. Fewer epochs may only hide the leak."
    if report.task not in _WITH_AN_ENCODER and any(finding.id == "base-not-public" for finding in report.findings):
        return f"{advice} That needs a public base: if this one never saw private records, add --public-base."
    return advice


def _is_over(result: AttackResult, limits: RocLimits) -> bool:
    bounds = result.corrected if result.status != "not-judged" else None
    return result.status == "over" or bool(bounds and (bounds.auc > limits.auc or (bounds.tpr or 0) > limits.tpr))


def _is_under(figures: Figures, limits: RocLimits) -> bool:
    return figures.auc.high <= limits.auc and figures.tpr is not None and figures.tpr.high <= limits.tpr


def _threat_is_under(threat: Threat, limit: float) -> bool:
    return threat.status == "under" and threat.result.high <= threat.baseline + limit


def _headline(report: Report, failures: Sequence[Reason], in_doubt: bool) -> str:
    best, open_findings = report.attack(report.strongest), [f for f in report.findings if not f.waiver]
    if failures and not (best and best.status == "over"):
        by_person = report.people.reason if report.people and report.people.verdict == "fail" else failures[0][0]
        return next((finding.message for finding in open_findings if finding.severity == "high"), by_person)
    if report.basis == "proof" and report.proof and not failures:
        if in_doubt:
            return "The model's guarantee is within the limits, but it isn't cleared to share, for the reasons below."
        most = math.ceil(100 * (report.proof.person or report.proof).tpr)
        whom = (
            "people in the training data" if report.proof.person or report.proof.unit == PERSON else "training records"
        )
        return f"No attack can find more than {most} in 100 {whom} while wrongly flagging 1 in 100 outsiders."
    if not failures and (guess := next((each.result for each in report.threats if each.name == ESTIMATE), None)):
        picks = f"an attacker picks the training record {guess.value * 100:.0f} times in 100"
        return f"Without non-members the risk is only an estimate: in models trained alike, {picks}."
    if best is None:
        return "Only the folder was inspected. No attack ran, so nothing is known yet about what the weights reveal."
    if not failures and (best.status == "not-judged" or any(finding.blocks_pass for finding in open_findings)):
        return "This audit can't say whether the model is safe to share, for the reasons below."
    rate, picks = best.judged.tpr, f"{best.judged.auc.value * 100:.0f} times in 100"
    if rate is None or (failures and rate.value <= report.limits.tpr):
        return f"Shown a training record and an outsider's, an attacker picks the training record {picks}."
    found = f"{rate.value * 100:.0f}" if rate.value >= 0.005 else "fewer than 1"
    sentence = f"An attacker who wrongly flags 1 in 100 outsiders identifies {found} in 100 training records."
    return sentence + (" The true figure may be higher, for the reasons below." if in_doubt and not failures else "")


def _figures(result: AttackResult) -> str:
    auc, rate = result.judged.auc, result.judged.tpr
    found = rate and f" and finds {rate.value:.1%} of members ({rate.low:.1%} to {rate.high:.1%}) at 1% false alarms"
    return f"{result.name} reaches AUC {auc.value:.3f} ({auc.low:.3f} to {auc.high:.3f}){found or ''}"


def _failures(report: Report) -> Iterator[Reason]:
    limits, people = report.limits, report.people
    retrain = _protect(report) + (" Hardening isn't enough: attacks still succeed." if report.hardening else "")
    if over := [result for result in report.attacks if _is_over(result, limits)]:
        best = next((result for result in over if result.name == report.strongest), over[0])
        others = ", ".join(result.name for result in over if result is not best)
        reason = f"The attack {_figures(best)}; the limits are {limits.auc:.2f} and {limits.tpr:.1%}."
        reason += others and f" Also over a limit: {others}."
        yield reason, retrain
        if all(result.name.removesuffix(REVERSED) in _NEED_WEIGHTS for result in over):
            yield reason, "Or keep the weights and share only the model's answers, if a scan with --access api passes."
    if people and (over := [result for result in people.attacks if _is_over(result, limits.person or limits)]):
        reason = f"{people.reason} By person, the attack {_figures(max(over, key=lambda result: result.auc.value))}."
        yield from ((reason, remedy) for remedy in (retrain, "Train on fewer records of each person."))
    if groups := [group.name for part in report.breakdowns for group in part.groups if group.status == "over"]:
        yield f"These subgroups are over their limits: {', '.join(groups[:10])}.", retrain
    for threat in (threat for threat in report.threats if threat.status == "over"):
        figures = f"{threat.result.value:.2f} against a baseline of {threat.baseline:.2f}"
        yield f"{threat.name} is over its limit: {figures}.", retrain
    yield from ((f.message, f.remedy) for f in report.findings if f.severity == "high" and not f.waiver)
    if report.withheld or not any(finding.severity == "high" for finding in report.findings):
        remedy = _READ_ON if report.withheld else "Scan again."
        yield from ((check.message, remedy) for check in reversed(report.checks) if check.status == "failed")


def _doubts(report: Report) -> Iterator[Reason]:
    limits, people = report.limits, report.people
    blocking = [finding for finding in report.findings if finding.blocks_pass and not finding.waiver]
    yield from ((finding.message, finding.remedy) for finding in blocking)
    if report.basis == "proof":
        yield from _of_a_proof(report, bool(blocking))
        if not report.withheld:  # its check of the measurements answers for these
            yield from _unmet_threat_limits(report)
        return
    if report.data is None and any(threat.name == ESTIMATE for threat in report.threats):
        yield "No attack ran on the model itself, and an estimate neither passes nor fails it.", _protect(report)
        return
    if report.data is None or not report.attacks:
        needed = "--members and --non-members" + ("" if report.base else " and --base")
        yield "No records were given, so no attack ran.", f"For a full audit, pass {needed}."
        return
    cleared = {check.id for check in report.checks if check.status in _CLEARED}
    lists_checks = report.checks or any(result.corrected for result in report.attacks)  # release 0.1 had neither
    unearned = (REQUIRED_CHECKS | {check.id for check in report.checks}) - cleared if lists_checks else set()
    if not blocking and (unearned or report.provisional or report.references is None):
        yield f"These checks didn't say ok: {', '.join(sorted(unearned)) or 'references'}.", "Scan again."
    open_attacks = [a for a in report.attacks if a.status != "under" or not _is_under(a.judged, limits)]
    if open_attacks := [result for result in open_attacks if result.status != "not-judged" or not blocking]:
        yield _unsettled(open_attacks, limits, report.data.audited_a_side, _protect(report))
    own = limits.person
    if own and people and not (people.verdict == "pass" and all(_is_under(result, own) for result in people.attacks)):
        yield f"The limits by person aren't shown to hold. {people.reason}", "Split by person, with `ppaudit split`."
    for part in (part for part in report.breakdowns if part.by == "slice" and limits.subgroup):
        held = sum(group.status == "under" and _is_under(group, limits.subgroup or limits) for group in part.groups)
        if count := part.left_out + len(part.groups) - held:
            yield f"The limits aren't shown to hold for {count} subgroups.", "Add records, or use coarser subgroups."
    for threat in report.threats:
        if threat.limit is not None and threat.result.value > threat.baseline + threat.limit:
            yield f"{threat.name} seems to be over its limit, though that isn't shown.", "Audit more records."
    yield from _unmet_threat_limits(report)


def _of_a_proof(report: Report, blocked: bool) -> Iterator[Reason]:
    cleared = {check.id for check in report.checks if check.status in _CLEARED}
    unearned = (REQUIRED_CHECKS | {check.id for check in report.checks}) - cleared
    unearned |= {"proof", "epsilon"} - {check.id for check in report.checks if check.status == "ok"}
    if report.withheld and "measurements" not in cleared:
        yield "The audit left a point open.", _READ_ON
    elif not blocked and (unearned or report.provisional):
        yield f"These checks didn't say ok: {', '.join(sorted(unearned)) or 'references'}.", "Scan again."
    if report.proof is None or not report.proof.within(report.limits):
        yield "The guarantee isn't within the limits.", "Scan again."


def _unmet_threat_limits(report: Report) -> Iterator[Reason]:
    for name, limit in report.limits.threats.items():
        if not any(threat.name == name and _threat_is_under(threat, limit) for threat in report.threats):
            yield f"The limit on {name} isn't shown to hold.", "See what was skipped, or add records."
    for test in (test for test in tests_by_kind(report) if test.kind in report.limits.require):
        if test.applies and not test.result:
            remedy = f"Run `{test.command}`." if test.command else "Test it another way, and drop it from the policy."
            yield f"The policy requires a test of {test.kind}, which didn't run. {test.why_not}", remedy


def _unsettled(results: Sequence[AttackResult], limits: RocLimits, size: int, protect: str) -> Reason:
    too_few = f"Audit more records: there are {size:,} in each set, and a pass takes about {USUAL_RECORDS}."
    if any(result.judged.tpr is None for result in results):
        return "There are too few non-members to measure an attack at 1% false alarms.", too_few
    worst = max(results, key=lambda result: result.judged.auc.high)
    reason = f"These attacks aren't shown to be over or under a limit: {', '.join(r.name for r in results)}."
    reason = " ".join([reason, f"{_figures(worst)}.", *why_unsettled(results, limits)])
    needed, outcome = records_needed(results, limits, size)
    if needed > 100 * size and size < USUAL_RECORDS:  # so few can land on a limit by chance
        return reason, too_few
    if needed > 100 * size:
        return reason, "The model lies so near a limit that a hundred times the records wouldn't settle it. " + protect
    more = f"Audit more records: about {needed:,} in each set, not {size:,}, would show {outcome} if the figures hold."
    return reason, more


def records_needed(results: Sequence[AttackResult], limits: RocLimits, size: int) -> tuple[int, str]:
    """Intervals narrow with the root of the count. One estimate over a limit settles a fail; a pass takes them all."""
    to_fail, to_pass = [], [1.0]
    for result in results:
        lows = (result.corrected.auc, result.corrected.tpr) if result.corrected else (None, None)
        estimates = (result.judged.auc, result.judged.tpr)
        for found, low, limit in zip(estimates, lows, (limits.auc, limits.tpr), strict=True):
            if found and found.value > limit:
                to_fail.append(_growth(found.value, found.low if low is None else low, limit))
            elif found:
                to_pass.append(_growth(found.value, found.high, limit))
    needed = 1.1 * size * max(min(to_fail) if to_fail else max(to_pass), 1)
    step = 10 ** max(int(math.log10(needed)) - 1, 0)
    return math.ceil(needed / step) * step, "a fail" if to_fail else "a pass"


def _growth(value: float, bound: float, limit: float) -> float:
    """Of the count, for a bound to reach the limit. Roots undo the squeeze on a small rate's lower bound."""
    value, bound, limit = (math.sqrt(max(figure, 0)) for figure in (value, bound, limit))
    return ((bound - value) / max(abs(limit - value), 1e-6)) ** 2
