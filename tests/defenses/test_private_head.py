import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from logged import Logged
from sklearn.metrics import r2_score
from torch.nn.functional import normalize
from world import CLASSES, notes, write_csv

from ppaudit.commands.train import prepare
from ppaudit.defenses.dp.heads import classes, likeness, numbers, relevance, tags
from ppaudit.defenses.dp.heads.likeness import better_of, is_covered
from ppaudit.defenses.dp.heads.problem import Problem, Public
from ppaudit.defenses.dp.heads.provider import PrivateHead
from ppaudit.defenses.dp.heads.replay import noise_in
from ppaudit.defenses.dp.heads.self_training import balanced
from ppaudit.defenses.dp.heads.sums import Head, NoisySums, clipped_sum
from ppaudit.defenses.dp.noise import Randomness
from ppaudit.formats.guarantee import Account
from ppaudit.formats.options import TrainOptions
from ppaudit.models.pooling import set_head
from ppaudit.training.inputs import from_base

ACCOUNT = Account(noise_multiplier=2.8, sampling_rate=1, steps=1, count=600)


def clusters(count, seed=0, several=False, kinds=12, centres_seed=0):
    centres = torch.randn(kinds, 200, generator=torch.Generator().manual_seed(centres_seed))
    torch.manual_seed(seed)
    targets = (torch.rand(count, kinds) < 0.15).float() if several else torch.eye(kinds)[torch.arange(count) % kinds]
    return normalize(targets @ centres + 2 * torch.randn(count, 200) + centres.sum(0) / 3), targets


def problem(count=600, public=None, several=False):
    vectors, targets = clusters(count, several=several)
    public = torch.zeros(0, 200) if public is None else public
    return Problem(vectors, targets, [[row] for row in range(count)], Public(torch.zeros(12, 200), public), several)


def fit_head(problem, account, randomness, method=classes):
    return method.fit(problem, NoisySums(problem.units, account, randomness)).head


def named(problem, names):
    return replace(problem, public=Public(names, problem.public.vectors))


@pytest.mark.parametrize(("method", "several"), [(classes, False), (classes, True), (tags, False), (numbers, True)])
@pytest.mark.parametrize("has_public", [False, True])
@pytest.mark.parametrize("rows", [1, 40])
def test_one_record_or_person_more_moves_each_noised_sum_by_at_most_one(method, several, has_public, rows):
    """The neighbour is given the first run's noisy sums, so all else that it computes must come out the same."""
    whole = named(
        problem(600 + rows, clusters(600, 1, several)[0] if has_public else None, several), clusters(12, 3)[0]
    )
    fewer = replace(whole, vectors=whole.vectors[:600], targets=whole.targets[:600], units=whole.units[:600])
    without = Logged()
    with_one = Logged(without)
    first = fit_head(fewer, ACCOUNT, without, method)
    second = fit_head(replace(whole, units=[*fewer.units, range(600, 600 + rows)]), ACCOUNT, with_one, method)
    moves = with_one.moves()
    chooses_last = method is classes and has_public and not several  # and both heads may be right about this person
    assert min(moves[:-1] if chooses_last else moves) > 0.01 and 0.9 < max(moves) < 1.001
    assert all(map(torch.equal, first, second))
    assert sum(deviation**-2 for deviation in without.deviations) == pytest.approx(2.8**-2)


def test_the_clipped_sum_equals_a_loop_over_people():
    left, right, units = torch.randn(9, 3), torch.randn(9, 5) / 4, [[0], [1, 2, 3, 7], [4], [5, 8], [6]]
    parts = [sum(torch.outer(left[row], right[row]) for row in rows) for rows in units]
    assert torch.allclose(clipped_sum(left, right, units), sum(p / max(p.norm(), 1) for p in parts), atol=1e-6)
    sums = NoisySums(units, ACCOUNT, Randomness())
    sums.of(left, right, 0.7)
    with pytest.raises(AssertionError):
        sums.of(left, right, 0.4)


