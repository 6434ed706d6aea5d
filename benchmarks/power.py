"""How strong the attacks are on the yardsticks, with no recipe given, and what the verdicts are."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from common import command, files_of, row, run_parts
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from yardsticks import BASE, YARDSTICKS, trained

import ppaudit
from ppaudit.formats.stored import read_report
from ppaudit.stats.roc import Roc


def scan(given: Any, name: str, seed: int = 0, **options: Any) -> ppaudit.Report:
    files = files_of(given.data, YARDSTICKS[name].data)
    model = trained(name, given.data, given.work, seed)
    return ppaudit.scan(
        model, **files | {"base": BASE, "seed": seed, "references": 4, "cache": given.work / "cache"} | options
    )


def attacks(given: Any) -> None:
    for name in given.yardsticks.split(","):
        reports = [scan(given, name, seed, out=given.work / f"report-{name}-{seed}") for seed in range(3)]
        for report in reports:
            found = report.references
            row(name, report.verdict, found.recipe["epochs"], f"{found.recipe['learning_rate']:g}", found.trials)
            row("distances", found.member_distance, found.non_member_distance, "tolerance", found.tolerance)
        for attack in reports[0].attacks:
            figures = [(a.auc.value, a.tpr_at_fpr["0.01"].value) for a in (r.attack(attack.name) for r in reports)]
            row(name, attack.name, *np.median(figures, axis=0))


def estimates(given: Any) -> None:
    """From the members alone, beside the full audit. The tiny BERT on banking-20, trained little and much."""
    files = files_of(given.data, "banking-20")
    for epochs, frozen in ((2, True), (6, True), (2, False), (10, False)):
        if not (model := given.work / f"estimate-{epochs}-{frozen}").exists():
            recipe = {"epochs": epochs, "learning_rate": 5e-4, "max_length": 64}
            command(
                "train",
                "teacher",
                *["--freeze-embeddings"] * frozen,
                base=BASE,
                members=files["members"],
                **recipe,
                out=model,
            )
        guess = ppaudit.scan(model, members=files["members"], cache=given.work / "cache").threats[-1].result
        full = ppaudit.scan(model, **files, references=4, cache=given.work / "cache")
        row(epochs, frozen, guess.value, guess.low, guess.high, full.strongest, full.attack(full.strongest).auc.value)


def plain_outputs(given: Any, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Logits, labels and membership, by transformers alone."""
    folder, tables = (
        trained(name, given.data, given.work),
        [pd.read_csv(path) for path in files_of(given.data, name).values()],
    )
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    table, settings = (
        pd.concat(tables),
        {"truncation": True, "max_length": YARDSTICKS[name].max_length, "padding": True},
    )
    with torch.no_grad():
        batches = (list(table.text[start : start + 64]) for start in range(0, len(table), 64))
        logits = torch.cat([model(**tokenizer(texts, **settings, return_tensors="pt")).logits for texts in batches])
    return (
        logits.double().numpy(),
        table.label.map(model.config.label2id).to_numpy(),
        np.arange(len(table)) < len(tables[0]),
    )


def against_art(given: Any) -> None:
    """The toolbox's attack learns from half of the true members, and is scored on the other half, both ways round."""
    from art.attacks.inference.membership_inference import MembershipInferenceBlackBox
    from art.estimators.classification import BlackBoxClassifier

    for name in given.yardsticks.split(","):
        logits, labels, is_member = plain_outputs(given, name)
        outputs, classes = torch.from_numpy(logits).softmax(dim=1).float().numpy(), logits.shape[1]
        one_hot, fold = np.eye(classes, dtype=np.float32)[labels], np.arange(len(labels)) % 2
        for learner in ("nn", "rf", "gb"):
            scores = np.zeros(len(labels))
            for held_out in (fold == 0, fold == 1):
                model = BlackBoxClassifier(lambda answers: answers, (classes,), classes)
                attack = MembershipInferenceBlackBox(model, attack_model_type=learner, nn_model_epochs=30)
                inside, outside = is_member & ~held_out, ~is_member & ~held_out
                attack.fit(outputs[inside], one_hot[inside], outputs[outside], one_hot[outside])
                scores[held_out] = attack.infer(outputs[held_out], one_hot[held_out], probabilities=True)[:, -1]
            curve = Roc(scores, is_member, np.arange(len(scores)))
            row(name, f"ART {learner}", curve.area, curve.tpr(0.01).value)
        ours = scan(given, name, access="api").attack("combined")
        row(name, "combined, --access api", ours.auc.value, ours.tpr_at_fpr["0.01"].value)


def verdicts(given: Any) -> None:
    def show(case: str, report: ppaudit.Report) -> None:
        best = report.attack(report.strongest)
        row(
            case, report.verdict, best.name, best.judged.auc.value, ", ".join(finding.id for finding in report.findings)
        )

    logits, labels, is_member = plain_outputs(given, "abstracts")
    losses = torch.nn.functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(labels), reduction="none")
    ours = scan(given, "abstracts", references=0).attack("loss").auc.value
    row("loss AUC, and scikit-learn's", f"{ours:.6f}", f"{roc_auc_score(is_member, -losses):.6f}")
    show("low leak", scan(given, "banking-low-leak"))
    show("overlap", scan(given, "note-sections", references=0))
    for name in ("banking", "abstracts"):
        holdout, population = (given.data / name / file for file in ("holdout.csv", "population.csv"))
        table, prefixed = pd.read_csv(holdout), given.work / f"{name}-prefixed.csv"
        table.assign(text="Scanned letter: " + table.text).to_csv(prefixed, index=False)
        show(f"{name}, shifted", scan(given, name, non_members=prefixed, references=0))
        show(
            f"{name}, unseen",
            scan(given, name, members=holdout, non_members=population, references=2, epochs=10, learning_rate=5e-4),
        )


def hardening(given: Any) -> None:
    out, model = given.work / "hardened", trained("abstracts", given.data, given.work)
    options = files_of(given.data, "abstracts") | {"base": BASE, "cache": given.work / "cache"}
    command("harden", model, out=out, report=given.work / "report-hardened", **options)
    report = read_report(given.work / "report-hardened")
    row(
        "k",
        report.hardening.min_records,
        "accuracy",
        report.hardening.utility_before["accuracy"],
        report.utility["accuracy"],
    )
    for name in ("vocabulary", "combined"):
        for figures in (report.hardening.attacks_before[name], report.attack(name)):
            row(name, figures.auc.value, figures.tpr_at_fpr["0.01"].value)


if __name__ == "__main__":
    run_parts(__doc__, attacks, estimates, against_art, verdicts, hardening, yardsticks="banking,abstracts")
