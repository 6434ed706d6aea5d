"""Whose a record is: finding the column that says so, whatever it is called."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppaudit.records.table import Table, as_text, column_key, folded
from ppaudit.runtime.errors import InputError

Cells = Mapping[str, Sequence[str]]  # by column

_ALWAYS_A_PERSON = (
    "patient|person|user|customer|author|employee|student|participant|respondent|reviewer|beneficiary|individual"
    "|enrollee|caller|writer|applicant|claimant|policyholder|subscriber|donor|pupil|paciente|klient|kunde"
)
_A_PERSON_IF_NUMBERED = "subject|subj|pat|pt|client|cust|member|speaker|sender|account|bene|patienten|kunden"
_AN_ID = "ids?|key|no|nr|num|number|nummer|uid|uuid|guid|code|hash|identifier|ref|pseudonym|sk|mrn"
_OF_A_PERSON = "mrn|pid|empi|mpi|ssn|usubjid|nhs|medicalrecord|email|emailaddress|screenname"
_MADE = "anon|anonymous|anonymi[sz]ed|hashed|hash|deid|pseudo|study|unique|masked|encrypted|source|src|original"
_PERSON = re.compile(
    rf"({_MADE})?(({_ALWAYS_A_PERSON})(name|email)?({_AN_ID})?|({_A_PERSON_IF_NUMBERED})({_AN_ID})"
    rf"|({_OF_A_PERSON})({_AN_ID})?|id({_ALWAYS_A_PERSON}|{_A_PERSON_IF_NUMBERED}))({_MADE})?"
)
_NAMED_AS_AN_ID = re.compile(r"(^|[\W_])(?i:id|key|no|nr|num|number|uu?id|guid|hash)$|[a-z]I[Dd]$|^(?i:id)[\W_]|#$")
_NAMED_AS_A_FACT = re.compile(r"label|class|categ|intent|icd|cpt|drg|code|zip|postal|date|time|year|count|len|age$")
_SHAPED_AS_AN_ID = re.compile(r"\d{5,}|(?=.*\d)(?=.*[^\W\d])[\w#:/-]{2,}|\S+@\S+|[A-Z][\w'-]+,?( [A-Z][\w'.-]+){1,2}")
_DATE = re.compile(r"(19|20)\d\d-?[01]\d-?[0-3]\d")
_LEAST_REPEATS = 0.05  # of the rows
_FEWEST_NAMED = 5  # distinct values; fewer are categories
_FEWEST_SHAPED = 30
_FEWEST_COUNTED = 130  # fewer whole numbers may be ages
_MOST_WORDS = 6  # of a name


def person_id(written: str) -> str:
    """Writers of tables turn 7 into 7.0 where one id is missing, and 007 into 7."""
    name = " ".join(folded(written).split())
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else name


def plain_cells(table: Table) -> Cells:
    """Each column's cells as text. An object's fields count as columns, named as in `meta.patient_id`."""
    return dict(_plain_cells(table.columns, list(zip(*table.rows, strict=True))))


def _plain_cells(names: Sequence[str], columns: Sequence[Sequence[Any]]) -> Iterator[tuple[str, list[str]]]:
    for name, cells in zip(names, columns, strict=False):
        objects = [cell if isinstance(cell, dict) else {} for cell in cells]
        keys = list(dict.fromkeys(key for each in objects for key in each))[:100]
        if keys:
            inner = [[each.get(key) for each in objects] for key in keys]
            yield from _plain_cells([f"{name}.{key}" for key in keys], inner)
        elif not any(isinstance(cell, list | bytes | np.ndarray) for cell in cells):
            yield name, [as_text(cell).strip() for cell in cells]


def _names_a_person(name: str) -> bool:
    parts = [re.sub(r"[\W_]", "", part) for part in column_key(name).replace("#", "no").split(".")]
    return any(_PERSON.fullmatch(key) for key in ("".join(parts), "".join(parts[-2:]), parts[-1]))


def _is_prose(cells: Sequence[str]) -> bool:
    """As where `patient` holds what the patient said."""
    return sum(len(cell.split(maxsplit=_MOST_WORDS)) > _MOST_WORDS for cell in cells) > len(cells) / 10


def determines(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether rows that agree in the first column agree in the second."""
    return len(set(zip(first, second, strict=True))) == len(set(first))


def find_person_column(cells: Cells, taken: Collection[str]) -> str | None:
    """Of several, the one that holds the others together, since protecting it protects them."""
    found = {
        name: list(map(person_id, values))
        for name, values in cells.items()
        if name not in taken and _names_a_person(name) and any(values) and not _is_prose(values)
    }
    whole = {name: ids for name, ids in found.items() if all(ids)} or found
    for name, ids in whole.items():
        if all(determines(others, ids) for others in whole.values()):
            return name
    if whole:
        raise InputError(f"columns {' and '.join(whole)} could each name the person. Choose with --group-column.")
    return None


def find_repeating_ids(cells: Cells, taken: Collection[str], labels: Sequence[str]) -> str | None:
    """A column that may say whose a record is, though its name doesn't."""
    for name, values in cells.items():
        is_the_label = bool(labels) and len(set(labels)) > 1 and determines(labels, values)
        if name not in taken and not is_the_label and _looks_like_repeating_ids(name, values):
            return name
    return None


def _looks_like_repeating_ids(name: str, cells: Sequence[str]) -> bool:
    values = [cell for cell in cells if cell]
    distinct = set(values)
    if len(values) - len(distinct) < _LEAST_REPEATS * len(cells) or _is_prose(values):
        return False
    if _NAMED_AS_AN_ID.search(name):
        return len(distinct) >= _FEWEST_NAMED
    if _NAMED_AS_A_FACT.search(column_key(name)):
        return False
    numbers = [int(value) for value in map(person_id, distinct) if value.isdecimal() and len(value) < 10]
    if len(numbers) == len(distinct) >= _FEWEST_COUNTED and max(numbers) - min(numbers) < 2 * len(numbers):
        return True
    shaped = sum(bool(_SHAPED_AS_AN_ID.fullmatch(value[:100])) and not _DATE.match(value) for value in distinct)
    return shaped >= max(_FEWEST_SHAPED, 0.9 * len(distinct))


def may_name_people(column: str) -> tuple[str, str]:
    """The doubt about such a column, and its remedy."""
    doubt = f"The column '{column}' looks like ids that repeat, so one person may have several records."
    return (
        doubt,
        f"Pass --group-column {shlex.quote(column)} if it says whose a record is, or else --group-column none.",
    )
