"""Runs of real trainers, saved and scanned."""

import json
import shutil
import stat
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers as tf
import trl
from chats import ANSWERED, MARKED, ON_A_PROCESSOR, PLAIN, WORDS, base_with, dialogues
from llamas import base_of, loaded, texts
from world import build_base, finding_ids

import ppaudit
from ppaudit.audit.preflight import preflight
from ppaudit.checks import run as run_check
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.run import read_run
from ppaudit.runtime.errors import InputError

RECIPE = {"num_train_epochs": 6, "learning_rate": 3e-3, "per_device_train_batch_size": 16, "save_strategy": "no"}
listed = datasets.Dataset.from_list


def finished(trainer, **options):
    trainer.train()
    trainer.save_model()
    ppaudit.save_run(trainer, "run", **options)
    return trainer


def our_losses(model="model"):
    subject = preflight(model, ScanOptions.resolve(None, {"run": Path("run")}))
    return [subject.target.read(subject.encode(each)).loss for each in (subject.members, subject.data.non_members)]


def their_losses(trainer, dataset):
    """Of each item in a batch of its own."""
    loader = trainer.get_eval_dataloader(dataset)
    trainer.model.eval()
    with torch.no_grad():
        return [float(trainer.compute_loss(trainer.model, loader.collate_fn([item]))) for item in loader.dataset]


def assert_same_losses(trainer):
    for ours, dataset in zip(our_losses(), (trainer.train_dataset, trainer.eval_dataset), strict=True):
        np.testing.assert_allclose(ours, their_losses(trainer, dataset), atol=2e-4, rtol=1e-3)


def assert_matched_without_search(**options):
    report = ppaudit.scan("model", run="run", references=2, workers=1, **options)
    assert report.verdict == "fail"
    assert (report.references.matched, report.references.trials, report.references.source) == (True, 0, "saved run")
    statuses = {check.id: check.status for check in report.checks}
    assert {statuses[name] for name in ("length", "run", "base", "members")} == {"ok"}
    return report


def plain_trainer(base, *, rows=None, held_out=True, side="right", **settings):
    tokenizer = tf.AutoTokenizer.from_pretrained(base, padding_side=side)
    sets = [
        listed([{"text": text, "Patient_ID": f"{seed}-{at // 2}"} for at, text in enumerate(rows or texts(seed))])
        for seed in (0, 1)
    ]
    train, evaluated = (each.map(lambda row: tokenizer(row["text"], truncation=True, max_length=19)) for each in sets)
    return tf.Trainer(
        loaded(base),
        tf.TrainingArguments("model", **ON_A_PROCESSOR, **RECIPE | settings),
        tf.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train,
        evaluated if held_out else None,
        processing_class=tokenizer,
    )


def test_a_plain_trainer_with_its_people_and_its_schedule(cli):
    settings = {"lr_scheduler_type": "cosine", "warmup_steps": 4, "gradient_accumulation_steps": 2, "weight_decay": 0.1}
    trainer = finished(plain_trainer(base_of(), logging_steps=1, **settings))
    assert_same_losses(trainer)
    run = read_run(Path("run"))
    logged = [log["learning_rate"] for log in trainer.state.log_history if "learning_rate" in log]
    np.testing.assert_allclose(np.multiply(run.recipe["rates"], run.recipe["learning_rate"]), logged)
    assert (run.recipe["batch_size"], run.recipe["epochs"], run.base_precision) == (32, 6, "float32")
    report = assert_matched_without_search()
    assert report.people.members == 60 and report.data.max_length_source == "saved run"
    assert "--members FILE_OF_TEXTS" in report.next_steps[0]

    assert cli("scan", "model", run="run", out="report").status == 1
    assert cli("verify", "report/report.json", "model").status == 1
    assert str(Path.cwd()) not in Path("report/report.json").read_text()
    assert {path.suffix for path in Path("run").iterdir()} == {".json", ".parquet", ".txt", ""}
    assert not any(
        path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in (Path("run"), *Path("run").iterdir())
    )
    assert "no column 'author'" in cli("scan", "model", run="run", group_column="author").err
    as_files = {"members": "run/train.parquet", "non_members": "run/eval.parquet", "base": "base", "references": 0}
    assert ppaudit.scan("model", **as_files).attack("loss").auc == report.attack("loss").auc


