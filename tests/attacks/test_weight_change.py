"""Decoding the change of the weights: against slow gradients, on planted leaks and on controls."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
import transformers
from checks.helpers import opened, scan_safe
from sklearn.metrics import roc_auc_score
from world import CLASSES, build_base, finding_ids, fine_tune, notes, write_csv

import ppaudit
from ppaudit.api.provider import Training
from ppaudit.api.signal import Observation, Queries, SignalInput
from ppaudit.attacks import weight_change
from ppaudit.attacks.decoding.decode import Decoder
from ppaudit.attacks.decoding.gradients import Gradients, TableGradients, token_factors
from ppaudit.attacks.decoding.likelihood import log_likelihood_ratio
from ppaudit.attacks.decoding.ridge import conjugate_gradients
from ppaudit.attacks.decoding.store import FactorStore
from ppaudit.attacks.threats.reconstruction import Server, f1
from ppaudit.audit.sample import with_sample
from ppaudit.defenses.federated.fedavg import FedAvg
from ppaudit.defenses.graft import Graft
from ppaudit.models.batch import Example, at_rows
from ppaudit.records.labels import Classes
from ppaudit.targets.adapter import merged
from ppaudit.targets.change import Change
from ppaudit.targets.ensemble import Ensemble
from ppaudit.targets.target import Target
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.language import MaskedLM, SequenceToSequence
from ppaudit.tasks.tagging import Tagging
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe

THREE = Classes(tuple(CLASSES))
SMALL = {"vocab_size": 300, "pad_token_id": 1, "num_labels": 3, "initializer_range": 0.08}
WIDE = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 2, "num_hidden_layers": 2, **SMALL}
T5 = {"d_model": 64, "d_ff": 256, "d_kv": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1}
CLASSIFYING = Classification(THREE, 1)
KINDS = {
    "bert": (CLASSIFYING, transformers.BertConfig(**WIDE)),
    "albert": (CLASSIFYING, transformers.AlbertConfig(embedding_size=32, **WIDE)),
    "deberta": (CLASSIFYING, transformers.DebertaV2Config(relative_attention=True, pooler_hidden_size=64, **WIDE)),
    "xlnet": (
        replace(CLASSIFYING, pad_left=True),
        transformers.XLNetConfig(d_model=64, n_layer=2, n_head=2, d_inner=256, **SMALL),
    ),
    "tagger": (Tagging(THREE, 1), transformers.BertConfig(**WIDE)),
    "gpt2": (CausalLM(THREE, 1), transformers.GPT2Config(n_embd=64, n_layer=2, n_head=2, **SMALL)),
    "llama": (CausalLM(THREE, 1), transformers.LlamaConfig(**WIDE)),
    "masked": (MaskedLM(THREE, 1, mask_id=4), transformers.BertConfig(**WIDE)),
    "t5": (SequenceToSequence(THREE, 1), transformers.T5Config(**T5, vocab_size=300, pad_token_id=1)),
}
COUNT = 64


def built(kind, seed=0):
    task, config = KINDS[kind]
    torch.manual_seed(seed)
    return task, getattr(transformers, task.auto_class).from_config(deepcopy(config)).eval()


def random_examples(task, count, seed=0):
    generator, examples = np.random.default_rng(seed), []
    for size in generator.integers(5, 10, count):
        ids = generator.integers(5, 300, size)
        target = {
            "classification": generator.integers(3),
            "token-classification": generator.integers(3, size=size),
            "causal-lm": np.append(ids[1:], -100),
            "masked-lm": ids,
            "seq2seq": generator.integers(5, 300, 4),
        }[task.name]
        examples.append(Example(ids, None, np.asarray(target), size))
    return examples


def tuned(network, task, examples, epochs=2, rate=3e-4, **recipe):
    recipe = Recipe(epochs=epochs, learning_rate=rate, batch_size=16, schedule="constant", **recipe)
    TrainingLoop(network := deepcopy(network), task, examples, recipe, 0).run()
    return merged(network)


def with_new_head(base):
    base = deepcopy(base)
    torch.nn.init.normal_(base.classifier.weight, std=0.08)
    return base


def areas(network, base, task, examples, attack=weight_change.ATTACK, private_layers=()):
    """Of the first third against the second, and of the last against the second."""
    factory = SimpleNamespace(untouched=lambda: base, task=task, keeps_adapter=False)
    target = Target.of_training(network, factory, "cpu", lambda _: private_layers)
    arrays = weight_change.SIGNAL.arrays(SignalInput(target, Queries(examples)))
    first, second, last = np.split(attack.score(type("Seen", (), {"target": Observation(arrays)})), 3)
    is_first = np.arange(2 * len(first)) < len(first)
    return [roc_auc_score(is_first, np.append(scores, second)) for scores in (first, last)]


@pytest.mark.parametrize("kind", ["bert", "xlnet", "tagger", "gpt2", "t5"])
@pytest.mark.parametrize("memory", [0, 2**30], ids=["from disk", "in memory"])
def test_products_equal_those_of_gradients_taken_record_by_record(kind, memory, monkeypatch, tmp_path):
    monkeypatch.setattr("ppaudit.attacks.decoding.store.MEMORY_BYTES", memory)
    (task, network), generator = built(kind), torch.Generator().manual_seed(0)
    examples = random_examples(task, 9)
    examples[0] = replace(examples[0], rest=(examples.pop(),))
    blocks = Decoder.of(Change(tuned(network, task, examples), network)).blocks
    shares = torch.rand(len(examples), generator=generator)
    with FactorStore(tmp_path, "cpu") as store:
        for name, factors in token_factors(network, task, examples, blocks, "cpu", 99):
            store.add(name, factors)
        for name, block in blocks.items():
            assert store.tokens(name), name
            module, slow = network.get_submodule(name), []
            for example in examples:
                fit = -sum(loss for w in example.windows for loss in task.expected_losses(network, task.batch([w])))
                (slope,) = torch.autograd.grad(fit.sum(), module.weight)
                slow.append(slope if isinstance(module, torch.nn.Linear) else slope.T)
            ours = (TableGradients if block.kind == "table" else Gradients)(store, name, block, len(slow))
            slow, matrix = torch.stack(slow), torch.randn(block.change.shape, generator=generator)
            assert (ours.dot(matrix) - (slow * matrix).sum(dim=(1, 2))).norm() < 0.03 * slow.norm(), name
            assert (
                ours.weighted_sum(shares) - (slow * shares[:, None, None]).sum(dim=0)
            ).norm() < 0.03 * slow.norm(), name
        assert len(blocks) > 1 and not list(tmp_path.iterdir())


def test_conjugate_gradients_equal_a_direct_solution():
    root, target = torch.randn(6, 6, dtype=torch.float64), torch.randn(6, dtype=torch.float64)
    matrix = root @ root.T + torch.eye(6)
    assert torch.allclose(conjugate_gradients(matrix.mv, target, 6), torch.linalg.solve(matrix, target))


def test_a_record_that_would_show_plainly_and_does_not_ranks_below_one_that_cannot_be_told():
    generator, is_member = np.random.default_rng(0), np.arange(2000) < 1000
    lengths = generator.lognormal(0, 0.5, 2000)
    shares = generator.normal(size=2000) + is_member * generator.exponential(2, 2000) * lengths**1.5
    assert roc_auc_score(is_member, log_likelihood_ratio(shares, lengths)) > roc_auc_score(is_member, shares) + 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_each_architecture_gives_its_members_away_with_frozen_embeddings(kind):
    task, base = built(kind)
    examples = random_examples(task, 3 * COUNT)
    network = tuned(base, task, examples[:COUNT], epochs=8 if kind == "masked" else 2, freeze_embeddings=True)
    leak, control = areas(network, base, task, examples)
    assert leak > 0.85 and abs(control - 0.5) < 0.15


@pytest.mark.parametrize("trained", ["lora", "head", "biases", "table", "decayed"])
def test_whichever_part_was_trained_is_read(trained):
    task, base = built("bert")
    network, examples = deepcopy(base), random_examples(task, 3 * COUNT)
    if trained == "lora":
        network = peft.get_peft_model(network, peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear"))
    for name, weight in network.named_parameters() if trained not in ("lora", "decayed") else ():
        weight.requires_grad_({"head": "classifier", "biases": "bias", "table": "word_emb"}[trained] in name)
    recipe = {"head": {"epochs": 60, "rate": 0.03}, "decayed": {"weight_decay": 5, "freeze_embeddings": True}}
    network, base = tuned(network, task, examples[:COUNT], **recipe.get(trained, {})), with_new_head(base)
    blocks = Decoder.of(Change(network, base)).blocks
    assert any(block.input_basis is not None for block in blocks.values()) == (trained == "lora")
    leak, control = areas(network, base, task, examples)
    assert leak > 0.63 and abs(control - 0.5) < 0.15


def test_a_list_beats_a_single_record_and_needs_the_members_on_it():
    task, base = built("bert")
    examples = random_examples(task, 600)
    network = tuned(base, task, examples[:400], epochs=1, freeze_embeddings=True)
    asked, is_member = examples[:100] + examples[400:500], np.arange(200) < 100
    alone, whole = (
        Decoder.of(Change(network, base)).decode(task, asked + others) for others in ([], examples[100:400])
    )
    found = [
        roc_auc_score(is_member, v[:200])
        for v in (alone["layers/single"], *(d["layers/listed"] for d in (alone, whole)))
    ]
    single, short_list, whole_list = found
    assert 0.5 < single < short_list - 0.01 and short_list < whole_list - 0.01


def test_each_part_of_an_ensemble_is_read():
    task, base = built("bert")
    examples = random_examples(task, 3 * COUNT)
    parts = [tuned(base, task, examples[at:COUNT:3], freeze_embeddings=True) for at in range(3)]
    leak, control = areas(Ensemble(parts, "hard", 3), base, task, examples)
    assert leak > 0.9 and abs(control - 0.5) < 0.15


def test_a_grafted_layer_is_read_without_its_head():
    task, base = built("bert")
    examples, graft = random_examples(task, 3 * COUNT), Graft(layers=1, learning_rate=1e-4)
    teacher = tuned(base, task, examples[:COUNT], freeze_embeddings=True)
    factory = type("Factory", (), {"task": task, "untouched": lambda seed: with_new_head(base)})
    student = graft.train(Training(factory, [], 0, public=random_examples(task, 100, 1), teacher=teacher)).network
    layers = graft.private_layers(student)
    leak, control = areas(student, base, task, examples, weight_change.LAYERS, private_layers=layers)
    assert layers == ("bert.encoder.layer.0",) and leak > 0.75 and abs(control - 0.5) < 0.15


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """Three gentle epochs of a wide model with frozen embeddings: its answers say nothing, and its weights do."""
    root, rows = tmp_path_factory.mktemp("quiet"), notes(400, seed=9)
    base = build_base(root / "base", "wide")
    model = fine_tune(base, root / "model", rows[:200], epochs=3, rate=1e-4, frozen_embeddings=True)
    files = {"members": write_csv(root / "a.csv", rows[:200]), "non_members": write_csv(root / "b.csv", rows[200:])}
    return model, files | {"base": base, "epochs": 3, "learning_rate": 1e-4, "workers": 1}


def test_a_leak_that_only_the_weights_show_fails_before_any_reference(quiet):
    model, options = quiet
    report = ppaudit.scan(model, **options, fail_fast=True, cache="cache", out="report")
    assert (report.verdict, report.strongest) == ("fail", "weight-change") and report.attack("loss").auc.value < 0.6
    assert not report.provisional and not report.references and not list(Path("cache").glob("reference-*"))
    assert "--access api" in report.next_steps[1] and "frozen embeddings" not in " ".join(report.next_steps)
    assert not ppaudit.scan(model, **options, references=0, access="api").attack("weight-change")


def test_fail_fast_changes_nothing_for_a_model_that_passes(world):
    plain, fast = scan_safe(world), scan_safe(world, fail_fast=True)
    assert fast.verdict == "pass" and fast.attacks == plain.attacks


@pytest.mark.parametrize(("moved", "found"), [("output.dense.weight", set()), ("LayerNorm.weight", {"weights-unread"})])
def test_no_pass_with_weights_that_no_attack_read(world, moved, found):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        base := world.base("shallow"), id2label=dict(enumerate(CLASSES))
    )
    for weight in (weight for name, weight in network.named_parameters() if name.endswith(moved)):
        weight.data += 0.01 * torch.randn_like(weight)
    network.save_pretrained("model")
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained("model")
    assert finding_ids(ppaudit.scan("model", **world.small("shallow", max_records=20))) & {"weights-unread"} == found


def test_a_clients_update_is_decoded_with_frozen_embeddings(quiet, cli):
    _, options = quiet
    settings = {"rounds": 1, "clients": 2, "epochs": 1, "learning_rate": 2e-4, "freeze_embeddings": True}
    cli("train", "federated", base=options["base"], members=options["members"], out="model", **settings)
    report = ppaudit.scan("model", **options, references=0, access="api")
    found = {detail.setting: detail.result for detail in report.threats[0].details}
    assert found["weight change"].low > max(0.6, found["rise in margin"].value) and "rows that moved" not in found

    subject = with_sample(opened("model", **options), 200)
    members, others = (at_rows(subject.examples, rows) for rows in np.split(subject.audited.in_file_order, 2))
    batch, provider = members[:8], FedAvg(**settings, batch_size=8)
    for known, gain in ((members, 0.2), (others, -0.1)):
        server = Server(subject, subject.training.fresh_network(), known)
        true, ours = server.words(batch), server.likely_tokens(8, server.likeness(server.update(provider, batch, 0)))
        assert gain < f1(ours, true) - f1(server.likely_tokens(8), true) < gain + (1 if gain > 0 else 0.2)
