"""The first screen: four answers for a reader who knows nothing of the field. No attack is named here."""

import math
from collections.abc import Iterator

from ppaudit.formats.guarantee import PERSON
from ppaudit.formats.policy import RocLimits
from ppaudit.formats.report import ESTIMATE, READ_BACK, WORST_OFF, AttackResult, Bound, CheckResult, Report, strongest
from ppaudit.reports.kinds import tests_by_kind
from ppaudit.reports.limits_tick import has_open_attack, status_of_limits
from ppaudit.reports.page import Crowd, Question, Risk, Summary, Tick, Verbatim
from ppaudit.reports.protection import cost_of
from ppaudit.verdict.judgement import Cause, judge
from ppaudit.verdict.required import has_withheld_attacks
from ppaudit.verdict.standing import CLEARED, counts_releases, exceeds_a_limit, standing_proof

_UNTESTED = {
    "membership-inference": "telling who was in the data",
    "attribute-inference": "working out a person's missing details",
    "exfiltration": "getting data out of what is shared",
    "regurgitation": "making it write records back",
    "model-inversion": "getting names out of it",
    "reconstruction": "rebuilding records from the model",
}
_CLEAR_EXCESS = 0.05  # over a baseline, for a result with no limit to be worth a word


def summary_of(report: Report) -> Summary:
    questions = {
        "What could the recipient learn?": _what_is_learned(report),
        "How sure is that?": _how_sure(report),
        "What next?": _what_next(report),
    }
    if report.protection:
        questions = {"What did the protection cost?": cost_of(report.protection)} | questions
    release = report.release
    whom = "the model itself" if report.access == "weights" else "only the model's answers"
    stated = {"Data": release.data, "Recipient": release.recipient, "Purpose": release.purpose}
    context = {name: Verbatim(text or "not stated") for name, text in stated.items()} | {"They get": Verbatim(whom)}
    ticks = [_tick(report, check) for check in report.checks]
    ticks = [Tick("The risk is within the limits", status_of_limits(report)), *ticks]
    answers = [Question(question, [*dict.fromkeys(said)]) for question, said in questions.items()]
    shown = [tick for tick in ticks if tick.status != "not-applicable"]
    return Summary(context, _may_we_share(report), answers, _risk(report), shown)


def _tick(report: Report, check: CheckResult) -> Tick:
    """Without records, these checks only see that the files and weights are of known kinds."""
    unsearched = check.id == "folder" and "members" not in report.run.options
    unread = check.id == "weights" and not (report.attacks or standing_proof(report) or report.withheld)
    status = "not-run" if check.status == "ok" and (unsearched or unread) else check.status
    return Tick(check.label or check.id, status)


def _proved(report: Report) -> Bound | None:
    proof = standing_proof(report)
    return (proof.person or proof) if proof else None


def _open_limits(report: Report) -> Iterator[str]:
    """Those of the policy's further limits that aren't shown to hold."""
    judgement = judge(report)
    if judgement.doubts_for(Cause.PEOPLE_UNSETTLED):
        yield "people"
    if judgement.doubts_for(Cause.SUBGROUPS_UNSETTLED):
        yield "groups"
    if judgement.doubts_for(Cause.THREAT_SEEMS_OVER, Cause.THREAT_LIMIT_UNSHOWN):
        yield "other tests"


def _leading(report: Report) -> tuple[list[AttackResult], RocLimits]:
    """People's results where they bear the verdict out, else the records'."""
    people = report.people
    if people and people.verdict == report.verdict != "inconclusive":
        return people.attacks, report.limits.person or report.limits
    return report.attacks, report.limits


def _in_100(share: float) -> int:
    return round(100 * share)


def _most(share: float) -> int:
    return math.ceil(round(100 * share, 6))


def _risk(report: Report) -> Risk:
    (attacks, limits) = _leading(report)
    proof = _proved(report)
    rates = [attack.judged.tpr for attack in attacks if attack.judged.tpr]
    own = Crowd("This model", "confidential" if report.withheld else "not measured", 0, 0)
    picks = None
    if proof:
        limits = (report.limits.person if report.proof and report.proof.person else None) or report.limits
        own = Crowd(own.title, f"at most {_most(proof.tpr)} in 100", 0, _most(proof.tpr))
        picks = _most(proof.auc)
    elif attacks:
        best = strongest(attacks).judged
        over = [attack.judged.auc.value for attack in attacks if attack.status == "over"]
        picks = _in_100(max(over or [attack.judged.auc.value for attack in attacks]))
        if best.tpr:
            found = _in_100(best.tpr.value)
            most = _most(max(rate.high for rate in rates))
            own = Crowd(own.title, f"{found or 'under 1'} in 100", found, max(found, most))
    allowed = Crowd("The limit", f"{100 * limits.tpr:g} in 100", _in_100(limits.tpr), _in_100(limits.tpr))
    crowds = [own, allowed, Crowd("Guessing", "1 in 100", 1, 1)]
    return Risk(crowds, picks, _in_100(limits.auc), bool(proof), _unit(report))


