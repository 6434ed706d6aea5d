"""Quantized models and bases, made by each format's own library."""

from pathlib import Path

import gguf
import pytest
import torch
import transformers
from checks.helpers import edit_json, opened
from compressed_tensors import ModelCompressor, quantization
from llamas import SIZES, base_of, loaded, options, saved, texts, trained, with_lora
from world import finding_ids

import ppaudit
from ppaudit.runtime.errors import InputError

NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


def by_bitsandbytes(folder, settings):
    return loaded(folder, quantization_config=transformers.BitsAndBytesConfig(**settings), device_map="cpu")


def as_bitsandbytes(folder, settings):
    return saved(by_bitsandbytes(folder, settings), "quantized")


def as_compressed_tensors(folder, bits):
    network = loaded(folder)
    weights = quantization.QuantizationArgs(num_bits=bits, strategy="group", group_size=32)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=weights)
    config = quantization.QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(network, config)
    for module in network.modules():
        if hasattr(module, "weight_scale"):
            module.weight_scale.data = module.weight.data.unflatten(1, (-1, 32)).abs().amax(2) / (2 ** (bits - 1) - 1)
    compressor = ModelCompressor.from_pretrained_model(network, quantization_format="pack-quantized")
    compressor.compress_model(network)
    compressor.update_config(saved(network, "quantized"))
    return Path("quantized")


def as_gguf(folder, kind):
    """llama.cpp keeps the two halves of each head's queries and keys interleaved."""
    heads = SIZES["num_attention_heads"]
    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_block_count(SIZES["num_hidden_layers"])
    writer.add_embedding_length(SIZES["hidden_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(heads)
    writer.add_vocab_size(SIZES["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, SIZES["num_hidden_layers"])
    for name, weight in loaded(folder).state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            weight = weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(end_dim=2)
        stored_as = gguf.GGMLQuantizationType[kind if weight.dim() == 2 else "F32"]
        stored = gguf.quantize(weight.numpy(), stored_as)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path("model.gguf")


FORMATS = {
    "gguf, 4 bits": (as_gguf, "Q4_0"),
    "gguf, 8 bits": (as_gguf, "Q8_0"),
    "compressed-tensors": (as_compressed_tensors, 4),
    "bitsandbytes, 4 bits": (as_bitsandbytes, NF4),
    "bitsandbytes, 8 bits": (as_bitsandbytes, {"load_in_8bit": True}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_quantized_model_fails_and_its_control_neither_fails_nor_passes(name):
    quantized, how = FORMATS[name]
    model = quantized(saved(trained(loaded(base_of()), rate=1e-3)), how)
    report = ppaudit.scan(model, **options())
    assert report.verdict == "fail" and report.attack("weight-change").auc.value > 0.85
    control = ppaudit.scan(model, **options(texts(2), references=0))
    assert control.verdict == "inconclusive" and "quantized" in finding_ids(control)


@pytest.mark.parametrize("name", FORMATS)
def test_the_base_is_rounded_alike(name):
    """A copy of the base, but for one norm, then differs from it in next to no weight."""
    quantized, how = FORMATS[name]
    network = loaded(base_of())
    network.model.norm.weight.data *= 2
    model = opened(quantized(saved(network), how), base="base").model
    ours, rounded, exact = (
        each.model.layers[0].mlp.up_proj.weight for each in (model.network, model.base_network, network)
    )
    assert (ours == rounded).float().mean() > 0.9 and (ours == exact).float().mean() < 0.1
    assert (ours - exact).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize("base", ["base", "quantized"])
def test_a_qlora_fails_on_its_4_bit_base_and_on_the_original(base):
    packed = as_bitsandbytes(base_of(), NF4)
    model = saved(with_lora(loaded(packed, device_map="cpu")))
    edit_json(
        model / "adapter_config.json", base_model_name_or_path="unsloth/base-bnb-4bit" if base == "base" else base
    )
    given = {"base": base, "public_base": True}
    report = ppaudit.scan(model, **options(**given, references=2, epochs=2, learning_rate=3e-3))
    assert report.verdict == "fail" and report.attack("weight-change").auc.value > 0.9
    assert report.references.matched and "wrong-base" not in finding_ids(report)
    assert ppaudit.scan(model, **options(texts(2), **given, references=0)).verdict == "inconclusive"
    stored = opened(model, base=base).target.base.network.model.layers[0].mlp.up_proj.weight
    assert stored.dtype == (torch.uint8 if base == "quantized" else torch.float32)


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_other_methods_are_refused_with_the_way_out(method):
    edit_json(saved(loaded(base_of())) / "config.json", quantization_config={"quant_method": method})
    with pytest.raises(InputError, match=f"{method}.*from before quantization"):
        ppaudit.scan("model", base="base")