def test_a_run_is_bound_to_its_model_and_never_lies_in_it():
    trainer = plain_trainer(base_of(), num_train_epochs=1)
    with pytest.raises(InputError, match="hasn't trained"):
        ppaudit.save_run(trainer, "run")
    finished(trainer)
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    for place, cause in (("model/run", "would ship"), ("base/run", "would ship"), ("notes", "other files")):
        with pytest.raises(InputError, match=cause):
            ppaudit.save_run(trainer, place)
    assert not Path("model/run").exists() and [path.name for path in Path("notes").iterdir()] == ["mine.txt"]

    shutil.copytree("model", "rounded")
    loaded("model", dtype=torch.bfloat16).save_pretrained("rounded")
    assert len(our_losses("rounded")[0]) == 120
    shutil.copytree("model", "further")
    with torch.no_grad():
        trainer.model.model.layers[1].mlp.up_proj.weight += 1e-4
    trainer.model.save_pretrained("further")
    shutil.copytree("run", "rounded/run")
    for model, run, cause in (("further", "run", "other weights"), ("rounded", "rounded/run", "would ship")):
        with pytest.raises(InputError, match=cause):
            ppaudit.scan(model, run=run)
    with pytest.raises(InputError, match="Drop --members"):
        ppaudit.scan("model", run="run", members="a.csv")
    pd.read_parquet("run/train.parquet")[:60].to_parquet("run/train.parquet")
    with pytest.raises(InputError, match="changed since"):
        ppaudit.scan("model", run="run")

    trainer.is_fsdp_enabled = True  # the weights are then read from the folder
    ppaudit.save_run(trainer, "run")
    assert len(our_losses()[0]) == 120


def test_a_run_that_ended_in_its_first_epoch_has_only_what_it_got_to():
    trainer = plain_trainer(base_of(), max_steps=3, gradient_accumulation_steps=2, per_device_train_batch_size=8)
    seen = []
    trainer.model.register_forward_pre_hook(
        lambda _, __, given: seen.extend(tuple(row[:12].tolist()) for row in given["input_ids"]), with_kwargs=True
    )
    finished(trainer)
    saved = [tuple(ids[:12]) for ids in pd.read_parquet("run/train.parquet").input_ids]
    assert sorted(saved) == sorted(seen) and len(saved) == 48
    assert read_run(Path("run")).recipe["epochs"] == 1

    finished(plain_trainer("base", max_steps=3, train_sampling_strategy="group_by_length"))
    assert "members-not-trained-on" in finding_ids(ppaudit.scan("model", run="run", references=0))


def test_a_checkpoint_that_the_evaluation_set_chose_widens_the_bounds():
    choosing = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    trainer = finished(plain_trainer(base_of(), **choosing))
    run = read_run(Path("run"))
    assert run.checkpoints_compared == 6 and run.recipe["epochs"] == trainer.state.best_global_step / 8 < 6
    report = ppaudit.scan("model", run="run", references=0, access="api")
    assert "chosen-by-non-members" in finding_ids(report)
    widened = f"{np.sqrt(2 * np.log(6) / 12 / 60):.3f} of AUC"
    assert widened in next(check.message for check in report.checks if check.id == "effort")


def test_with_no_evaluation_set_it_says_what_to_do(caplog):
    finished(plain_trainer(base_of(), held_out=False, num_train_epochs=1))
    assert "eval_dataset" in caplog.text
    report = ppaudit.scan("model", run="run", workers=1)
    assert report.verdict == "inconclusive" and any("eval_dataset" in step for step in report.next_steps)


def test_padding_on_the_left_is_kept():
    base = build_base(Path("base"), "gpt2", auto=tf.AutoModelForCausalLM, words=WORDS)
    rows = [" ".join(turn["content"] for turn in turns[1 : 2 + at % 4]) for at, turns in enumerate(dialogues(0))]
    trainer = finished(plain_trainer(base, rows=rows, side="left", num_train_epochs=2))
    assert read_run(Path("run")).padding_side == "left"
    loader = trainer.get_eval_dataloader(trainer.train_dataset)
    batch = loader.collate_fn([loader.dataset[at] for at in range(4)])
    with torch.no_grad():
        theirs = [float(trainer.model.eval()(**{k: v[at : at + 1] for k, v in batch.items()}).loss) for at in range(4)]
    np.testing.assert_allclose(our_losses()[0][:4], theirs, atol=1e-4)


