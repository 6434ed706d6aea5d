"""A language model's LoRA on one frozen base, and its folder as other tools save it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from checks.helpers import edit_json, opened, status
from llamas import MEMBERS, SIZES, WORDS, base_of, loaded, options, saved, texts, trained, with_lora
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score
from world import finding_ids, new_tokenizer

import ppaudit
from ppaudit.attacks.decoding.lora import LoraDecoder
from ppaudit.attacks.decoding.settings import FULL
from ppaudit.audit.sample import with_sample
from ppaudit.models import frozen, logits
from ppaudit.models.weights import token_table
from ppaudit.runtime.errors import InputError

FAMILIES = {
    "llama": lambda: transformers.LlamaConfig(**SIZES),
    "gpt2": lambda: transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=len(WORDS)),
    "capped logits": lambda: transformers.Gemma2Config(**SIZES, head_dim=32, final_logit_softcapping=2.0),
    "scaled logits": lambda: transformers.CohereConfig(**SIZES),
}


def losses_by_transformers(network):
    """One record at a time."""
    ids = [new_tokenizer("gpt2", WORDS)(text, return_tensors="pt").input_ids for text in MEMBERS[:30]]
    with torch.no_grad():
        return [float(network.eval()(input_ids=each, labels=each).loss) for each in ids]


def losses_by_ppaudit(folder):
    subject = opened(folder, **options(loss_on="all"))
    task = replace(subject.model.task, end_token=False)
    return subject.target.read(task.encode(subject.members[:30], subject.model.tokenizer, 64)).loss


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_adapter_in_slices_and_blocks_answers_as_the_merged_model_does(family, dtype, monkeypatch):
    monkeypatch.setattr(logits, "BLOCK_VALUES", 50 * len(WORDS))
    monkeypatch.setattr(frozen, "_SLICE_VALUES", 3000)
    model = saved(with_lora(loaded(base_of(FAMILIES[family](), dtype=dtype))))
    merged = peft.PeftModel.from_pretrained(loaded("base"), model).merge_and_unload()
    # Gemma scales its embeddings in their stored precision.
    tolerance = 1e-3 if (family, dtype) == ("capped logits", torch.bfloat16) else 1e-5
    assert losses_by_ppaudit(model) == pytest.approx(losses_by_transformers(merged), rel=tolerance)


def test_the_model_its_base_and_its_references_share_one_copy_in_the_stored_precision():
    subject = opened(saved(with_lora(loaded(base_of(dtype=torch.bfloat16)))), **options())
    networks = (subject.target.network, subject.target.base.network, subject.training.fresh_network())
    for weights in ([token_table(each) for each in networks], [each.lm_head.weight for each in networks]):
        assert len({weight.data_ptr() for weight in weights}) == 1 and weights[0].dtype == torch.bfloat16
    before = subject.target.base.read(subject.member_examples).loss
    subject.training.fit(networks[2], subject.member_examples, ppaudit.Provider(epochs=1, learning_rate=1e-2))
    assert (subject.target.base.read(subject.member_examples).loss == before).all()


@pytest.mark.parametrize("bias", [False, True])
def test_written_gradients_equal_a_loop_over_records(bias, monkeypatch):
    monkeypatch.setattr(logits, "BLOCK_VALUES", 50 * len(WORDS))
    model = saved(with_lora(loaded(base_of(dtype=torch.bfloat16)), lora_bias=bias))
    subject = with_sample(opened(model, **options()), 8)
    decoder = LoraDecoder.of(subject.target.weights.changes[0], replace(FULL, lora_weights=6000))
    ((found, owners),) = decoder._gradients(subject.target.network, subject.model.task, subject.examples, "cpu")
    assert 1 < len(found) < 14
    plain = peft.PeftModel.from_pretrained(loaded("base"), model, is_trainable=True).get_base_model()
    for row, owner in enumerate(owners):
        ids = torch.from_numpy(subject.examples[owner].ids).long()[None]
        plain.zero_grad()
        (-plain(input_ids=ids, labels=ids).loss * (ids.shape[1] - 1)).backward()
        for name, gradients in found.items():
            up = plain.get_submodule(name).lora_B["default"]
            expected = torch.column_stack([weight.grad for weight in up.parameters()])
            assert (gradients[row].T - expected).norm() < 1e-4 * expected.norm()


def test_a_lora_fails_by_its_weights_with_no_further_work_and_its_control_does_not():
    model = saved(with_lora(loaded(base_of())))
    report = ppaudit.scan(model, **options(max_length=32))
    assert report.verdict == "fail" and report.attack("weight-change").auc.value > 0.9
    assert report.attack("weight-change").auc.value > report.attack("base-ratio").auc.value
    assert report.references is None and status(report, "references") == status(report, "length") == "not-run"
    assert "lower-bound" in finding_ids(report) and "extraction" in [threat.name for threat in report.threats]
    control = ppaudit.scan(model, **options(texts(2), references=0))
    assert control.verdict == "inconclusive" and control.attack("weight-change").auc.low < 0.5
    assert status(control, "length") == "ok"


def test_references_that_are_asked_for_are_trained_as_adapters_though_the_model_fails():
    model = saved(with_lora(loaded(base_of(dtype=torch.bfloat16))))
    report = ppaudit.scan(model, **options(references=2, epochs=2, learning_rate=3e-3, max_length=32))
    assert report.references.matched and report.attack("combined").auc.value > 0.9
    assert status(report, "length") == "ok"


@pytest.mark.parametrize("modules", [["fc1", "fc2"], ["fc2", "lm_head"]])
def test_layers_that_take_a_batchs_tokens_end_to_end_are_decoded(modules):
    config = transformers.OPTConfig(**SIZES, ffn_dim=128, word_embed_proj_dim=64, dropout=0.0, init_std=0.08)
    with_lora(loaded(base_of(config)), target_modules=modules).save_pretrained("model", save_embedding_layers=False)
    assert ppaudit.scan("model", **options()).attack("weight-change").auc.value > 0.75


def test_tall_matrices_read_in_parts_find_the_members_as_well():
    subject = with_sample(opened(saved(with_lora(loaded(base_of()))), **options()), 200)
    areas = []
    for outputs in (128, 50):
        decoder = LoraDecoder.of(subject.target.weights.changes[0], replace(FULL, lora_outputs=outputs))
        listed = decoder.decode(subject.model.task, subject.examples)["layers/listed"]
        areas.append(roc_auc_score(subject.audited.is_member, listed))
    assert len(decoder.parts) == 32 and not decoder.unread() and areas[1] > areas[0] - 0.02 > 0.9


def test_early_layers_that_moved_much_further_are_read_too():
    network = with_lora(loaded(base_of()))
    network.get_base_model().model.layers[0].mlp.up_proj.lora_B["default"].weight.data *= 10
    change = opened(saved(network), **options()).target.weights.changes[0]
    decoder = LoraDecoder.of(change, replace(FULL, lora_weights=1, lora_depth=0))
    assert decoder.layers == ["model.layers.0.mlp.up_proj", "model.layers.1.mlp.down_proj"]
    assert decoder.unread() == {"further layers"}


def names_a_4_bit_base(model, name):
    edit_json(model / "adapter_config.json", base_model_name_or_path=name, revision="unsloth")


def has_the_loaded_config(model, method):
    shutil.copy("base/config.json", model)
    edit_json(model / "config.json", quantization_config={"quant_method": method, "load_in_4bit": True})


def is_saved_by_torchtune(model, dtype):
    merged = peft.PeftModel.from_pretrained(loaded("base"), model).merge_and_unload()
    merged.to(dtype).save_pretrained(model, max_shard_size="100KB")
    edit_json(model / "adapter_config.json", task_type=None)


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (names_a_4_bit_base, "unsloth/base-bnb-4bit"),
        (names_a_4_bit_base, "unsloth/Meta-Base-unsloth-bnb-4bit"),
        (has_the_loaded_config, "bitsandbytes"),
        (has_the_loaded_config, "gptq"),
        (is_saved_by_torchtune, torch.float32),
        (is_saved_by_torchtune, torch.bfloat16),
    ],
)
def test_what_other_trainers_save_beside_an_adapter_changes_nothing(change, how):
    model = saved(with_lora(loaded(base_of())))
    expected = losses_by_ppaudit(model)
    change(model, how)
    assert losses_by_ppaudit(model) == pytest.approx(expected)
    assert not [finding for finding in ppaudit.scan(model, base="base").findings if finding.blocks_pass]


def test_another_models_4_bit_copy_and_merged_weights_that_went_further_still_block():
    model = saved(with_lora(loaded(base_of())))
    trained(peft.PeftModel.from_pretrained(loaded("base"), model).merge_and_unload().requires_grad_()).save_pretrained(
        model
    )
    names_a_4_bit_base(model, "unsloth/base-instruct-bnb-4bit")
    assert {"wrong-base", "other-weights"} <= finding_ids(ppaudit.scan(model, base="base"))


def test_merged_weights_that_moved_by_less_than_a_rounding_step_still_block():
    model = saved(with_lora(loaded(base_of())))
    merged = peft.PeftModel.from_pretrained(loaded("base"), model).merge_and_unload()
    weight = merged.model.layers[0].mlp.up_proj.weight.data
    weight += 1e-4 * torch.randn_like(weight).sign()
    merged.bfloat16().save_pretrained(model)
    assert "other-weights" in finding_ids(ppaudit.scan(model, base="base"))


@pytest.mark.parametrize(
    "settings",
    [
        {"lora_bias": True},
        {"use_rslora": True, "rank_pattern": {"q_proj": 2}},
        {"use_dora": True},
        {"init_lora_weights": "pissa"},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [len(WORDS), len(WORDS) + 1]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_kinds_of_lora_answer_as_peft_does_and_are_decoded(settings):
    network = loaded(base_of())
    if "trainable_token_indices" in settings:
        network.resize_token_embeddings(len(WORDS) + 2, mean_resizing=False)
    network = with_lora(network, **settings)
    assert losses_by_ppaudit(saved(network)) == pytest.approx(losses_by_transformers(network), rel=1e-4)
    assert ppaudit.scan("model", **options()).attack("weight-change").auc.value > 0.7


def with_an_image_tower():
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    tower |= {"image_size": 8, "patch_size": 4}
    text = SIZES | {"head_dim": 32}
    return transformers.Gemma3Config(text_config=text, vision_config=tower, mm_tokens_per_image=4, image_token_index=0)


@pytest.mark.parametrize("train", [trained, with_lora])
@pytest.mark.parametrize("config", ["an image tower", "an auto_map", "no pad token", "a pad token past the table"])
def test_configs_that_transformers_loads_are_audited(config, train):
    base = base_of(with_an_image_tower() if config == "an image tower" else None)
    model = saved(train(loaded(base)))
    edits = {
        "an auto_map": {"auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}},
        "no pad token": {"pad_token_id": -1},
        "a pad token past the table": {"pad_token_id": len(WORDS)},
    }
    for path in Path().glob("*/config.json"):
        edit_json(path, **edits.get(config, {}))
    report = ppaudit.scan(model, **options(references=2, epochs=2, learning_rate=3e-3))
    assert report.verdict == "fail" and report.attack("weight-change").auc.value > 0.8


def test_a_bare_file_without_its_tied_head_is_audited():
    network = trained(loaded(base_of(transformers.LlamaConfig(**SIZES, tie_word_embeddings=True))))
    state = load_file(saved(network) / "model.safetensors")
    save_file(state, "weights.safetensors")
    assert "lm_head.weight" not in state
    bare = ppaudit.scan("weights.safetensors", **options(task="causal-lm"))
    assert np.isclose(bare.attack("loss").auc.value, ppaudit.scan("model", **options()).attack("loss").auc.value)


def test_an_adapter_of_mlx_is_refused_with_the_way_out():
    Path("model").mkdir()
    save_file({"model.layers.0.self_attn.q_proj.lora_a": torch.zeros(64, 8)}, "model/adapters.safetensors")
    with pytest.raises(InputError, match=r"mlx_lm\.fuse"):
        ppaudit.scan("model")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("alpha", [16, 64])
def test_a_merged_lora_gets_adapters_as_references(dtype, alpha):
    network = with_lora(loaded(base_of(dtype=dtype)), lora_alpha=alpha, target_modules=["q_proj", "up_proj"])
    model = saved(network.merge_and_unload().to(dtype))
    found = opened(model, base="base").model.merged_lora
    assert (
        found["r"] == 8 and [name.rpartition(".")[2] for name in found["target_modules"]] == ["q_proj", "up_proj"] * 2
    )
    report = ppaudit.scan(model, **options(references=2, epochs=2, learning_rate=3e-3))
    assert report.references.matched and report.attack("combined").auc.value > 0.9


@pytest.mark.parametrize("only", ["", "proj"])
def test_full_training_is_not_taken_for_a_merged_lora(only):
    network = loaded(base_of())
    for name, weight in network.named_parameters():
        weight.requires_grad_(only in name)
    assert opened(saved(trained(network)), base="base").model.merged_lora is None


def test_trainers_side_files_are_understood_unless_they_hold_more():
    model = saved(with_lora(loaded(base_of())))
    step = '{"current_steps": 5, "total_steps": 8, "loss": 5.4, "elapsed_time": "0:00:03"}\n'
    files = {
        "all_results.json": '{"epoch": 2.0, "train_loss": 5.5}',
        "original_repo_id.json": '{"repo_id": "some/base"}',
        "preprocessor_config.json": '{"do_resize": true}',
        "training_args.yaml": "stage: sft\ncutoff_len: 32\n",
        "trainer_log.jsonl": step * 3,
        "Modelfile": "FROM .\nPARAMETER num_ctx 4096\n",
    }
    for name, text in files.items():
        (model / name).write_text(text)
    state = load_file(model / "adapter_model.safetensors")
    torch.save({str(at): weight.flip(0) for at, weight in enumerate(state.values())}, model / "adapter_model.pt")
    assert status(ppaudit.scan(model, **options(references=0)), "folder") == "ok"

    torch.save({str(at): 2 * weight for at, weight in enumerate(state.values())}, model / "adapter_model.pt")
    (model / "trainer_log.jsonl").write_text(step.replace("5.4", '"a patient"'))
    (model / "training_args.yaml").write_text(f"default_system: {MEMBERS[0]}\n")
    (model / "all_results.json").write_text(str({"losses": list(range(500))}).replace("'", '"'))
    findings = ppaudit.scan(model, **options(references=0)).findings
    named = {name for finding in findings if finding.blocks_pass for name in finding.files}
    assert named == {"adapter_model.pt", "trainer_log.jsonl", "training_args.yaml", "all_results.json"}
