"""A shortcut through BERT-like classifiers on the CPU, with the same result as transformers' own code.

Tokens are packed end to end, so padding costs nothing outside attention, and the last layer is computed for the
first token only, which is all that the head reads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ppaudit.models.batch import Example
from ppaudit.models.fast.kernels import dropout, linear, linear_gelu
from ppaudit.runtime.arrays import Ints

_ROUND_TO = 32  # oneDNN compiles a kernel for each shape, so keep the shapes few
_Layer = SimpleNamespace  # of modules, by the keys of _PARTS
# Each part of a layer, as BERT and as DistilBERT call it.
_PARTS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attention_dropout": ("attention.self.dropout", "attention.dropout"),
    "mix": ("attention.output.dense", "attention.out_lin"),
    "mix_dropout": ("attention.output.dropout", None),
    "mix_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "widen": ("intermediate.dense", "ffn.lin1"),
    "narrow": ("output.dense", "ffn.lin2"),
    "narrow_dropout": ("output.dropout", "ffn.dropout"),
    "narrow_norm": ("output.LayerNorm", "output_layer_norm"),
}


@dataclass(frozen=True)
class _Family:
    head: Callable[[Any, Tensor], Tensor]  # from the network and the first token's vectors to the logits
    distilled: bool = False
    counts_from_pad: bool = False

    def layers(self, body: Any) -> Iterator[_Layer]:
        paths = {part: names[self.distilled] for part, names in _PARTS.items()}
        for layer in (body.transformer if self.distilled else body.encoder).layer:
            yield _Layer(**{part: path and attrgetter(path)(layer) for part, path in paths.items()})


_BERT = _Family(lambda net, first: net.classifier(net.dropout(net.bert.pooler(first[:, None]))))
_ROBERTA = _Family(lambda net, first: net.classifier(first[:, None]), counts_from_pad=True)
_DISTILBERT = _Family(lambda net, first: net.classifier(net.dropout(net.pre_classifier(first).relu())), distilled=True)
_BY_MODEL = {"Bert": _BERT, "DistilBert": _DISTILBERT, "Roberta": _ROBERTA, "XLMRoberta": _ROBERTA}
_FAMILIES = {f"{model}ForSequenceClassification": family for model, family in _BY_MODEL.items()}


def packable(network: Any) -> bool:
    if type(network).__name__ not in _FAMILIES or getattr(network.config, "is_decoder", False):
        return False
    return str(getattr(network.config, "hidden_act", None) or network.config.activation) == "gelu"


def first_token_only(network: Any) -> AbstractContextManager[object]:
    """The last layer's saving alone, for code such as Opacus that needs every module to be called as usual."""
    family = _FAMILIES.get(type(network).__name__)
    if family is None or family.distilled:
        return nullcontext()
    after_attention: torch.nn.Module = network.base_model.encoder.layer[-1].attention.output
    return after_attention.register_forward_pre_hook(lambda _, given: tuple(part[:, :1].contiguous() for part in given))


