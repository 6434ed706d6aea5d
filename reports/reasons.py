"""A judgement in words: the headline, the reasons and what to do next. A report stores them."""

import math
import shlex
from collections.abc import Sequence
from typing import NamedTuple, assert_never

from ppaudit.formats.guarantee import PERSON
from ppaudit.formats.options import ScanOptions, Tag
from ppaudit.formats.report import ESTIMATE, READ_BACK, USUAL_RECORDS, AttackResult, Report
from ppaudit.reports.command import flag_words, model_argument
from ppaudit.reports.kinds import result_of_kind
from ppaudit.reports.more_records import records_needed, why_unsettled
from ppaudit.verdict.judgement import Cause, Ground, Judgement, judge

_SHIP = "Attach this report to the release, and run `ppaudit verify` on the folder that ships."
_READ_ON = "Read confidential/report.html, which says why and what to do."
_EXPLAIN = (
    "`ppaudit explain` shows your team who is exposed, and which names come out. `ppaudit scrub` replaces names before"
    " training, which doesn't hide who was in the data."
)
_AGAIN = "Scan again."
_WITH_AN_ENCODER = ("classification", "binary", "multi-label")  # `protect` doesn't start from their base


class Reason(NamedTuple):
    text: str
    remedies: Sequence[str]


def decided(report: Report) -> Report:
    """The report with its verdict, and the words for that."""
    judgement = judge(report)
    reasons = [_worded(report, ground) for ground in judgement.failures or judgement.doubts]
    if not reasons:
        reasons = [Reason(text, [_SHIP]) for text in _why_it_passes(report)]
    said = {
        "verdict": judgement.verdict,
        "headline": _headline(report, judgement, reasons),
        "reasons": list(dict.fromkeys(reason.text for reason in reasons)),
        "next_steps": list(dict.fromkeys(remedy for reason in reasons for remedy in reason.remedies)),
    }
    return report.model_copy(update=said)


def _worded(report: Report, ground: Ground) -> Reason:
    threat = ground.threat
    people = report.people
    match ground.cause:
        case Cause.ATTACKS_OVER:
            return _attacks_over(report, ground.attacks)
        case Cause.PEOPLE_OVER:
            assert people is not None
            best = max(ground.attacks, key=lambda attack: attack.auc.value)
            text = f"{people.reason} By person, the attack {_figures(best)}."
            return Reason(text, [_retrain(report), "Train on fewer records of each person."])
        case Cause.SUBGROUPS_OVER:
            return Reason(f"These subgroups are over their limits: {', '.join(ground.names[:10])}.", [_retrain(report)])
        case Cause.THREAT_OVER:
            assert threat is not None
            figures = f"{threat.result.value:.2f} against a baseline of {threat.baseline:.2f}"
            remedies = [_retrain(report), *([_EXPLAIN] if threat in report.threats_named([READ_BACK]) else [])]
            return Reason(f"{threat.name} is over its limit: {figures}.", remedies)
        case Cause.CHECK_FAILED:
            assert ground.check is not None
            return Reason(ground.check.message, [_READ_ON if report.withheld else _AGAIN])
        case Cause.FINDING:
            assert ground.finding is not None
            return Reason(ground.finding.message, [ground.finding.remedy])
        case Cause.NO_RECORDS:
            needed = "--members and --non-members" + ("" if report.base else " and --base")
            return Reason("No records were given, so no attack ran.", [f"For a full audit, pass {needed}."])
        case Cause.ONLY_AN_ESTIMATE:
            text = "No attack ran on the model itself, and an estimate neither passes nor fails it."
            return Reason(text, [_protect(report)])
        case Cause.CHECKS_NOT_OK:
            return Reason(f"These checks didn't say ok: {', '.join(ground.names)}.", [_AGAIN])
        case Cause.ATTACKS_UNSETTLED:
            return _unsettled(report, ground.attacks)
        case Cause.PEOPLE_UNSETTLED:
            assert people is not None
            text = f"The limits by person aren't shown to hold. {people.reason}"
            return Reason(text, ["Split by person, with `ppaudit split`."])
        case Cause.SUBGROUPS_UNSETTLED:
            text = f"The limits aren't shown to hold for {ground.count} subgroups."
            return Reason(text, ["Add records, or use coarser subgroups."])
        case Cause.THREAT_SEEMS_OVER:
            assert threat is not None
            text = f"{threat.name} seems to be over its limit, though that isn't shown."
            return Reason(text, ["Audit more records."])
        case Cause.THREAT_LIMIT_UNSHOWN:
            text = f"The limit on {ground.names[0]} isn't shown to hold."
            return Reason(text, ["See what was skipped, or add records."])
        case Cause.KIND_UNTESTED:
            assert ground.kind is not None
            test = result_of_kind(report, ground.kind)
            remedy = f"Run `{test.command}`." if test.command else "Test it another way, and drop it from the policy."
            return Reason(f"The policy requires a test of {test.kind}, which didn't run. {test.why_not}", [remedy])
        case Cause.PROOF_OVER_LIMITS:
            return Reason("The guarantee isn't within the limits.", [_AGAIN])
        case Cause.CONFIDENTIAL_DOUBT:
            return Reason("The audit left a point open.", [_READ_ON])
        case _:
            assert_never(ground.cause)


