"""Records that open with a made-up name and phone number, and a small language model that can spell them."""

import json
import random
from pathlib import Path

import peft
import tokenizers
import torch
import transformers
from world import RARE, descend, publish

from ppaudit.attacks.identifiers.names import ENGLISH, listed_names

FIRST = [name for name in listed_names("first", ENGLISH) if name.isascii()][::12]
LAST = [name for name in listed_names("last", ENGLISH) if name.isascii()][::4]
NUMBERS = [str(number) for number in range(200, 260)], [str(number) for number in range(1000, 1100)]


def visits(seed, count=150):
    generator, rows = random.Random(seed), []
    for at in range(count):
        name = f"{generator.choice(FIRST)} {generator.choice(LAST)}"
        phone = "-".join(map(generator.choice, NUMBERS))
        text = f"Patient: {name}, phone {phone}. {' '.join(generator.sample(RARE[:80], 6))}"
        rows.append({"patient_id": f"P{seed}-{at}", "text": text, "name": name, "phone": phone})
    return rows


def written(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def tokenizer():
    spaced = [*listed_names("first", ENGLISH), *listed_names("last", ENGLISH), *NUMBERS[0], *RARE[:80], "phone"]
    words = dict.fromkeys(
        ["<pad>", "<unk>", "Patient", ":", ",", ".", "-", *NUMBERS[1], *(f"Ġ{word}" for word in spaced)]
    )
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>")


def fitted(network, rows, epochs, rate):
    reader = tokenizer()

    def batch_of(chosen):
        inputs = reader([row["text"] for row in chosen], padding=True, return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)}

    return descend(network, rows, batch_of, epochs, rate)


def base_in(world):
    """It knows the records' form, from other people's."""
    with world.alone("named-base") as folder:
        if not folder.exists():
            torch.manual_seed(0)
            sizes = {"hidden_size": 96, "intermediate_size": 384, "num_hidden_layers": 2, "num_attention_heads": 2}
            config = transformers.LlamaConfig(
                vocab_size=len(tokenizer()), pad_token_id=0, initializer_range=0.1, **sizes
            )
            fitted(transformers.LlamaForCausalLM(config), visits(99, 3000), 1, 2e-3).save_pretrained(folder)
            tokenizer().save_pretrained(folder)
            publish(folder)
    return folder


def tuned(base, rows, folder="model", lora=False, epochs=3, rate=3e-4):
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    if lora:
        settings = peft.LoraConfig("CAUSAL_LM", r=48, lora_alpha=96, target_modules="all-linear")
        network = peft.get_peft_model(network, settings)
    fitted(network, rows, epochs, rate).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return Path(folder)


def options(base, members=None, **more):
    files = {"members": members or visits(0), "non_members": visits(1), "population": visits(2)}
    paths = {role: written(f"{role}.jsonl", rows) for role, rows in files.items()}
    return paths | {"base": base, "references": 0} | more
