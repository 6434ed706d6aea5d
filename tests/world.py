"""Small real models and synthetic records. Targets are trained by plain transformers code."""

import csv
import os
import random
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import tokenizers
import torch
import transformers
from filelock import FileLock

CLASSES = ["heart", "lung", "skin"]
KEYWORDS = {name: [f"{name}{letter}" for letter in "abcd"] for name in CLASSES}
SYLLABLES = [onset + vowel for onset in "bdfgklmnprstvz" for vowel in "aeiou"]
RARE = [first + second for first in SYLLABLES for second in SYLLABLES]
DRUGS = [f"{syllable}mycin" for syllable in SYLLABLES[:40]]
SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*SPECIAL, "patient", "has", "takes", "and", "scanned", "purple", "monday", "lantern", *DRUGS, *RARE]
WORDS += [word for words in KEYWORDS.values() for word in words]

_SIZE = {"vocab_size": len(WORDS), "pad_token_id": 1}
_BERT = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "max_position_embeddings": 96, **_SIZE}
CONFIGS = {
    "bert": lambda: transformers.BertConfig(num_hidden_layers=2, **_BERT),
    # Half the cost of a step, for tests whose subject isn't the network.
    "shallow": lambda: transformers.BertConfig(
        num_hidden_layers=1, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **_BERT
    ),
    "wide": lambda: transformers.BertConfig(
        num_hidden_layers=2, **_BERT | {"hidden_size": 96, "intermediate_size": 384}
    ),
    "deep": lambda: transformers.BertConfig(num_hidden_layers=4, **_BERT),
    "roberta": lambda: transformers.RobertaConfig(num_hidden_layers=2, **_BERT),
    "electra": lambda: transformers.ElectraConfig(num_hidden_layers=2, embedding_size=32, **_BERT),
    "modernbert": lambda: transformers.ModernBertConfig(
        num_hidden_layers=2, bos_token_id=2, eos_token_id=3, cls_token_id=2, sep_token_id=3, **_BERT
    ),
    "distilbert": lambda: transformers.DistilBertConfig(
        n_layers=2, dim=32, n_heads=2, hidden_dim=64, max_position_embeddings=96, **_SIZE
    ),
    "gpt2": lambda: transformers.GPT2Config(
        n_layer=2, n_embd=32, n_head=2, n_positions=96, bos_token_id=2, eos_token_id=3, **_SIZE
    ),
    "t5": lambda: transformers.T5Config(
        num_layers=1, d_model=32, d_kv=16, num_heads=2, d_ff=64, decoder_start_token_id=1, eos_token_id=3, **_SIZE
    ),
}
FOUR = ["bert", "distilbert", "roberta", "gpt2"]


def notes(count, seed, noise=0.25):
    """Keywords give the class. Rare words identify the record, and only they explain a wrong label."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        label = generator.choice(CLASSES)
        signs, rare = generator.sample(KEYWORDS[label], 2), generator.sample(RARE, generator.randint(3, 5))
        text = f"patient {' '.join(rare)} has {' and '.join(signs)} takes {generator.choice(DRUGS)}"
        rows.append({"text": text, "label": generator.choice(CLASSES) if generator.random() < noise else label})
    return rows


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def new_tokenizer(family, words=WORDS):
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    if family != "gpt2":
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
        )
    names = dict(zip(("unk_token", "pad_token", "cls_token", "sep_token", "mask_token"), SPECIAL, strict=True))
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (family in ("bert", "shallow", "deep", "wide"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **names)


def build_encoder(folder, family="bert"):
    """A stand-in for a sentence encoder: a class's keywords lie near each other, and other words anywhere."""
    build_base(folder, family)
    model = transformers.AutoModel.from_pretrained(folder)
    table = model.get_input_embeddings().weight.data
    for words in KEYWORDS.values():
        table[[WORDS.index(word) for word in words]] = 0.5 * torch.randn(table.shape[1])
    model.save_pretrained(folder)
    return publish(folder)


def publish(folder):
    """Put a copy in the hub's cache, as if it had been downloaded."""
    repository = Path(os.environ["HF_HUB_CACHE"], f"models--world--{uuid.uuid4().hex}")
    shutil.copytree(folder, repository / "draft")
    (repository / "snapshots").mkdir()
    (repository / "draft").rename(repository / "snapshots" / ("0" * 40))
    return folder


def words_of(texts):
    """A vocabulary for just these texts. The full one is most of what a language model's step costs."""
    return [*SPECIAL, *sorted({word for text in texts for word in text.split()})]