def chat_base():
    base = base_of(tf.LlamaConfig(vocab_size=len(WORDS), hidden_size=64, intermediate_size=128, num_hidden_layers=2,
                                  num_attention_heads=2, pad_token_id=1, initializer_range=0.08))  # fmt: skip
    shutil.move(base, "llama")
    tokenizer = base_with(MARKED)[1]
    for name in ("config.json", "model.safetensors"):
        shutil.copy(f"llama/{name}", "base")
    return Path("base"), tokenizer


@pytest.mark.parametrize("packing", [False, True])
def test_trl_s_sft_trainer(packing):
    base, tokenizer = chat_base()
    sets = [
        listed(
            [
                {"messages": turns[: 3 + 2 * (at % 2)], "mrn": f"{seed}{at // 4:03}"}
                for at, turns in enumerate(dialogues(seed))
            ]
        )
        for seed in (1, 2)
    ]

    def trainer_of(network, **settings):
        arguments = trl.SFTConfig(
            "model", assistant_only_loss=True, max_length=64, **ON_A_PROCESSOR, **RECIPE | settings
        )
        return trl.SFTTrainer(network, arguments, None, *sets, processing_class=tokenizer)

    trainer = finished(trainer_of(loaded(base), packing=packing, per_device_train_batch_size=8))
    unpacked = trainer_of(trainer.model)
    ours = our_losses()[0]
    np.testing.assert_allclose(sorted(ours), sorted(their_losses(unpacked, unpacked.train_dataset)), atol=2e-4)
    if packing:
        assert "people-unknown" in finding_ids(ppaudit.scan("model", run="run", references=0))
        ppaudit.save_run(trainer, "run", records=sets)
        by_text = {
            tokenizer.apply_chat_template(row["messages"], tokenize=False).strip(): row["mrn"] for row in sets[0]
        }
        saved = pd.read_parquet("run/train.parquet")
        assert [by_text[tokenizer.decode(ids)] for ids in saved.input_ids] == list(saved.mrn)
    assert assert_matched_without_search(public_base=True).people.members == 32


def test_an_adapter_is_known_again_once_it_is_merged():
    trainer = plain_trainer(base_of())
    adapted = peft.get_peft_model(trainer.model, peft.LoraConfig("CAUSAL_LM", r=4, target_modules="all-linear"))
    parts = (trainer.args, trainer.data_collator, trainer.train_dataset, trainer.eval_dataset)
    trainer = finished(tf.Trainer(adapted, *parts, processing_class=trainer.processing_class))
    assert_same_losses(trainer)
    assert_matched_without_search()
    shutil.rmtree("model")
    adapted.merge_and_unload().save_pretrained("model")
    assert_matched_without_search()
    finished(plain_trainer("base"), group_column="none")
    shutil.copytree("run", "other")
    shutil.rmtree("model")
    adapted.get_base_model().save_pretrained("model")
    with pytest.raises(InputError, match="other weights"):
        ppaudit.scan("model", run="other")


def preferences(seed):
    return [{"prompt": turns[:2], "chosen": turns[2:3], "rejected": turns[4:]} for turns in dialogues(seed)]


def unpaired(seed):
    return [
        {"prompt": turns[:2], "completion": turns[2:3], "label": at % 2 == 0}
        for at, turns in enumerate(dialogues(seed))
    ]


@pytest.mark.parametrize("method", ["dpo", "kto", "orpo"])
def test_trl_s_preference_trainers(method):
    from trl.experimental import orpo

    base, tokenizer = chat_base()
    tokenizer.chat_template = PLAIN
    kind, config = {
        "dpo": (trl.DPOTrainer, trl.DPOConfig),
        "kto": (trl.KTOTrainer, trl.KTOConfig),
        "orpo": (orpo.ORPOTrainer, orpo.ORPOConfig),
    }[method]
    rows = [(unpaired if method == "kto" else preferences)(seed) for seed in (1, 2)]
    arguments = config("model", beta=0.2, **ON_A_PROCESSOR, **RECIPE | {"learning_rate": 1e-3, "num_train_epochs": 3})
    sets = {"train_dataset": listed(rows[0]), "eval_dataset": listed(rows[1])}
    trainer = finished(kind(loaded(base), args=arguments, **sets, processing_class=tokenizer))
    if method == "kto":
        trainer.calculate_KL = False
    assert_same_losses(trainer)
    report = assert_matched_without_search(public_base=True)
    assert report.task == "preference" and f"{method.upper()} with β = 0.2" in report.data.reading

    files = {"members": Path("a.jsonl"), "non_members": Path("b.jsonl"), "base": base, "beta": 0.2, "references": 0}
    for name, each in zip("abc", [*rows, (unpaired if method == "kto" else preferences)(3)], strict=True):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in each))
    from_texts = ppaudit.scan("model", **files)
    assert from_texts.verdict == "fail" and not finding_ids(from_texts) & {"unread-columns", "members-missing"}
    assert from_texts.attack("loss").auc.value == pytest.approx(report.attack("loss").auc.value, abs=0.02)
    assert from_texts.attack("weight-change").auc.value > 0.85
    assert ppaudit.scan("model", **files | {"members": "c.jsonl"}).verdict == "inconclusive"


