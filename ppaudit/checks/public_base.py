"""A model that descends from a base which saw the records leaks them, however it was fine-tuned."""

from ppaudit.api.check import Answer, Check, blocked, does_not_apply, ok
from ppaudit.api.subject import Subject
from ppaudit.models.publicity import not_known_public

START_AGAIN = "Start from a model that never saw the records."
_ORIGINS = {
    "hub": "is a public hub model",
    "hub-weights": "has the weights of a public hub model",
    "declared": "is public, as the team declares",
}


def run(subject: Subject, results: object) -> Answer:
    base = subject.model.base
    if base is None:
        return does_not_apply("The base isn't known.")
    if subject.base_origin is None:
        return blocked("base-not-public", *not_known_public(base))
    if subject.base_knows:
        return blocked("private-base", subject.base_knows, START_AGAIN)
    return ok(f"The base {base.name} {_ORIGINS[subject.base_origin]}.")


CHECK = Check("public-base", "The base is public, and isn't shown to know the members.", run, False)
