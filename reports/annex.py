"""Evidence for a data protection impact assessment, laid out after the EDPB's Opinion 28/2024."""

from collections.abc import Iterator

from ppaudit.formats.guarantee import CLIENT
from ppaudit.formats.options import NO_COLUMN
from ppaudit.formats.policy import Limits, RocLimits
from ppaudit.formats.report import Report
from ppaudit.reports.audit import notices_of
from ppaudit.reports.kinds import QUESTIONS, tests_by_kind
from ppaudit.reports.page import MARKS, Grid, Mark, Page, Section, SignatureLines, Verbatim
from ppaudit.reports.summary import by_person_caveat, more_exposed
from ppaudit.verdict.standing import counts_releases, standing_proof

Rows = list[list[str | Mark]]
_OPINION = (
    "It follows the European Data Protection Board's Opinion 28/2024 on certain data protection aspects related to the"
    " processing of personal data in the context of AI models, of 17 December 2024."
)
_NIST = "NIST SP 800-226, Guidelines for Evaluating Differential Privacy Guarantees (2025)"
_SCOPE = (
    "This annex is evidence for an impact assessment. It doesn't find that the model is anonymous, or that sharing it"
    " complies with any law. Those judgements are the controller's."
)
_RESULTS = {
    "under": Mark("within limits", "good"),
    "over": Mark("over a limit", "bad"),
    "unsettled": MARKS["unsettled"],
    "not-judged": Mark("tested, not judged", "plain"),
}


def annex_page(report: Report) -> Page:
    sections = [
        Section("1. The release", [_SCOPE, _OPINION, Grid([], _release(report))]),
        Section("2. The attacker assumed", [*_attacker(report)]),
        Section("3. The attacks tested", [*_tests(report)]),
        Section("4. The limits, and the reasons for them", [*_limits(report)]),
        Section("5. The guarantee", [*_guarantee(report)]),
        Section("6. Waivers", [_waivers(report)]),
        Section("7. The risk that remains", [*_remaining(report)]),
        Section("8. Earlier scans of these records", [_earlier(report)]),
        Section("9. Decision", [*_decision()]),
    ]
    subtitle = f"To the audit of {report.run.date}"
    notices = notices_of(report)
    return Page(report.name, subtitle, report.verdict, report.headline, [], [], notices, sections, kind="Privacy annex")


def _stated(text: str | None, key: str) -> str:
    return Verbatim(text) if text else f"Not stated. Set {key} in the config's [release] table."


def _release(report: Report) -> Rows:
    names = {"data": "Data", "recipient": "Recipient", "purpose": "Purpose", "controller": "Controller"}
    names["safeguards"] = "Other safeguards"
    rows: Rows = [[title, _stated(getattr(report.release, key), key)] for key, title in names.items()]
    shared = "The model's files, with its weights." if report.access == "weights" else "The model's answers only."
    rows += [["What is shared", shared], ["Model", Verbatim(f"{report.name}, of the kind {report.task}")]]
    rows.append(["Trained from", Verbatim(report.base or "An unknown model")])
    rows += [["The team declares", Verbatim(each)] for each in _declarations(report)]
    data = report.data
    if data:
        given = f"{data.members_given:,} training records (members) and {data.non_members_given:,} others"
        rows.append(["Records", f"{given}; {data.audited_a_side:,} of each were audited."])
    weights = [(name, digest) for name, digest in report.files.items() if name.endswith((".safetensors", "model.bin"))]
    return rows + [["SHA-256", Verbatim(f"{name}: {digest}")] for name, digest in weights[:4]]


def _declarations(report: Report) -> Iterator[str]:
    """What the audit can't see for itself."""
    options = report.run.options
    if report.base_origin == "declared":
        yield f"The base {report.base} is public, and never saw private records (--public-base)."
    if str(options.get("group_column", "")).casefold() == NO_COLUMN:
        yield "No column says whose a record is, so each record counts on its own (--group-column none)."
    ignored = options.get("ignore_columns")
    if ignored:
        yield f"Training never saw these fields: {', '.join(ignored)} (--ignore-columns)."
    if str(options.get("pair_column", "")).casefold() == NO_COLUMN:
        yield "Training saw no second text of a record (--pair-column none)."
    replaced = options.get("replaces")
    if replaced:
        yield f"The earlier model in {replaced} was never shared (--replaces)."


def _attacker(report: Report) -> Iterator[str]:
    if report.access == "weights":
        yield "The attacker has every shared file, and the public model that training started from."
    else:
        yield "The attacker can ask the model anything, and sees its probabilities. They never get its files."
    yield (
        "They hold the record of each person whom they ask about, and other records from the same source. They know how"
        " the model was trained, and can train others like it."
    )
    yield "They can't break into your systems, and had no part in training. Other sources of data aren't modelled."


def _tests(report: Report) -> Iterator[str | Grid]:
    yield "Paragraph 55 of the opinion names these attacks. The question beside each is how ppaudit reads it."
    rows: Rows = []
    for test in tests_by_kind(report):
        name = test.title.capitalize()
        if test.kind in report.limits.require:
            name += " (required)"
        untested = test.why_not + (f" To test it, run `{test.command}`." if test.command else "")
        status = _RESULTS[test.status] if test.result else Mark("not tested", "doubt" if test.applies else "plain")
        rows.append([f"{name}. {QUESTIONS[test.kind]}", status, test.result or untested])
    yield Grid(["Attack", "Outcome", "Result, or why there is none"], rows)
    yield (
        "AUC is how often an attack, shown one training record and one other, picks the right one; 0.5 is guessing. A"
        " false alarm is an outsider who is wrongly flagged. Brackets hold 95% intervals. A result stands against what"
        " an attacker gets for outsiders, or without the model. In a command, replace the words in capitals."
    )