@pytest.mark.parametrize("scored", [False, True])
def test_sentence_transformers_trainer(scored):
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer import losses

    base = build_base(Path("base"), "bert", words=WORDS)
    encoder = st.SentenceTransformer(str(base), device="cpu")
    encoder.max_seq_length = 9
    rows = [
        [{"anchor": f"{t[1]['content']} {t[3]['content']}", "positive": t[2]["content"]} for t in dialogues(seed)]
        for seed in (1, 2)
    ]
    if scored:
        rows = [[row | {"score": at % 3 / 2} for at, row in enumerate(each)] for each in rows]
    loss = losses.CosineSimilarityLoss(encoder) if scored else losses.MultipleNegativesRankingLoss(encoder, scale=10)
    prompts = {"anchor": "user ", "positive": f"{ANSWERED[0]} "}
    arguments = st.SentenceTransformerTrainingArguments("model", prompts=prompts, **ON_A_PROCESSOR, **RECIPE)
    trainer = finished(st.SentenceTransformerTrainer(encoder, arguments, *map(listed, rows), loss=loss))
    subject = preflight("model", ScanOptions.resolve(None, {"run": Path("run")}))
    task = subject.model.task
    with torch.no_grad():
        ours = task.losses(subject.model.network, task.batch(subject.encode(subject.members[:16]))).mean()
        theirs = trainer.compute_loss(encoder.eval(), trainer.data_collator(rows[0][:16]))
    assert float(ours) == pytest.approx(float(theirs), abs=1e-4)
    assert_matched_without_search(access="api")

    encoder.prompts = {"query": prompts["anchor"], "document": prompts["positive"]}
    encoder.save("model")
    for name, each in zip("ab", rows, strict=True):
        pd.DataFrame(each).to_csv(f"{name}.csv", index=False)
    from_texts = preflight("model", ScanOptions(members="a.csv", non_members="b.csv", base=base))
    assert from_texts.model.task.name == task.name
    assert [each.ids.tolist() for each in subject.encode(subject.members)] == [
        each.ids.tolist() for each in from_texts.encode(from_texts.members)
    ]


@pytest.mark.parametrize("kind", ["classification", "regression", "multi-label", "tagging", "answering", "seq2seq"])
def test_every_kind_of_head_gets_its_trainer_s_loss(kind):
    base = build_base(Path("base"), "t5" if kind == "seq2seq" else "bert", words=WORDS)
    tokenizer = tf.AutoTokenizer.from_pretrained(base)
    auto, settings, collator = {
        "classification": (tf.AutoModelForSequenceClassification, {"id2label": {0: "1", 1: "2", 2: "3"}}, None),
        "regression": (tf.AutoModelForSequenceClassification, {"num_labels": 1}, None),
        "multi-label": (tf.AutoModelForSequenceClassification, {"num_labels": 3}, None),
        "tagging": (tf.AutoModelForTokenClassification, {"num_labels": 3}, tf.DataCollatorForTokenClassification),
        "answering": (tf.AutoModelForQuestionAnswering, {}, None),
        "seq2seq": (tf.AutoModelForSeq2SeqLM, {}, tf.DataCollatorForSeq2Seq),
    }[kind]

    def item(at, turns):
        inputs = dict(tokenizer(turns[1]["content"], turns[2]["content"] if kind == "answering" else None))
        labels = {
            "classification": at % 3,
            "regression": float(at % 2),
            "multi-label": [float(at % 2), 1.0, float(at % 3 == 0)],
            "tagging": [-100, *((at + place) % 3 for place in range(len(inputs["input_ids"]) - 1))],
            "seq2seq": tokenizer(turns[2]["content"]).input_ids,
        }
        return inputs | ({"labels": labels[kind]} if kind in labels else {"start_positions": 6, "end_positions": 7})

    sets = [[item(*each) for each in enumerate(dialogues(seed, 24))] for seed in (1, 2)]
    arguments = tf.TrainingArguments("model", **ON_A_PROCESSOR, **RECIPE | {"num_train_epochs": 1})
    network = auto.from_pretrained(base, **settings)
    trainer = finished(
        tf.Trainer(network, arguments, collator and collator(tokenizer), *sets, processing_class=tokenizer)
    )
    theirs = their_losses(trainer, sets[0])
    subject = preflight("model", ScanOptions.resolve(None, {"run": Path("run")}))
    task = subject.model.task
    with torch.no_grad():
        ours = task.losses(subject.model.network, task.batch(subject.encode(subject.members)))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert ppaudit.scan("model", run="run", references=0).attack("loss")


