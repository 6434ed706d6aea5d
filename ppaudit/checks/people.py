"""A pass by attacks must hold for a person with all of their records, wherever the records say whose they are."""

from ppaudit.api.check import Answer, Check, Results, blocked, does_not_apply, ok
from ppaudit.api.subject import Subject
from ppaudit.records.people import may_name_people
from ppaudit.records.table import column_key

_SPLIT = "Split by person with `ppaudit split`, and train again on its members."


def run(subject: Subject, results: object) -> Answer:
    if subject.repeating_ids:
        return blocked("people-unknown", *may_name_people(subject.repeating_ids))
    if subject.by_proof and subject.people:
        return ok("The proof holds for a person with all of their records.")
    if subject.by_proof or not isinstance(results, Results) or subject.audited.swapped:
        return does_not_apply("No people were compared." if subject.people else "The records name no people.")
    if _person_columns(subject, "members") != _person_columns(subject, "non-members"):
        message = "The two files don't name people by the same column, so the same people may be in both."
        return blocked("people-unknown", message, "Give both files that column.")
    if not subject.people:
        return does_not_apply("The records name no people.")
    if count := subject.audited.counts.people_in_both:
        message = f"{count:,} people have records in both sets. Their non-members aren't outsiders, which hides a leak."
        return blocked("people-in-both", message, _SPLIT)
    if len(subject.people) == len(subject.members):
        return ok("Each person has one record.")
    assert results.people is not None
    if results.people.verdict == "inconclusive":
        remedy = "Audit more people, or use `ppaudit protect`, whose proof needs no non-members."
        return blocked(
            "people-unsettled", f"The limits aren't shown to hold by person. {results.people.reason}", remedy
        )
    return ok(
        f"{results.people.members:,} people in training were compared with {results.people.non_members:,} others."
    )


def _person_columns(subject: Subject, role: str) -> list[str]:
    return [column_key(file.columns.get("group", "")) for file in subject.inputs if file.role == role]


CHECK = Check("people", "The person is the unit, and no person is on both sides.", run)
