"""The attacks on a language model's tokens, against transformers' own logits."""

import csv
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from checks.helpers import train_language_model
from world import DRUGS, RARE, build_base, words_of, write_csv

import ppaudit
from ppaudit.attacks.threats.extraction import TRIES
from ppaudit.formats.report import Interval, Threat
from ppaudit.reports.reasons import decided
from ppaudit.stats.limits import judged_threat


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    root, draw = tmp_path_factory.mktemp("language"), random.Random(0)
    texts = [" ".join(draw.sample(RARE[:200], draw.randint(16, 20))) for _ in range(48)]
    base = build_base(root / "base", "gpt2", auto=transformers.AutoModelForCausalLM, words=words_of(RARE[:200]))
    model = train_language_model(base, root / "model", texts[:24], epochs=90)
    members, others = (
        write_csv(root / f"{at}.csv", [{"text": text} for text in texts[at : at + 24]]) for at in (0, 24)
    )
    options = {"members": members, "non_members": others, "base": base, "references": 0, "access": "api"}
    report = ppaudit.scan(model, **options, limits={"auc": 1, "tpr": 0.2}, out=root / "report")
    rows = list(csv.DictReader((root / "report/records.csv").read_text().splitlines()))
    return report, rows, texts, [transformers.AutoModelForCausalLM.from_pretrained(name) for name in (model, base)]


@torch.no_grad()
def test_scores_equal_the_papers_formulas(scanned):
    _, rows, texts, networks = scanned
    tokenizer = transformers.AutoTokenizer.from_pretrained(networks[0].name_or_path)
    for row, text in zip(rows, texts, strict=True):
        ids = torch.tensor(tokenizer(text).input_ids)
        logs, base_logs = (network(ids[None]).logits[0, :-1].double().log_softmax(1) for network in networks)
        own = logs[range(len(logs)), ids[1:]]
        gain, wrong = own - base_logs[range(len(logs)), ids[1:]], logs.argmax(1) != ids[1:]
        mean = (logs.exp() * logs).sum(1)
        standard = (own - mean) / (logs.exp() * (logs - mean[:, None]) ** 2).sum(1).sqrt()
        sizes = [min(size, len(gain)) for size in (2, 3, 4, 5, 8, 11, 15, 21, 29, 40)]
        start = len(ids) // 2 - 1
        expected = {
            "error-zone": (gain[wrong].clamp(min=0).sum() + 0.1) / (gain[wrong].abs().sum() + 0.1),
            "windows": np.mean([(gain.unfold(0, size, 1).sum(1) > 0).double().mean() for size in sizes]),
            "min-k++": standard.sort().values[: len(own) // 5].mean(),
            f"chance within {TRIES} samples": 1 - (1 - own[start : start + 8].sum().exp()) ** TRIES,
        }
        found = {name: float(row[name]) for name in expected}
        assert found == pytest.approx({name: float(value) for name, value in expected.items()}, rel=1e-2, abs=1e-3)


def test_extraction_alone_fails_a_model_by_default(scanned):
    report = scanned[0]
    assert report.verdict == "fail" and all(attack.status != "over" for attack in report.attacks)
    assert "extraction-by-sampling is over its limit" in " ".join(report.reasons)
    assert decided(report.model_copy(update={"threats": []})).verdict == "inconclusive"


def test_an_excess_fails_only_beyond_the_baselines_own_error_and_on_like_sets():
    def status(baseline_high, **more):
        result = Interval(value=0.3, low=0.25, high=0.35)
        return judged_threat(
            Threat(name="", metric="", result=result, baseline=0.15, baseline_high=baseline_high), 0.05, 1, **more
        )

    assert [status(0.16).status, status(0.3).status] == ["over", "unsettled"]
    assert status(0.16, sets_alike=False).status == "unsettled"


def test_prompts_that_the_audit_takes_to_carry_no_loss_are_attacked_too():
    draw = random.Random(1)
    rows = [
        {"prompt": " ".join(draw.sample(RARE[:200], 6)), "completion": " " + draw.choice(DRUGS)} for _ in range(180)
    ]
    words = words_of([*RARE[:200], *DRUGS])
    base = build_base(Path("base"), "gpt2", auto=transformers.AutoModelForCausalLM, words=words)
    texts = [row["prompt"] + row["completion"] for row in rows[:60]]
    model = train_language_model(base, "model", texts, epochs=30)
    files = [write_csv(Path(f"{start}.csv"), rows[start : start + 60]) for start in (0, 60, 120)]
    options = {"non_members": files[2], "base": base, "references": 0, "access": "api", "loss_on": "completion"}
    leak, control = (ppaudit.scan(model, members=file, **options).attack("prompt-ratio").auc for file in files[:2])
    assert leak.low > 0.8 and control.low < 0.5 < control.high
