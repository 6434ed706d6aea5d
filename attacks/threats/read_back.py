"""Which identifiers can be read out of the model. `read_back/` has the method.

The attacker has the model, its base, and records like the members. The members' identifiers only mark the guesses, and
the same guesses, marked against the non-members', are the baseline.
"""

import re
from collections.abc import Mapping

import numpy as np

from ppaudit.api.check import Measured, Results
from ppaudit.api.signal import passes_of
from ppaudit.api.subject import Subject
from ppaudit.api.threat import Lab, NotApplicable, ThreatAttack, require
from ppaudit.attacks import weight_change
from ppaudit.attacks.identifiers.finding import identifiers_of
from ppaudit.attacks.identifiers.spelling import surnames_in
from ppaudit.attacks.read_back import questions
from ppaudit.attacks.read_back.dictionary import likeliest_surnames
from ppaudit.attacks.read_back.marking import BY_DICTIONARY, Reading
from ppaudit.attacks.read_back.people import People, is_a_name, trained_on
from ppaudit.attacks.read_back.settings import USUAL
from ppaudit.formats.report import READ_BACK, Threat
from ppaudit.models.batch import tokens_in
from ppaudit.records.audit_set import MIN_RECORDS
from ppaudit.runtime.arrays import Array

_SAMPLE = 300  # members, in whom identifiers are looked for before the threat runs unasked
_SMALL = 1e7  # weights, of a model that is read in seconds
_TOKENS_A_GUESS = 60  # through a network, for two kinds of identifier
_FIRST_NAMES = re.compile("(?i)first|given|middle|fore")
_NOT_NEEDED = "The model fails already. To see which names come out of it, pass --threats read-back."


def read(subject: Subject, lab: Lab) -> Reading:
    people = People.of(subject)
    require(people.kinds, "No identifiers were found in the records. If they have some, pass --identifier-columns.")
    require(len(people.others) >= MIN_RECORDS, "Too few non-members are left, once some are learned from.")
    sets = (people.members, people.others, people.similar)
    inputs = [[(each.identifiers, each.records[0].whole_text) for each in group] for group in sets]
    answers = lab.remembered(READ_BACK, [people.trained, inputs], lambda: _answers(subject, people))
    require(answers, "Too few similar records have such identifiers within what the model reads.")
    return Reading(people, answers)


def _answers(subject: Subject, people: People) -> Mapping[str, Array]:
    if subject.model.task.predicts_next:
        return questions.answers_to(subject, people)
    kinds = list(filter(is_a_name, people.kinds))
    require(kinds, "Of a model that writes no text only names are read, and there are none.")
    kinds = [kind for kind in kinds if not _FIRST_NAMES.search(kind)] or kinds
    names = [name for each in people.similar for kind in kinds for name in each.identifiers.get(kind, ())]
    known = [surname for name in names for surname in surnames_in(name)]
    surnames = np.array(likeliest_surnames(subject, people.trained, known), dtype=str)
    guesses = {f"0/{people.kinds.index(kind)}/{questions.NO_HINT}": surnames for kind in kinds}
    return {questions.WAYS: np.array([BY_DICTIONARY]), **guesses}


def run(subject: Subject, lab: Lab) -> list[Threat]:
    if _has_failed(lab.results) and not (_is_asked_for(subject) or _is_cheap(subject)):
        raise NotApplicable(_NOT_NEEDED)
    return read(subject, lab).threats()


def _has_failed(results: Measured) -> bool:
    by_person = results.people.attacks if isinstance(results, Results) and results.people else []
    return any(attack.status == "over" for attack in (*results.attacks, *by_person))


def _is_cheap(subject: Subject) -> bool:
    """Where it adds at most half to the work of the attacks that failed the model."""
    done = tokens_in(subject.examples) * (2 + passes_of([weight_change.SIGNAL], subject))
    work = 2 * USUAL.covariance_tokens + _TOKENS_A_GUESS * questions.guess_count(trained_on(subject))
    return subject.model.weight_count < _SMALL or work < done / 2


def _is_asked_for(subject: Subject) -> bool:
    options = subject.options
    named = (*options.threats, *options.limits.threats)
    return bool(options.identifier_columns) or any(name.partition("/")[0] == READ_BACK for name in named)


def _runs_by_default(subject: Subject, results: Measured) -> bool:
    """Identifiers that none of 300 members has are too rare to reach a limit."""
    writes = subject.model.task.predicts_next
    if not (subject.audited.has_outsiders and (writes or subject.target.weights)):
        return False
    some = subject.audited.records_at(subject.audited.member_rows[:: subject.audited.size // _SAMPLE + 1])
    kinds = [{kind for kind, _ in own} for own in identifiers_of(some, subject.data.tagger)]
    holders = sum(any(writes or is_a_name(kind) for kind in own) for own in kinds)
    return holders >= 0.01 * len(some) or _is_asked_for(subject)


ATTACK = ThreatAttack(
    READ_BACK,
    run,
    {READ_BACK: "People's names or other identifiers can be read from this model."},
    runs_by_default=_runs_by_default,
    negatives="real",
    exposes_members=True,
)
