"""Made-up conversations, and a small base with a chat template."""

import json
import random
from pathlib import Path

import transformers
from world import RARE, SPECIAL, build_base

ON_A_PROCESSOR = {
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "report_to": [],
    "disable_tqdm": True,
}
ASKED, ANSWERED = RARE[:60], RARE[60:120]
WORDS = [*SPECIAL, "system", "user", "assistant", "tool", "be", "brief", "###", "Instruction:", "Input:", "Response:"]
WORDS += ASKED + ANSWERED
_TURN = "{{ m.content + ' [SEP] ' }}"
TEMPLATE = (
    "{% for m in messages %}{{ '[CLS] ' + m.role + ' ' }}{% if m.role == 'assistant' %}ANSWER{% else %}" + _TURN
    + "{% endif %}{% endfor %}{% if add_generation_prompt %}{{ '[CLS] assistant ' }}{% endif %}"
)  # fmt: skip
PLAIN, MARKED = (TEMPLATE.replace("ANSWER", a) for a in (_TURN, "{% generation %}" + _TURN + "{% endgeneration %}"))


def dialogues(seed, count=128, rounds=2):
    generator = random.Random(seed)

    def turn(role, words):
        return {"role": role, "content": " ".join(generator.sample(words, 4))}

    asked = (("user", ASKED), ("assistant", ANSWERED)) * rounds
    return [[{"role": "system", "content": "be brief"}, *(turn(*each) for each in asked)] for _ in range(count)]


def written(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def base_with(template):
    base = build_base(Path("base"), "gpt2", auto=transformers.AutoModelForCausalLM, words=WORDS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, eos_token="[SEP]")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(base)
    return base, tokenizer