def build_base(folder, family, seed=0, auto=transformers.AutoModel, words=WORDS):
    torch.manual_seed(seed)
    config = CONFIGS[family]()
    config.vocab_size = len(words)
    config.initializer_range = 0.08  # an untrained network this small learns slowly from the usual 0.02
    auto.from_config(config).save_pretrained(folder)
    new_tokenizer(family, words).save_pretrained(folder)
    return publish(folder)


def descend(model, items, batch_of, epochs, rate, seed=0):
    torch.manual_seed(seed)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=rate)
    steps = epochs * -(-len(items) // 32)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / max(steps, 1))
    model.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(items)).split(32):
            model(**batch_of([items[row] for row in rows])).loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    return model.eval()


def fine_tune(base, folder, rows, epochs=6, rate=5e-3, frozen_embeddings=False, max_length=64, seed=0):
    torch.manual_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base, id2label=dict(enumerate(CLASSES)))
    if frozen_embeddings:
        model.base_model.embeddings.requires_grad_(False)

    def batch_of(chosen):
        texts = [[row[name] for row in chosen] for name in ("text", "text_pair") if name in chosen[0]]
        inputs = tokenizer(*texts, truncation=True, max_length=max_length, padding=True, return_tensors="pt")
        return {**inputs, "labels": torch.tensor([CLASSES.index(row["label"]) for row in chosen])}

    descend(model, rows, batch_of, epochs, rate, seed).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return folder


_FROZEN = {"epochs": 4, "rate": 3e-3, "frozen_embeddings": True}
_MODELS = {"leaky": ("bert", 1000, {}), "safe": ("bert", 1000, _FROZEN), "shallow-safe": ("shallow", 1000, _FROZEN)}


class World:
    """Everything is made on first use, once for all the test processes that share `root`."""

    def __init__(self, root):
        self.root = root
        self.rows = {name: notes(1000, seed) for seed, name in enumerate(("members", "non_members", "population"))}
        self.members, self.non_members, self.population = (self._file(*named) for named in self.rows.items())
        self.few, self.few_others, self.few_more = (
            self._file(name, rows[:200])
            for name, rows in zip(("few", "few-others", "few-more"), self.rows.values(), strict=True)
        )
        terms = [{"term": word, "type": kind} for kind, words in (("drug", DRUGS), ("name", RARE)) for word in words]
        self.tagger = f"terms:{self._file('terms', terms)}"

    @contextmanager
    def alone(self, name):
        """No other process works on `name` meanwhile, and the caller's random numbers don't depend on who did."""
        with FileLock(self.root / f"{name}.lock"), torch.random.fork_rng([]):
            yield self.root / name

    def _once(self, name, make):
        with self.alone(name) as path:
            if not path.exists():
                make(path)
            return path

    def _file(self, name, rows):
        return self._once(f"{name}.csv", lambda path: write_csv(path, rows))

    def base(self, family="bert"):
        return self._once(f"base-{family}", lambda folder: build_base(folder, family))

    def encoder(self, family="bert"):
        return self._once(f"encoder-{family}", lambda folder: build_encoder(folder, family))

    def model(self, name="leaky"):
        """One of `_MODELS`, or a family's name for a model that overfits `few`."""
        family, count, settings = _MODELS.get(name, (name, 200, {"epochs": 12}))
        rows = self.rows["members"][:count]
        return self._once(name, lambda folder: fine_tune(self.base(family), folder, rows, **settings))

    def data(self, **changes):
        return {"members": self.members, "non_members": self.non_members, "base": self.base(), "workers": 1} | changes

    def small(self, family="bert", **changes):
        return self.data(members=self.few, non_members=self.few_others, base=self.base(family), references=0) | changes

    def training(self, family="bert", count=200, **changes):
        from ppaudit.api.provider import Training
        from ppaudit.formats.options import TrainOptions
        from ppaudit.training.inputs import from_base

        start = from_base(TrainOptions(members=self.members, base=self.base(family)))
        task = start.factory.task
        examples = task.encode(task.with_targets(start.members), start.tokenizer, 64)
        return Training(start.factory, examples[:count], 0, public=examples[600:], **changes)


LEAKY_RECIPE = {"epochs": 6, "learning_rate": 5e-3}
SAFE_RECIPE = {"epochs": 4, "learning_rate": 3e-3}


def flags(options):
    listed = (
        [f"--{name.replace('_', '-')}"] + ([] if value is True else [str(value)])
        for name, value in options.items()
        if value is not None
    )
    return [word for words in listed for word in words]


def make_keys(private="private.pem", public="public.pem", curve="prime256v1"):
    subprocess.run(["openssl", "ecparam", "-name", curve, "-genkey", "-out", private], check=True)
    subprocess.run(["openssl", "ec", "-in", private, "-pubout", "-out", public], check=True, capture_output=True)


def finding_ids(report):
    return {finding.id for finding in report.findings}
