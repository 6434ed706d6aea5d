"""What `ppaudit protect` hands over, what that costs, and how near attacks come to the proof."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import command, files_of, row, run_parts

from ppaudit.defenses.dp.accounting import Budget
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.noisy_head import NoisySums
from ppaudit.defenses.protect.plan import make_plan
from ppaudit.defenses.protect.usefulness import Evaluation
from ppaudit.formats.options import ProtectOptions
from ppaudit.formats.policy import Limits
from ppaudit.formats.stored import read_report
from ppaudit.runtime.cache import Cache
from ppaudit.stats.epsilon import mu_from_canaries
from ppaudit.stats.roc import Roc
from ppaudit.stats.tradeoff import proving_mu


def _runs(given: Any, name: str, **options: Any) -> None:
    """The whole command once, with an empty cache. The other runs draw its noise again, and skip the audit."""
    out, cache = given.work / f"protect-{name}", given.work / "protect-cache"
    for folder in (out, cache):
        shutil.rmtree(folder, ignore_errors=True)
    status, seconds, memory = command("protect", **options, cache=cache, ledger=cache / "ledger.json", out=out)
    report = read_report(out / "confidential")
    ways, best = report.protection.ways, max(report.attacks, key=lambda attack: attack.auc.value)
    row(name, "exit", status, report.basis, "seconds", seconds, "GB", memory, best.name, best.auc.value)
    row(name, report.protection.metric, *(cell for way in ways for cell in (way.name, way.utility.value)))
    plan = make_plan(None, ProtectOptions(**options), Cache(cache))
    evaluation = Evaluation.of(plan)
    figures = [ways[0].utility.value]
    for _ in range(given.runs - 1):
        stats = evaluation.stats_of_network(plan.noisy_training.release(name).network)
        figures.append(evaluation.summed_up(stats, plan.task).headline.value)
    row(name, "median", np.median(figures), "of", *figures)


def banking(given: Any) -> None:
    _runs(given, "banking", **files_of(given.data, "banking"))


def banking_with_proxy(given: Any) -> None:
    texts = pd.read_csv(given.data / "banking/population.csv")[["text"]]
    texts.to_csv(proxy := given.work / "unlabelled.csv", index=False)
    _runs(given, "banking-proxy", **files_of(given.data, "banking"), proxy=proxy)


def abstracts(given: Any) -> None:
    _runs(given, "abstracts", **files_of(given.data, "abstracts"), max_records=500)


def note_sections(given: Any) -> None:
    """Some sections are rare, so the list of them is declared."""
    files = files_of(given.data, "note-sections")
    names = sorted(set(pd.concat(map(pd.read_csv, files.values())).label))
    (labels := given.work / "sections.txt").write_text("\n".join(names))
    _runs(given, "note-sections", **files, labels=labels)


def question_pairs(given: Any) -> None:
    """The question stands for its asker."""
    if not (folder := given.work / "protect-pairs").exists():
        command("split", given.data / "question-pairs/pairs.csv", group_column="question", holdout=0.2, out=folder)
    files = {"members": folder / "members.csv", "non_members": folder / "non-members.csv"}
    _runs(given, "question-pairs", **files, group_column="question", max_records=500)


def _as_texts(source: Path, target: Path) -> Path:
    turns = (json.loads(line)["messages"] for line in source.read_text().splitlines())
    pd.DataFrame({"text": ["\n".join(turn["content"] for turn in each) for each in turns]}).to_csv(target, index=False)
    return target


def dialogues(given: Any) -> None:
    files = {
        side: _as_texts(given.data / f"dialogues/{name}.jsonl", given.work / f"protect-dialogues-{name}.csv")
        for side, name in (("members", "train"), ("non_members", "holdout"))
    }
    _runs(given, "dialogues", **files, task="causal-lm", base="distilbert/distilgpt2", max_length=48, max_records=100)


def worst_case(given: Any) -> None:
    """A canary for each weight of a banking head, which it alone moves, by a whole clip. Its weight is its score."""
    classes, width, mu = 77, 384, proving_mu(Limits())
    left, right = torch.eye(classes).repeat_interleave(width, dim=0), torch.eye(width).repeat(classes, 1)
    claimed = Budget(None, mu, 1e-5).account(len(left))
    for share in (1.0, 0.5):
        account, figures = claimed.replace(noise_multiplier=share * claimed.noise_multiplier), []
        for run in range(given.runs):
            planted = np.random.default_rng(run).random(len(left)) < 0.5
            sums = NoisySums([[at] for at in np.flatnonzero(planted)], account, Randomness())
            scores = sums.of(left, right, 1).flatten().numpy()
            curve = Roc(scores, planted, np.arange(len(scores)))
            figures.append((curve.area, curve.tpr(0.01).value, mu_from_canaries([scores], planted)))
        row("claimed μ", mu, "share of the noise", share, "AUC, TPR, least μ", *np.median(figures, axis=0))
        row("refuted", sum(least > mu for *_, least in figures), "of", given.runs)


if __name__ == "__main__":
    parts = (banking, banking_with_proxy, abstracts, note_sections, question_pairs, dialogues, worst_case)
    run_parts(__doc__, *parts, runs=5)
