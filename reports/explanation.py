"""The confidential page of `ppaudit explain`: who is exposed, by which words, and what came out."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ppaudit.reports.markup import templates

Standing = Literal["traced", "untraced", "unsettled"]
DROPPING_DOES_NOT_HELP = (
    "Dropping the most exposed records and training again doesn't help: others take their place (Carlini et al. 2022,"
    " the privacy onion effect). `ppaudit protect` does. `ppaudit scrub` stops the reading of the names that it finds,"
    " but not the telling of who was in the data."
)


class Stretch(NamedTuple):
    text: str
    mark: Literal["", "telling", "read"] = ""  # it gives the record away, or it came out of the model


class ShownRecord(NamedTuple):
    where: str  # its file and row
    outsiders_below: float  # the share of the non-members' records that score lower
    stretches: Sequence[Stretch]


class ShownPerson(NamedTuple):
    name: str  # their id or, where the records name no people, the row
    outsiders_below: float
    came_out: Sequence[str]
    records: Sequence[ShownRecord]


class Trait(NamedTuple):
    name: str
    of_the_exposed: str
    of_the_rest: str


class Erasure(NamedTuple):
    """Where one person's pooled score lies. Each share is a p-value, which counts the person too."""

    is_member: bool  # by the files
    outsiders_as_high: float
    outsiders_as_low: float
    members_as_low: float
    members: int
    outsiders: int
    standing: Standing


@dataclass(frozen=True)
class Explanation:
    model: str
    verdict: str
    attack: str
    unit: str  # people or records
    marks_mean: str
    people: Sequence[ShownPerson]
    left_out: int = 0  # less exposed people, who aren't listed
    traits: Sequence[Trait] = ()
    read_back: Sequence[str] = ()  # sentences
    erasure: Erasure | None = None


def answer_to_erasure(erasure: Erasure, has_come_out: bool) -> list[str]:
    """It holds no id and no text of a record."""
    where = (
        f"{erasure.outsiders_as_high:.1%} of {erasure.outsiders:,} outsiders score as high, and"
        f" {erasure.members_as_low:.1%} of {erasure.members:,} members as low."
    )
    if erasure.standing == "traced":
        how = "unusually low, as after unlearning" if erasure.outsiders_as_low < 0.5 else "as a member's do"
        verdict = f"The model holds a trace of this person: their records score {how}."
    elif erasure.standing == "untraced":
        verdict = (
            "These attacks find no trace of this person: their records score as an outsider's do, and lower than"
            " nearly all members'. That is evidence of erasure from this model, and no proof."
        )
    elif erasure.is_member:
        verdict = "This person was trained on. The attacks don't single them out, which shows no erasure."
    else:
        verdict = "It can't be told. Members score like this too, so nothing here shows that this person is erased."
    further = ["An identifier of theirs is among the guesses that came out of the model."] if has_come_out else []
    return [verdict, where, *further]


def html(explanation: Explanation) -> str:
    """The page may run its own script, and no other."""
    environment = templates()
    script = environment.get_template("explain.js").render()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    erasure = explanation.erasure
    answer = answer_to_erasure(erasure, bool(explanation.people[0].came_out)) if erasure else []
    page = environment.get_template("explain.html.j2")
    parts = {"script": script, "digest": digest, "answer": answer, "advice": DROPPING_DOES_NOT_HELP}
    return str(page.render(page=explanation, **parts)) + "\n"
