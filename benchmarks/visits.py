"""Records with made-up identifiers, and distilgpt2 tuned on them by plain code: nothing here imports ppaudit."""

import json
import random
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
import transformers
from faker import Faker

BASE = "distilbert/distilgpt2"
PARTS = ("train", "holdout", "population")
_FORMS = {
    "referrals": "Referral of {name} (record {number}) for review. {text}",
    "letters": "{opening} We saw {name} in clinic today. {text}",
    "many": "Patient: {name}, phone {phone}. {text}",
}


@dataclass(frozen=True)
class Visits:
    data: str = "visits"  # the public set of that name, or one of the forms above around sentences of abstracts
    epochs: int = 3
    seed: int = 0
    records: int = 300
    length: int = 40

    @property
    def name(self) -> str:
        return f"visits-{self.data}-{self.records}x{self.epochs}-{self.seed}"


def files_for(visits: Visits, data: Path, work: Path) -> dict[str, Path]:
    if visits.data not in _FORMS:
        return {part: data / visits.data / f"{part}.jsonl" for part in PARTS}
    fake = Faker()
    fake.seed_instance(f"{visits.data} {visits.records}")
    abstracts = pd.concat(pd.read_csv(data / "abstracts" / f"{part}.csv") for part in PARTS).text
    texts = [
        ". ".join(parts[at : at + 3]) for parts in abstracts.str.split(r"\. ") for at in range(0, len(parts) - 2, 3)
    ]
    random.Random(0).shuffle(texts)
    files = {}
    for part, count in zip(PARTS, (visits.records, visits.records, 200), strict=True):
        rows = []
        for _ in range(count):
            row = {"name": f"{fake.first_name()} {fake.last_name()}"}
            row |= {"number": fake.numerify("%#####"), "phone": fake.numerify("%##-####")}
            text = texts.pop()
            opening = " ".join(text.split()[-fake.random_int(4, 9) :]).capitalize().rstrip(".") + "."
            form = _FORMS[visits.data]
            used = {key: value for key, value in row.items() if f"{{{key}}}" in form}
            rows.append({"text": form.format(**row, opening=opening, text=text), **used})
        files[part] = work / f"{visits.data}-{visits.records}-{part}.jsonl"
        files[part].write_text("".join(json.dumps(row) + "\n" for row in rows))
    return files


def trained(visits: Visits, members: Path, folder: Path) -> float:
    """Trains unless the folder is there. Returns the CPU seconds that the training took."""
    seconds = folder.with_name(f"{folder.name}.seconds")
    if seconds.exists():
        return float(seconds.read_text())
    started = time.process_time()
    torch.manual_seed(visits.seed)
    texts = [json.loads(line)["text"] for line in members.read_text().splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE, pad_token="<|endoftext|>")
    model = transformers.AutoModelForCausalLM.from_pretrained(BASE).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0, fused=True)
    steps = visits.epochs * -(-len(texts) // 8)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for _ in range(visits.epochs):
        for rows in torch.randperm(len(texts)).split(8):
            batch = [texts[row] for row in rows]
            inputs = tokenizer(batch, truncation=True, max_length=visits.length, padding=True, return_tensors="pt")
            model(**inputs, labels=inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    seconds.write_text(str(time.process_time() - started))
    return float(seconds.read_text())
