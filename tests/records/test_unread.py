"""What a file holds beside its records."""

from dataclasses import replace
from pathlib import Path

import pytest
from named import written

from ppaudit.formats.options import ScanOptions
from ppaudit.records.fields import unread_fields
from ppaudit.records.reading import Columns, read_records
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.chat import unwritten_fields

SAID = "I have had a cough for three weeks now"


def read(rows, **options):
    return read_records(
        written(Path("a.jsonl"), rows), replace(CausalLM.layout, takes_tokens=True), Columns.of(ScanOptions(**options))
    )


def test_rows_in_another_layout_are_unread():
    rows = [{"messages": [{"role": "user", "content": f"Hello {at}"}]} for at in range(8)]
    rows += [{"conversations": [{"from": "human", "value": f"{SAID} {at}"}]} for at in range(2)]
    assert [each.name for each in unread_fields(read(rows))] == ["conversations"]


def test_a_mask_for_the_loss_is_read_and_an_unknown_one_is_not_dropped():
    file = read([{"input_ids": [5, 6, 7], "loss_mask": [0, 1, 1], "response_mask": [0, 0, 1]}])
    assert file.records[0].tokens[0].labels.tolist() == [-100, 6, 7]
    assert [each.name for each in unread_fields(file)] == ["response_mask"]
    with pytest.raises(InputError, match="--loss-on can't find the answers"):
        read([{"input_ids": [5, 6, 7]}], loss_on="completion")


def test_a_speaker_s_name_is_never_given_as_a_field():
    file = read([{"conversations": [{"from": "Megan Chang", "value": SAID}, {"from": "gpt", "value": "Rest."}]}])
    assert unwritten_fields(file.records, "lines", None) == {"the turns of an unusual role"}


def test_an_answer_that_is_no_text_is_refused_by_its_column():
    with pytest.raises(InputError, match="'output' must hold text or messages"):
        read([{"instruction": SAID, "output": {"code": 5}}])
