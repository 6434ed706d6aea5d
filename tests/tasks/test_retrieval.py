import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from world import RARE, write_csv

import ppaudit
from ppaudit.audit.preflight import preflight
from ppaudit.formats.options import ScanOptions
from ppaudit.records.record import Record
from ppaudit.tasks.retrieval import Retrieval

MEANINGS = np.random.default_rng(0).normal(size=(30, 16))


def captioned(seed, count=200):
    """A vector is the sum of two topics' and some noise, which only the caption's rare word can explain."""
    drawn, noise = random.Random(seed), np.random.default_rng(seed).normal(size=(count, 16))
    topics = [drawn.sample(range(30), 2) for _ in range(count)]
    texts = [" ".join([*(RARE[at] for at in pair), drawn.choice(RARE[30:])]) for pair in topics]
    write_csv(Path(f"{seed}.csv"), [{"caption": text} for text in texts])
    np.save(f"{seed}.npy", vectors := MEANINGS[topics].sum(axis=1) + 0.7 * noise)
    return texts, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_captions_are_ranked_against_given_vectors_and_audited(world, cli):
    (texts, vectors), (more_texts, more_vectors), _ = map(captioned, range(3))
    files = {"members": "0.csv", "vectors": "0.npy", "base": world.base("shallow")}
    assert cli("train", "teacher", task="retrieval", **files, epochs=25, learning_rate=5e-3, out="model").status == 0
    files |= {"non_members": "1.csv", "non_member_vectors": "1.npy"}
    report = ppaudit.scan("model", **files, references=2, workers=1)
    assert (report.task, report.verdict, report.references.matched) == ("retrieval", "fail", True)
    assert min(report.attack(name).auc.low for name in ("loss", "weight-change", "lira")) > 0.6
    control = ppaudit.scan("model", **files | {"members": "2.csv", "vectors": "2.npy"}, references=0)
    assert "over" not in {attack.status for attack in control.attacks}

    network = transformers.AutoModelForSequenceClassification.from_pretrained("model")
    inputs = transformers.AutoTokenizer.from_pretrained("model")(texts + more_texts, return_tensors="pt")
    scores = (
        torch.nn.functional.normalize(network(**inputs).logits).detach().numpy() @ np.vstack([vectors, more_vectors]).T
    )
    for name, table in {"recall": scores, "caption_recall": scores.T}.items():
        ranks = (table > table.diagonal()[:, None]).sum(axis=1)[200:]
        assert [report.utility[f"{name}_at_{top}"] for top in (1, 5, 10)] == pytest.approx(
            [(ranks < top).mean() for top in (1, 5, 10)], abs=0.02
        )
    assert report.utility["recall_at_10"] > 0.3

    subject, pairs = preflight("model", ScanOptions(**files)), [(x, k) for x in range(8) for k in range(8) if x != k]
    hinges = (max(0, 0.2 - scores[x, x] + s) for x, k in pairs for s in (scores[x, k], scores[k, x]))
    ours = subject.model.task.losses(
        subject.model.network, subject.model.task.batch(subject.encode(subject.members[:8]))
    )
    assert ours.sum().item() == pytest.approx(sum(hinges), abs=1e-3)

    def labels(name, rows, **options):
        given = ScanOptions(members=write_csv(Path(name), rows), non_members=name, **options)
        return np.array([record.label for record in preflight("model", given).members])

    stored = np.load("0.npy")
    for cell in (lambda row: json.dumps(row.tolist()), str):
        assert np.allclose(
            labels("a.csv", [{"text": t, "Features": cell(v)} for t, v in zip(texts, stored, strict=True)]), stored
        )
    assert np.allclose(
        labels("b.csv", [{"text": texts[at], "image": at} for at in (7, 7, 3)], vectors="0.npy"), stored[[7, 7, 3]]
    )
    np.save("short.npy", stored[:5]), np.save("objects.npy", np.array([{}]))
    faults = {"short.npy": "has 5 vectors", "objects.npy": "no readable .npy", "gone.npy": "no readable .npy"}
    for name, cause in faults.items():
        assert cause in cli("scan", "model", **files | {"vectors": name}).err
    assert "--non-member-vectors" in cli("scan", "model", **files | {"non_member_vectors": None}).err


@pytest.mark.parametrize(
    "cell", ["[0.5, -2.25]", "0.5,-2.25", "[ 0.5  -2.25]", "0,5; -2,25", "0,5 -2,25", [0.5, -2.25]]
)
def test_a_vector_reads_alike_however_a_cell_spells_it(cell):
    records = [Record("a caption", label=cell)]
    assert Retrieval(Retrieval.classes_for(records), 0).with_targets(records)[0].label.tolist() == [0.5, -2.25]
