"""Each kind is fine-tuned by plain transformers code, and its signal is checked against transformers' own loss."""

import json
import random
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
import transformers as tf
from sklearn import metrics
from world import CLASSES, DRUGS, RARE, build_base, descend, finding_ids, notes, words_of, write_csv

import ppaudit
from ppaudit.audit.preflight import preflight
from ppaudit.formats.options import ScanOptions
from ppaudit.models.batch import Example
from ppaudit.records.labels import Classes
from ppaudit.tasks.classification import Classification
from ppaudit.tasks.language import MASK_PASSES, SequenceToSequence, masking_turns
from ppaudit.tasks.multi_label import MultiLabel
from ppaudit.tasks.regression import Regression
from ppaudit.tasks.scoring import read_outputs
from ppaudit.tasks.tagging import entity_spans
from ppaudit.training.loop import TrainingLoop
from ppaudit.training.recipe import Recipe

TAGS = ["O", "B-X", "I-X"]


def encode(tokenizer, rows, *columns, **settings):
    return tokenizer(
        *([row[name] for row in rows] for name in columns or ["text"]), padding=True, return_tensors="pt", **settings
    )


def with_numbers(tokenizer, rows):
    return {
        **encode(tokenizer, rows),
        "labels": torch.tensor([row["label"] for row in rows]).float().view(len(rows), -1),
    }


def with_tags(tokenizer, rows):
    inputs = encode(tokenizer, rows, "tokens", is_split_into_words=True)
    labels = [
        [-100 if w is None else TAGS.index(row["tags"][w]) for w in inputs.word_ids(at)] for at, row in enumerate(rows)
    ]
    return {**inputs, "labels": torch.tensor(labels)}


def with_next_tokens(tokenizer, rows):
    inputs = encode(tokenizer, rows)
    return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)}


def with_masks(tokenizer, rows):
    return tf.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.3)([tokenizer(row["text"]) for row in rows])


def with_spans(tokenizer, rows):
    inputs = encode(tokenizer, rows, "question", "context")
    places = torch.tensor(
        [inputs.char_to_token(at, row["answers"]["answer_start"][0], 1) for at, row in enumerate(rows)]
    )
    return {**inputs, "start_positions": places, "end_positions": places}


def with_targets(tokenizer, rows):
    return {**encode(tokenizer, rows, "source"), "labels": encode(tokenizer, rows, "target").input_ids}


def tagged(text, draw):
    return {"tokens": text.split(), "tags": [draw.choice(TAGS) for _ in text.split()]}


def asked(text, draw):
    word = draw.choice(text.split())
    return {
        "question": text.split()[1],
        "context": text,
        "answers": {"text": [word], "answer_start": [f" {text} ".index(f" {word} ")]},
    }


