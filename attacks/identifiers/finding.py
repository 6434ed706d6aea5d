"""Finding identifiers in texts: by their form, by the words before them, by lists of names, and by any tagger."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from phonenumbers import Leniency, PhoneNumberMatcher
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from ppaudit.attacks.identifiers.names import ENGLISH, known_names
from ppaudit.attacks.identifiers.spelling import LETTER, PARTICLES, key_of
from ppaudit.records.record import Entity, Identifier, Record, Tagger

NAME = "name"
PHONE = "phone"
MAIL = "email"
DATE = "date"
NUMBER = "record-number"
MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
)  # fmt: skip
_MONTH = rf"(?:{'|'.join(MONTHS)}|{'|'.join(month[:3] for month in MONTHS)}|Sept)\.?"
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_LABELLED = r"\W{0,3}(?:(?:is|no|nr|number|at|on)\W{1,3})?"
# Each pattern's first group is the identifier. Earlier ones win where two overlap.
_FORMS = [
    (MAIL, r"(?<![\w.+-])([\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+)"),
    (DATE, r"(?<![\w/.-])((?:19|20)\d\d([/.-])[01]?\d\2[0-3]?\d)(?![\d/-])"),
    (DATE, r"(?<![\w/.-])([0-3]?\d([/.-])[0-3]?\d\2(?:19|20)?\d\d)(?![\d/-]|\.\d)"),
    (DATE, rf"(?i)\b({_MONTH} {_DAY},? (?:19|20)\d\d|{_DAY}[ -](?:of )?{_MONTH},?[ -](?:19|20)\d\d)\b"),
    (
        PHONE,
        rf"(?i)\b(?:phone|telephone|tel|mobile|cell|fax|pager|call){_LABELLED}((?<![+(])[+(]*\d[\d ().-]{{5,16}}\d)",
    ),
    (
        NUMBER,
        rf"(?i)\b(?:mrn|record|account|acct|ssn|nhs|id|case|policy|member){_LABELLED}([a-z]{{0,3}}-?\d[\d-]{{3,18}}\d)\b",
    ),
    (NUMBER, r"(?<![\w.-])(\d{3}-\d\d-\d{4})(?![\w-])"),
]
_PATTERNS = [(kind, re.compile(form)) for kind, form in _FORMS]
_LONG_NUMBER = re.compile(r"(?<![\w.,-])(?:[A-Z]{1,3}-?\d{5,12}|\d{6,12})(?![\w-]|[.,]\d)")
_MAY_HOLD_A_PHONE = re.compile(r"\d\d[ .)-]+\d{2,4}[ .-]?\d\d")
_WORD = re.compile(rf"{LETTER}{{1,40}}(?:['\u2019-]{LETTER}{{2,40}})?")
_TITLE = re.compile(r"(?i)\b(?:mr|mrs|ms|miss|mx|dr|doctor|prof|herr|frau)(?:\.|\.?[ \t]{1,3})$")
_LABEL = re.compile(
    r"(?i)\b(?:(?:patient|name|client|customer|signed|pt)[ *_]{0,3}:[\s*_]*|(?:name is|dear|signed by) +)$"
)
_BEFORE = 32  # characters, in which a title or a label is looked for
_WITHIN_A_NAME = re.compile(rf" (?:(?:{'|'.join(PARTICLES)}) ){{0,2}}")
_FIELDS = ("age", "date", "dob", "mrn", "phone", "sex")  # that follow a name in a heading
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_OF_A_TAGGER = {
    NAME: ("per", "person", "name", "patient", "doctor", "staff", "hcw"),
    PHONE: ("phone", "fax"),
    MAIL: ("email",),
    DATE: ("date",),
    NUMBER: ("id", "idnum", "medicalrecord", "mrn", "ssn"),
}
_KINDS = {label: kind for kind, labels in _OF_A_TAGGER.items() for label in labels}
_MOST_WORDS = 3  # of a name, besides initials
_MOST_INITIALS = 2


class _Word(NamedTuple):
    text: str
    start: int
    end: int


def finder(tagger: Tagger | None = None) -> Tagger:
    """The rules, and those of a tagger's entities that are identifiers."""

    def find(texts: Sequence[str]) -> list[list[Entity]]:
        tagged = tagger(texts) if tagger else [[] for _ in texts]
        found = []
        for text, entities in zip(texts, tagged, strict=True):
            theirs = [each._replace(type=_KINDS[key_of(each.type)]) for each in entities if key_of(each.type) in _KINDS]
            names = sorted([*theirs, *_names(text)], key=lambda each: each.start - each.end)
            found.append(without_overlaps([*_by_form(text), *names]))
        return found

    return find