@pytest.mark.parametrize("scale", [0.1, 1, 30])
def test_the_anchored_sum_equals_a_loop_over_people_and_classes(scale):
    left, anchors = scale * torch.randn(9, 3), torch.randn(3, 5)
    right = anchors[torch.arange(9) % 3] + torch.randn(9, 5) / 4
    units = [[0], [1, 2, 3, 7], [4], [5, 8], [6]]
    parts = [
        torch.stack([sum(left[row, k] * (right[row] - anchors[k]) for row in rows) for k in range(3)]) for rows in units
    ]
    expected = sum(part / max(part.norm(), 1) for part in parts)
    assert torch.allclose(clipped_sum(left, right, units, anchors), expected, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 2, 40])
def test_records_that_lie_at_their_anchor_move_the_sum_by_at_most_one_however_they_are_scaled(rows):
    for seed in range(50):
        torch.manual_seed(seed)
        anchors = normalize(torch.randn(3, 768))
        right = anchors[:1] + 1e-5 * torch.randn(rows, 768)
        left = torch.tensor([[1e4, 0, 0]]).repeat(rows, 1)
        assert clipped_sum(left, right, [range(rows)], anchors).norm() == pytest.approx(1, abs=1e-4)


def accuracy(head, several=False):
    vectors, targets = clusters(3000, 7, several)
    logits = vectors @ head.weight.T + head.bias
    if several:
        return float(2 * (targets * (logits > 0)).sum() / (targets.sum() + (logits > 0).sum()))
    return float((logits.argmax(1) == targets.argmax(1)).float().mean())


def test_public_texts_help_if_they_are_alike_and_are_ignored_if_not(monkeypatch):
    def fitted(public):
        records = problem(300, public)
        return classes.fit(records, NoisySums(records.units, ACCOUNT.replace(count=300), Randomness([0])))

    alone, alike = fitted(None).head, fitted(clusters(2000, 1)[0]).head
    assert accuracy(alike) > accuracy(alone) + 0.05 > 0.4
    others = [clusters(2000, 1, centres_seed=seed)[0] for seed in (5, 6)]
    assert not any(fitted(texts).by_texts for texts in others)
    monkeypatch.setattr(relevance, "_ROUNDS", 1)  # so that both draw the same noise
    unlike, another = (fitted(texts).head for texts in others)
    assert torch.equal(unlike.weight, another.weight)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_person_whom_only_one_head_gets_right_moves_the_choice_by_one(rows):
    logged = Logged()
    right, wrong = (Head(sign * torch.eye(2), torch.zeros(2)) for sign in (1, -1))
    records = torch.eye(2)[torch.arange(rows) % 2]
    better_of(wrong, right, records, records, NoisySums([range(rows)], ACCOUNT, logged), 0.02)
    assert list(map(float, logged.totals)) == [pytest.approx(1, abs=1e-3)]


def test_several_labels_are_learned_and_names_alone_give_a_start():
    head = fit_head(problem(4000, several=True), ACCOUNT.replace(count=4000), Randomness([0]))
    assert accuracy(head, several=True) > 0.75
    assert accuracy(classes.without_records(named(problem(), clusters(12, 3)[0]).public)) > 0.3


