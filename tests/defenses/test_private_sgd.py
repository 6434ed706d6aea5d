import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from world import CONFIGS, FOUR, SPECIAL, WORDS, build_base, finding_ids, notes, write_csv

import ppaudit
from ppaudit.commands.train import prepare
from ppaudit.defenses.dp import accounting, sgd
from ppaudit.defenses.dp.clipping import OPACUS_FAMILIES, without_record_gradients
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.defenses.dp.provider import Private
from ppaudit.defenses.dp.sgd import PrivateLoop
from ppaudit.defenses.dp.units import units_of
from ppaudit.formats.guarantee import Account
from ppaudit.formats.options import TrainOptions
from ppaudit.records.record import Record
from ppaudit.training.inputs import from_base
from ppaudit.training.loop import frozen
from ppaudit.training.recipe import Recipe

SIZE = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 32, "pad_token_id": 1}
IDS = {"bos_token_id": 2, "eos_token_id": 3}
MORE_CONFIGS = {
    "xlm-roberta": lambda: transformers.XLMRobertaConfig(**SIZE),
    "llama": lambda: transformers.LlamaConfig(**SIZE, **IDS),
    "deberta-v2": lambda: transformers.DebertaV2Config(**SIZE, pooler_hidden_size=16, relative_attention=True),
    "albert": lambda: transformers.AlbertConfig(**SIZE, embedding_size=8),
    "opt": lambda: transformers.OPTConfig(**SIZE, **IDS, ffn_dim=32, word_embed_proj_dim=16),
    "xlnet": lambda: transformers.XLNetConfig(d_model=16, n_layer=2, n_head=2, d_inner=32, pad_token_id=1),
}
ROWS = {
    "classification": lambda row: row,
    "multi-label": lambda row: row | {"label": [row["label"], "any"]},
    "regression": lambda row: row | {"label": len(row["text"]) / 50},
    "token-classification": lambda row: {
        "tokens": row["text"].split(),
        "tags": ["B-X" if word.endswith("mycin") else "O" for word in row["text"].split()],
    },
    "question-answering": lambda row: {
        "question": "patient takes",
        "context": row["text"],
        "answers": {"text": [row["text"].split()[-1]], "answer_start": [row["text"].rindex(" ") + 1]},
    },
    "masked-lm": lambda row: {"text": row["text"]},
    "causal-lm": lambda row: {"text": row["text"]},
    "seq2seq": lambda row: {"source": row["text"], "target": row["text"][-20:].partition(" ")[2]},
}
AUTO = {"masked-lm": "AutoModelForMaskedLM", "causal-lm": "AutoModelForCausalLM", "seq2seq": "AutoModelForSeq2SeqLM"}


def prepared(monkeypatch, family, task, provider):
    monkeypatch.setitem(CONFIGS, family, (CONFIGS | MORE_CONFIGS)[family])
    rows = notes(40, 0)
    words = [*SPECIAL, *sorted({word for row in rows for word in row["text"].split()} | set(WORDS[:9]) - set(SPECIAL))]
    base = build_base(Path("base"), family, auto=getattr(transformers, AUTO.get(task, "AutoModel")), words=words)
    Path("members.jsonl").write_text("".join(json.dumps(ROWS[task](row)) + "\n" for row in rows))
    options = TrainOptions(members=Path("members.jsonl"), base=base, task=task, max_length=32)
    return prepare(provider, options, from_base(options))


def flat(tensors):
    return torch.cat([each.flatten() for each in tensors])