def _limits(report: Report) -> Iterator[str | Grid]:
    limits = report.limits
    default = Limits()
    scopes: dict[str, RocLimits | None] = {"Records": limits, "People": limits.person, "Each subgroup": limits.subgroup}
    rows = [[scope, f"{own.auc:.2f}", f"{own.tpr:.1%}"] for scope, own in scopes.items() if own]
    yield Grid(["For", "AUC, at most", "Identified at 1% false alarms, at most"], [*rows, ["Guessing", "0.50", "1.0%"]])
    for threat in (threat for threat in report.threats if threat.limit is not None):
        yield f"The result of {threat.name} may exceed its baseline by at most {threat.limit:g}."
    yield Grid([], [["The controller's reasons", _stated(report.release.why_these_limits, "why_these_limits")]])
    own = "These are ppaudit's defaults." if (limits.auc, limits.tpr) == (default.auc, default.tpr) else ""
    yield (
        f"{own or f'The defaults would be {default.auc:.2f} and {default.tpr:.0%}.'} They are a convention, not a legal"
        " threshold: near guessing, yet far enough from it that about a thousand unseen records can show them to hold."
        " AUC limits what is learned on average, and the second figure how many people can be singled out with"
        " confidence. Where being in the data is itself sensitive, lower limits may be called for."
    )


def _guarantee(report: Report) -> Iterator[str | Grid]:
    claim = report.privacy
    proof = report.proof
    if claim is None and proof:
        yield "The model claims differential privacy, which wasn't checked. A scan with --members checks it."
        return
    if claim is None or claim.claimed_epsilon is None:
        yield "There is none. The model doesn't come with differential privacy, so the verdict rests on the attacks."
        return
    doubts = [check.message for check in report.checks if check.id in ("proof", "epsilon") and check.status != "ok"]
    relied = " ".join(["The verdict doesn't rest on this.", *doubts])
    relied = "The verdict rests on this guarantee." if standing_proof(report) else relied
    yield f"The model claims differential privacy. {relied} The rows follow the factors of {_NIST}."
    epsilons = ["none" if e is None else f"{e:.3g}" for e in (claim.claimed_epsilon, claim.recomputed_epsilon)]
    mu = f" As Gaussian differential privacy, μ = {proof.mu:.3f}." if proof and proof.mu else ""
    shown = "" if report.withheld else f" The attacks show that ε is at least {claim.lower_bound:.2f}."
    rows = [
        [
            "Privacy parameters",
            f"ε = {epsilons[0]} at δ = {claim.delta:.2g}. The audit recomputed ε = {epsilons[1]}.{mu}",
        ],
        ["Unit of privacy", f"{'Any change to' if claim.unit == CLIENT else 'Adding or removing'} {claim.unit}."],
        ["Algorithm", f"Gaussian noise on clipped sums.{shown}"],
        [
            "Trust model",
            "Whoever trained the model saw the records without noise, and is trusted. The recipient isn't.",
        ],
        [
            "Utility and bias",
            f"The {'confidential ' * report.withheld}report gives the model's usefulness."
            " Noise costs small groups most, which wasn't measured.",
        ],
        ["Not assessed", "Access control, how the records were collected, and side channels such as timing."],
    ]
    if proof:
        allowed = f"At most AUC {proof.auc:.3f}, and {proof.tpr:.1%} identified at 1% false alarms."
        rows.insert(1, ["What it allows" if standing_proof(report) else "What it allows, if it is true", allowed])
    yield Grid([], rows + [["Assumption", each] for each in (proof.rests_on if proof else ())])


def _waivers(report: Report) -> str | Grid:
    waived = ((finding, finding.waiver) for finding in report.findings if finding.waiver)
    rows = [[Verbatim(f.message), Verbatim(waiver.reason), str(waiver.expires)] for f, waiver in waived]
    return Grid(["Finding", "Why it was accepted", "Until"], rows) if rows else "No finding was waived."


def _remaining(report: Report) -> Iterator[str | Grid]:
    if report.verdict != "pass":
        yield f"The model {'fails' if report.verdict == 'fail' else 'is not cleared'}. {' '.join(report.reasons)}"
    if not standing_proof(report):
        yield "Tests are evidence only for the attacks tried, as paragraph 55 notes. Later ones may do better."
        yield (
            "The limits are on the average over records. Paragraph 43 asks for an insignificant likelihood for any"
            " data subject, and unusual records can be far more exposed than the average."
        )
    yield from more_exposed(report)
    yield from by_person_caveat(report)
    yield "A model that is useful teaches general facts, which also bear on people who aren't in its data."
    others = "that the ledger doesn't list" if counts_releases(report) else "trained on the same records"
    yield f"Other models {others}, and any later change to this one, aren't covered."
    rows = [[finding.id, finding.message] for finding in report.findings if not (finding.blocks_pass or finding.waiver)]
    if rows:
        yield Grid(["Further finding", "What"], rows)


def _earlier(report: Report) -> str:
    earlier = report.earlier_scans
    if earlier is None:
        return "The confidential report counts them." if report.withheld else "They weren't counted."
    counted = f"Other scans of this file of training records before this one: {earlier.count:,}"
    lucky = f", of which {earlier.passed:,} passed. Each further try at a pass by attacks adds a chance of a lucky one."
    return f"{counted}{lucky if earlier.count else '.'} Scans with another cache, or since cleared, aren't counted."


def _decision() -> Iterator[str | SignatureLines]:
    yield "☐ Release   ☐ Release on conditions, which are attached   ☐ Do not release"
    yield SignatureLines(["Ran the audit", "Privacy officer", "Approves the release"])
