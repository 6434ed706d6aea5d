"""What the weights that the decoder leaves unread would add: further layers, and the output table."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peft
import torch
import transformers as tf
from common import files_of, row, run_parts
from subjects import Kind, base_of, fine_tune, table
from weights import GPT2, _classifier, _fit
from yardsticks import MINILM, trained

from ppaudit.api.subject import Subject
from ppaudit.attacks.decoding.blocks import Block
from ppaudit.attacks.decoding.decode import decoders_of
from ppaudit.attacks.decoding.gradients import Gradients
from ppaudit.attacks.decoding.kfac import moments_of, precondition
from ppaudit.attacks.decoding.likelihood import log_likelihood_ratio
from ppaudit.attacks.decoding.ridge import regress
from ppaudit.attacks.decoding.settings import FULL, DecodingSettings
from ppaudit.attacks.decoding.store import Factors, FactorStore
from ppaudit.attacks.weight_change import log_odds
from ppaudit.audit.preflight import preflight
from ppaudit.audit.sample import with_sample
from ppaudit.formats.options import ScanOptions
from ppaudit.stats.roc import Roc

EVERY_MATRIX = DecodingSettings(matrices=1000)


def _subject(model: Path, **options: Any) -> Subject:
    return with_sample(preflight(model, ScanOptions(**options)), 10_000)


def _odds(subject: Subject, settings: DecodingSettings) -> np.ndarray:
    decoder = decoders_of(subject.target.weights, settings)[0]
    return log_odds(decoder.decode(subject.target.task, subject.examples), "listed")


def _row(name: str, what: str, subject: Subject, scores: np.ndarray) -> None:
    curve = Roc(scores, subject.audited.is_member, subject.audited.clusters)
    row(name, what, curve.area, curve.tpr(0.01).value)


def _output_table_odds(subject: Subject) -> np.ndarray:
    """The same regression, on the rows of the tokens that the candidates hold."""
    change = subject.target.weights.changes[0]
    examples = subject.examples
    tokens = torch.from_numpy(np.unique(np.concatenate([example.ids for example in examples])))
    before, after = (each.get_output_embeddings().weight.detach() for each in (change.base, change.network))
    with change.at(0.5) as halfway, FactorStore(None, "cpu") as store:
        for owner, example in enumerate(examples):
            ids = torch.from_numpy(example.ids).long()
            output = halfway(input_ids=ids[None], output_hidden_states=True)
            backprops = -output.logits[0, :-1].softmax(dim=1)
            backprops[torch.arange(len(backprops)), ids[1:]] += 1
            owners = torch.full((len(backprops),), owner)
            store.add("table", Factors(output.hidden_states[-1][0, :-1], backprops[:, tokens], owners))
        gradients = Gradients(store, "table", Block((after - before)[tokens], "matrix"), len(examples))
        found = regress([precondition(gradients, moments_of(gradients, FULL), FULL)], FULL)
    return log_likelihood_ratio(found.listed.double().numpy(), found.norm.double().numpy())


def _compare(name: str, subject: Subject) -> None:
    usual = _odds(subject, FULL)
    _row(name, "as the scan reads it", subject, usual)
    _row(name, "every matrix", subject, _odds(subject, EVERY_MATRIX))
    if subject.model.task.predicts_next:
        _row(name, "with the output table", subject, usual + _output_table_odds(subject))


def minilm(given: Any) -> None:
    model = trained("minilm", given.data, given.work)
    _compare("MiniLM", _subject(model, **files_of(given.data, "banking-20"), base=MINILM))


def lora(given: Any) -> None:
    files = files_of(given.data, "banking-20")
    settings = peft.LoraConfig(task_type="SEQ_CLS", lora_alpha=16, target_modules="all-linear")
    recipe = (lambda model: peft.get_peft_model(model, settings), 3, 1e-3, 32)
    model = _classifier(given.work / "weights-LoRA", MINILM, files["members"], *recipe)
    _compare("MiniLM with LoRA", _subject(model, **files, base=MINILM))


def small_llama(given: Any) -> None:
    kind = Kind("banking", 4000, 16, 1, 1e-3, language=True)
    base, model = base_of(kind, given.data, given.work), given.work / "unread-llama"
    if not model.exists():
        fine_tune(kind, table(given.data, "banking", "train"), base, model, seed=0)
    _compare("A small Llama", _subject(model, **files_of(given.data, "banking"), base=base, max_length=kind.length))


def distilgpt2(given: Any) -> None:
    """One epoch on 300 dialogues, cut at 24 tokens."""
    files = {}
    for side, name in (("non_members", "holdout"), ("members", "train")):
        lines = (given.data / "dialogues" / f"{name}.jsonl").read_text().splitlines()[:300]
        texts = ["\n".join(turn["content"] for turn in json.loads(line)["messages"]) for line in lines]
        files[side] = given.work / f"dialogues-{name}.csv"
        pd.DataFrame({"text": texts}).to_csv(files[side], index=False)
    tokenizer = tf.AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>")

    def batch_of(chosen: list[str]) -> dict:
        inputs = tokenizer(chosen, truncation=True, max_length=24, padding=True, return_tensors="pt")
        return {**inputs, "labels": inputs.input_ids.masked_fill(inputs.attention_mask == 0, -100)}

    if not (model := given.work / "unread-distilgpt2").exists():
        torch.manual_seed(0)
        _fit(tf.AutoModelForCausalLM.from_pretrained(GPT2), texts, batch_of, 1, 5e-5, 8).save_pretrained(model)
        tokenizer.save_pretrained(model)
    _compare("distilgpt2", _subject(model, **files, base=GPT2, max_length=24))


if __name__ == "__main__":
    run_parts(__doc__, small_llama, lora, minilm, distilgpt2)
