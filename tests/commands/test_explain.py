"""The confidential page, and the answer to a request for erasure."""

import base64
import hashlib
import json
import re
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import dom_of
from named import base_in, options, tuned, visits, written

from ppaudit.audit.exposure import Scored
from ppaudit.records.record import Record

HOSTILE = "</p><img src=x onerror=document.title='hacked'>"
DRIVER = """
const shown = () => [...document.querySelectorAll("#people tbody tr")].filter((row) => !row.hidden);
const ids = () => shown().map((row) => row.cells[0].textContent);
const found = {all: shown().length, first: ids()[0]};
const buttons = document.querySelectorAll("#people th button");
buttons[1].click();
found.last = ids().at(-1);
buttons[0].click(); buttons[0].click();
found.sorted = ids().slice(1, 4);
const field = document.querySelector("#search");
field.value = "NAME";
field.dispatchEvent(new Event("input"));
found.searched = ids();
found.images = document.images.length;
document.body.dataset.found = btoa(JSON.stringify(found));
"""


@pytest.fixture
def scanned(world, cli):
    base = base_in(world)
    members = visits(0)
    members[0]["patient_id"] = HOSTILE
    tuned(base, members, epochs=5)
    assert cli("scan", "model", **options(base, members), out="out").status == 1
    return members


def test_the_page_ranks_searches_and_sorts_in_a_browser(scanned, cli):
    ran = cli("explain", "out/report.json")
    page = Path("out/confidential/explain.html")
    html = page.read_text()
    assert ran.status == 0 and not page.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert sum(f'<mark class="read">{row["name"]}</mark>' in html for row in scanned) > 75
    assert 'class="telling">' in html.partition("<tbody>\n")[2] and "Ġ" not in html and "doesn&#39;t help" in html
    outside = ran.out + ran.err + "".join(path.read_text() for path in Path("out").glob("*.*"))
    assert not any(row["name"] in outside for row in scanned)

    # The page allows only its own script, so a copy allows the driver too.
    driver = DRIVER.replace("NAME", scanned[7]["name"].upper())
    allowed = base64.b64encode(hashlib.sha256(driver.encode()).digest()).decode()
    copy = html.replace("script-src ", f"script-src 'sha256-{allowed}' ").replace(
        "</body>", f"<script>{driver}</script>"
    )
    Path("copy.html").write_text(copy)
    found = json.loads(base64.b64decode(re.search('data-found="(.*?)"', dom_of(Path("copy.html")))[1]))
    scores = pd.read_csv("out/records.csv").query("split == 'member'")
    top = scores.row[scores[json.loads(Path("out/report.json").read_text())["strongest"]].idxmax()]
    assert found["first"] == found["last"] == scanned[top - 1]["patient_id"]
    assert (found["all"], found["images"], found["sorted"]) == (150, 0, ["P0-1", "P0-2", "P0-3"])
    assert "P0-7" in found["searched"] and len(found["searched"]) < 3


def test_a_request_to_erase_is_answered_and_a_changed_input_is_refused(scanned, cli):
    said = cli("explain", "out", person="p0-7")
    assert "holds a trace" in said.out and scanned[7]["name"] not in said.out + said.err
    page = Path("out/confidential/person.html").read_text()
    assert scanned[7]["name"] in page and scanned[8]["name"] not in page
    for outsider in ("P1-7", "P2-7"):  # the second is of the population, and is scored anew
        said = cli("explain", "out", person=outsider)
        assert said.status == 0 and "holds a trace" not in said.out
    assert "no file of the scan has that id" in cli("explain", "out", person="nobody").err
    written("members.jsonl", scanned[1:])
    assert "changed since the scan" in cli("explain", "out").err


def test_a_classifier_s_single_records_are_explained(world, cli):
    assert cli("scan", world.model(), **world.data(references=0, out="out")).status == 1
    assert cli("explain", "out/report.json").status == 0
    html = Path("out/confidential/explain.html").read_text()
    assert "Records, the most exposed first" in html and "Class &#39;" in html and 'class="telling">' in html
    assert cli("explain", "out/report.json", person="3").status == 0
    assert "Give a member's row" in cli("explain", "out/report.json", person="P3").err


@pytest.mark.parametrize("gap", [0.0, 1.0, 6.0])
def test_no_trace_is_claimed_for_at_most_one_in_a_hundred_who_were_trained_on(gap):
    """Each member in turn is said to have left."""
    is_member = np.arange(1200) < 600
    scores = np.random.default_rng(0).normal(size=1200) + gap * is_member
    scored = Scored([Record("")] * 1200, is_member, scores)
    standing = np.array([scored.erasure(at, is_member=False, has_come_out=False).standing for at in range(1200)])
    assert (standing[is_member] == "untraced").mean() <= 0.01 and (standing[~is_member] == "traced").mean() <= 0.016
    assert ((standing[~is_member] == "untraced").mean() > 0.8) == (gap == 6)
    assert all(scored.erasure(at, is_member=True, has_come_out=False).standing != "untraced" for at in range(600, 700))