def _unit(report: Report) -> str:
    """What the first screen's figures count."""
    proof = standing_proof(report)
    if proof:
        return "people" if proof.person or proof.unit == PERSON else "records"
    return "records" if _leading(report)[0] is report.attacks else "people"


def _may_we_share(report: Report) -> str:
    what = "this model" if report.access == "weights" else "this model's answers, but not the model itself"
    if report.verdict == "pass":
        how = "Every simulated attack stayed within the limits."
        if report.basis == "proof":
            how = "A proof keeps the risk within the limits, if no other model of these records is ever shared."
        if counts_releases(report):
            how = "A proof keeps the risk within the limits, counting the earlier releases in your team's ledger."
        return f"Yes, as far as this audit goes: you may share {what}. {how}"
    if report.verdict == "inconclusive":
        return "Not yet. The model isn't shown to be unsafe, but it isn't shown to be safe either."
    if exceeds_a_limit(report, leaks_only=True):
        return "No. It gives away more about the training data than the limits allow."
    return (
        f"No. {'It is easier to abuse than your policy allows' if exceeds_a_limit(report) else 'A check rules it out'}."
    )


def _what_is_learned(report: Report) -> Iterator[str]:
    risk = _risk(report)
    (attacks, _) = _leading(report)
    own = risk.crowds[0]
    limit = risk.crowds[1].figure
    for finding in (each for each in report.findings if each.id in ("training-data", "data-files", "personal-tokens")):
        accepted = " Your team has accepted that, by a waiver." if finding.waiver else ""
        yield f"Private data itself: the model's files hold records, names or a figure for each person.{accepted}"
    read_back = report.threats_named([READ_BACK])
    yield from (Verbatim(threat.meaning) for threat in read_back if threat.status == "over")
    whether = "A recipient who already has someone's record could try to tell that it was used to train the model."
    if risk.is_bound:
        yield f"{whether} Even at worst, that works for at most {own.at_most} in 100 {risk.unit}. The limit is {limit}."
    elif own.at_most:
        worked = f"In the strongest simulated attack, that worked for {own.figure} {risk.unit}."
        yield f"{whether} {worked} The limit is {limit}."
    elif attacks:
        yield f"{whether} There were too few records to count how many can be identified."
    elif report.withheld:
        yield f"{whether} The limit is {limit}, and the confidential report has what the attacks achieved."
    else:
        yield "That isn't known. No attack ran on the model."
    for guess in report.threats_named([ESTIMATE]):
        yield (
            f"As an estimate, from models trained alike: shown two records, an attacker picks the one in the data"
            f" {_in_100(guess.result.value)} times in 100. A coin gets 50, and the limit is {risk.picks_limit}."
        )
    if risk.picks and risk.picks > risk.picks_limit and (exceeds_a_limit(report) or report.verdict != "pass"):
        tries = f"{risk.picks} times in 100, where the limit is {risk.picks_limit}"
        yield f"Asked which of two {risk.unit} was in the data, an attack guessed right {tries}."
    if read_back and all(threat.status == "under" for threat in read_back):
        yield "An attempt to read people's identifiers out of the model stayed within the limit."
    for threat in (threat for threat in report.threats if threat not in read_back):
        if threat.status == "over" and threat.name != WORST_OFF:
            yield Verbatim(threat.meaning or f"The test '{threat.name}' is over your policy's limit.")
        elif threat.meaning and threat.limit is None and threat.result.low > threat.baseline + _CLEAR_EXCESS:
            yield f"{threat.meaning} No limit is set on that."
    yield from more_exposed(report)
    is_default = (report.limits.auc, report.limits.tpr) == (RocLimits().auc, RocLimits().tpr)
    whose = "the defaults of this tool" if is_default else "those of your policy"
    yield f"The limits are {whose}, not a legal standard."


def more_exposed(report: Report) -> Iterator[str]:
    """The limits are on the average, which a pass mustn't hide."""
    limit = report.limits.auc
    parts = [part for part in report.breakdowns if part.by != "round"]
    groups = [(group, part.by) for part in parts for group in part.groups]
    over = [group.name for group, _ in groups if group.status == "over"]
    if over:
        yield Verbatim(f"These groups are over their limits: {', '.join(over[:5])}.")
    for odd in (each for each in report.threats_named([WORST_OFF]) if each.status == "over"):
        yield f"Unusual records are over their limit: the attack picks right {_in_100(odd.result.value)} times in 100."
    if report.verdict == "fail" or _proved(report):
        return
    high = [(group, by) for group, by in groups if group.status == "not-judged" and group.auc.value > limit]
    if high:
        group, by = max(high, key=lambda each: each[0].auc.low)
        how = "is more exposed" if group.auc.low > limit else "may be more exposed, or this may be chance"
        figure = f"the attack picks right {_in_100(group.auc.value)} times in 100"
        name = f"One group ({'subgroup' if by == 'slice' else by} '{group.name}') {how}: {figure}."
        yield Verbatim(f"{name} The limits apply to the average, not to each group.")
    for odd in (each for each in report.threats_named([WORST_OFF]) if each.result.low > limit):
        yield f"Unusual records are more exposed: for them it picks right {_in_100(odd.result.value)} times in 100."


