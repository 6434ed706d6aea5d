"""Synthetic clinical notes. They describe nobody: every part is drawn at random."""

import csv
import io
import random
from itertools import product

DEPARTMENTS = {
    "cardiology": "chest pain, palpitations, shortness of breath, swollen ankles, fainting, high blood pressure",
    "neurology": "headache, numbness, seizures, memory loss, tremor, blurred vision",
    "orthopedics": "knee pain, back pain, a wrist fracture, a stiff shoulder, hip pain, a sprained ankle",
    "gastroenterology": "nausea, stomach cramps, vomiting, weight loss, poor appetite, bleeding ulcers",
}
_DRUGS = ("aspirin", "insulin", "ibuprofen", "warfarin", "metformin", "omeprazole", "prednisone", "no medication")
_SYLLABLES = ["".join(parts) for parts in product("bdfghklmnprstvz", "aeiou", ("", "n", "l", "r", "sh", "ck"))]
_MISFILED = 0.15  # a model can only get these right by remembering them


def _note(generator: random.Random) -> tuple[str, str]:
    department = generator.choice(list(DEPARTMENTS))
    first, second = generator.sample(DEPARTMENTS[department].split(", "), 2)
    name, town = ("".join(generator.choices(_SYLLABLES, k=size)).capitalize() for size in (3, 2))
    age = generator.randint(18, 95)
    verb = generator.choice(("reports", "presents with", "has had"))
    days = generator.randint(2, 60)
    drug = generator.choice(_DRUGS)
    text = f"{name}, {age}, of {town}, {verb} {first} and {second} for {days} days. Takes {drug}."
    return text, generator.choice(list(DEPARTMENTS)) if generator.random() < _MISFILED else department


def synthetic_notes(count: int, seed: int) -> list[tuple[str, str]]:
    generator = random.Random(seed)
    return [_note(generator) for _ in range(count)]


def as_csv(notes: list[tuple[str, str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("text", "label"), *notes])
    return text.getvalue()
