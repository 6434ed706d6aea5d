"""Tokens that the base lacks ship as plain text, and no attack on the weights covers them."""

import re
from collections.abc import Collection, Sequence
from itertools import islice

from ppaudit.api.check import Answer, Check, blocker, failure, ok_unless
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
_COMMON, _COMMON_SHARE = 5, 0.02  # people; and a share of the records, which one person may hold several of


def token_findings(new: Collection[str], members: Sequence[Record], *, show_text: bool) -> list[Finding]:
    def told(tokens: list[str], what: str) -> str:
        quoted = f": {', '.join(tokens[:20])}" if show_text else ""
        return f"{len(tokens):,} tokens added to the tokenizer {what}{quoted}."

    people: dict[str, str] = {}
    for record in members if new else ():
        text = record.whole_text.casefold()
        people[record.group or text] = f"{people.get(record.group or text, '')}\n{text}"

    common = _COMMON if members and members[0].group else max(_COMMON, int(_COMMON_SHARE * len(people)))

    def is_common(token: str) -> bool:
        piece = token.casefold().removeprefix("##")
        held = re.compile(re.escape(piece) if token.startswith("##") else rf"(?<!\w){re.escape(piece)}(?!\w)").search
        return len(list(islice(filter(held, people.values()), common))) == common

    plain = [token.strip(" ▁Ġ") for token in new]
    personal = [token for token in plain if _PERSONAL.search(token)]
    rare = [token for token in plain if not (_PERSONAL.search(token) or _MARKER.fullmatch(token) or is_common(token))]
    remedy = "Train again without adding them."
    findings = [failure("personal-tokens", told(personal, "look like names, addresses, dates or ids"), remedy)]
    findings.append(blocker("rare-added-tokens", told(rare, f"occur in under {common} training records"), remedy))
    return [finding for finding, tokens in zip(findings, (personal, rare), strict=True) if tokens]


def run(subject: Subject, results: object) -> Answer:
    model, findings = subject.model, []
    own, public = model.tokenizer.get_vocab(), model.base_vocabulary
    if not public.items() <= own.items() and not model.why_no_base:
        message = "The tokenizer gives other ids than the base's, so the model may be reading nonsense."
        findings.append(blocker("other-tokenizer", message, "Save the tokenizer that training used."))
    if not subject.ships_weights:
        return ok_unless(findings, "It gives the base's ids, and doesn't ship (--access api).")
    if not public and model.base:
        message = "The base has no tokenizer, so the vocabulary may have been made from the records."
        findings.append(blocker("other-tokenizer", message, "Save the base's own tokenizer in its folder."))
    new = [token for token in (own if public else model.tokenizer.get_added_vocab()) if token not in public]
    findings += token_findings(sorted(new), subject.members, show_text=subject.options.show_text)
    return ok_unless(findings, f"It has the base's {len(public):,} tokens, and {len(new):,} markers or common words.")


CHECK = Check("tokenizer", "Every token is the base's, a marker, or a word that is common in the records.", run, False)
