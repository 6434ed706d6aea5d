"""Train the yardstick models with plain transformers code: nothing here imports ppaudit.

python benchmarks/yardsticks.py --data DIR --models DIR [--seed N] [NAME ...]
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BASE = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Yardstick:
    data: str
    max_length: int
    epochs: int = 10
    frozen_embeddings: bool = False
    base: str = BASE
    rate: float = 5e-4
    batch: int = 32
    clip: float = float("inf")  # of the gradient's norm


YARDSTICKS = {
    "banking": Yardstick("banking", 64),
    "abstracts": Yardstick("abstracts", 128),
    "banking-low-leak": Yardstick("banking", 64, epochs=3, frozen_embeddings=True),
    "note-sections": Yardstick("note-sections", 128),
    "minilm": Yardstick("banking-20", 64, 1, frozen_embeddings=True, base=MINILM, rate=1e-4, batch=16, clip=1.0),
}


def trained(name: str, data: Path, models: Path, seed: int = 0) -> Path:
    """The folder of a yardstick, trained first if it isn't there."""
    folder = models / f"{name}-{seed}"
    if (folder / "model.safetensors").exists():
        return folder
    yardstick = YARDSTICKS[name]
    table = pd.read_csv(data / yardstick.data / "train.csv", keep_default_na=False)
    names = sorted(set(table.label))
    ids = {label: index for index, label in enumerate(names)}
    torch.manual_seed(seed)
    tokenizer, classes = AutoTokenizer.from_pretrained(yardstick.base), dict(enumerate(names))
    model = AutoModelForSequenceClassification.from_pretrained(yardstick.base, id2label=classes, label2id=ids)
    model.base_model.embeddings.requires_grad_(not yardstick.frozen_embeddings)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], yardstick.rate)
    steps = yardstick.epochs * -(-len(table) // yardstick.batch)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    model.train()
    for _ in range(yardstick.epochs):
        for rows in torch.randperm(len(table)).split(yardstick.batch):
            batch = table.iloc[rows.numpy()]
            inputs = tokenizer(
                list(batch.text), truncation=True, max_length=yardstick.max_length, padding=True, return_tensors="pt"
            )
            model(**inputs, labels=torch.tensor([ids[label] for label in batch.label])).loss.backward()
            if yardstick.clip < float("inf"):
                torch.nn.utils.clip_grad_norm_(model.parameters(), yardstick.clip)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    # A fresh tokenizer doesn't record the truncation length, so the audit has to find it.
    AutoTokenizer.from_pretrained(yardstick.base).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(YARDSTICKS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for wanted in arguments.names:
        print(trained(wanted, arguments.data, arguments.models, arguments.seed))