SUBJECTS = [(family, "classification") for family in sorted({*OPACUS_FAMILIES, *MORE_CONFIGS, "modernbert"} - {"t5"})]
SUBJECTS += [("bert", task) for task in ROWS if task not in ("classification", "causal-lm", "seq2seq")]
SUBJECTS += [("roberta", "masked-lm"), ("gpt2", "causal-lm"), ("llama", "causal-lm"), ("opt", "causal-lm")]
SUBJECTS += [("t5", "seq2seq")]
SETTINGS = [{"freeze_embeddings": False}, {"adapter_rank": 2}, {"dropout": True}]


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: next(iter(settings)))
@pytest.mark.parametrize(("family", "task"), SUBJECTS)
def test_one_record_more_moves_the_noised_sum_by_at_most_one_clip(monkeypatch, family, task, settings):
    moves, clip, step = [], 1e-3, PrivateLoop.step

    def checked(loop, optimizer, drawn):
        others, extra = loop.examples[:7], loop.examples[7:10]
        without = flat(loop.clipped_sum(others))
        for place, one in enumerate(extra):
            moves.append((flat(loop.clipped_sum([*others[:place], one, *others[place:]])) - without).norm() / clip)
        return step(loop, optimizer, drawn)

    monkeypatch.setattr(PrivateLoop, "step", checked)
    monkeypatch.setattr(accounting, "_least_noise", lambda *_: 1.0)
    ready = prepared(monkeypatch, family, task, Private(epsilon=8, clip=clip, most_steps=2, **settings))
    ready.provider.train(replace(ready.training, seeded_noise=True))
    assert len(moves) == 6 and 0.9 < max(moves) < 1.001


def test_masks_and_dropout_do_not_come_from_the_published_seed(monkeypatch):
    monkeypatch.setattr(accounting, "_least_noise", lambda *_: 0.0)
    ready = prepared(monkeypatch, "bert", "masked-lm", Private(epsilon=8, epochs=1, batch_size=10_000))
    first, second = (flat(ready.provider.train(ready.training).network.parameters()) for _ in range(2))
    assert (first - second).abs().max() > ready.provider.learning_rate


def one_step(training, network, batch, noise, clip, **settings):
    """The gradient that one step hands to Adam, times the expected batch size."""
    recipe = Recipe(dropout=False, frozen=without_record_gradients(network))
    settings |= {"account": Account(noise_multiplier=noise, sampling_rate=0.5, steps=1, count=12), "clip": clip}
    loop = PrivateLoop(network, training.task, training.examples, recipe, 0, tokens_at_once=50, units=[], **settings)
    with frozen(network, recipe), loop.optimizing() as optimizer:
        loop.set_mode()
        optimizer.param_groups[0]["lr"] = 0
        loop.step(optimizer, batch)
        return flat(weight.grad for weight in optimizer.param_groups[0]["params"]) * 6


