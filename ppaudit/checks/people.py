"""A pass by attacks must hold for a person with all of their records, wherever the records say whose they are."""

from ppaudit.api.check import Answer, Check, Results, does_not_apply
from ppaudit.api.subject import Subject
from ppaudit.records.people import may_name_people
from ppaudit.records.table import column_key

_SPLIT = "Split by person with `ppaudit split`, and train again on its members."


def run(subject: Subject, results: object) -> Answer:
    if subject.data.repeating_ids:
        return Answer.blocked("people-unknown", *may_name_people(subject.data.repeating_ids))
    if subject.by_proof and subject.people:
        return Answer("The proof holds for a person with all of their records.")
    if subject.by_proof or not isinstance(results, Results) or not subject.audited.has_outsiders:
        return does_not_apply("No people were compared." if subject.people else "The records name no people.")
    if _person_columns(subject, "members") != _person_columns(subject, "non-members"):
        message = "The two files don't name people by the same column, so the same people may be in both."
        return Answer.blocked("people-unknown", message, "Give both files that column.")
    if not subject.people:
        return does_not_apply("The records name no people.")
    count = subject.audited.counts.people_in_both
    if count:
        message = f"{count:,} people have records in both sets. Their non-members aren't outsiders, which hides a leak."
        return Answer.blocked("people-in-both", message, _SPLIT)
    if len(subject.people) == len(subject.members):
        return Answer("Each person has one record.")
    assert results.people is not None
    if results.people.verdict == "inconclusive":
        remedy = "Audit more people, or use `ppaudit protect`, whose proof needs no non-members."
        return Answer.blocked(
            "people-unsettled", f"The limits aren't shown to hold by person. {results.people.reason}", remedy
        )
    return Answer(
        f"{results.people.members:,} people in training were compared with {results.people.non_members:,} others."
    )


def _person_columns(subject: Subject, role: str) -> list[str]:
    return [column_key(file.columns.get("group", "")) for file in subject.data.files if file.role == role]


CHECK = Check("people", "It is judged by person", "The person is the unit, and no person is on both sides.", run)
