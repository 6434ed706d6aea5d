"""Tokens that the base lacks ship as plain text, and no attack on the weights covers them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from ppaudit.api.check import Answer, Check, blocker, failure
from ppaudit.api.subject import Subject
from ppaudit.formats.report import Finding
from ppaudit.records.record import Record

_PERSONAL = re.compile(
    r"\S@\S+\.\w|\d{5}|^[^\W\d]{2,}[-_]?\d{4}|\d+[-/.]\d+[-/.]\d+|^(?:[A-Z][a-z]+[ _]){1,2}[A-Z][a-z]+$"
    r"|^(?i:mrs?|ms|dr)[._ ]"
)
# As in <|im_start|> and [PAD]. Brackets alone prove nothing: they may as well stand around a name.
_ROLES = "pad|unk|cls|sep|mask|[be]o[st]|s|e|im|start|end|begin|of|text|turn|id|header|extra|system|user|assistant|tool"
_MARKER = re.compile(rf"(?i)[<\[][|/]?(?:(?:{_ROLES}|call|response|think|inst|token|ent)[_\d]*)+\|?[>\]]|\W*")
_COMMON = 5  # people
_COMMON_SHARE = 0.02  # of the records, where one person may hold several


def token_findings(new: Collection[str], members: Sequence[Record], *, show_text: bool) -> list[Finding]:
    def told(tokens: list[str], what: str) -> str:
        quoted = f": {', '.join(tokens[:20])}" if show_text else ""
        return f"{len(tokens):,} tokens added to the tokenizer {what}{quoted}."

    texts = _texts_by_person(members) if new else []
    has_people = members and members[0].group
    common = _COMMON if has_people else max(_COMMON, int(_COMMON_SHARE * len(texts)))
    personal = []
    rare = []
    for token in (token.strip(" ▁Ġ") for token in new):
        if _PERSONAL.search(token):
            personal.append(token)
        elif not _MARKER.fullmatch(token) and not _occurs_in(token, texts, at_least=common):
            rare.append(token)
    remedy = "Train again without adding them."
    findings = []
    if personal:
        findings.append(failure("personal-tokens", told(personal, "look like names, addresses, dates or ids"), remedy))
    if rare:
        findings.append(blocker("rare-added-tokens", told(rare, f"occur in under {common} training records"), remedy))
    return findings


def _texts_by_person(members: Sequence[Record]) -> list[str]:
    people = defaultdict[str, list[str]](list)
    for record in members:
        text = record.whole_text.casefold()
        people[record.group or text].append(text)
    return ["\n".join(texts) for texts in people.values()]


def _occurs_in(token: str, texts: Sequence[str], *, at_least: int) -> bool:
    """As a whole word, unless it is a word's piece."""
    piece = re.escape(token.casefold().removeprefix("##"))
    pattern = re.compile(piece if token.startswith("##") else rf"(?<!\w){piece}(?!\w)")
    return len(list(islice(filter(pattern.search, texts), at_least))) == at_least


def run(subject: Subject, results: object) -> Answer:
    model = subject.model
    findings = []
    own = model.tokenizer.get_vocab()
    public = model.base_vocabulary
    if not public.items() <= own.items() and not model.why_no_base:
        message = "The tokenizer gives other ids than the base's, so the model may be reading nonsense."
        findings.append(blocker("other-tokenizer", message, "Save the tokenizer that training used."))
    if subject.target.files is None:
        return Answer("It gives the base's ids, and doesn't ship (--access api).", findings)
    if not public and model.base:
        message = "The base has no tokenizer, so the vocabulary may have been made from the records."
        findings.append(blocker("other-tokenizer", message, "Save the base's own tokenizer in its folder."))
    new = [token for token in (own if public else model.tokenizer.get_added_vocab()) if token not in public]
    findings += token_findings(sorted(new), subject.members, show_text=subject.options.show_text)
    return Answer(f"It has the base's {len(public):,} tokens, and {len(new):,} markers or common words.", findings)


CHECK = Check(
    "tokenizer",
    "Its dictionary holds no names",
    "Every token is the base's, a marker, or a word that is common in the records.",
    run,
    needs_records=False,
)