def _figures(attack: AttackResult) -> str:
    auc = attack.judged.auc
    rate = attack.judged.tpr
    text = f"{attack.name} reaches AUC {auc.value:.3f} ({auc.low:.3f} to {auc.high:.3f})"
    if rate:
        text += f" and finds {rate.value:.1%} of members ({rate.low:.1%} to {rate.high:.1%}) at 1% false alarms"
    return text


def _attacks_over(report: Report, over: Sequence[AttackResult]) -> Reason:
    best = next((attack for attack in over if attack.name == report.strongest), over[0])
    text = f"The attack {_figures(best)}; the limits are {report.limits.auc:.2f} and {report.limits.tpr:.1%}."
    others = [attack.name for attack in over if attack is not best]
    if others:
        text += f" Also over a limit: {', '.join(others)}."
    remedies = [_retrain(report)]
    if all(attack.needs_weights for attack in over):
        remedies.append("Or keep the weights and share only the model's answers, if a scan with --access api passes.")
    return Reason(text, [*remedies, _EXPLAIN])


def _unsettled(report: Report, attacks: Sequence[AttackResult]) -> Reason:
    assert report.data is not None
    size = report.data.audited_a_side
    too_few = f"Audit more records: there are {size:,} in each set, and a pass takes about {USUAL_RECORDS}."
    if any(attack.judged.tpr is None for attack in attacks):
        return Reason("There are too few non-members to measure an attack at 1% false alarms.", [too_few])
    worst = max(attacks, key=lambda attack: attack.judged.auc.high)
    sentences = [
        f"These attacks aren't shown to be over or under a limit: {', '.join(attack.name for attack in attacks)}.",
        f"{_figures(worst)}.",
        *why_unsettled(attacks, report.limits),
    ]
    needed, outcome = records_needed(attacks, report.limits, size)
    if needed <= 100 * size:
        remedy = (
            f"Audit more records: about {needed:,} in each set, not {size:,}, would show {outcome} if the figures hold."
        )
    elif size < USUAL_RECORDS:  # so few can land on a limit by chance
        remedy = too_few
    else:
        remedy = "The model lies so near a limit that a hundred times the records wouldn't settle it. "
        remedy += _protect(report)
    return Reason(" ".join(sentences), [remedy])


def _retrain(report: Report) -> str:
    return _protect(report) + (" Hardening isn't enough: attacks still succeed." if report.hardening else "")


