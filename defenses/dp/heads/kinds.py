"""For each kind of task: what its head reads, how that is fitted, and how it goes into an ordinary network."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ppaudit.api.provider import Examples, Training
from ppaudit.defenses.dp.heads import classes, numbers, tags
from ppaudit.defenses.dp.heads.problem import Fit, Problem, Public
from ppaudit.defenses.dp.heads.sums import Head, NoisySums
from ppaudit.defenses.dp.units import Units
from ppaudit.models import pooling
from ppaudit.models.loading import load_tokenizer
from ppaudit.models.prompt import PROMPT, add_prompt
from ppaudit.records.record import Record
from ppaudit.runtime.arrays import IGNORED, Array, Floats
from ppaudit.runtime.cache import code_version, content_key
from ppaudit.tasks.scoring import read_vectors, read_word_vectors
from ppaudit.tasks.tagging import OUTSIDE, Tagging, place_and_type

_WORD_BREAK = re.compile("_|(?<=[a-z])(?=[A-Z][a-z])")  # as in card_lost and CardLost
_DESCRIPTION_TOKENS = 64
_MOST_PUBLIC_WORDS = 50_000  # more don't change their covariance
_UNUSED_TAG = -8.0  # the logit of a tag that is never given, against its type's
_ANY_SENTENCE = "The letter that she wrote on Monday gives several reasons for a change in the treatment"


@dataclass(frozen=True, repr=False)
class OfTexts:
    """A head on the mean of a text's tokens, for classes or numbers."""

    training: Training
    network: Any  # only its encoder is read

    @property
    def fit(self) -> Callable[[Problem, NoisySums], Fit]:
        return numbers.fit if self.training.task.name == "regression" else classes.fit

    def problem(self, units: Units, public: Public) -> Problem:
        task = self.training.task
        examples = self.training.examples
        size = len(task.classes.names)
        has_one_class = task.name == "classification"
        rows = [np.arange(size) == example.target if has_one_class else example.target for example in examples]
        targets = torch.from_numpy(np.array(rows, dtype=np.float32).reshape(-1, size))
        return Problem(pooling.directions(self.vectors(examples)), targets, units, public, task.name == "multi-label")

    def public(self, descriptions: Sequence[Sequence[str]]) -> Public:
        texts = self.vectors(self.training.public)  # first, since they are what the progress is of
        return Public(self._names(descriptions), pooling.directions(texts))

    def install(self, network: Any, head: Head) -> None:
        pooling.set_head(network, *head)

    def weight_of(self, network: Any) -> Tensor:
        """As `install` was given it."""
        return pooling.head_weight(network)

    def utility_stats(self, network: Any, examples: Examples) -> Floats:
        """What `read_outputs` would give for a network with this encoder, without running that again."""
        return self.training.task.stats_of_outputs(pooling.head_outputs(network, self.vectors(examples)), examples)

    def vectors(self, examples: Examples) -> Tensor:
        training = self.training
        if not examples:
            return torch.zeros(0, training.factory.width)
        tokens = [self._what_is_read(example) for example in examples]
        depth = self.network.config.num_hidden_layers
        key = content_key(training.factory.base_digest, depth, tokens, code_version())
        stored = training.cache.get("vectors", key) if training.cache else None
        if not stored:
            stored = {"vectors": self._read(examples)}
            if training.cache:
                training.cache.put("vectors", key, stored)
        return torch.from_numpy(stored["vectors"]).float()

    def _what_is_read(self, example: Any) -> tuple[Array | None, ...]:
        return example.ids, example.types

    def _read(self, examples: Examples) -> Floats:
        return read_vectors(self.network, self.training.task, examples, self.training.device)

    def _encoded(self, records: Sequence[Record]) -> Examples:
        factory = self.training.factory
        tokenizer = load_tokenizer(factory.base)
        add_prompt(tokenizer, factory.config.get(PROMPT))
        return self.training.task.encode(records, tokenizer, _DESCRIPTION_TOKENS)

    def _names(self, descriptions: Sequence[Sequence[str]]) -> Tensor:
        """For each class, the mean of its descriptions and examples, or else its name."""
        listed = self.training.task.classes
        spoken = [[_WORD_BREAK.sub(" ", name)] for name in listed.names]
        say_nothing = listed.unnamed or not any(letter.isalpha() for letter in "".join(listed.names))
        if say_nothing and not (descriptions and all(descriptions)):
            return torch.zeros(len(spoken), self.training.factory.width)
        texts = [list(given) or name for given, name in zip(descriptions or spoken, spoken, strict=True)]
        vectors = pooling.directions(self.vectors(self._encoded([Record(text) for each in texts for text in each])))
        return normalize(torch.stack([each.mean(dim=0) for each in vectors.split(list(map(len, texts)))]))


