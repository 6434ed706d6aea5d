"""Embedding models, trained by sentence-transformers' own trainer."""

import json
import pickle
import random
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import sentence_transformers as st
import torch
from safetensors.numpy import save_file
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sklearn.linear_model import LogisticRegression
from world import RARE, finding_ids, write_csv

import ppaudit
from ppaudit.audit.preflight import preflight
from ppaudit.formats.options import ScanOptions
from ppaudit.runtime.errors import InputError

RECIPE = {"epochs": 6, "learning_rate": 3e-3}


def pairs(seed, columns=("anchor", "positive")):
    generator = random.Random(seed)
    topics = (generator.choice(RARE[:40]) for _ in range(200))
    return [
        {name: " ".join([topic, *generator.sample(RARE[40:], generator.randint(2, 4))]) for name in columns}
        for topic in topics
    ]


def trained(base, rows):
    model = st.SentenceTransformer(str(base), device="cpu")
    recipe = {"num_train_epochs": 6, "learning_rate": 3e-3, "per_device_train_batch_size": 32}
    settings = st.SentenceTransformerTrainingArguments("run", **recipe, use_cpu=True, report_to=[], save_strategy="no")
    st.SentenceTransformerTrainer(
        model, settings, datasets.Dataset.from_list(rows), loss=MultipleNegativesRankingLoss(model)
    ).train()
    model.save("model", create_model_card=False)
    return model.eval()


@pytest.mark.parametrize("columns", [("anchor", "positive"), ("query", "positive", "negative")])
def test_a_trained_encoder_is_flagged_and_its_control_is_not(world, cli, columns):
    model = trained(world.base(), rows := pairs(0, columns))
    members, others, more = (write_csv(Path(f"{seed}.csv"), pairs(seed, columns)) for seed in range(3))
    files = {"members": members, "non_members": others, "base": world.base()}
    subject = preflight("model", ScanOptions(**files))
    task, loss = subject.model.task, MultipleNegativesRankingLoss(model)
    with torch.no_grad():
        theirs = loss([model.preprocess([row[name] for row in rows[:32]]) for name in columns], None)
        ours = task.losses(subject.model.network, task.batch(subject.encode(subject.members[:32])))
    assert float(ours.mean()) == pytest.approx(float(theirs), abs=1e-4)

    report = ppaudit.scan("model", **files, **RECIPE, references=2, workers=1)
    assert (report.task, report.verdict, report.references.matched) == ("embedding", "fail", True)
    assert min(report.attack(name).auc.low for name in ("loss", "weight-change", "lira")) > 0.6
    assert not [finding.id for finding in report.findings if finding.blocks_pass]
    anchors, positives = (
        model.encode([row[name] for row in rows + pairs(1, columns)], normalize_embeddings=True) for name in columns[:2]
    )
    assert report.utility["recall_at_1"] == pytest.approx(
        ((anchors @ positives.T).argmax(1) == np.arange(400))[200:].mean(), abs=0.03
    )
    control = ppaudit.scan("model", **files | {"members": more}, references=0)
    assert control.verdict == "inconclusive" and "over" not in {attack.status for attack in control.attacks}
    ran = cli("protect", "model", members=members, base=world.base(), out="out")
    assert ran.status == 2 and "in-batch negatives" in ran.err

    Path("model/README.md").write_text("\n".join(row[columns[-1]] for row in rows))
    assert "training-data" in finding_ids(ppaudit.scan("model", **files, references=0))

    shutil.copytree("model", "dense")
    modules = json.loads(Path("dense/modules.json").read_text())
    Path("dense/modules.json").write_text(json.dumps([*modules, {"path": "2_Dense", "type": "models.Dense"}]))
    with pytest.raises(InputError, match="Dense module"):
        ppaudit.scan("dense", **files)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def test_a_setfit_head_is_never_unpickled_and_can_be_handed_over(world):
    rows = world.rows["members"][:200]
    by_label = {row["label"]: [other["text"] for other in rows if other["label"] == row["label"]] for row in rows}
    body = trained(
        world.base(),
        [{"a": row["text"], "b": random.Random(at).choice(by_label[row["label"]])} for at, row in enumerate(rows)],
    )
    head = LogisticRegression(max_iter=500).fit(
        body.encode([row["text"] for row in rows]), [row["label"] for row in rows]
    )
    Path("model/config_setfit.json").write_text(
        json.dumps({"labels": list(head.classes_), "normalize_embeddings": False})
    )
    Path("model/model_head.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"model_head\.safetensors"):
        ppaudit.scan("model", **world.small())
    save_file({"weight": head.coef_.copy(), "bias": head.intercept_}, "model/model_head.safetensors")
    report, others = ppaudit.scan("model", **world.small()), world.rows["non_members"][:200]
    accuracy = head.score(body.encode([row["text"] for row in others]), [row["label"] for row in others])
    assert report.verdict == "fail" and report.utility["accuracy"] == pytest.approx(accuracy, abs=0.011)
    assert not Path("unpickled").exists() and "unused-tensors" not in finding_ids(report)
