import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from world import LEAKY_RECIPE, WORDS, finding_ids, make_keys, notes, write_csv

import ppaudit
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.stored import read_report


def test_the_whole_road_and_that_it_leaks_nothing(world, cli, tmp_path, monkeypatch):
    rows = [row | {"patient_id": f"MRN77{at // 2:04}"} for at, row in enumerate(notes(4000, seed=5))]
    rows = [row | {"text": f"{row['text']} Zebediah"} for row in rows]
    write_csv(Path("notes.csv"), rows)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    ran = [
        cli("split", "notes.csv", holdout=0.5, out="data"),
        cli("init", base=world.base("shallow")),
    ]
    people = [
        {line.split(",")[-1] for line in Path(f"data/{name}.csv").read_text().splitlines()[1:]}
        for name in ("members", "non-members")
    ]
    assert len(people[0]) == len(people[1]) == 1000 and not people[0] & people[1]
    assert ScanOptions.resolve(None, {}).group_column == "patient_id"

    ran.append(cli("train", "teacher", epochs=1, learning_rate=5e-3, out="model"))
    ran.append(cli("scan", "model", workers=1, references=0))
    assert ran[-1].status == 1 == cli("verify", "ppaudit-report/report.json", "model").status
    ran.append(cli("train", "teacher", epochs=3, learning_rate=3e-3, freeze_embeddings=True, out="fixed"))
    ran.append(cli("scan", "fixed", workers=1, out="report"))
    assert ran[-1].status == 0, ran[-1].out
    ran.append(cli("report", "report/report.json", model_card="fixed"))
    make_keys()
    ran.append(cli("sign", "report/report.json", key="private.pem"))
    assert cli("verify", "report/report.json", "fixed", public_key="public.pem").status == 0
    signed = base64.b64decode(json.loads(Path("report/report.sig").read_text())["dsseEnvelope"]["payload"])
    Path("summary.md").write_bytes(Path("summary.md").read_bytes() + signed)

    outputs = [path for folder in ("ppaudit-report", "report", "model", "fixed") for path in Path(folder).rglob("*.*")]
    texts = [path.read_bytes().decode("latin-1") for path in [*outputs, Path("summary.md")]] + [
        r.out + r.err for r in ran
    ]
    secrets = [
        "zebediah",
        "mrn77",
        str(tmp_path).lower(),
        str(world.root).lower(),
        *(row["text"][8:22] for row in rows[:300]),
    ]
    assert len(outputs) > 20 and not [secret for text in map(str.lower, texts) for secret in secrets if secret in text]
    assert Path("report/records.csv").stat().st_mode & 0o077 == 0

    weights = bytearray(Path("fixed/model.safetensors").read_bytes())
    weights[-1] ^= 1
    Path("fixed/model.safetensors").write_bytes(weights)
    changed = cli("verify", "report/report.json", "fixed")
    assert changed.status == 2 and "model.safetensors" in changed.err


def test_show_text_quotes_and_says_so(world):
    report = ppaudit.scan(world.model("bert"), **world.small(show_text=True, out="report"))
    assert world.rows["members"][report.exposed[0].row - 1]["text"] == report.exposed[0].text
    assert (
        "Confidential" in Path("report/report.html").read_text()
        and Path("report/report.html").stat().st_mode & 0o077 == 0
    )


@pytest.fixture
def audited(world):
    shutil.copytree(world.model("bert"), "model")
    Path("model/README.md").write_text("---\nlicense:   mit # ours\n---\n# Model\n")
    ppaudit.scan("model", **world.small(out="report"))
    return ("verify", "report/report.json", "model")


def test_verify_sees_any_change_but_our_own_card_section(audited, cli):
    for _ in range(2):
        assert cli("report", "report/report.json", model_card="model").status == 0
    card = ModelCard.load("model/README.md")
    assert card.data.license == "mit" and card.text.count("FAIL") == 1 and cli(*audited).status == 1
    Path("model/tokenizer.json").write_text("{}")
    Path("model/.hidden").touch()
    Path("model/config.json").unlink()
    assert all(word in cli(*audited).err for word in ("Changed", "Added", "Removed"))


def test_verify_refuses_a_stricter_policy_and_needs_no_torch(world, audited, cli):
    for policy, status in {
        "[limits]\nauc = 0.7": 1,
        "[limits]\ntpr = 0.02": 2,
        "[limits.person]": 2,
        "[limits.threats]\nbackdoor = 0.1": 2,
    }.items():
        Path("policy.toml").write_text(policy)
        assert cli(*audited, config="policy.toml").status == status
    ppaudit.scan("model", **world.small(out="report", access="api"))
    assert cli(*audited).status == 2 and cli(*audited, access="api").status != 2
    code = (
        f"import sys; from ppaudit.cli.main import main; main({[*audited, '--access', 'api']}); sys.exit('torch' in"
        " sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_hardening(world, cli):
    shutil.copytree(world.model(), "model")
    Path("model/optimizer.pt").write_bytes(b"\0")
    before = {path: path.read_bytes() for path in Path("model").iterdir()}
    options = world.data(references=2)
    ran = cli("harden", "model", out="copy", report="report", **options, **LEAKY_RECIPE)
    report, k = read_report(Path("report")), json.loads(Path("copy/ppaudit.json").read_text())["hardened_from"]
    assert ran.status == report.exit_status and before == {path: path.read_bytes() for path in Path("model").iterdir()}
    assert {path.suffix for path in Path("copy").iterdir()} == {".json", ".safetensors"}
    assert len({path.stat().st_mode for path in Path("copy").iterdir()}) == 1
    assert (
        report.hardening.attacks_before["vocabulary"].tpr_at_fpr["0.01"].value > 0.2
        and k == report.hardening.min_records > 1
    )
    assert report.attack("vocabulary").tpr_at_fpr["0.01"].value <= 0.05 and report.references.matched
    counts = torch.tensor([sum(word in row["text"].split() for row in world.rows["members"]) for word in WORDS[5:400]])
    name = "embeddings.word_embeddings.weight"
    reset = (
        load_file("copy/model.safetensors")[f"bert.{name}"] == load_file(world.base() / "model.safetensors")[name]
    ).all(1)
    assert (reset[5:400] == (counts < k)).all()
    assert cli("verify", "report/report.json", "copy").status == ran.status


def test_an_informed_attacker_beats_light_hardening(world, cli):
    cli("harden", world.model(), out="copy", min_records=2, **world.data(references=0))
    informed = ppaudit.scan("copy", **world.data(references=0))
    assert informed.verdict == "fail" and "ppaudit protect" in informed.next_steps[0]
    assert informed.attack("vocabulary").tpr_at_fpr["0.01"].low > 0.05
    assert "inside --out" in cli("harden", world.model(), out="new", report="new/report", **world.data()).err
    shutil.copy(world.model() / "model.safetensors", "copy")
    stale = ppaudit.scan("copy", **world.data(references=0))
    assert "stale-manifest" in finding_ids(stale) and stale.attack("vocabulary").auc.value > 0.95