class OfWords(OfTexts):
    """A tagger's head, on each word's first token."""

    @property
    def fit(self) -> Callable[[Problem, NoisySums], Fit]:
        return tags.fit

    def problem(self, units: Units, public: Public) -> Problem:
        examples = self.training.examples
        tagged = [example.target[example.target != IGNORED] for example in examples]
        ends = np.cumsum([0, *map(len, tagged)])
        words = [[word for row in unit for word in range(ends[row], ends[row + 1])] for unit in units]
        types = self._types()
        targets = one_hot(types[np.concatenate(tagged)], int(types.max()) + 1).float()
        return Problem(self.vectors(examples).div_(self._usual_length()), targets, words, public)

    def public(self, descriptions: Sequence[Sequence[str]]) -> Public:
        texts = self.training.public
        fitting = np.cumsum([len(each.ids) for each in texts]) <= _MOST_PUBLIC_WORDS
        vectors = self.vectors(texts[: int(fitting.sum())]) / self._usual_length()
        return Public(torch.zeros(0, self.training.factory.width), vectors)

    @torch.no_grad()
    def install(self, network: Any, head: Head) -> None:
        """Each type's words get its tag for a word inside, which the pipeline and seqeval join into entities."""
        types = self._types()
        is_given = torch.zeros(len(types), dtype=torch.bool)
        is_given[self._given_tags()] = True
        layer = pooling.last_layer(network)
        layer.weight.copy_(head.weight[types] / self._usual_length())
        layer.bias.copy_(head.bias[types] + torch.where(is_given, 0.0, _UNUSED_TAG))

    def weight_of(self, network: Any) -> Tensor:
        weight: Tensor = pooling.last_layer(network).weight.detach().cpu()
        return weight[self._given_tags()] * self._usual_length()

    @torch.no_grad()
    def utility_stats(self, network: Any, examples: Examples) -> Floats:
        layer = pooling.last_layer(network)
        logits = layer(self.vectors(examples).to(layer.weight.device))
        return self.training.task.stats_of_outputs(logits, examples)

    def _what_is_read(self, example: Any) -> tuple[Array | None, ...]:
        return example.ids, example.target != IGNORED

    def _read(self, examples: Examples) -> Floats:
        return read_word_vectors(self.network, self.training.task, examples, self.training.device)

    def _usual_length(self) -> float:
        """Of a word's vector. The encoder's last norm makes it much the same for any text."""
        sentence = Record(_ANY_SENTENCE, label=[0] * len(_ANY_SENTENCE.split()))
        return float(self.vectors(self._encoded([sentence])).norm(dim=1).mean())

    def _tags(self) -> list[tuple[str, str]]:
        assert isinstance(self.training.task, Tagging)
        return [place_and_type(tag) for tag in self.training.task.tags]

    def _types(self) -> Tensor:
        """For each tag, the number of its type, which is 0 outside any entity."""
        names = sorted({name for _, name in self._tags()}, key=lambda name: (name != OUTSIDE, name))
        return torch.tensor([names.index(name) for _, name in self._tags()])

    def _given_tags(self) -> list[int]:
        """One for each type."""
        places = [place for place, _ in self._tags()]
        types = self._types().tolist()
        inside_first = sorted(range(len(types)), key=lambda tag: places[tag] != "I")
        return [next(tag for tag in inside_first if types[tag] == number) for number in sorted(set(types))]


def head_for(training: Training, network: Any) -> OfTexts:
    return OfWords(training, network) if isinstance(training.task, Tagging) else OfTexts(training, network)
