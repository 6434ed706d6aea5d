"""What `ppaudit protect` hands over, what that costs, and how near attacks come to the proof."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import children_seconds, command, files_of, row, run_parts

from ppaudit.defenses.dp.accounting import Budget
from ppaudit.defenses.dp.heads.sums import NoisySums
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.protect.plan import make_plan
from ppaudit.defenses.protect.trials import stand_in_stats
from ppaudit.defenses.protect.usefulness import Evaluation
from ppaudit.formats.options import ProtectOptions
from ppaudit.formats.policy import Limits
from ppaudit.formats.stored import read_report
from ppaudit.runtime.cache import Cache
from ppaudit.stats.epsilon import mu_from_canaries
from ppaudit.stats.roc import Roc
from ppaudit.stats.tradeoff import proving_mu
from ppaudit.training.recipe import Recipe


def _runs(given: Any, name: str, **options: Any) -> None:
    """The whole command once, with an empty cache. The other runs draw its noise again, and skip the audit."""
    out, cache = given.work / f"protect-{name}", given.work / "protect-cache"
    for folder in (out, cache):
        shutil.rmtree(folder, ignore_errors=True)
    before = children_seconds()
    status, seconds, memory = command("protect", **options, cache=cache, ledger=cache / "ledger.json", out=out)
    row(name, "seconds", seconds, "CPU seconds", children_seconds() - before, "GB", memory)
    report = read_report(out / "confidential")
    ways, best = report.protection.ways, max(report.attacks, key=lambda attack: attack.auc.value)
    row(name, "exit", status, report.basis, best.name, best.auc.value)
    row(name, report.protection.metric, *(cell for way in ways for cell in (way.name, way.utility.value)))
    _draws(given, name, **options)


def _draws(given: Any, name: str, **options: Any) -> None:
    """With the vectors that the last whole command left in the cache."""
    plan = make_plan(None, ProtectOptions(**options), Cache.at(given.work / "protect-cache"))
    evaluation = Evaluation.of(plan)
    draws = [plan.task.utility(stand_in_stats(evaluation, plan.mu, name)) for _ in range(given.runs)]
    for metric in draws[0]:
        figures = [draw[metric] for draw in draws]
        row(name, metric, "median", np.median(figures), "of", *figures)


def banking(given: Any) -> None:
    files = files_of(given.data, "banking")
    texts = pd.read_csv(given.data / "banking/population.csv")[["text"]]
    texts.to_csv(proxy := given.work / "unlabelled.csv", index=False)
    _runs(given, "banking-proxy", **files, proxy=proxy)
    _draws(given, "banking", **files)


def entities(given: Any) -> None:
    """The first 1,000 sentences of `dev`, less any that are in `train`, are the proxy. The next 1,000 are held out."""
    train, dev = ((given.data / f"entities/{name}.tsv").read_text().strip().split("\n\n") for name in ("train", "dev"))
    public = [" ".join(line.split("\t")[0] for line in each.splitlines()) for each in dev[:1000] if each not in train]
    (proxy := given.work / "sentences.txt").write_text("\n".join(public))
    (unseen := given.work / "unseen.tsv").write_text("\n\n".join(dev[1000:2000]))
    for count, measure in ((len(train), _runs), (600, _draws)):
        (members := given.work / f"tagged-{count}.tsv").write_text("\n\n".join(train[:count]))
        options = {"members": members, "non_members": unseen, "task": "token-classification"}
        measure(given, f"entities-{count}-proxy", **options, proxy=proxy)
        _draws(given, f"entities-{count}", **options)


def abstracts(given: Any) -> None:
    _runs(given, "abstracts", **files_of(given.data, "abstracts"), max_records=500)


def note_sections(given: Any) -> None:
    """Also as if every four notes in a row were one patient's."""
    options = files_of(given.data, "note-sections") | {"labels": given.data / "note-sections/labels.csv"}
    _runs(given, "note-sections", **options)
    notes = pd.read_csv(options["members"], keep_default_na=False)
    notes.assign(patient_id=notes.index // 4).to_csv(members := given.work / "four-notes.csv", index=False)
    _draws(given, "four notes a patient", **options | {"members": members})


def question_pairs(given: Any) -> None:
    """The question stands for its asker."""
    if not (folder := given.work / "protect-pairs").exists():
        command("split", given.data / "question-pairs/pairs.csv", group_column="question", holdout=0.2, out=folder)
    files = {"members": folder / "members.csv", "non_members": folder / "non-members.csv"}
    _runs(given, "question-pairs", **files, group_column="question", max_records=500)


def dialogues(given: Any) -> None:
    """The share of plain fine-tuning's gain in loss that is kept. The proxy is 200 other visits."""
    train, holdout = (_as_texts(given.data / f"dialogues/{name}.jsonl") for name in ("train", "holdout"))
    files = {}
    for role, texts in (("members", train), ("non_members", holdout[:200]), ("proxy", holdout[-200:])):
        files[role] = given.work / f"protect-dialogues-{role}.csv"
        pd.DataFrame({"text": texts}).to_csv(files[role], index=False)
    options = files | {"task": "causal-lm", "base": "distilbert/distilgpt2", "max_length": 32}
    cache = Cache.at(given.work / "protect-dialogues-cache")
    alone = make_plan(None, ProtectOptions(**options | {"proxy": None}), cache)
    helped = make_plan(None, ProtectOptions(**options), cache)
    evaluation = Evaluation.of(alone)

    def loss_of(network: Any) -> float:
        return math.log(evaluation.of_network(network).headline.value)

    training = alone.noisy_training.training
    plain = training.fresh_network()
    before = loss_of(plain)
    training.fit(plain, training.examples, Recipe(epochs=2, learning_rate=1e-4, batch_size=8))
    after = loss_of(plain)
    row("perplexity of the base, and after plain fine-tuning", math.exp(before), math.exp(after))

    def share_of(network: Any) -> float:
        return (before - loss_of(network)) / (before - after)

    name, network = helped.provider.without_records(helped.noisy_training.training)
    row(name, "share of the gain", share_of(network))
    for budget, changes in (("a proof", {}), ("ε = 8", {"mu": None, "epsilon": 8})):
        for name, plan in (("no proxy", alone), ("the proxy", helped)):
            provider = plan.provider.replace(**changes)
            shares = [share_of(provider.train(plan.noisy_training.training).network) for _ in range(given.runs)]
            row(f"{budget}, {name}", "share of the gain: median", np.median(shares), "of", *shares)


def _as_texts(source: Path) -> list[str]:
    turns = (json.loads(line)["messages"] for line in source.read_text().splitlines())
    return ["\n".join(turn["content"] for turn in each) for each in turns]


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
    parts = (banking, entities, abstracts, note_sections, question_pairs, dialogues, worst_case)
    run_parts(__doc__, *parts, runs=5)