def test_a_small_class_stays_near_its_description():
    """Half of the classes have 4 records, whose sums are all noise."""
    vectors, targets = clusters(1800)
    kept = (targets.argmax(1) < 6) | (torch.arange(1800) < 48)
    described = normalize(clusters(24, 3)[0].view(2, 12, -1).sum(0))
    units = [[row] for row in range(int(kept.sum()))]
    unseen, truth = clusters(3000, 7)
    is_rare = truth.argmax(1) >= 6

    def rare_recall(names):
        unbalanced = Problem(vectors[kept], targets[kept], units, Public(names, torch.zeros(0, 200)))
        head = fit_head(unbalanced, ACCOUNT.replace(count=len(units)), Randomness([0]))
        return float(((unseen @ head.weight.T + head.bias).argmax(1) == truth.argmax(1))[is_rare].float().mean())

    assert rare_recall(described) > rare_recall(torch.zeros(12, 200)) + 0.3


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (2000, 10), (37, 0.3), (-5e6, 1e5), (0, 0.01)])
def test_numbers_of_any_size_are_learned_despite_outliers(centre, scale):
    worth = torch.linspace(-1, 1, 12)[:, None]
    fitted = problem(3000)
    labels = fitted.targets @ worth * scale + centre
    labels[:5] = 1e15
    head = fit_head(replace(fitted, targets=labels), ACCOUNT.replace(count=3000), Randomness([0]), numbers)
    vectors, targets = clusters(2000, 7)
    assert r2_score(targets @ worth * scale + centre, vectors @ head.weight.T + head.bias) > 0.6


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "modernbert"])
def test_the_folder_is_a_linear_head_on_the_encoders_mean_in_plain_transformers(world, family):
    options = TrainOptions(members=world.few, base=world.base(family))
    ready = prepare(PrivateHead(mu=1), options, from_base(options, for_a_head=True))
    release, head = ready.provider.train(ready.training), Head(5 * torch.randn(3, 32), torch.randn(3))
    set_head(release.network, *head)
    ready.save(release, Path("model"))
    texts = [row["text"] for row in notes(6, 9)]
    answers = transformers.pipeline("text-classification", "model", top_k=None, batch_size=6)(texts)
    encoder, tokenizer = (
        a.from_pretrained(world.base(family)) for a in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    for text, answer in zip(texts, answers, strict=True):
        mean = encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        expected = (head.weight @ normalize(mean - mean.mean(), dim=0) + head.bias).softmax(0)
        assert np.allclose([{a["label"]: a["score"] for a in answer}[name] for name in CLASSES], expected, atol=0.01)


def published(folder):
    """All but the weights, and what follows from the noisy count."""
    manifest = json.loads(Path(folder, "ppaudit.json").read_text())
    noisy = dict.fromkeys(("count", "sampling_rate", "steps", "noise_multiplier"))
    manifest["privacy"] |= {"delta": None, "accounts": [each | noisy for each in manifest["privacy"]["accounts"]]}
    others = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != "model.safetensors"}
    return others | {"ppaudit.json": manifest | {"weights_digest": None}}