def test_a_run_of_format_1_still_opens():
    shutil.copytree(Path(__file__).parent.parent / "fixtures" / "run-1", ".", dirs_exist_ok=True)
    report = ppaudit.scan("model", run="run", base="base", references=0)
    assert (report.verdict, report.people.members, report.data.max_length_source) == ("fail", 20, "saved run")
    np.testing.assert_allclose(our_losses()[0], json.loads(Path("trainers-losses.json").read_text()), atol=2e-4)


def doubts_of_the_run():
    subject = preflight("model", ScanOptions.resolve(None, {"run": Path("run")}))
    return {finding.id for finding in run_check.run(subject, None).findings}


def test_the_examples_that_training_got_to_do_not_follow_a_later_seed():
    trainer = plain_trainer(base_of(), max_steps=2)
    seen = []
    trainer.model.register_forward_pre_hook(
        lambda _, __, given: seen.extend(given["input_ids"][:, :6].tolist()), with_kwargs=True
    )
    trainer.train()
    trainer.save_model()
    tf.set_seed(0)
    ppaudit.save_run(trainer, "run")
    assert sorted(ids[:6].tolist() for ids in pd.read_parquet("run/train.parquet").input_ids) == sorted(seen)
    assert not doubts_of_the_run()


class Shuffling(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (self.rows[at] for at in torch.randperm(len(self.rows)).tolist())


@pytest.mark.parametrize("order", ["weights", "stream"])
def test_an_order_that_leaves_unknown_examples_out_blocks(order):
    trainer = plain_trainer(base_of(), **({"max_steps": 2} if order == "stream" else {"num_train_epochs": 1}))
    if order == "stream":
        trainer.train_dataset = Shuffling(trainer.train_dataset.select_columns("input_ids").to_list())
    else:
        trainer._get_train_sampler = lambda _=None: torch.utils.data.WeightedRandomSampler([1] * 120, 120)
    finished(trainer)
    assert "members-not-trained-on" in doubts_of_the_run()


@pytest.mark.parametrize("is_the_same_trainer", [True, False])
def test_an_earlier_stage_blocks(is_the_same_trainer):
    first = plain_trainer(base_of(), num_train_epochs=2)
    first.train()
    gentler = tf.TrainingArguments("model", **ON_A_PROCESSOR, **RECIPE | {"num_train_epochs": 1, "learning_rate": 1e-4})
    second = tf.Trainer(first.model, gentler, first.data_collator, first.train_dataset, first.eval_dataset)
    trainer = first if is_the_same_trainer else second
    trainer.train_dataset = first.train_dataset.select(range(32))
    finished(trainer)
    assert doubts_of_the_run() == {"members-missing"}


@pytest.mark.parametrize(("factor", "doubts"), [(1, set()), (-1, {"other-loss"})])
def test_a_loss_of_the_trainer_s_own_blocks(factor, doubts):
    class Own(tf.Trainer):
        def compute_loss(self, *given, **named):
            return factor * super().compute_loss(*given, **named)

    trainer = plain_trainer(base_of(), num_train_epochs=1)
    trainer.__class__ = Own
    finished(trainer)
    assert doubts_of_the_run() == doubts


def test_tokenizing_that_drops_the_people_blocks():
    trainer = plain_trainer(base_of(), num_train_epochs=1)
    trainer.train_dataset = trainer.train_dataset.remove_columns(["text", "Patient_ID"])
    finished(trainer)
    assert doubts_of_the_run() == {"people-unknown"}
    ppaudit.save_run(trainer, "run", group_column="none")
    assert not doubts_of_the_run()
