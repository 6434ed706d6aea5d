import json
import pathlib
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from world import CLASSES, FOUR, build_base, finding_ids, write_csv

import ppaudit
from ppaudit.models.folder import locate


@pytest.fixture
def folder(world, tmp_path):
    return shutil.copytree(world.model("bert"), tmp_path / "model")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def edit_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize("family", FOUR)
def test_each_architecture_is_audited(world, family):
    report = ppaudit.scan(world.model(family), **world.small(family, references=2, epochs=12, learning_rate=5e-3))
    assert report.verdict == "fail" and report.attack("vocabulary").auc.value > 0.95
    assert report.references.matched and report.attack("combined").auc.value > 0.9


DAMAGE = {
    "would be random": lambda folder: edit_weights(
        folder, lambda w: {k: v for k, v in w.items() if "classifier" not in k}
    ),
    "'_module.' prefix": lambda folder: edit_weights(folder, lambda w: {f"_module.{k}": v for k, v in w.items()}),
    "NaN": lambda folder: edit_weights(folder, lambda w: w | {"classifier.bias": w["classifier.bias"] * torch.nan}),
    "truncated": lambda folder: (folder / "model.safetensors").write_bytes(
        (folder / "model.safetensors").read_bytes()[:9999]
    ),
    "no tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
    "doesn't know 100%": lambda folder: transformers.BertTokenizer(
        vocab={t: i for i, t in enumerate(["[UNK]", *"0123456789"])}
    ).save_pretrained(folder),
    "Supported kinds": lambda folder: edit_config(folder, architectures=["BertForMultipleChoice"]),
    "--labels": lambda folder: edit_config(folder, id2label={at: f"LABEL_{at}" for at in range(3)}, label2id=None),
    "JSON": lambda folder: (folder / "config.json").write_text("{"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_broken_models_are_refused(world, folder, cli, cause):
    DAMAGE[cause](folder)
    ran = cli("scan", folder, **world.small())
    assert ran.status == 2 and cause in ran.err and str(folder.parent) not in ran.err
    assert not pathlib.Path("ppaudit-report").exists()


def test_no_code_from_a_folder_runs(world, folder, cli, tmp_path):
    marker = tmp_path / "marker"

    class Trap:
        def __reduce__(self):
            return pathlib.Path.touch, (marker,)

    torch.save(Trap(), folder / "training_args.bin")
    assert "pickles" in finding_ids(ppaudit.scan(folder))
    (folder / "model.safetensors").unlink()
    torch.save({"classifier.bias": Trap()}, folder / "pytorch_model.bin")
    assert (
        "pickle" in cli("scan", folder).err
        and "pickle" in cli("scan", folder / "pytorch_model.bin", base=world.base()).err
    )
    (folder / "remote.py").write_text(f"open({str(marker)!r}, 'w')")
    edit_config(folder, auto_map={"AutoModelForSequenceClassification": "remote.Model"})
    assert "remote code" in cli("scan", folder).err
    assert not marker.exists()


def test_other_ways_of_storing_give_the_same_figures(world, folder, tmp_path):
    def auc(model, **options):
        return ppaudit.scan(model, **world.small(**options)).attack("loss").auc.value

    expected, network = auc(folder), transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    (tmp_path / "labels.json").write_text(json.dumps(CLASSES))
    np.savez(tmp_path / "flower.npz", *(weight.numpy() for weight in network.state_dict().values()))
    torch.save(network.state_dict(), tmp_path / "flower.pt")
    assert (
        auc(tmp_path / "flower.npz", labels="labels.json")
        == auc(tmp_path / "flower.pt", labels="labels.json")
        == expected
    )
    edit_config(folder, architectures=None)
    assert auc(folder) == expected
    (folder / "model.safetensors").unlink()
    network.half().save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1 and auc(folder) == pytest.approx(expected, abs=0.005)


def test_a_trainers_folder_gives_its_recipe(world, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(world.base())
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        world.base("shallow"), id2label=dict(enumerate(CLASSES))
    )
    rows = [{**tokenizer(row["text"]), "label": CLASSES.index(row["label"])} for row in world.rows["members"][:200]]
    settings = transformers.TrainingArguments(
        "run", num_train_epochs=12, learning_rate=4e-3, per_device_train_batch_size=10, gradient_accumulation_steps=2,
        warmup_steps=36, logging_steps=4, report_to=[], use_cpu=True,
    )  # fmt: skip
    trainer = transformers.Trainer(model, settings, transformers.DataCollatorWithPadding(tokenizer), rows)
    trainer.train()
    in_checkpoint = locate("run").trainer_state()
    trainer.save_model()
    assert locate("run").trainer_state() == in_checkpoint != {}
    report = ppaudit.scan("run", **world.small("shallow", references=2))
    recipe = report.references.recipe
    assert report.references.source == "trainer_state.json" and report.references.matched
    assert [recipe[key] for key in ("epochs", "learning_rate", "batch_size", "warmup")] == pytest.approx(
        [12, 4e-3, 20, 0.3]
    )
    assert {"optimizer-state", "pickles"} <= finding_ids(report)
    shutil.copy(world.model("shallow") / "model.safetensors", "run")
    assert not locate("run").trainer_state()


def test_pairs_truncation_and_added_tokens(world, tmp_path):
    from world import fine_tune

    pairs = {name: [row | {"text_pair": row["text"][8:]} for row in rows[:200]] for name, rows in world.rows.items()}
    files = {name: write_csv(tmp_path / f"{name}.csv", pairs[name]) for name in ("members", "non_members")}
    model = fine_tune(world.base(), tmp_path / "model", pairs["members"], epochs=2, max_length=14)
    network, tokenizer = (
        transformers.AutoModelForSequenceClassification.from_pretrained(model),
        transformers.AutoTokenizer.from_pretrained(model),
    )
    tokenizer.add_tokens(["jo.bloggs@example.org"])
    network.resize_token_embeddings(len(tokenizer))
    network.save_pretrained(model), tokenizer.save_pretrained(model)
    report = ppaudit.scan(model, **world.small(**files))
    assert (report.data.max_length, report.data.max_length_source) == (14, "weights")
    assert report.attack("vocabulary").auc.value > 0.95
    assert finding_ids(report) & {"personal-tokens", "members-not-trained-on", "other-tokenizer"} == {"personal-tokens"}
    assert "bloggs" not in report.model_dump_json()
    assert "length-conflict" in finding_ids(ppaudit.scan(model, **world.small(**files, max_length=64)))


def test_a_wrong_base_blocks_its_attacks(world, tmp_path):
    report = ppaudit.scan(world.model("safe"), **world.data(base=build_base(tmp_path / "other", "bert", seed=1)))
    assert report.verdict == "inconclusive" and "wrong-base" in finding_ids(report) and report.attack("lira") is None
