import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from scipy import sparse
from sklearn.metrics import roc_auc_score
from world import CLASSES

from ppaudit.api.attack import Evidence, Tokens
from ppaudit.api.signal import OUTPUTS, Observation
from ppaudit.attacks import (
    lira,
    membership_attacks,
    memory,
    neighbourhood,
    prompt_ratio,
    rmia,
    vocabulary,
    weight_change,
)
from ppaudit.checks.members import by_references
from ppaudit.formats.policy import Limits
from ppaudit.stats.folds import out_of_fold_scores
from ppaudit.tasks.classification import class_outputs
from ppaudit.tasks.outputs import ragged

SIZE = 1200
IS_MEMBER = np.arange(SIZE) < SIZE // 2


def simulated(trained_on, references=4):
    """Records differ in difficulty, and training on one leaves a trace in every signal."""
    generator = np.random.default_rng(0)
    ease, labels = generator.normal(size=SIZE), np.zeros(SIZE, dtype=int)
    occurs = sparse.csr_array(
        (np.ones(3 * SIZE), (np.arange(SIZE).repeat(3), generator.integers(5000, size=3 * SIZE))), (SIZE, 5000)
    )

    def outputs(margin):
        return class_outputs(np.column_stack([margin, np.zeros(len(margin))]), labels[: len(margin)])

    def by_token(gain):
        logs = generator.normal(gain[:, None], 2, size=(SIZE, 10))
        return ragged(np.stack([logs, 0 * logs, logs], axis=2))

    def observe(inside):
        margin = ease + 1.2 * inside + generator.normal(scale=0.4, size=SIZE)
        vectors = margin[:, None] + generator.normal(size=(SIZE, 8))
        own = replace(outputs(margin), embedding=vectors, least_likely=margin, by_token=by_token(margin - ease))
        decoded = {f"layers/{name}": generator.normal(inside) for name in ("single", "listed")}
        decoded |= {"layers/norm": np.ones(SIZE), "row-space": generator.normal(inside)}
        others = {
            vocabulary.MOVED_ROWS.name: occurs[inside].sum(axis=0) > 0,
            "population/loss": outputs(generator.normal(size=300)).loss,
            neighbourhood.VARIANTS.name: ease,
        }
        others |= {f"{weight_change.SIGNAL.name}/0/{name}": values for name, values in decoded.items()}
        return Observation({f"{OUTPUTS.name}/{name}": values for name, values in own.stored().items()} | others)

    halves = np.stack(
        [half ^ flip for half in generator.random((references // 2, SIZE)) < 0.5 for flip in (False, True)]
    )
    return Evidence(
        target=observe(trained_on),
        lengths=np.full(SIZE, 9),
        classes=labels,
        seed=0,
        out_of_fold=lambda features: out_of_fold_scores(features, IS_MEMBER, np.arange(SIZE), 0),
        references=[observe(half) for half in halves],
        trained_on=halves,
        tokens=Tokens(occurs, np.zeros(5000)),
        base=replace(outputs(ease), by_token=ragged(np.zeros((SIZE, 10, 3)))),
        compressed_sizes=np.full(SIZE, 40),
        missing={prompt_ratio.SIGNAL: "No record has a prompt."},
    )


# These score by their signal as it is, so only a real model tests them: see test_matching.py and test_language.py.
FORMULAS = [attack for attack in membership_attacks() if attack not in (memory.ATTACK, prompt_ratio.ATTACK)]


@pytest.mark.parametrize("attack", FORMULAS, ids=lambda attack: attack.name)
def test_each_attack_finds_a_planted_leak_and_nothing_in_a_control(attack):
    assert roc_auc_score(IS_MEMBER, attack.score(simulated(IS_MEMBER))) > 0.65
    assert roc_auc_score(IS_MEMBER, attack.score(simulated(np.arange(SIZE) % 2 == 0))) < 0.55


@pytest.mark.parametrize("references", [2, 4, 8])
def test_calibration_helps_with_few_references(references):
    evidence = simulated(IS_MEMBER, references)
    evidence = replace(evidence, missing={**evidence.missing, "tokens": "frozen"})
    areas = {a.name: roc_auc_score(IS_MEMBER, a.score(evidence)) for a in FORMULAS if not a.unmet(evidence)}
    assert min(areas["lira"], areas["lira-offline"], areas["rmia"]) > areas["loss"] + 0.05
    assert areas["combined"] > max(areas.values()) - 0.01


def test_references_tell_the_wrong_export():
    finding = by_references(simulated(np.zeros(SIZE, dtype=bool)), IS_MEMBER, Limits(), highest_auc=0.55)
    assert finding.blocks_pass and "reference models fit their own members better" in finding.message
    assert by_references(simulated(IS_MEMBER), IS_MEMBER, Limits(), highest_auc=1) is None


def test_offline_lira_is_one_sided():
    evidence = simulated(IS_MEMBER)
    evidence.target.outputs.margin[0] = -50
    assert lira.offline(evidence).argmin() == 0


def test_rmia_equals_the_table_of_ratios():
    evidence = simulated(IS_MEMBER)
    probabilities = np.exp([-reference.outputs.loss for reference in evidence.references])
    a = rmia._slope(*evidence.means(probabilities))
    outside = np.exp([-reference[rmia.POPULATION]["loss"] for reference in evidence.references]).mean(axis=0)
    ratio_x = np.exp(-evidence.target.outputs.loss) / probabilities.mean(axis=0)
    ratio_z = np.exp(-evidence.target[rmia.POPULATION]["loss"]) / (((1 + a) * outside + 1 - a) / 2)
    assert rmia.ONLINE.score(evidence) == pytest.approx((ratio_x[:, None] > ratio_z).mean(axis=1), abs=2 / 300)


def test_on_a_real_model_loss_equals_an_independent_computation(world, leaky_report):
    rows = world.rows["members"] + world.rows["non_members"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(world.model())
    inputs = transformers.AutoTokenizer.from_pretrained(world.model())(
        [row["text"] for row in rows], padding=True, return_tensors="pt"
    )
    labels = torch.tensor([CLASSES.index(row["label"]) for row in rows])
    losses = (
        torch.nn.functional.cross_entropy(model(**inputs).logits.double(), labels, reduction="none").detach().numpy()
    )
    assert leaky_report.attack("loss").auc.value == pytest.approx(
        roc_auc_score(np.arange(2000) < 1000, -losses), abs=1e-4
    )
    with (world.root / "report/records.csv").open() as stream:
        listed = list(csv.DictReader(stream))
    places = [int(row["row"]) - 1 + 1000 * (row["split"] == "non-member") for row in listed]
    assert [-float(row["loss"]) for row in listed] == pytest.approx(losses[places], abs=1e-4)
    assert leaky_report.attack("combined").auc.value > max(attack.auc.value for attack in leaky_report.attacks) - 0.01


def test_lira_trusts_a_long_texts_margin_more_than_a_short_ones():
    """A mean over n tokens varies as 1/√n, so without that scale short texts fill the top of the ranking."""
    generator = np.random.default_rng(0)
    lengths = np.exp(generator.uniform(1, 5.5, SIZE)).astype(int)
    by_token = ragged([np.zeros((length, 3)) for length in lengths])
    evidence = simulated(IS_MEMBER, references=2)

    def observed(trained_on, by_token):
        margin = 0.4 * trained_on + generator.normal(size=SIZE) / np.sqrt(lengths)
        outputs = replace(evidence.target.outputs, margin=margin, by_token=by_token)
        return Observation({f"{OUTPUTS.name}/{name}": values for name, values in outputs.stored().items()})

    evidence = replace(evidence, references=[observed(half, by_token) for half in evidence.trained_on])
    scaled, unscaled = (lira.offline(replace(evidence, target=observed(IS_MEMBER, each))) for each in (by_token, None))
    found = [(scores[IS_MEMBER] > np.quantile(scores[~IS_MEMBER], 0.99)).mean() for scores in (scaled, unscaled)]
    assert found[0] > 2 * found[1]
