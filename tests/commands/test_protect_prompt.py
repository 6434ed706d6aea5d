"""An encoder that was trained to read a prompt before each text."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from world import CLASSES, CONFIGS, KEYWORDS, SPECIAL, notes, publish, write_csv

from ppaudit.commands.train import prepare
from ppaudit.defenses.dp.heads.kinds import head_for
from ppaudit.defenses.dp.heads.provider import PrivateHead
from ppaudit.formats.options import TrainOptions
from ppaudit.formats.stored import read_report
from ppaudit.training.inputs import from_base


def byte_level_encoder(folder, remembered_name=None):
    backend = tokenizers.ByteLevelBPETokenizer()
    texts = [f"classification: {row['text']}" for row in notes(300, 8)]
    backend.train_from_iterator(texts, vocab_size=500, special_tokens=SPECIAL, show_progress=False)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    names = dict(zip(("unk_token", "pad_token", "cls_token", "sep_token", "mask_token"), SPECIAL, strict=True))
    inputs = ["input_ids", "attention_mask"]
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **names)
    tokenizer.save_pretrained(folder)
    config = CONFIGS["modernbert"]()
    config.vocab_size = len(tokenizer)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if remembered_name:
        path = Path(folder, "config.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"_name_or_path": remembered_name}))
    return publish(Path(folder))


@pytest.mark.parametrize(
    ("folder", "remembered_name", "prompt"),
    [
        ("modernbert-embed-base", None, "classification: "),
        ("copy", "nomic-ai/modernbert-embed", "classification: "),
        ("other", None, ""),
    ],
)
def test_records_and_class_names_are_read_as_the_encoder_was_trained_to(world, folder, remembered_name, prompt):
    options = TrainOptions(members=world.few, base=byte_level_encoder(folder, remembered_name))
    ready = prepare(PrivateHead(mu=1), options, from_base(options, for_a_head=True))
    kind = head_for(ready.training, ready.training.fresh_network())
    encoder = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def direction(text):
        mean = encoder(**tokenizer(prompt + text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        return torch.nn.functional.normalize(mean - mean.mean(), dim=0)

    public = kind.public(())
    records = kind.problem([], public).vectors
    assert torch.allclose(public.names, torch.stack(list(map(direction, ready.training.task.classes.names))), atol=1e-3)
    expected = [direction(record.text) for record in ready.training.records[:20]]
    assert torch.allclose(records[:20], torch.stack(expected), atol=1e-3)


def test_the_folder_adds_the_prompt_itself_and_its_noise_is_measured(world, cli):
    encoder = byte_level_encoder("modernbert-embed-base")
    table = write_csv(
        Path("labels.csv"), [{"label": name, "description": " ".join(KEYWORDS[name])} for name in CLASSES]
    )
    files = {"members": world.members, "non_members": world.few_others, "labels": table}
    ran = cli("protect", **files, encoder=encoder, out="out")
    assert ran.status == 0, ran.err
    report = read_report(Path("out/confidential"))
    assert (report.verdict, report.basis, report.privacy.noise.status) == ("pass", "proof", "as-claimed")
    unseen = world.rows["non_members"][:200]
    pipeline = transformers.pipeline("text-classification", "out/model")
    plain = transformers.AutoTokenizer.from_pretrained(encoder)
    assert all(pipeline.tokenizer(row["text"].upper()) == plain(f"classification: {row['text']}") for row in unseen)
    answers = pipeline([row["text"] for row in unseen])
    right = sum(answer["label"] == row["label"] for answer, row in zip(answers, unseen, strict=True))
    assert right / len(unseen) == pytest.approx(report.utility["accuracy"])
    assert "TokenizersBackend" not in Path("out/model/tokenizer_config.json").read_text()
    assert cli("verify", "out/report.json", "out/model").status == 0


def test_a_class_is_read_alike_however_its_name_is_joined(world):
    encoder = byte_level_encoder("modernbert-embed-base")
    names = ["purple monday", "purple_monday", "PURPLE_MONDAY", "PurpleMonday", "purpleMonday", "monday"]
    vectors = []
    for name in names:
        rows = [row | {"label": name if number % 2 else "other"} for number, row in enumerate(notes(120, 0))]
        options = TrainOptions(members=write_csv(Path("members.csv"), rows), base=encoder)
        training = prepare(PrivateHead(mu=1), options, from_base(options, for_a_head=True)).training
        read = head_for(training, training.fresh_network()).public(()).names
        vectors.append(read[training.task.classes.names.index(name)])
    assert [torch.allclose(vector, vectors[0], atol=1e-4) for vector in vectors] == [True] * 5 + [False]


def test_the_progress_moves_while_the_proxy_is_read(world):
    options = TrainOptions(members=world.few, base=world.encoder(), proxy=world.population)
    ready = prepare(PrivateHead(mu=1), options, from_base(options, for_a_head=True))
    shares = []
    ready.provider.train(replace(ready.training, progress=lambda done, total: shares.append(done / total)))
    assert len({share for share in shares if 0 < share < 0.8}) > 2