class _Packing:
    """Tokens end to end, and the two tables that attention needs them in."""

    def __init__(self, lengths: Sequence[int]) -> None:
        sizes = np.array(lengths)
        self.longest = max(lengths)
        self.ragged = min(lengths) < self.longest
        self.filler = -sum(lengths) % _ROUND_TO if self.ragged else 0
        real = np.arange(self.longest) < sizes[:, None]
        self.by_record = torch.from_numpy(real.cumsum() - 1)
        self.record_bias = _bias(real[:, None])
        # Short records share a row, masked from each other, so that attention has fewer rows to pad.
        starts = _first_fit(lengths, self.longest)
        places = (starts[:, None] + np.arange(self.longest))[real]
        shape = (int(starts.max()) // self.longest + 1, self.longest)
        sources = np.zeros(shape, dtype=np.int64)
        owners = np.full(shape, -1)
        sources.flat[places] = np.arange(len(places))
        owners.flat[places] = np.repeat(np.arange(len(sizes)), sizes)
        self.by_shared_row = torch.from_numpy(sources.ravel())
        self.places = self.pack_ids([places])
        shared = shape[0] < len(sizes)
        self.shared_bias = _bias(owners[:, None, :, None] == owners[:, None, None] if shared else real[:, None, None])

    def pack_ids(self, rows: Sequence[Any]) -> Tensor:
        packed = np.concatenate(rows, dtype=np.int64)
        return torch.from_numpy(np.concatenate([packed, np.full(self.filler, packed[0])]))

    def spread(self, tokens: Tensor, sources: Tensor) -> Tensor:
        return torch.unflatten(tokens.index_select(0, sources) if self.ragged else tokens, 0, (-1, self.longest))

    def pack(self, shared_rows: Tensor) -> Tensor:
        tokens = shared_rows.flatten(2).flatten(0, 1)
        return tokens.index_select(0, self.places) if self.ragged else tokens


def _bias(visible: Any) -> Tensor:
    return torch.from_numpy(np.where(visible, np.float32(0), np.float32("-inf")))


def _first_fit(lengths: Sequence[int], width: int) -> Ints:
    """Where each record starts in a flattened table of rows of this width."""
    used = [0] * len(lengths)
    starts = []
    for length in lengths:
        row = next(row for row, taken in enumerate(used) if taken + length <= width)
        starts.append(row * width + used[row])
        used[row] += length
    return np.array(starts)


def packed_forward(network: Any, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    family = _FAMILIES[type(network).__name__]
    heads = network.config.num_attention_heads
    packing = _Packing([len(example.ids) for example in examples])
    *inner, last = family.layers(network.base_model)
    tokens = _embed(network.base_model.embeddings, examples, packing, family)
    for layer in inner:
        tokens = _finish(layer, tokens, _attend(layer, tokens, packing, heads))
    rows = packing.spread(tokens, packing.by_record)
    first = rows[:, 0].contiguous()
    first = _finish(last, first, _attend_from_first(last, first, rows, packing, heads))
    return family.head(network, first), first


def _embed(tables: Any, examples: Sequence[Example], packing: _Packing, family: _Family) -> Tensor:
    if family.counts_from_pad:
        counted = [example.ids != tables.padding_idx for example in examples]
        positions = [real.cumsum() * real + tables.padding_idx for real in counted]
    else:
        positions = [np.arange(len(example.ids)) for example in examples]
    tokens = tables.word_embeddings(packing.pack_ids([example.ids for example in examples]))
    if hasattr(tables, "token_type_embeddings"):
        types = [np.zeros_like(example.ids) if example.types is None else example.types for example in examples]
        tokens = tokens + tables.token_type_embeddings(packing.pack_ids(types))
    return dropout(tables.LayerNorm(tokens + tables.position_embeddings(packing.pack_ids(positions))), tables.dropout)


def _attend(layer: _Layer, tokens: Tensor, packing: _Packing, heads: int) -> Tensor:
    packed = (linear(tokens, part.weight, part.bias) for part in (layer.query, layer.key, layer.value))
    spread = (packing.spread(part, packing.by_shared_row) for part in packed)
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in spread)
    bias = packing.shared_bias.to(query.dtype)
    if layer.attention_dropout.training:  # torch's fused attention has no dropout on the CPU
        weights = torch.add(bias, query @ key.mT, alpha=query.shape[-1] ** -0.5).softmax(dim=-1)
        mixed = dropout(weights, layer.attention_dropout) @ value
    else:
        mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias if packing.ragged else None)
    return packing.pack(mixed.transpose(1, 2))


def _attend_from_first(layer: _Layer, first: Tensor, rows: Tensor, packing: _Packing, heads: int) -> Tensor:
    """With one query, q.(Kx) = (K'q).x and sum a(Vx) = V(sum ax), so no token needs its own key or value."""
    query = linear(first, layer.query.weight, layer.query.bias).unflatten(1, (heads, -1))
    probe = torch.einsum("bhd,hdw->bhw", query, layer.key.weight.unflatten(0, (heads, -1)))
    # The key's bias adds the same to every score of a head, which the softmax cancels.
    weights = torch.add(packing.record_bias, probe @ rows.mT, alpha=query.shape[-1] ** -0.5).softmax(dim=-1)
    weights = dropout(weights, layer.attention_dropout)
    mixed = torch.einsum("bhw,hdw->bhd", weights @ rows, layer.value.weight.unflatten(0, (heads, -1)))
    return torch.flatten(mixed + weights.sum(dim=-1, keepdim=True) * layer.value.bias.view(heads, -1), 1)


def _finish(layer: _Layer, tokens: Tensor, attended: Tensor) -> Tensor:
    mixed = linear(attended, layer.mix.weight, layer.mix.bias)
    tokens = layer.mix_norm(tokens + (dropout(mixed, layer.mix_dropout) if layer.mix_dropout else mixed))
    narrowed = linear(linear_gelu(tokens, layer.widen.weight, layer.widen.bias), layer.narrow.weight, layer.narrow.bias)
    return cast(Tensor, layer.narrow_norm(tokens + dropout(narrowed, layer.narrow_dropout)))