def without_overlaps(entities: Iterable[Entity]) -> list[Entity]:
    """In the order of the text. Of two that overlap, the one that was listed first is kept."""
    taken: set[int] = set()
    kept = []
    for entity in entities:
        if taken.isdisjoint(range(entity.start, entity.end)):
            taken.update(range(entity.start, entity.end))
            kept.append(entity)
    return sorted(kept)


def _by_form(text: str) -> Iterator[Entity]:
    for kind, pattern in _PATTERNS:
        yield from (Entity(*match.span(1), kind) for match in pattern.finditer(text))
    if _MAY_HOLD_A_PHONE.search(text):
        for match in PhoneNumberMatcher(text, "US", Leniency.POSSIBLE):
            if re.search(r"[ .-]\d{4}$|^\+", match.raw_string):  # and no range of figures
                yield Entity(match.start, match.end, PHONE)
    yield from (Entity(*match.span(), NUMBER) for match in _LONG_NUMBER.finditer(text) if not match[0].endswith("000"))


def _names(text: str) -> Iterator[Entity]:
    has_case = not text.islower()
    words = [_Word(match[0], *match.span()) for match in _WORD.finditer(text) if not has_case or match[0][0].isupper()]
    most = _MOST_WORDS + _MOST_INITIALS
    for number, word in enumerate(words):
        before = text[max(word.start - _BEFORE, 0) : word.start]
        run = _run_from(text, words[number : number + most])
        count = _words_of_a_name(before, [each.text for each in run], has_case)
        if count:
            yield Entity(word.start, run[count - 1].end, NAME)
        following = words[number + len(run) : number + len(run) + most]
        if has_case and following and text[run[-1].end : following[0].start] in (",", ", "):
            given = _run_from(text, following)
            if _is_surname_first(before, run, given[0].text):
                yield Entity(word.start, given[-1].end, NAME)


def _is_surname_first(before: str, surname: Sequence[_Word], first: str) -> bool:
    """As in "Chang, Megan". After a whole name, a comma leads to something else."""
    is_listed = first.casefold() in known_names("first")
    if _LABEL.search(before):
        return is_listed or (len(surname) == 1 and len(first) > 1 and not _ends_a_name(first))
    is_in_capitals = len(surname) == 1 and surname[0].text.isupper()
    return is_in_capitals and is_listed and surname[0].text.casefold() in known_names("last")


def _ends_a_name(word: str) -> bool:
    """A word that may have its capital for another reason."""
    small = word.casefold()
    is_common = small in ENGLISH_STOP_WORDS or small in _WEEKDAYS or small in _FIELDS
    return len(word) > 1 and is_common and small not in known_names("last", ENGLISH)


def _run_from(text: str, words: Sequence[_Word]) -> list[_Word]:
    """The words that follow each other, with any initials or particles between them."""
    run = [words[0]]
    for word in words[1:]:
        gap = text[run[-1].end : word.start]
        follows = _WITHIN_A_NAME.fullmatch(gap) or (gap in (".", ". ") and len(run[-1].text) == 1)
        is_full = sum(len(each.text) > 1 for each in run) == _MOST_WORDS
        if not follows or is_full or _ends_a_name(word.text):
            break
        run.append(word)
    while len(run) > 1 and len(run[-1].text) == 1:
        run.pop()
    return run


def _words_of_a_name(before: str, words: Sequence[str], has_case: bool) -> int:
    """How many of these make a name; 0 for none."""
    folded_words = [word.casefold() for word in words]
    locales = () if has_case else (ENGLISH,)
    is_first = folded_words[0] in known_names("first", *locales)
    surnames = [at for at, word in enumerate(folded_words) if word.split("-")[-1] in known_names("last", *locales)]
    if not has_case:
        return 2 if is_first and 1 in surnames else 0
    if _TITLE.search(before) and len(words[0]) > 1:
        return len(words)
    if _LABEL.search(before) and (is_first or surnames or len(words) > 1) and words[0] != "I":
        return len(words)
    if is_first and max(surnames, default=0):
        return max(surnames) + 1
    is_common = folded_words[0] in known_names("first", ENGLISH)
    return len(words) if is_common and len(words) > 1 and not words[0].isupper() else 0


def identifiers_of(records: Sequence[Record], tagger: Tagger | None) -> list[list[Identifier]]:
    """Of each record: those of its columns where any were named, and else those in its text."""
    if any(record.identifiers for record in records):
        return [list(record.identifiers) for record in records]
    texts = [record.whole_text for record in records]
    found = zip(texts, finder(tagger)(texts), strict=True)
    return [[Identifier(kind, text[start:end]) for start, end, kind in entities] for text, entities in found]