@pytest.mark.parametrize("method", ["ghost", "hooks", "one-by-one"])
@pytest.mark.parametrize("family", FOUR)
def test_clipped_gradients_equal_a_loop_over_records(world, family, method):
    training = world.training(family, 12)
    batch = [replace(e, ids=np.tile(e.ids, 1 + at % 2), types=None) for at, e in enumerate(training.examples)]
    network = training.fresh_network()
    weights = [weight for name, weight in network.named_parameters() if name not in without_record_gradients(network)]
    slopes = []
    for example in batch:
        logits = network(torch.tensor(example.ids)[None].long()).logits
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor([int(example.target)]))
        slopes.append(flat(torch.autograd.grad(loss, weights)))
    clip = float(np.median([slope.norm() for slope in slopes]))
    expected = sum(slope * min(1, clip / slope.norm()) for slope in slopes)
    assert (one_step(training, network, batch, 0.0, clip, method=method) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("method", ["ghost", "hooks", "one-by-one"])
def test_an_empty_batch_gets_fresh_noise_of_the_right_size(world, method):
    training = world.training(count=12)
    first, second = (one_step(training, training.fresh_network(), [], 2.0, 0.5, method=method) for _ in range(2))
    assert first.std() == pytest.approx(1.0, rel=0.01) and abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert not one_step(training, training.fresh_network(), [], 0.0, 0.5, method=method).any()


def test_noise_is_normal_and_comes_from_the_operating_system(monkeypatch):
    from scipy import stats

    assert stats.kstest(Randomness().noised(torch.ones(100_000), 3), stats.norm(1, 3).cdf).pvalue > 1e-6
    monkeypatch.setattr("ppaudit.defenses.dp.noise.os", os)
    assert not torch.equal(*(Randomness().noised(torch.zeros(9), 1) for _ in range(2)))
    monkeypatch.setattr("os.urandom", lambda size: b"\x07" * size)
    assert torch.equal(*(Randomness().noised(torch.zeros(9), 1) for _ in range(2)))


def test_sampling_is_poisson_over_people_and_takes_one_record_of_each(world):
    training, account = world.training(), Account(noise_multiplier=1, sampling_rate=0.14, steps=2000)
    units = units_of(training.examples, [Record("", group=str(row // 2)) for row in range(200)])
    loop = PrivateLoop(None, training.task, training.examples, Recipe(), 0, account=account, clip=1, units=units)
    batches = list(loop.batches())
    sizes, rows = [len(batch) for batch in batches], np.concatenate(batches)
    assert len(sizes) == 2000 and np.mean(sizes) == pytest.approx(14, abs=0.4)
    assert np.var(sizes) == pytest.approx(14 * 0.86, rel=0.2) and np.mean(rows % 2) == pytest.approx(0.5, abs=0.02)
    assert all(len({row // 2 for row in batch}) == len(batch) for batch in batches)


def test_copies_of_a_record_count_once(world):
    examples = world.training(count=5).examples
    assert units_of([*examples, *[examples[2]] * 50]) == [[0], [1], [2], [3], [4]]


@pytest.mark.parametrize("honest", [True, False])
def test_canaries_catch_a_run_without_noise(world, cli, monkeypatch, honest):
    def noiseless(*given, account, **more):
        return PrivateLoop(*given, account=account.replace(noise_multiplier=0), **more)

    monkeypatch.setattr(sgd, "PrivateLoop", PrivateLoop if honest else noiseless)
    settings = {"epsilon": 1, "canaries": 400, "epochs": 8, "batch_size": 100, "learning_rate": 0.01, "out": "model"}
    ran = cli("train", "dp", "--no-freeze-embeddings", base=world.base("shallow"), members=world.few, **settings)
    assert ran.status == 0 and "Training model on" in ran.err
    report = ppaudit.scan("model", **world.small("shallow", canaries="model.canaries.json"))
    assert report.privacy.recomputed_epsilon == pytest.approx(1, abs=0.02)
    assert ("epsilon-exceeded" not in finding_ids(report)) == (report.privacy.lower_bound <= 1) == honest
    assert report.verdict == ("pass" if honest else "fail"), report.reasons
    assert (report.privacy.mu_lower_bound <= report.proof.mu) == honest
    secret = json.loads(Path("model.canaries.json").read_text())["canaries"][0]["text"]
    assert Path("model.canaries.json").stat().st_mode & 0o077 == 0
    assert not any(secret.encode() in path.read_bytes() for path in Path("model").iterdir())


def test_a_misstated_epsilon_fails(world, cli):
    files = {"base": world.base("shallow"), "members": world.few}
    cli("train", "dp", **files, epsilon=8, epochs=1, out="model")
    manifest = Path("model/ppaudit.json")
    manifest.write_text(manifest.read_text().replace('"epsilon": 8.0', '"epsilon": 2.0'))
    report = ppaudit.scan("model", **world.small("shallow"))
    assert report.verdict == "fail" and "epsilon-misstated" in finding_ids(report)
    assert "--delta" in cli("train", "dp", **files, epsilon=8, delta=0.1, out="other").err
    assert "--epsilon" in cli("train", "dp", **files, out="other").err


def test_the_help_states_the_rate_that_is_used(world, cli):
    assert "0.005 x 128 / the model's width" in " ".join(cli("train", "dp", "--help").out.split())
    write_csv(Path("members.csv"), notes(60, 0))
    cli("train", "dp", base=world.base("shallow"), members="members.csv", epsilon=8, epochs=1, out="model")
    assert json.loads(Path("model/ppaudit.json").read_text())["settings"]["learning_rate"] == 0.005 * 128 / 32