def by_person_caveat(report: Report) -> Iterator[str]:
    proof = standing_proof(report)
    if proof and (proof.person or proof.unit == PERSON):
        return
    if has_withheld_attacks(report) and report.privacy and report.privacy.unit == PERSON:
        return
    if report.people is None:
        yield "The figures are for single records. People with several may be over the limits."
    elif report.people.verdict == "inconclusive":
        yield "The test of whole people isn't settled. Those with several records may be over the limits."


def _how_sure(report: Report) -> Iterator[str]:
    size = report.data.audited_a_side if report.data else 0
    own = _risk(report).crowds[0]
    tried = f"{len(report.attacks)} attacks on {size:,} records that were used and {size:,} that weren't"
    open_checks = [check for check in report.checks if _tick(report, check).status not in CLEARED]
    if report.verdict == "fail":
        cause = (
            f"It is too far over a limit to be chance, after {tried}."
            if exceeds_a_limit(report)
            else "It was seen directly."
        )
        yield f"Sure. {cause} A better attacker could learn more."
        return
    if _proved(report):
        yield (
            "It is a mathematical guarantee, and holds for future attacks too. It assumes that the model was trained"
            " as its build log says."
        )
    elif report.verdict == "pass":
        chance = f"Allowing for chance, the figure may be up to {own.at_most} in 100."
        rests_on = "It rests on simulated attacks." if report.withheld else f"It rests on {tried}. {chance}"
        yield f"Fairly sure, but it is no guarantee. {rests_on} Future attacks may do better."
        if report.has_loose_guarantee and report.privacy:
            yield f"Its noise (ε = {report.privacy.claimed_epsilon:g}) is too little to prove that the limits hold."
    elif has_open_attack(report):
        yield f"Too close to call. On {size:,} records, chance alone could put the figures on either side of a limit."
    further = " and ".join(_open_limits(report))
    if further:
        yield f"Your policy's limits for {further} aren't shown to hold."
    if report.verdict == "inconclusive" and (open_checks or status_of_limits(report) != "blocked"):
        cause = f"{len(open_checks)} of the checks below are open" if len(open_checks) > 1 else "A point is open"
        cause = "One of the checks below is open" if len(open_checks) == 1 else cause
        yield f"{cause}, so the true risk may be higher than shown."
    yield from by_person_caveat(report) if report.attacks or report.proof else ()
    waived = sum(bool(finding.waiver) for finding in report.findings)
    if waived:
        yield f"Your team waived {waived} finding{'s' * (waived > 1)} about the files, which the annex lists."
    untested = [_UNTESTED[test.kind] for test in tests_by_kind(report) if test.applies and not test.result]
    if untested:
        covered = " The guarantee limits these too." if _proved(report) else ""
        yield f"Not tested: {'; '.join(untested)}.{covered} See the annex."


def _steps_to_release(report: Report) -> Iterator[str]:
    if any(by_person_caveat(report)):
        yield "If people have several records each, first ask for a pass by person."
    if _proved(report) or report.has_loose_guarantee:
        unlisted = ", but for those in the ledger" if counts_releases(report) else ""
        yield f"Confirm that no other model of these records was or will be shared{unlisted}."
    yield "Have your team confirm, with `ppaudit verify`, that the model is still the one audited."
    if report.release.unstated:
        yield f"Have your team state the {' and '.join(report.release.unstated)}, which the annex lacks."
    yield "Read and sign the annex (annex.html), and file it with this report."
    yield f"Share {'the model folder, unchanged' if report.access == 'weights' else 'access to its answers only'}."
    if (report.basis == "proof" or report.has_loose_guarantee) and (report.withheld or report.confidential):
        yield "Keep the folder confidential/, which has the model's usefulness and all that was measured."


def _what_next(report: Report) -> Iterator[str]:
    if report.verdict == "pass":
        yield from (f"{number}. {step}" for number, step in enumerate(_steps_to_release(report), 1))
        return
    if report.verdict == "fail":
        yield "Don't share it. Have it mended or rebuilt with privacy protection, and audited again."
    else:
        yield "Hold it back until a new audit settles this, or have it rebuilt with privacy protection."
    if report.next_steps:
        yield f"For your technical team: {report.next_steps[0]}"
    yield from report.next_steps[1:2]
    if len(report.next_steps) > 2:
        yield "Further steps are listed below."
