"""A small Llama, and what people make of one: LoRAs, full fine-tunes, and their quantized copies."""

import random
from pathlib import Path

import peft
import torch
import transformers
from world import RARE, SPECIAL, descend, new_tokenizer, publish, write_csv

WORDS = [*SPECIAL, *RARE[:251]]
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "vocab_size": len(WORDS), "max_position_embeddings": 64, "initializer_range": 0.08}
SIZES |= {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3}


def texts(seed, count=120):
    generator = random.Random(seed)
    return [" ".join(generator.sample(WORDS[len(SPECIAL) :], generator.randint(16, 20))) for _ in range(count)]


MEMBERS = texts(0)


def base_of(config=None, folder="base", dtype=torch.float32):
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config or transformers.LlamaConfig(**SIZES))
    network.to(dtype).save_pretrained(folder)
    new_tokenizer("gpt2", WORDS).save_pretrained(folder)
    return publish(Path(folder))


def loaded(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **{"dtype": torch.float32} | options)


def trained(network, epochs=2, rate=3e-3):
    tokenizer = new_tokenizer("gpt2", WORDS)

    def batch_of(chosen):
        inputs = tokenizer(chosen, padding=True, return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)}

    return descend(network, MEMBERS, batch_of, epochs, rate)


def with_lora(network, **settings):
    torch.manual_seed(0)
    usual = {"task_type": "CAUSAL_LM", "r": 8, "lora_alpha": 16, "target_modules": "all-linear"}
    return trained(peft.get_peft_model(network, peft.LoraConfig(**usual | settings)))


def saved(network, folder="model"):
    network.save_pretrained(folder)
    new_tokenizer("gpt2", WORDS).save_pretrained(folder)
    return Path(folder)


def options(members=MEMBERS, **changes):
    """For a scan. With other `members`, it is a control."""
    files = {"members": members, "non_members": texts(1)}
    files = {name: write_csv(Path(f"{name}.csv"), [{"text": text} for text in rows]) for name, rows in files.items()}
    return files | {"base": "base", "workers": 1} | changes
