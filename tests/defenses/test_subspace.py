from pathlib import Path

import pytest
import torch
import transformers
from logged import Logged
from world import build_base, notes, publish, words_of, write_csv

from ppaudit.defenses.dp.subspace.directions import Directions
from ppaudit.defenses.dp.subspace.provider import PrivateSubspace
from ppaudit.defenses.dp.subspace.public import public_texts
from ppaudit.defenses.dp.subspace.steps import clipped_sum, descend_in_stages
from ppaudit.defenses.preparation import prepare
from ppaudit.formats.guarantee import Account
from ppaudit.formats.options import TrainOptions


@pytest.fixture(params=["gpt2", "llama"])
def directions(request):
    rows = notes(60, 0)
    words = words_of(row["text"] for row in rows)
    base = build_base(Path("base"), "gpt2", auto=transformers.AutoModelForCausalLM, words=words)
    if request.param == "llama":
        size = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **size)).save_pretrained(base)
        publish(base)
    options = TrainOptions(members=write_csv(Path("texts.csv"), rows), base=base, task="causal-lm")
    provider = PrivateSubspace(mu=1)
    training = prepare(provider, options, provider.read_inputs(options)).training
    network = training.factory.untouched().eval().requires_grad_(False)
    return Directions.of(training, network, public_texts(training, network), 160)


def test_a_gradient_is_how_fast_that_records_loss_changes_along_a_step(directions):
    training = directions.training
    examples = training.examples[:8]
    gradients = directions.gradients(examples)
    step = 0.01 * gradients.mean(0) / gradients.mean(0).square().sum()
    losses = []
    for way in (step, -2 * step):
        directions.move(way)
        alone = [training.task.losses(directions.network, training.task.batch([each], plain=True)) for each in examples]
        losses.append(torch.cat(alone))
    assert torch.allclose((losses[0] - losses[1]) / 2, gradients @ step, atol=3e-4) and gradients.shape[1] == 160


@pytest.mark.parametrize("person", [[30], [30, 31, 32, 33]])
def test_one_record_or_person_more_moves_a_step_by_at_most_one_clip(directions, person):
    clip = float(directions.gradients(directions.training.examples).norm(dim=1).min()) / 10
    others = [[row] for row in range(20)] + [[20, 21, 22]]
    moved = clipped_sum(directions, [person, *others], clip) - clipped_sum(directions, others, clip)
    assert float(moved.norm()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("steps", [1, 2, 7])
def test_the_stages_take_the_accounted_steps_and_learn_of_a_person_only_through_those(directions, steps):
    training = directions.training
    account = Account(noise_multiplier=0.5, sampling_rate=1, steps=steps, count=40)

    def trained(people, randomness):
        network = training.factory.untouched().eval().requires_grad_(False)
        descend_in_stages(training, network, 160, [[row] for row in range(people)], account, randomness)
        return network

    first = Logged()
    second = Logged(first)
    fewer, more = trained(40, first), trained(41, second)
    moves = second.moves()
    assert first.deviations == [0.5] * steps and min(moves) > 0.01 and max(moves) < 1.001
    assert all(map(torch.equal, fewer.parameters(), more.parameters()))
    assert not all(map(torch.equal, fewer.parameters(), directions.network.parameters()))
