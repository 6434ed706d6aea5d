"""Under a guarantee, no single record may decide how the others are read, or what kind of model ships."""

from collections.abc import Hashable, Sequence
from typing import Any

from ppaudit.records.conversations import AS_WRITTEN
from ppaudit.records.reading import rows_named
from ppaudit.records.record import Record
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.chat import first_form


def _odd_rows(members: Sequence[Record], traits: Sequence[Hashable]) -> list[int]:
    usual = max(set(traits), key=traits.count)
    return [record.row for record, trait in zip(members, traits, strict=True) if trait != usual]


def check_one_form(members: Sequence[Record], tokenizer: Any) -> None:
    def form_of(record: Record) -> tuple[str | None, bool]:
        form = first_form(record, tokenizer) if record.turns else None
        starts_itself = (record.rendering or "").startswith(tokenizer.bos_token or ())
        return form, form == AS_WRITTEN and starts_itself

    rows = _odd_rows(members, list(map(form_of, members)))
    if rows:
        problem = "laid out unlike the rest, in the columns that are filled or the token that starts the text"
        raise InputError(f"{rows_named(rows)}: {problem}. Write all conversations alike.")


def check_one_kind_of_label(members: Sequence[Record]) -> None:
    rows = _odd_rows(members, [isinstance(record.label, list) for record in members])
    if rows:
        problem = "some labels are lists and others aren't, so these would decide the kind of model"
        raise InputError(f"{rows_named(rows)}: {problem}. Name it with --task.")
