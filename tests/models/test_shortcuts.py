from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from world import FOUR

from ppaudit.models.batch import token_counts
from ppaudit.models.devices import tokens_that_fit
from ppaudit.models.fast.kernels import dropout
from ppaudit.models.fast.packed import packable
from ppaudit.models.weights import token_table
from ppaudit.targets.lineage import touched_rows
from ppaudit.tasks.classification import class_outputs
from ppaudit.tasks.scoring import read_outputs
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe


def uneven(training):
    return [
        replace(e, ids=e.ids[: 3 + at % 11], types=None if e.types is None else e.types[: 3 + at % 11])
        for at, e in enumerate(training.examples)
    ]


@pytest.mark.parametrize("family", [*FOUR, "electra"])
def test_batched_scoring_equals_one_record_at_a_time(world, family):
    training = world.training(family, 60)
    network, examples = training.fresh_network(), uneven(training)
    assert packable(network) == (family in ("bert", "distilbert", "roberta"))
    signals = read_outputs(network, training.task, examples, embedding=True)
    for at, example in enumerate(examples):
        with torch.no_grad():
            output = network(torch.tensor(example.ids)[None].long(), output_hidden_states=True)
        assert signals.loss[at] == pytest.approx(-output.logits.log_softmax(1)[0, int(example.target)].item(), abs=1e-5)
        assert signals.embedding[at] == pytest.approx(
            output.hidden_states[-1][0, -1 if family == "gpt2" else 0].numpy(), abs=1e-4
        )


@pytest.mark.parametrize("family", FOUR)
def test_training_with_shortcuts_equals_the_plain_path(world, family):
    training, recipe = world.training(family, 64), Recipe(epochs=2, learning_rate=1e-3, weight_decay=0.5, dropout=False)
    fast, plain, examples = training.fresh_network(), training.fresh_network(), uneven(training)
    TrainingLoop(fast, training.task, examples, recipe, 0, mixed=False, tokens_at_once=100).run()
    TrainingLoop(plain, training.task, examples, recipe, 0, mixed=False, shortcuts=False).run()
    margins = [
        read_outputs(network, training.task, training.public).margin
        for network in (fast, plain, training.fresh_network())
    ]
    assert np.abs(margins[0] - margins[1]).max() < 1e-3 < np.abs(margins[1] - margins[2]).mean() / 10
    assert torch.allclose(token_table(fast), token_table(plain), atol=1e-4)


def test_cheap_dropout_drops_its_share_afresh():
    first, second = (dropout(torch.ones(100_000), torch.nn.Dropout(0.25)) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01) and first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)


def test_batches_shrink_when_memory_runs_out(world):
    training = world.training("gpt2", 40)
    network = training.fresh_network()
    expected = read_outputs(network, training.task, training.examples).margin

    def refuse_large(_, arguments):
        if len(arguments[0]) > 5:
            raise torch.OutOfMemoryError

    network.transformer.h[0].register_forward_pre_hook(refuse_large)
    assert read_outputs(network, training.task, training.examples).margin == pytest.approx(expected, abs=1e-5)
    assert TrainingLoop(network, training.task, training.examples, Recipe(epochs=1), 0).run() > 0


@pytest.mark.parametrize("storage", [torch.float32, torch.float16, torch.bfloat16])
def test_trained_tokens_are_recovered_despite_decay_and_storage(world, storage):
    training = world.training()
    network = training.fresh_network()
    TrainingLoop(
        network, training.task, training.examples, Recipe(learning_rate=5e-3, weight_decay=0.3), 0, shortcuts=False
    ).run()
    touched = touched_rows(token_table(network).to(storage).float(), token_table(training.fresh_network()))
    assert (touched == (token_counts(training.examples, len(touched)) > 0)).all()


def test_margins_still_rank_where_float32_loss_is_zero():
    signals = class_outputs(np.array([[20.0, 0], [30.0, 0], [0, 1.0]]), np.zeros(3, dtype=int))
    assert signals.loss[0] > signals.loss[1] > 0 and signals.entropy[0] > signals.entropy[1] > 0
    wrong = 1 / (1 + np.exp(-1))
    assert signals.entropy[2] == pytest.approx(-2 * wrong * np.log(1 - wrong))


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_backward_pass_keeps_about_what_its_budget_allows(world, family, monkeypatch):
    monkeypatch.setattr("ppaudit.models.devices.ACTIVATION_BYTES", 2e7)
    kind = transformers.AutoModelForCausalLM if family == "gpt2" else transformers.AutoModelForSequenceClassification
    network, kept = kind.from_pretrained(world.base(family)), {}
    ids = torch.randint(5, 100, (tokens_that_fit(network, 10**6, "cpu") // 16, 16))

    def count(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        network(ids, labels=ids if family == "gpt2" else ids[:, 0] % 2)
    assert 5e6 < sum(kept.values()) < 2e7 and tokens_that_fit(network, 64, "cpu") == 64
