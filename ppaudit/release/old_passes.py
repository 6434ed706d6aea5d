"""Which faults of release 0.1 one of its passes could have, as far as the stored report tells."""

from collections.abc import Iterator

from ppaudit.formats.report import Report


def faults_of_release_0_1(report: Report) -> Iterator[str]:
    """Each completes the words "release 0.1, which"."""
    if report.verdict != "pass" or not report.run.versions.get("ppaudit", "").startswith("0.1."):
        return
    options = report.run.options
    if "group_column" not in options:
        yield "judged single records, even where the file said which people they are of"
    else:
        yield "took ids such as 7 and 7.0 for two people"
    if report.data and report.data.people_in_both and report.basis == "attacks":
        yield "passed although the same people were in both sets"
    if report.people and report.people.verdict != "pass" and report.basis == "attacks":
        yield "passed although the limits weren't shown to hold by person"
    if "/" not in (report.base or "") or any(finding.id == "base-unaudited" for finding in report.findings):
        yield "took a local base as public, though it may have been trained on the records"
    if "members" in report.run.input_digests:
        yield "put the digest of the members' file in the report, so that a guess at a record can be tested"
    yield from _of_a_proof(report) if report.basis == "proof" else _of_attacks(report)


def _of_a_proof(report: Report) -> Iterator[str]:
    yield "didn't count earlier releases of the same people"
    yield "put counts and figures that have no noise in the report and the model card, so don't hand those over"
    if report.utility_on == "members":
        yield "measured usefulness on the members, which overstates it and can give them away"
    if "proxy" in report.run.options:
        yield "accepted a proxy with near copies of the members, or with their people"


def _of_attacks(report: Report) -> Iterator[str]:
    yield "left lists, objects and some columns of the records unread"
    if any(attack.auc.high < 0.5 for attack in report.attacks):
        yield "didn't count it as a leak when members score lower than others"
    if report.access == "weights":
        yield "could read too few tokens, members or layers from the weights, and misread half precision"
