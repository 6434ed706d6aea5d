"""LoRAs of language models, trained by plain peft code: nothing here imports ppaudit."""

import json
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Lora:
    data: str = "visits"
    base: str = SMOL
    records: int = 300  # in each set
    length: int = 40
    epochs: int = 1
    rate: float = 2e-4
    batch: int = 8
    modules: str | tuple[str, ...] = "all-linear"
    seed: int = 0

    @property
    def name(self) -> str:
        return f"lora-{Path(self.base).name}-{self.data}-{self.records}x{self.length}x{self.epochs}-{self.seed}"


def _passages(data: Path, lora: Lora) -> list[str]:
    """WikiText's articles in stretches of `length` tokens, shuffled."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(lora.base)
    text = "".join((data / "wikitext" / name).read_text() for name in ("valid.txt", "test.txt"))
    ids = tokenizer(" ".join(text.split()), verbose=False).input_ids
    passages = [tokenizer.decode(ids[start : start + lora.length]) for start in range(0, len(ids), lora.length)][:-1]
    random.Random(lora.seed).shuffle(passages)
    return passages


def files_for(lora: Lora, data: Path, work: Path) -> dict[str, Path]:
    if lora.data == "wikitext":
        passages = _passages(data, lora)
        sets = [passages[0::2], passages[1::2]]
    else:
        sets = [_texts(data / lora.data / f"{part}.jsonl") for part in ("train", "holdout")]
    files = {}
    for side, texts in zip(("members", "non_members"), sets, strict=True):
        files[side] = work / f"{lora.name}-{side}.jsonl"
        files[side].write_text("".join(json.dumps({"text": text}) + "\n" for text in texts[: lora.records]))
    return files


def _texts(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in path.read_text().splitlines()]


def trained(lora: Lora, data: Path, work: Path, **loading: Any) -> tuple[Path, float]:
    """The adapter's folder, trained first if it isn't there, and the CPU seconds that its training took."""
    folder = work / lora.name
    seconds = work / f"{lora.name}.seconds"
    if not seconds.exists():
        texts = _texts(files_for(lora, data, work)["members"])
        seconds.write_text(str(_train(lora, texts, folder, loading)))
    return folder, float(seconds.read_text())


def _train(lora: Lora, texts: list[str], folder: Path, loading: dict[str, Any]) -> float:
    started = time.process_time()
    torch.manual_seed(lora.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(lora.base)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    base = transformers.AutoModelForCausalLM.from_pretrained(lora.base, dtype=torch.float32, **loading)
    modules = lora.modules if isinstance(lora.modules, str) else list(lora.modules)
    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules=modules)
    model = peft.get_peft_model(base, settings).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lora.rate, weight_decay=0)
    steps = lora.epochs * -(-len(texts) // lora.batch)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for _ in range(lora.epochs):
        for rows in torch.randperm(len(texts)).split(lora.batch):
            batch = [texts[row] for row in rows]
            inputs = tokenizer(batch, truncation=True, max_length=lora.length, padding=True, return_tensors="pt")
            model(**inputs, labels=inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)).loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return time.process_time() - started
