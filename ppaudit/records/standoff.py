"""Notes whose entities are given by offsets: brat's pairs of files, and the XML of the i2b2 challenges."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from ppaudit.records.source import Source
from ppaudit.records.table import Table
from ppaudit.runtime.errors import InputError, explained

Span = list[Any]  # start, end and type
_BRAT_ENTITY = re.compile(r"T\w+\t(\S+) (\d+ \d+(?:;\d+ \d+)*)\t?(.*)")
_PATIENT_AND_NOTE = re.compile(r"(\d+)-\d+")  # how i2b2 names its files


def read_brat(source: Source) -> Table:
    """`source` is the .ann file."""
    beside = [path for path in (source.path.with_suffix(ending) for ending in (".txt", ".TXT")) if path.is_file()]
    if not beside:
        raise InputError("is brat's, but has no .txt file of the same name beside it.")
    entities = []
    for number, line in enumerate(source.lines, 1):
        found = _BRAT_ENTITY.fullmatch(line)
        if found:
            edges = [map(int, fragment.split()) for fragment in found[2].split(";")]
            entities.append(([[start, end, found[1]] for start, end in edges], found[3]))
        elif line.startswith("T"):
            raise InputError(f"line {number} isn't an entity as brat writes it.")
    text = _text_that_fits(replace(source, path=beside[0]).text, entities)
    return Table(["text", "spans"], [[text, [span for spans, _ in entities for span in spans]]])


def _text_that_fits(text: str, entities: Collection[tuple[list[Span], str]]) -> str:
    """Offsets may count a Windows line break as one character or as two. Each entity quotes its words."""
    unix = text.replace("\r\n", "\n")
    for reading in (text, unix, unix.replace("\n", "\r\n")):
        found = [(" ".join(reading[start:end] for start, end, _ in spans), quoted) for spans, quoted in entities]
        if all(not quoted or ours.split() == quoted.split() for ours, quoted in found):
            return reading
    raise InputError("has entities whose offsets don't lead to their words. Export it again, with its text.")


def read_i2b2(source: Source) -> Table:
    if "<!ENTITY" in source.text:  # these can unpack without end
        raise InputError("declares XML entities, which ppaudit doesn't expand. Save it without them.")
    with explained("isn't well-formed XML. Export it again.", ElementTree.ParseError):
        root = ElementTree.fromstring(source.text.lstrip())
    notes = [note for note in root.iter() if note.find("TEXT") is not None]
    if not notes:
        raise InputError("is XML, but not as i2b2 has it, with a TEXT element and its TAGS.")
    with explained("has a tag whose start or end isn't a number.", ValueError):
        rows = [_note(note, source.classes) for note in notes]
    named = _PATIENT_AND_NOTE.fullmatch(source.path.stem)
    if named:
        return Table(["text", "spans", "patient_id"], [[*row, named[1]] for row in rows])
    return Table(["text", "spans"], rows)


def _note(note: ElementTree.Element, classes: Collection[str]) -> list[Any]:
    body = note.find("TEXT")
    assert body is not None
    text = body.text or ""
    spans = []
    for tag in body:  # as of 2006, they stand in the text
        words = "".join(tag.itertext())
        if words:
            spans.append([len(text), len(text) + len(words), _type_of(tag, classes)])
        text += words + (tag.tail or "")
    listed = []
    for tag in note.iterfind("TAGS/*[@start][@end]"):
        span = [int(tag.attrib["start"]), int(tag.attrib["end"]), _type_of(tag, classes)]
        listed.append(([span], tag.get("text", "")))
    return [_text_that_fits(text, listed), spans + [span for (span,), _ in listed]]


def _type_of(tag: ElementTree.Element, classes: Collection[str]) -> str:
    """A model knows either the fine types, such as DOCTOR, or their elements, such as NAME."""
    fine = tag.get("TYPE") or tag.get("type") or tag.tag
    known = {name.removeprefix("B-").removeprefix("I-") for name in classes}
    return tag.tag if tag.tag in known and fine not in known else fine
