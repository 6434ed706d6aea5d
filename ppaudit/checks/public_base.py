"""A model that descends from a base which saw the records leaks them, however it was fine-tuned."""

from ppaudit.api.check import Answer, Check, does_not_apply
from ppaudit.api.subject import Subject
from ppaudit.models.publicity import START_AGAIN, not_known_public

_ORIGINS = {
    "hub": "is a public hub model",
    "hub-weights": "has the weights of a public hub model",
    "declared": "is public, as the team declares",
}


def run(subject: Subject, results: object) -> Answer:
    base = subject.model.base
    if base is None:
        return does_not_apply("The base isn't known.")
    if subject.origin.base_is_public is None:
        return Answer.blocked("base-not-public", *not_known_public(base))
    if subject.origin.base_knows:
        return Answer.blocked("private-base", subject.origin.base_knows, START_AGAIN)
    return Answer(f"The base {base.name} {_ORIGINS[subject.origin.base_is_public]}.")


CHECK = Check(
    "public-base",
    "The model it started from is public",
    "The base is public, and isn't shown to know the members.",
    run,
    needs_records=False,
)
