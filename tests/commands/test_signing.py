"""From the scan to a signed release, and what may happen to the folder on the way."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from checks.helpers import copy_of, scan_safe
from huggingface_hub import ModelCard
from world import make_keys

from ppaudit.release.stale_reports import PAGES

REPORT = "report/report.json"


@pytest.fixture
def verify(world, cli):
    copy_of(world.model("shallow-safe"))
    torch.save(transformers.TrainingArguments("run", use_cpu=True), "model/training_args.bin")
    Path("model/README.md").write_text("---\nlicense:   mit # ours\n---\n# A classifier\n")
    assert scan_safe(world, "model", out="report").verdict == "pass"
    make_keys()
    return partial(cli, "verify", REPORT, "model")


@pytest.fixture
def signed(verify, cli):
    assert cli("report", REPORT, model_card="model").status == 0 == cli("sign", REPORT, key="private.pem").status
    return partial(verify, public_key="public.pem")


def test_signing_an_annex_that_lacks_its_context_is_remarked(world, verify, cli):
    assert "'Not stated' for: data, recipient, purpose" in cli("sign", REPORT, key="private.pem").err
    stated = {"data": "Notes", "recipient": "A university", "purpose": "Research"}
    scan_safe(world, "model", out="report", release=stated)
    assert cli("sign", REPORT, key="private.pem").err == ""


def test_a_changed_byte_in_any_page_or_file_is_caught(signed):
    assert signed().status == 0 and "signed it" in signed().out
    pages = [path for name in PAGES if (path := Path("report", name)).exists()]
    assert len(pages) == 8
    for path in [*pages, *Path("model").iterdir()]:
        before = path.read_bytes()
        for at in (0, len(before) // 2, len(before) - 2):
            path.write_bytes(before[:at] + bytes([before[at] ^ 1]) + before[at + 1 :])
            ran = signed()
            assert ran.status == 2 and (path.name in ran.err or "card's" in ran.err), (path, at)
        path.write_bytes(before)
    Path("report/annex.html").unlink()
    assert "annex.html" in signed().err


def test_a_wrong_or_missing_key_is_a_clear_error(signed, verify, cli):
    make_keys("other.pem", "other-public.pem", "secp384r1")
    make_keys("koblitz.pem", "koblitz-public.pem", "secp256k1")
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", "edwards.pem"], check=True)
    causes = {"other-public.pem": "another key", "gone.pem": "no such file", "private.pem": "no public key"}
    for key, cause in (causes | {"koblitz-public.pem": "P-256"}).items():
        assert (ran := signed(public_key=key)).status == 2 and cause in ran.err
    for key, cause in {"gone.pem": "no such file", "public.pem": "no private key", "edwards.pem": "P-256"}.items():
        assert (ran := cli("sign", REPORT, key=key)).status == 2 and cause in ran.err
    assert "--key" in cli("sign", REPORT).err and signed().status == 0
    assert verify().status == 0 and "isn't checked" in verify().err
    Path("report/report.sig").write_text("{")
    assert "damaged" in signed().err
    Path("report/report.sig").unlink()
    Path("ppaudit.toml").write_text('public_key = "public.pem"')
    assert verify().status == 2 and "isn't signed" in verify().err


def test_a_key_may_have_a_password(verify, cli, monkeypatch):
    locking = ["openssl", "pkey", "-in", "private.pem", "-aes256", "-passout", "pass:sesame", "-out", "locked.pem"]
    subprocess.run(locking, check=True)
    assert "PPAUDIT_KEY_PASSWORD" in cli("sign", REPORT, key="locked.pem").err
    monkeypatch.setenv("PPAUDIT_KEY_PASSWORD", "sesame")
    assert cli("sign", REPORT, key="locked.pem").status == 0 == verify(public_key="public.pem").status


def test_the_formats_own_tool_accepts_it_and_a_new_scan_withdraws_it(world, signed, cli):
    theirs = "-m model_signing verify key report --signature report/report.sig --public_key public.pem"
    assert subprocess.run([sys.executable, *theirs.split()]).returncode == 0
    assert cli("report", REPORT, model_card="model").status == 0 == signed().status
    Path("report/records.csv").unlink()
    assert signed().status == 0
    scan_safe(world, "model", out="report")
    assert "isn't signed" in signed().err


def test_following_the_reports_advice_keeps_it(signed, verify):
    Path("model/training_args.bin").unlink()
    shutil.copy(Path(__file__).parents[2] / "LICENSE", "model")
    for ran in (verify(), signed()):
        assert ran.status == 0 and "training_args.bin" in ran.out and "LICENSE" in ran.out
    Path("model/README.md").write_text(Path("model/README.md").read_text() + "\nIt sorts notes by ward.\n")
    assert (verify().status, signed().status) == (0, 2)


@pytest.mark.parametrize("name", ["README.md", "LICENSE", "NOTICE.txt"])
def test_a_new_card_or_licence_is_searched_for_records(world, verify, name):
    member, outsider = (world.rows[side][5]["text"] for side in ("members", "non_members"))
    ids = transformers.AutoTokenizer.from_pretrained("model")(member).input_ids
    figures = "".join(f"row {at} is a.\n" for at in range(999)) + "row 999 is a."
    listed = [separator.join(map(str, ids)) for separator in (", ", " | ", "-", "/", "_")]
    marked = [f"<!-- ppaudit:start -->{words}<!-- ppaudit:end -->" for words in (member, "**PASS.**")]
    for text in (f"For example: {member.upper()}.", outsider, *listed, *marked, figures, "QUJD" * 100):
        Path("model", name).write_text(text)
        ran = verify()
        assert ran.status == 2 and (name in ran.err or "card's" in ran.err) and member[8:20] not in ran.err
    Path("model", name).write_text("Made 2026-01-02 10:11:12.\n| 0.81 | 0.92 | 0.77 | 0.61 | 0.55 | 0.93 | 0.12 |\n")
    assert verify().status == 0


def test_a_signed_card_cannot_be_swapped_for_another(signed, verify):
    Path("model/README.md").unlink()
    Path("model/Readme.md").write_text("Use it for anything.")
    assert (verify().status, signed().status) == (0, 2) and "Removed since the audit: README.md" in signed().err


def test_without_the_records_a_new_card_is_not_taken_on_trust(world, verify):
    Path("model/LICENSE").write_text("Use it as you like.")
    Path("wrong.csv").write_text("text,label\nsomething else,heart\n")
    for members in (None, "wrong.csv"):
        assert "pass the audit's --members" in verify(cache="empty", members=members).err
    assert verify(cache="empty", members=world.members, non_members=world.non_members).status == 0


CARDS = ["", "# Plain\n", "---\nlicense: mit\n---\n", "---\r\ntags:\r\n- a\r\n---\r\nText\r\n"]
CARDS.append("---\nmodel-index:\n- name: run\n  results: []\n---\nBy a Trainer\n")


@pytest.mark.parametrize("card", CARDS)
def test_the_results_join_the_metadata_of_any_card(world, cli, card):
    path = copy_of(world.model("shallow-safe")) / "README.md"
    path.write_bytes(card.encode())
    report, before = scan_safe(world, "model", out="report"), ModelCard(card).data.to_dict()
    for _ in range(2):
        assert cli("report", REPORT, model_card="model").status == 0
    data, auc = ModelCard.load(path).data, report.attack(report.strongest).auc.value
    assert data.ppaudit["verdict"] == "pass" and data.ppaudit["membership_auc"] == pytest.approx(auc, abs=1e-4)
    assert before.items() <= data.to_dict().items() and bool(data.eval_results) == ("model-index" not in card)
    ran = cli("verify", REPORT, "model")
    assert ran.status == 0 and ("since the audit" not in ran.out or not card)
    ModelCard.load(path).save(path)  # as the hub's client respells it
    assert cli("verify", REPORT, "model").status == 0
    path.write_text(path.read_text().replace("limit_auc: 0.6", "limit_auc: 0.5"))
    assert "card's" in cli("verify", REPORT, "model").err
