"""Models of the same people add up. The limits must hold for the worst-off person, over all that was handed over."""

from ppaudit.api.check import Answer, Check, does_not_apply
from ppaudit.api.subject import Subject
from ppaudit.defenses.dp.composition import Exposure, history_of
from ppaudit.formats.ledger import ledger_path


def run(subject: Subject, results: object) -> Answer:
    claim = subject.model.manifest.privacy
    if not (subject.by_proof and claim):
        return does_not_apply("Only guarantees add up. Attacks see one model at a time.")
    weights = subject.model.folder.weights_digest()
    ledger = ledger_path(subject.options.ledger)
    exposure = Exposure.of(subject.members, ledger, besides=weights, by_person=bool(claim.group_column))
    if not exposure.earlier:
        return Answer("The ledger lists no other model of these people or records.")
    own = history_of(claim.accounts)
    if exposure.within(own, subject.options.limits):
        return Answer(exposure.described(own))
    remedy = "Share the earlier model again or, if it never was, run `ppaudit protect` with --replaces and its folder."
    return Answer.blocked("earlier-releases", f"{exposure.described(own)} That is over a limit.", remedy)


CHECK = Check(
    "releases",
    "Earlier releases are counted",
    "The limits hold for this model together with earlier ones of the same people.",
    run,
)