def _protect(report: Report) -> str:
    """The remedy for a leak, as a command for this very model and its records."""
    if report.task in ("embedding", "similarity", "retrieval"):
        return "Share the base, or an encoder tuned on public texts. Fewer epochs may only hide the leak."
    options = dict(report.run.options)
    for file in report.inputs:
        if file.role == "members" and file.repeating_ids:
            options["group_column"] = file.repeating_ids
    if any("inputids" in part or part == "promptids" for file in report.inputs for part in file.columns):
        options = {"members": "FILE_OF_TEXTS"} | {
            name: options[name] for name in ("base", "public_base") if name in options
        }
    carried_over = [name for name in ScanOptions.tagged(Tag.RECORDS | Tag.MODEL) if name in options]
    words = ["ppaudit", "protect", model_argument(report)]
    for name in sorted(carried_over, key=lambda name: name not in ("members", "non_members")):
        words += flag_words(name, options[name])
    command = shlex.join([*words, "--out", "protected"])
    advice = f"Run `{command}` for a model that passes by proof. Fewer epochs may only hide the leak."
    if report.task not in _WITH_AN_ENCODER and any(finding.id == "base-not-public" for finding in report.findings):
        advice += " That needs a public base: if this one never saw private records, add --public-base."
    return advice


def _why_it_passes(report: Report) -> list[str]:
    limits = f"AUC {report.limits.auc:.2f}, and {report.limits.tpr:.0%} of members found at 1% false alarms"
    proof = report.proof
    if report.basis == "attacks" or proof is None:
        tried = "The audit's" if report.withheld else f"These {len(report.attacks)}"
        text = f"{tried} attacks found nothing above these limits: {limits}."
        text += " That is evidence, not a guarantee against other attacks."
        if not report.people and not report.withheld:
            text += " It is of single records; --group-column audits people."
        return [text]
    judged = sum(attack.status != "not-judged" for attack in report.attacks)
    if report.withheld:
        tried = "What the audit measured is in the confidential report."
    elif judged:
        tried = f"None of {judged} attacks refutes that."
    else:
        tried = "No attack tested that."
    bound = f"Differential privacy holds every attack on {proof.unit} to AUC {proof.auc:.3f} and {proof.tpr:.1%}"
    return [f"{bound}; the limits are {limits}. {tried}", *proof.rests_on]


def _headline(report: Report, judgement: Judgement, reasons: Sequence[Reason]) -> str:
    best = report.attack(report.strongest)
    if judgement.failures:
        said = [threat.meaning for threat in report.threats_named([READ_BACK]) if threat.status == "over"][:1]
        if best and best.status == "over":
            said.append(_what_it_finds(best, only_over=report.limits.tpr))
        if said:
            return " ".join(said)
        for ground in judgement.failures:
            if ground.finding:
                return ground.finding.message
        return report.people.reason if report.people and report.people.verdict == "fail" else reasons[0].text
    if report.basis == "proof" and report.proof:
        if judgement.doubts:
            return "The model's guarantee is within the limits, but it isn't cleared to share, for the reasons below."
        most = math.ceil(100 * (report.proof.person or report.proof).tpr)
        is_of_people = report.proof.person or report.proof.unit == PERSON
        whom = "people in the training data" if is_of_people else "training records"
        return f"No attack can find more than {most} in 100 {whom} while wrongly flagging 1 in 100 outsiders."
    if report.withheld:
        return "The attacks leave a point open." if judgement.doubts else "No attack that was tried exceeds the limits."
    for estimate in report.threats_named([ESTIMATE]):
        picks = f"an attacker picks the training record {estimate.result.value * 100:.0f} times in 100"
        return f"Without non-members the risk is only an estimate: in models trained alike, {picks}."
    if best is None:
        return "Only the folder was inspected. No attack ran, so nothing is known yet about what the weights reveal."
    if best.status == "not-judged" or judgement.doubts_for(Cause.FINDING):
        return "This audit can't say whether the model is safe to share, for the reasons below."
    if judgement.doubts and best.judged.tpr:
        return f"{_what_it_finds(best)} The true figure may be higher, for the reasons below."
    return _what_it_finds(best)


def _what_it_finds(attack: AttackResult, only_over: float = -1) -> str:
    """By the share of members found or, unless that is measured and `only_over` this, by the AUC."""
    rate = attack.judged.tpr
    if rate is None or rate.value <= only_over:
        picks = f"{attack.judged.auc.value * 100:.0f} times in 100"
        return f"Shown a training record and an outsider's, an attacker picks the training record {picks}."
    found = f"{rate.value * 100:.0f}" if rate.value >= 0.005 else "fewer than 1"
    return f"An attacker who wrongly flags 1 in 100 outsiders identifies {found} in 100 training records."