PROVIDERS = {
    "private-head": {},
    "dp": {"epochs": 0.1},
    "federated": {"rounds": 1, "epochs": 0.1, "clients": 2, "split": "dirichlet"},
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_nothing_else_that_is_published_moves_with_one_record(world, cli, provider):
    rows, counts = notes(300, 0), set()
    extra = {"text": "patient has " + "purple monday " * 20, "label": "HEART"}
    for name, held in (("fewer", rows), ("more", [extra, *rows]), ("again", rows)):
        files = {"base": world.base("shallow"), "members": write_csv(Path("members.csv"), held)}
        assert cli("train", provider, **files, **PROVIDERS[provider], epsilon=0.3, out=name).status == 0
        manifest = json.loads(Path(name, "ppaudit.json").read_text())
        counts.add(sum(account["count"] for account in manifest["privacy"]["accounts"]))
    assert published("fewer") == published("more") and "records" not in manifest and counts - {300, 301}
    assert "the class names" in manifest["privacy"]["public"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_rare_class_is_refused_unless_it_is_declared(world, cli, provider):
    rows = [*notes(100, 0), *[{"text": "patient has purple", "label": "leprosy"}] * 9]
    settings = {"base": world.base("shallow"), "members": write_csv(Path("members.csv"), rows), "out": "model"}
    refused = cli("train", provider, **settings, **PROVIDERS[provider], epsilon=1)
    assert refused.status == 2 and "--labels" in refused.err and "leprosy" not in refused.err
    Path("labels.txt").write_text("\n".join([*CLASSES, "leprosy", "gout"]))
    assert cli("train", provider, **settings, **PROVIDERS[provider], epsilon=1, labels="labels.txt").status == 0
    assert len(json.loads(Path("model/config.json").read_text())["id2label"]) == 5


@pytest.mark.parametrize("private", [True, False])
def test_under_a_guarantee_the_proxy_is_not_filtered_by_the_members(world, private):
    from ppaudit.defenses.federated.fedavg import FedAvg

    long = {"text": " ".join(row["text"] for row in notes(3, 5)), "label": "lung"}
    proxy = write_csv(Path("proxy.csv"), [*notes(60, 3), long | {"text": long["text"] + " monday"}])
    provider, sizes = FedAvg(warm_up_epochs=1, epsilon=1 if private else None), []
    for rows in (notes(100, 0), [*notes(100, 0), long]):
        options = TrainOptions(members=write_csv(Path("members.csv"), rows), base=world.base("shallow"), proxy=proxy)
        sizes.append(len(prepare(provider, options, from_base(options)).training.public))
    assert sizes == [61, 61 if private else 60]


@pytest.mark.parametrize("split", ["even", "dirichlet"])
def test_under_a_guarantee_one_record_more_moves_no_other_to_another_client(world, split):
    from ppaudit.defenses.federated.fedavg import FedAvg

    training, provider = world.training(), FedAvg(clients=5, split=split, alpha=0.1, epsilon=1)
    others = [example for example in training.examples if example.target != 0]
    first_of_its_class = next(example for example in training.examples if example.target == 0)
    before, after = (provider.client_rows(held, training.task, 0) for held in (others, [first_of_its_class, *others]))
    assert len(before) == 5 and {n: [*rows] for n, rows in before.items()} == {
        n: [*(r[r > 0] - 1)] for n, r in after.items()
    }


def test_a_fine_tuned_model_is_refused_as_the_base_and_a_decoder_as_the_encoder(world, cli):
    for provider in ("private-head", "dp"):
        ran = cli("train", provider, base=world.model(), members=world.few, epsilon=1, out="model")
        assert ran.status == 2 and "looks fine-tuned" in ran.err
    ran = cli("train", "private-head", encoder=world.base("gpt2"), members=world.few, out="model")
    assert ran.status == 2 and "can't be the encoder" in ran.err and not Path("model").exists()
    Path("tagged.tsv").write_text("patient\tO\npurple\tB-X\n\n" * 20)
    tagging = {"members": "tagged.tsv", "task": "token-classification", "out": "model"}
    ran = cli("train", "private-head", encoder=world.base("modernbert"), **tagging)
    assert ran.status == 2 and "can't be the encoder of a tagger" in ran.err


def test_a_class_that_swallows_others_on_the_public_texts_gives_them_back():
    truth = torch.arange(600) % 12
    logits = 4 * torch.eye(12)[truth] + torch.randn(600, 12, generator=torch.Generator().manual_seed(0)) / 2
    logits[:, 0] += 3.5
    assert (logits.argmax(dim=1) == truth).float().mean() < 0.85
    assert (balanced(logits, torch.ones(12)).argmax(dim=1) == truth).float().mean() > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_public_texts_do_no_harm_where_classes_are_unbalanced(seed):
    def skewed(count, seed):
        vectors, targets = clusters(count, seed)
        kept = torch.rand(count) < 1 / (1 + targets.argmax(1))
        return vectors[kept], targets[kept]

    vectors, targets = skewed(2400, seed)
    unseen, truth = skewed(12000, 7)
    units = [[row] for row in range(len(vectors))]

    def right(public):
        unbalanced = Problem(vectors, targets, units, Public(torch.zeros(12, 200), public))
        head = fit_head(unbalanced, ACCOUNT.replace(count=len(units)), Randomness([seed]))
        return float(((unseen @ head.weight.T + head.bias).argmax(1) == truth.argmax(1)).float().mean())

    assert right(skewed(8000, 9)[0]) > right(torch.zeros(0, 200))


@pytest.mark.parametrize("seed", range(3))
def test_public_texts_that_lack_some_classes_do_not_teach_the_head_to_forget_them(seed):
    texts, truth = clusters(2400, 1)
    account = ACCOUNT.replace(count=1500)
    alone, helped = (
        accuracy(fit_head(problem(1500, public), account, Randomness([seed])))
        for public in (None, texts[truth.argmax(1) < 8])
    )
    assert helped > alone - 0.03 > 0.8


def mixed_texts(own, others):
    """The records' own kind first. The others have 24 subjects of their own."""
    return torch.cat([clusters(own, 1)[0], clusters(others, 2, kinds=24, centres_seed=5)[0]])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("own", "others"), [(2000, 0), (1500, 1500), (600, 3400)])
def test_the_public_texts_on_the_records_subjects_are_kept_and_others_left_out(own, others, seed):
    texts = mixed_texts(own, others)
    records = problem(1500, texts)
    noisy = NoisySums(records.units, ACCOUNT.replace(count=1500), Randomness([seed]))
    kept = relevance.with_relevant_texts(records, noisy, 0.02).public.vectors
    is_own = torch.isin(kept[:, 0], texts[:own, 0])
    assert is_own.sum() > 0.9 * own and is_own.float().mean() > 0.8
    assert others or (len(kept), noisy.spent) == (own, 0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_proxy_that_is_mostly_on_other_subjects_still_helps(seed):
    account = ACCOUNT.replace(count=400)
    alone, helped = (
        accuracy(fit_head(problem(400, public), account, Randomness([seed])))
        for public in (None, mixed_texts(800, 3200))
    )
    assert helped > alone


@pytest.mark.parametrize("rows", [1, 40])
def test_one_person_moves_each_round_of_votes_for_the_public_texts_by_at_most_one(rows):
    whole = problem(600 + rows, mixed_texts(800, 2400))
    fewer = replace(whole, vectors=whole.vectors[:600], targets=whole.targets[:600], units=whole.units[:600])
    without = Logged()
    with_one = Logged(without)
    first = fit_head(fewer, ACCOUNT, without)
    second = fit_head(replace(whole, units=[*fewer.units, range(600, 600 + rows)]), ACCOUNT, with_one)
    assert without.deviations[:2] == pytest.approx([2.8 / 0.02**0.5] * 2)  # so texts were left out
    assert max(with_one.moves()) < 1.001 and all(map(torch.equal, first, second))
    assert sum(deviation**-2 for deviation in without.deviations) == pytest.approx(2.8**-2)


@pytest.mark.filterwarnings("error")
def test_a_proxy_of_one_text_many_times_is_ignored():
    copies = problem(public=clusters(1, 1)[0].repeat(600, 1))
    fitted = classes.fit(copies, NoisySums(copies.units, ACCOUNT, Randomness([0])))
    assert not fitted.by_texts and fitted.head.weight.isfinite().all()


def test_texts_of_the_same_kind_on_other_subjects_are_ignored_though_their_mean_is_the_same():
    records = problem()
    others = clusters(2000, 1, centres_seed=5)[0]
    others = normalize(others - others.mean(0) + records.vectors.mean(0))
    noisy = NoisySums(records.units, ACCOUNT, Randomness([0]))
    assert not is_covered(problem(public=others), noisy, 0.01)
    assert is_covered(problem(public=clusters(500, 1)[0].repeat(3, 1)), noisy, 0.01)  # copies aren't neighbours


@pytest.mark.parametrize(
    ("task", "columns", "encoder"),
    [
        (None, {"label": "a"}, "modernbert-embed-base"),
        ("regression", {"label": 1.5}, "all-mpnet-base-v2"),
        (None, {"label": "a", "text_pair": "two"}, "ms-marco-MiniLM-L6-v2"),
    ],
)
def test_the_usual_encoder_follows_the_task(task, columns, encoder):
    members = write_csv(Path("members.csv"), [{"text": f"note {n}", **columns} for n in range(20)])
    assert PrivateHead(mu=1).base_for(TrainOptions(members=members, task=task)).endswith(encoder)


@pytest.mark.parametrize("noise", [0, 1e5])
@pytest.mark.parametrize("has_public", [False, True])
@pytest.mark.parametrize("names", [torch.zeros(12, 200), normalize(torch.ones(12, 200)), clusters(12, 3)[0]])
def test_a_head_is_finite_whatever_the_noise_and_the_names(noise, has_public, names):
    fitted = named(problem(public=clusters(600, 1)[0] if has_public else None), names)
    head = fit_head(fitted, ACCOUNT.replace(noise_multiplier=noise), Randomness([0]))
    assert all(part.isfinite().all() for part in (*head, *classes.without_records(fitted.public)))


@pytest.mark.parametrize(("method", "several"), [(classes, False), (tags, False), (numbers, True)])
@pytest.mark.parametrize(
    ("drawn", "accounted", "status"), [(1, 1, "as-claimed"), (0.4, 1, "less"), (0, 1, "less"), (1, 0.1, "less")]
)
def test_replays_show_noise_that_was_left_out_and_a_larger_budget(method, several, drawn, accounted, status):
    """Unbalanced classes with descriptions, where a head without noise is far from the mean of noisy ones."""

    class Weaker(Randomness):
        def noised(self, total, deviation):
            return super().noised(total, drawn * deviation)

    vectors, targets = clusters(1200, several=several)
    kept = torch.rand(1200) < 1 / (1 + targets.argmax(1))
    units = [[row] for row in range(int(kept.sum()))]
    records = Problem(vectors[kept], targets[kept], units, Public(clusters(12, 3)[0], torch.zeros(0, 200)), several)
    claimed = ACCOUNT.replace(count=len(units))
    head = fit_head(records, claimed.replace(noise_multiplier=2.8 * accounted), Weaker([5000]), method)
    assert noise_in(head.weight, method.fit, records, claimed).status == status


def test_names_that_differ_only_by_rounding_give_no_start():
    alike = normalize(torch.ones(12, 200))
    heads = [
        fit_head(named(problem(), names), ACCOUNT, Randomness([0])).weight
        for names in (alike, alike + 3e-8 * torch.randn(12, 200))
    ]
    assert (heads[0] - heads[1]).norm() < 1e-3 * heads[0].norm()


@pytest.mark.parametrize("seed", range(5))
def test_names_that_are_all_alike_and_far_from_the_records_cost_nothing(seed):
    """As an encoder reads names in a script that it doesn't know."""

    def huddled(count, seed):
        vectors, targets = clusters(count, seed, kinds=3)
        return normalize(vectors + 3 * torch.eye(200)[0]), targets

    vectors, targets = huddled(3000, 0)
    unseen, truth = huddled(2000, 7)

    def right(names):
        records = Problem(vectors, targets, [[row] for row in range(3000)], Public(names, torch.zeros(0, 200)))
        head = fit_head(records, ACCOUNT.replace(count=3000), Randomness([seed]))
        return float((head.outputs(unseen).argmax(1) == truth.argmax(1)).float().mean())

    assert right(torch.eye(200)[[1, 1, 1]]) > right(torch.zeros(3, 200)) - 0.02 > 0.9


def test_an_honest_head_that_had_the_rare_answer_on_the_proxy_is_not_called_unlike_its_replays(monkeypatch):
    """The bar is put where about one fit in 60 ignores the proxy. A head of other records is still caught."""
    records = problem(600, clusters(2000, 1)[0])
    usual_rank = float(likeness._ranks(records).mean())
    monkeypatch.setattr(likeness, "_LEAST_RANK", usual_rank - 2.13 * 28 / 600)
    fits = (classes.fit(records, NoisySums(records.units, ACCOUNT, Randomness([seed]))) for seed in range(3000, 4000))
    rare = next(each.head for each in fits if not each.by_texts)
    alone = records.without_texts()
    assert noise_in(rare.weight, classes.fit, alone, ACCOUNT).status == "as-claimed"
    assert noise_in(rare.weight.roll(1, dims=0), classes.fit, records, ACCOUNT).status == "more"
