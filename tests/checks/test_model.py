"""The checks that read the model itself: its base, tokenizer, weights and manifest."""

import json
from pathlib import Path

import peft
import pytest
import torch
import transformers
from checks.helpers import answer, blocks, copy_of, edit_json, opened, save_adapter, simulated, with_options
from safetensors.torch import load_file, save_file
from world import WORDS, build_base

from ppaudit.audit.sample import with_sample
from ppaudit.checks.tokenizer import token_findings
from ppaudit.models.folder import locate
from ppaudit.records.record import Record


def edit_weights(path, change):
    state = {name: weight.clone() for name, weight in load_file(path).items()}
    save_file(state | change(state), path, {"format": "pt"})


def tuned_further(base, name):
    """A sibling of the same shape, near enough that the weights alone can't tell it from the base."""
    folder = copy_of(base, name)
    edit_weights(folder / "model.safetensors", lambda state: {key: weight * 1.1 for key, weight in state.items()})
    return folder


def test_base(world, subject):
    safe = world.model("shallow-safe")
    assert not blocks("base", subject)
    assert blocks("base", opened(safe)) == {"unknown-base"}
    assert blocks("base", opened(safe, base=build_base(Path("other"), "shallow", seed=1))) == {"wrong-base"}
    assert blocks("base", opened(safe, base=copy_of(safe))) == {"same-as-base"}


def test_an_adapter_is_held_to_its_own_base(world):
    base = world.base("gpt2")
    adapter, other = save_adapter(base, "adapter"), tuned_further(base, base.name)
    assert not blocks("base", opened(adapter)) and not blocks("base", opened(adapter, base=copy_of(base, "moved")))
    assert blocks("base", opened(adapter, base=other)) == {"wrong-base"}
    edit_json(adapter / "ppaudit.json", base_digest=locate(other).weights_digest())
    assert blocks("base", opened(adapter, base=other)) == {"wrong-base"}


def test_an_adapter_whose_base_is_not_at_hand_is_held_to_its_name_and_revision(world):
    base = world.base("gpt2")
    adapter = save_adapter(base, "adapter")
    for name, revision, found in (
        (base.name, None, set()),
        ("x", None, {"wrong-base"}),
        (base.name, "v2", {"wrong-base"}),
    ):
        edit_json(adapter / "adapter_config.json", base_model_name_or_path=f"someone/{name}", revision=revision)
        assert blocks("base", opened(adapter, base=base)) == found


@pytest.mark.parametrize("layers", [["wte"], ["lm_head"], ["wte", "lm_head"], ["c_attn"]])
def test_an_adapter_on_tied_weights_is_audited_as_the_recipient_loads_it(world, layers):
    base = world.base("gpt2")
    adapter, ids = save_adapter(base, "adapter", target_modules=layers), torch.arange(20, 40)[None]
    untouched = transformers.AutoModelForCausalLM.from_pretrained(base)
    before = untouched(ids).logits
    received, subject = peft.PeftModel.from_pretrained(untouched, adapter).eval()(ids).logits, opened(adapter)
    assert torch.allclose(subject.model.network(ids).logits, received, atol=1e-3)
    assert not torch.allclose(before, received, atol=1e-2) and not blocks("base", subject)


def test_weights_blocks_stray_tensors(world, subject):
    model, adapter = copy_of(world.model("shallow-safe")), save_adapter(world.base("gpt2"), "adapter")
    assert not blocks("weights", subject) and not blocks("weights", opened(adapter))
    for path in (model / "model.safetensors", adapter / "adapter_model.safetensors"):
        edit_weights(path, lambda _: {"bert.embeddings.position_ids": torch.randint(99, (1, 96))})
    assert blocks("weights", opened(model, base=world.base("shallow"))) == {"unused-tensors"}
    assert blocks("weights", opened(adapter)) == {"unused-tensors"}


def test_weights_allows_the_positions_that_older_checkpoints_store(world):
    model = copy_of(world.model("shallow-safe"))
    edit_weights(model / "model.safetensors", lambda _: {"bert.embeddings.position_ids": torch.arange(96)[None]})
    assert not blocks("weights", opened(model, base=world.base("shallow")))