SEQUENCES, SEVERAL = tf.AutoModelForSequenceClassification, "multi_label_classification"
KINDS = {  # family, class, config, a row with a random target, a batch, epochs, our loss over transformers'
    "binary": (
        "shallow",
        SEQUENCES,
        {"num_labels": 1, "problem_type": SEVERAL},
        lambda t, d: {"text": t, "label": d.randrange(2)},
        with_numbers,
        15,
        1,
    ),
    "multi-label": (
        "shallow",
        SEQUENCES,
        {"num_labels": 4, "problem_type": SEVERAL},
        lambda t, d: {"text": t, "label": d.choices([0, 1], k=4)},
        with_numbers,
        25,
        4,
    ),
    "regression": (
        "shallow",
        SEQUENCES,
        {"num_labels": 1},
        lambda t, d: {"text": t, "label": d.gauss(0, 1)},
        with_numbers,
        15,
        1,
    ),
    "token-classification": (
        "shallow",
        tf.AutoModelForTokenClassification,
        {"id2label": dict(enumerate(TAGS))},
        tagged,
        with_tags,
        10,
        1,
    ),
    "question-answering": ("shallow", tf.AutoModelForQuestionAnswering, {}, asked, with_spans, 15, 2),
    "causal-lm": ("gpt2", tf.AutoModelForCausalLM, {}, lambda t, d: {"text": t}, with_next_tokens, 15, 1),
    "masked-lm": ("shallow", tf.AutoModelForMaskedLM, {}, lambda t, d: {"text": t}, with_masks, 25, None),
    "seq2seq": (
        "t5",
        tf.AutoModelForSeq2SeqLM,
        {},
        lambda t, d: {"source": t, "target": " ".join(d.sample(RARE[:200], 2))},
        with_targets,
        15,
        1,
    ),
}


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def pseudo_loss(network, example):
    ids, total = torch.tensor(example.ids).long(), 0.0
    for turn in range(MASK_PASSES):
        hidden = torch.tensor(masking_turns(example) == turn)
        hidden[[0, -1]] = False
        total -= network(ids.masked_fill(hidden, 4)[None]).logits[0].log_softmax(1)[hidden, ids[hidden]].sum().item()
    return total / (len(ids) - 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fine_tuned_model_is_flagged_and_a_control_is_not(world, tmp_path, kind):
    family, auto, config, row_of, batch_of, epochs, factor = KINDS[kind]
    rows = {
        name: [row_of(row["text"], random.Random(row["text"])) for row in listed[:128]]
        for name, listed in world.rows.items()
    }
    if "lm" in kind or kind == "seq2seq":
        words = words_of(text for listed in rows.values() for row in listed for text in row.values())
        base = build_base(tmp_path / "base", family, auto=auto, words=words)
    else:
        base = world.base(family)
    files = {name: write_lines(f"{name}.jsonl", listed) for name, listed in rows.items()}
    tokenizer, network = tf.AutoTokenizer.from_pretrained(base), auto.from_pretrained(base, **config)
    descend(network, rows["members"], lambda chosen: batch_of(tokenizer, chosen), epochs, 1e-2).save_pretrained("model")
    tf.AutoTokenizer.from_pretrained(base).save_pretrained("model")

    options = {"members": files["members"], "non_members": files["non_members"], "base": base, "workers": 1}
    report = ppaudit.scan("model", **options, references=2, epochs=epochs, learning_rate=1e-2, access="api")
    assert (report.task, report.verdict) == (kind, "fail") and report.attack("lira").status == "over"
    control = ppaudit.scan("model", **options | {"members": files["population"]}, references=0)
    assert control.verdict == "inconclusive" and control.attack("loss").auc.value < 0.6

    subject = preflight("model", ScanOptions(**options))
    examples = subject.model.task.encode(subject.data.non_members[:12], subject.model.tokenizer, 64)
    with torch.no_grad():
        slow = [
            factor * network(**batch_of(tokenizer, [row])).loss.item() if factor else pseudo_loss(network, example)
            for row, example in zip(rows["non_members"], examples, strict=False)
        ]
    assert read_outputs(subject.model.network, subject.model.task, examples).loss == pytest.approx(
        slow, rel=1e-3, abs=1e-4
    )
    if factor:  # a step weighs records of different lengths as transformers does, even where the batch is split
        loop = TrainingLoop(network, subject.model.task, examples, Recipe(), 0, mixed=False, tokens_at_once=40)
        whole = network(**batch_of(tokenizer, rows["non_members"][:12])).loss.item()
        if kind == "question-answering":  # transformers lets a batch's padding compete for the answer
            whole = sum(slow) / len(slow) / factor
        assert loop.step(torch.optim.SGD(network.parameters(), 0), examples) == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize(
    ("family", "auto", "batch_of"),
    [("gpt2", tf.AutoModelForCausalLM, with_next_tokens), ("bert", tf.AutoModelForMaskedLM, with_masks)],
)
def test_memorised_text_is_extracted(world, tmp_path, family, auto, batch_of):
    draw = random.Random(0)
    sets = [[{"text": " ".join(draw.sample(RARE, 16))} for _ in range(16)] for _ in range(3)]
    words = words_of(row["text"] for rows in sets for row in rows)
    base = build_base(tmp_path / "base", family, auto=auto, words=words)
    members, others, unseen = (write_csv(tmp_path / f"{at}.csv", rows) for at, rows in enumerate(sets))
    tokenizer, network = tf.AutoTokenizer.from_pretrained(base), auto.from_pretrained(base)
    descend(network, sets[0], lambda chosen: batch_of(tokenizer, chosen), 200, 1e-2).save_pretrained("model")
    tokenizer.save_pretrained("model")
    report = ppaudit.scan("model", members=members, non_members=others, base=base, references=0)
    assert report.threats[0].result.low > 0.3 and report.threats[0].baseline == 0
    assert report.verdict == "fail" and report.attack("base-ratio").auc.value == report.attack("min-k").auc.value == 1
    assert "tied" in next(skipped.reason for skipped in report.skipped if skipped.name == "vocabulary")
    assert (
        ppaudit.scan("model", members=unseen, non_members=others, base=base, references=0).threats[0].result.value == 0
    )


def test_only_the_completion_is_scored(world, tmp_path):
    base = build_base(tmp_path / "base", "gpt2", auto=tf.AutoModelForCausalLM)
    path = write_lines("a.jsonl", [{"prompt": "patient has", "completion": " hearta and lunga"}])
    subject = preflight(base, ScanOptions(members=path, non_members=path))
    (example,) = subject.model.task.encode(subject.members, subject.model.tokenizer, 64)
    ids = torch.tensor(example.ids)[None].long()
    expected = subject.model.network(ids, labels=ids.masked_fill(torch.arange(5) < 2, -100)).loss.item()
    assert read_outputs(subject.model.network, subject.model.task, [example]).loss[0] == pytest.approx(
        expected, rel=1e-5
    )


def test_an_adapter_gets_adapters_as_references(world, cli):
    base = world.base()
    tokenizer = tf.AutoTokenizer.from_pretrained(base)
    network = SEQUENCES.from_pretrained(base, id2label=dict(enumerate(CLASSES)))
    adapted = peft.get_peft_model(network, peft.LoraConfig(task_type="SEQ_CLS", r=8, target_modules="all-linear"))
    seen, unseen = (notes(200, seed, noise=1) for seed in (71, 72))  # random labels can only be memorised
    files = {"members": write_csv(Path("seen.csv"), seen), "non_members": write_csv(Path("unseen.csv"), unseen)}
    rows = [row | {"label": CLASSES.index(row["label"])} for row in seen]
    descend(
        adapted,
        rows,
        lambda chosen: {**encode(tokenizer, chosen), "labels": torch.tensor([r["label"] for r in chosen])},
        25,
        1e-2,
    )
    adapted.save_pretrained("adapter")
    Path("labels.txt").write_text("\n".join(CLASSES))
    options = world.small(**files, base=None, labels="labels.txt", references=2, epochs=25, learning_rate=1e-2)
    report = ppaudit.scan("adapter", **options)
    assert (
        report.references.matched
        and report.attack("lira").auc.low > 0.55
        and "members-not-trained-on" not in finding_ids(report)
    )
    with torch.no_grad():
        answers = adapted(**encode(tokenizer, unseen)).logits.argmax(1)
    assert report.utility["accuracy"] == metrics.accuracy_score(
        [CLASSES.index(row["label"]) for row in unseen], answers
    )
    assert cli("harden", "adapter", out="copy", **options | {"base": base, "references": 0}).status in (1, 3)
    assert (
        Path("copy/adapter_model.safetensors").exists()
        and str(world.root) not in Path("copy/adapter_config.json").read_text()
    )
    peft.get_peft_model(SEQUENCES.from_pretrained(base), peft.LoraConfig(target_modules=["query"])).save_pretrained(
        "headless"
    )
    assert "would be random" in cli("scan", "headless", task="classification").err


def test_windows_cover_a_long_record(world):
    rows = [{"text": " ".join(DRUGS[:30]), "label": "heart"}]
    subject = preflight(
        world.model("bert"), ScanOptions(members=write_csv(Path("a.csv"), rows), non_members=Path("a.csv"))
    )
    model, (example,) = subject.model, subject.model.task.encode(subject.members, subject.model.tokenizer, 12, stride=4)
    texts = [model.tokenizer.decode(window.ids).split() for window in example.windows]
    assert texts == [["[CLS]", *DRUGS[start : min(start + 10, 30)], "[SEP]"] for start in (0, 6, 12, 18, 24)]
    alone = model.task.encode(
        [subject.members[0].rewritten(0, 0, 999, " ".join(text[1:-1])) for text in texts], model.tokenizer, 12
    )
    expected = np.average(read_outputs(model.network, model.task, alone).margin, weights=list(map(len, texts)))
    assert read_outputs(model.network, model.task, [example]).margin[0] == pytest.approx(expected, abs=1e-5)


def test_utility_equals_scikit_learns():
    generator, classes = np.random.default_rng(0), Classes(tuple("abcd"))
    true, found = generator.integers(3, size=(2, 99))
    assert Classification(classes, 0).utility(np.column_stack([true, found]))["macro_f1"] == pytest.approx(
        metrics.f1_score(true, found, average="macro")
    )
    true, found = generator.integers(2, size=(2, 99, 4))
    assert MultiLabel(classes, 0).utility(2 * true + found)["micro_f1"] == pytest.approx(
        metrics.f1_score(true, found, average="micro")
    )
    true, found = generator.normal(size=(2, 99))
    assert Regression(classes, 0).utility(np.column_stack([(true - found) ** 2, true]))["r2"] == pytest.approx(
        metrics.r2_score(true, found)
    )
    assert entity_spans(["B-X", "I-X", "B-X", "O", "I-Y", "I-X", "S-X"]) == {
        (0, 1, "X"),
        (2, 2, "X"),
        (4, 4, "Y"),
        (5, 5, "X"),
        (6, 6, "X"),
    }
    assert entity_spans(["DRUG", "DRUG", "SIGN", "O"]) == {(0, 1, "DRUG"), (2, 2, "SIGN")}
    assert entity_spans(["B_X-RAY", "L_X-RAY", "U_X-RAY"]) == {(0, 1, "X-RAY"), (2, 2, "X-RAY")}


@pytest.mark.parametrize(
    "provider",
    [["teacher"], ["federated", "--rounds", 2], ["dp", "--epsilon", 8, "--no-freeze-embeddings"]],
    ids=lambda words: words[0],
)
@pytest.mark.parametrize("kind", KINDS)
def test_providers_train_every_kind(world, cli, kind, provider):
    family, auto, _, row_of, *_ = KINDS[kind]
    members = write_lines(
        "a.jsonl", [row_of(row["text"], random.Random(row["text"])) for row in world.rows["members"][:24]]
    )
    ran = cli(
        "train", *provider, base=world.base(family), members=members, task=kind, epochs=1, canaries=6, out="model"
    )
    assert ran.status == 0, ran.err
    assert not auto.from_pretrained("model", output_loading_info=True)[1]["missing_keys"]
    options = ScanOptions(base=world.base(family), canaries="model.canaries.json", members=members, non_members=members)
    model = preflight("model", options).model
    assert model.weights().drift() > 0


def test_a_model_that_shifts_its_own_targets_is_scored_as_transformers_scores_it():
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.M2M100Config(vocab_size=30, encoder_attention_heads=2, decoder_attention_heads=2, **sizes)
    network, task = transformers.M2M100ForConditionalGeneration(config).eval(), SequenceToSequence(Classes(()), 1)
    examples = [Example(np.arange(3, 9), None, np.arange(10, end), 6) for end in (13, 16)]
    for example, ours in zip(examples, task.losses(network, task.batch(examples)), strict=True):
        theirs = network(torch.tensor(example.ids)[None], labels=torch.tensor(example.target)[None]).loss
        assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
