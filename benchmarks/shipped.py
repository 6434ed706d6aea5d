"""Chat and embedding models, trained by their libraries' own trainers; and caption retrieval."""

import json
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
from common import command, row, run_parts
from yardsticks import BASE, MINILM

import ppaudit
from ppaudit.formats.stored import read_report

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PLAIN = {"use_cpu": True, "report_to": [], "save_strategy": "no", "disable_tqdm": True}


def _scan(given: Any, name: str, model: Path, **options: Any) -> None:
    out = given.work / f"{name}-report"
    _, seconds, memory = command("scan", model, **options, cache=given.work / "cache", out=out)
    report = read_report(out)
    row(name, report.verdict, f"{seconds / 60:.1f} minutes", f"{memory:.1f} GB", report.data.reading)
    row(*(finding.id for finding in report.findings), report.references and report.references.matched)
    row(*(f"{name} {value:.3f}" for name, value in report.utility.items()))
    for attack in report.attacks:
        row(attack.name, attack.status, attack.auc.value, attack.tpr and attack.tpr.value)


def chat(given: Any) -> None:
    import peft
    import torch
    import transformers
    import trl

    from ppaudit.audit.preflight import preflight
    from ppaudit.formats.options import ScanOptions

    files, model = {}, given.work / "chat"
    for side, name in (("non_members", "holdout"), ("members", "train")):
        lines = (given.data / "dialogues" / f"{name}.jsonl").read_text().splitlines(keepends=True)[: given.dialogues]
        files.setdefault(side, given.work / f"chat-{name}.jsonl").write_text("".join(lines))
    held_out, members = (
        datasets.Dataset.from_list([{"messages": json.loads(line)["messages"]} for line in path.open()])
        for path in files.values()
    )
    recipe = {"num_train_epochs": 2, "learning_rate": 1e-3, "per_device_train_batch_size": 1}
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32),
        trl.SFTConfig(str(model), bf16=False, gradient_checkpointing=False, **recipe, **_PLAIN),
        train_dataset=members,
        eval_dataset=held_out,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM"),
    )
    run = given.work / "chat-run"
    if not run.exists():
        trainer.train()
        trainer.save_model()
        ppaudit.save_run(trainer, run)
    theirs = [trainer.data_collator([item]) for item in trainer.train_dataset]
    subject = preflight(model, ScanOptions(**files, base=CHAT))
    same = (
        ours.ids.tolist() == batch["input_ids"][0].tolist()
        and ours.target[:-1].tolist() == batch["labels"][0, 1:].tolist()
        for ours, batch in zip(subject.encode(subject.members), theirs, strict=True)
    )
    row("records whose tokens and loss mask equal TRL's", sum(same), len(theirs))
    del trainer, subject
    _scan(given, "chat", model, run=run, references=given.references)


def _pairs(given: Any) -> list[Path]:
    """Three sets of entailed question pairs, in which no text repeats."""
    pairs = pd.read_csv(given.data / "question-pairs/pairs.csv").query("label == 'entailed' and question != candidate")
    pairs = pairs.drop_duplicates("question").drop_duplicates("candidate").sample(frac=1, random_state=0)
    files = [given.work / f"pairs-{part}.csv" for part in range(3)]
    for part, path in enumerate(files):
        pairs[part::3][: given.pairs].to_csv(path, columns=["question", "candidate"], index=False)
    return files


def embeddings(given: Any) -> None:
    """The control is two sets that the model never saw."""
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    files, model = _pairs(given), given.work / "encoder"
    if not model.exists():
        encoder = st.SentenceTransformer(MINILM, device="cpu")
        recipe = {"num_train_epochs": 1, "learning_rate": 2e-5, "per_device_train_batch_size": 16}
        settings = st.SentenceTransformerTrainingArguments(str(given.work / "encoder-run"), **recipe, **_PLAIN)
        members = datasets.Dataset.from_pandas(pd.read_csv(files[0]))
        st.SentenceTransformerTrainer(encoder, settings, members, loss=MultipleNegativesRankingLoss(encoder)).train()
        encoder.save(str(model), create_model_card=False)
    for name, members in (("encoder", files[0]), ("control", files[2])):
        _scan(given, name, model, members=members, non_members=files[1], base=MINILM, references=given.references)


def retrieval(given: Any) -> None:
    """In an image's place stands a frozen encoder's vector of the paired question."""
    import sentence_transformers as st

    encoder, model, files = st.SentenceTransformer(MINILM, device="cpu"), given.work / "retrieval", {}
    for path, texts, vectors in zip(
        _pairs(given), ("members", "non_members"), ("vectors", "non_member_vectors"), strict=False
    ):
        pairs = pd.read_csv(path)
        pairs.question.to_csv(files.setdefault(texts, given.work / f"captions-{texts}.csv"), index=False)
        np.save(files.setdefault(vectors, given.work / f"{vectors}.npy"), encoder.encode(list(pairs.candidate)))
    if not model.exists():
        recipe = {"task": "retrieval", "epochs": 10, "learning_rate": 1e-3, "max_length": 64}
        command("train", "teacher", base=BASE, members=files["members"], vectors=files["vectors"], **recipe, out=model)
    _scan(given, "retrieval", model, **files, references=given.references)


if __name__ == "__main__":
    run_parts(__doc__, chat, embeddings, retrieval, dialogues=48, pairs=500, references=0)