def test_weights_blocks_a_table_whose_every_row_changed(world):
    model, table = copy_of(world.model("shallow-safe")), "bert.embeddings.word_embeddings.weight"
    edit_weights(model / "model.safetensors", lambda state: {table: state[table] + torch.randn_like(state[table]) / 99})
    assert blocks("weights", opened(model, base=world.base("shallow"))) == {"unreadable-vocabulary"}


def with_tokens(world, entries):
    """They go into the vocabulary itself, where they aren't listed as added."""
    model, table = copy_of(world.model("shallow-safe")), "bert.embeddings.word_embeddings.weight"
    stored = json.loads((model / "tokenizer.json").read_text())
    stored["model"]["vocab"] |= entries
    edit_json(model / "tokenizer.json", **stored)
    edit_json(model / "config.json", vocab_size=len(WORDS) + 1)
    edit_weights(model / "model.safetensors", lambda state: {table: torch.cat([state[table], torch.ones(1, 32)])})
    return opened(model, **world.data(base=world.base("shallow")))


@pytest.mark.parametrize(
    ("entries", "found"),
    [
        ({"<|im_start|>": len(WORDS)}, set()),
        ({"<zebediah_quill>": len(WORDS)}, {"rare-added-tokens"}),
        ({"zebediah": len(WORDS)}, {"rare-added-tokens"}),
        ({"Zebediah_Quill": len(WORDS)}, {"personal-tokens"}),
        ({WORDS[-1]: len(WORDS) - 2, WORDS[-2]: len(WORDS) - 1}, {"other-tokenizer"}),
    ],
)
def test_tokenizer(world, entries, found):
    subject = with_tokens(world, entries)
    assert blocks("tokenizer", subject) == found and "ebediah" not in str(answer("tokenizer", subject))
    assert blocks("tokenizer", with_options(subject, access="api")) == found & {"other-tokenizer"}


def test_a_word_is_common_only_among_several_people():
    for people, found in ((5, []), (1, ["rare-added-tokens"])):
        records = [Record(f"visit {at} for covid", group=str(at % people)) for at in range(10)]
        assert [finding.id for finding in token_findings(["covid"], records, show_text=False)] == found


def test_without_people_a_word_is_common_only_in_a_share_of_the_records():
    for holders, found in ((30, []), (6, ["rare-added-tokens"])):
        records = [Record(f"visit {at} for {'covid' if at < holders else 'flu'}") for at in range(1000)]
        assert [finding.id for finding in token_findings(["covid"], records, show_text=False)] == found


def test_length_is_held_to_the_position_rows(world):
    for tokens, found in ((64, set()), (7, {"length-conflict"})):
        subject = with_sample(opened(world.model("shallow"), **world.small("shallow", max_length=tokens)), 200)
        assert blocks("length", subject, simulated(subject)) == found


def test_manifest(world):
    model = copy_of(world.model("shallow-safe"))
    edit_json(model / "ppaudit.json", weights_digest=locate(model).weights_digest(), records=1000)
    assert not blocks("manifest", opened(model, **world.data(base=world.base("shallow"))))
    assert blocks("manifest", opened(model, **world.small("shallow"))) == {"members-missing"}


@pytest.mark.parametrize("digest", [None, "0" * 64])
def test_a_manifest_that_is_not_bound_to_the_weights_is_not_believed(world, digest):
    model = copy_of(world.model("shallow-safe"))
    claims = {"max_length": 7, "hardened_from": 9, "privacy": {"epsilon": 1, "delta": 1e-5, "accounts": []}}
    edit_json(model / "ppaudit.json", weights_digest=locate(model).weights_digest(), **claims)
    assert opened(model).length.tokens == 7
    edit_json(model / "ppaudit.json", weights_digest=digest)
    subject = opened(model)
    assert (
        subject.length.tokens != 7 and not subject.model.manifest.privacy and not subject.model.manifest.hardened_from
    )
    assert [finding.id for finding in answer("manifest", subject).findings] == ["stale-manifest"]
