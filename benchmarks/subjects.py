"""Models of several kinds on real records, trained by plain transformers and peft code.

Their bases are pretrained here on the public sets, and are small enough for a hundred scans with references.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import peft
import tokenizers
import torch
import transformers as tf

tf.logging.set_verbosity_error()
tf.logging.disable_progress_bar()


@dataclass(frozen=True)
class Kind:
    data: str
    records: int
    length: int
    epochs: int
    rate: float
    language: bool = False
    frozen_embeddings: bool = False
    adapter: int = 0  # its rank
    access: str = "weights"
    only: str = ""  # weights without this in their name are frozen


def table(data: Path, name: str, part: str) -> pd.DataFrame:
    return pd.read_csv(data / name / f"{part}.csv", keep_default_na=False)


def fit(model: Any, tokenizer: Any, rows: pd.DataFrame, kind: Kind) -> Any:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], kind.rate, weight_decay=0)
    steps = kind.epochs * -(-len(rows) // 32)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    model.train()
    for chosen in (chosen for _ in range(kind.epochs) for chosen in torch.randperm(len(rows)).split(32)):
        batch = rows.iloc[chosen.numpy()]
        inputs = tokenizer(list(batch.text), truncation=True, max_length=kind.length, padding=True, return_tensors="pt")
        if kind.language:
            labels = inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)
        else:
            labels = torch.tensor([model.config.label2id[label] for label in batch.label])
        model(**inputs, labels=labels).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model


def base_of(kind: Kind, data: Path, work: Path) -> Path:
    """A 2-layer BERT, or a Llama, whose rotary positions leave no trace of the length."""
    if not (folder := work / f"base-{kind.language}").exists():
        torch.manual_seed(0)
        public = pd.concat([table(data, "banking", "population")[:3000], table(data, "abstracts", "population")])
        pieces = tokenizers.ByteLevelBPETokenizer(lowercase=True)
        pieces.train_from_iterator(
            public.text.str[:300], 1000 if kind.language else 4000, special_tokens=["<pad>", "<s>"]
        )
        backend = tokenizers.Tokenizer.from_str(pieces.to_str())
        backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        tf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained(folder)
        sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"vocab_size": backend.get_vocab_size(), "pad_token_id": 0, "max_position_embeddings": 128}
        if kind.language:
            model = tf.LlamaForCausalLM(tf.LlamaConfig(tie_word_embeddings=True, **sizes))
        else:
            model = tf.BertForSequenceClassification(tf.BertConfig(initializer_range=0.08, **sizes, **_classes(public)))
        model = fit(model, tf.AutoTokenizer.from_pretrained(folder), public, Kind("", 0, 32, 6, 4e-3, kind.language))
        (model if kind.language else model.base_model).save_pretrained(folder)
    return folder


def sibling_base(kind: Kind, data: Path, work: Path) -> Path:
    """The base after a little more training on public records: easily taken for the base itself."""
    if not (folder := work / f"sibling-{kind.language}").exists():
        rows, recipe = table(data, "banking", "population")[-1000:], Kind("", 0, 32, 2, 1e-3, kind.language)
        fine_tune(recipe, rows, base_of(kind, data, work), folder, seed=0, whole=kind.language)
    return folder


def _classes(rows: pd.DataFrame) -> dict[str, dict]:
    names = sorted(set(rows.label))
    return {"id2label": dict(enumerate(names)), "label2id": {name: at for at, name in enumerate(names)}}


def fine_tune(kind: Kind, rows: pd.DataFrame, base: Path, folder: Path, seed: int, whole: bool = True) -> None:
    torch.manual_seed(seed)
    if kind.language:
        model = tf.AutoModelForCausalLM.from_pretrained(base)
    else:
        model = tf.AutoModelForSequenceClassification.from_pretrained(base, **_classes(rows))
    if kind.frozen_embeddings:
        model.base_model.embeddings.requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.requires_grad &= kind.only in name
    if kind.adapter:
        task = "CAUSAL_LM" if kind.language else "SEQ_CLS"
        model.config.save_pretrained(folder)
        model = peft.get_peft_model(
            model,
            peft.LoraConfig(task_type=task, r=kind.adapter, lora_alpha=2 * kind.adapter, target_modules="all-linear"),
        )
    model = fit(model, tf.AutoTokenizer.from_pretrained(base), rows, kind)
    (model if whole else model.base_model).save_pretrained(folder)
    tf.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
