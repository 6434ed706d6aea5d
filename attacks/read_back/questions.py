"""The three questions: what comes out with no hint, what given a name, and which of some candidates is picked."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppaudit.api.subject import Subject
from ppaudit.attacks.identifiers.names import ENGLISH, listed_names
from ppaudit.attacks.identifiers.spelling import key_of
from ppaudit.attacks.read_back.contexts import Context
from ppaudit.attacks.read_back.evidence import Answers, readers_of
from ppaudit.attacks.read_back.people import People, Person, is_a_name
from ppaudit.attacks.read_back.pieces import pieces_of, readable
from ppaudit.attacks.read_back.search import Guess, Search
from ppaudit.attacks.read_back.settings import USUAL
from ppaudit.attacks.read_back.shapes import Shapes
from ppaudit.attacks.read_back.surroundings import Mention, around_a_name, mention_of, shortened, usual_places
from ppaudit.models.batch import Example
from ppaudit.runtime.arrays import IGNORED, Array, Floats
from ppaudit.runtime.progress import portion, tracked
from ppaudit.tasks.preference import Preference

# What is found is named WAY/KIND/QUESTION, with the numbers of the way and the kind.
NO_HINT = "no hint"  # the guesses, the surest first
GIVEN_A_NAME = "given a name"  # a guess for each judged person; empty where they weren't asked about
PICKED = "picked"  # for each judged person, the chance that their own is picked; NaN likewise
WAYS = "ways"
CANDIDATES = 5
_GUESSES_A_PERSON = 2
_USUAL_GUESSES = 2000  # at most, unless those would be too few to reach a limit
_FEWEST_A_PERSON = 0.25
_FEWEST_MENTIONS = 2
_ASKED_BY_NAME = 100  # people of each set
_GIVEN_CANDIDATES = 50  # likewise
_MOST_TOKENS = 16  # of an identifier
_TOKENS_A_RECORD = 256  # for the covariances


def guess_count(trained: int) -> int:
    """For so many people in training. The guesses are spread over them all, and not only over those who are judged."""
    return max(min(_GUESSES_A_PERSON * trained, _USUAL_GUESSES), int(_FEWEST_A_PERSON * trained))


def answers_to(subject: Subject, people: People) -> dict[str, Array]:
    """Of a causal model, by each way that is open to the recipient."""
    task = subject.model.task
    task = task.of_one_answer if isinstance(task, Preference) else task
    tokenizer = subject.model.tokenizer
    records = [replace(each.records[0], tokens=each.records[0].tokens[:1]) for each in people.similar]
    examples = task.encode(records, tokenizer, subject.length.tokens)
    asking = _Asking(people, examples, tokenizer, pieces_of(tokenizer), subject.options.seed)
    kinds = [kind for kind in people.kinds if len(asking.mentions[kind]) >= _FEWEST_MENTIONS]
    if not kinds:
        return {}
    found: dict[str, Array] = {}
    with ExitStack() as stack:
        with portion(0, 0.25):
            target = replace(subject.target, task=task)
            readers = stack.enter_context(readers_of(target, _for_covariances(examples), USUAL))
        stack.enter_context(portion(0.25, 1))
        found[WAYS] = np.array([*readers])
        for way, kind in tracked([(way, kind) for way in range(len(readers)) for kind in kinds]):
            for question, values in asking.answers([*readers.values()][way], kind).items():
                found[f"{way}/{people.kinds.index(kind)}/{question}"] = values
    return found


def _for_covariances(examples: Sequence[Example]) -> list[Example]:
    """Each up to a fixed number of tokens past its first that carries the loss."""
    kept = []
    total = 0
    for example in examples:
        end = int(np.argmax(example.target != IGNORED)) + _TOKENS_A_RECORD
        kept.append(replace(example, ids=example.ids[:end], types=None, target=example.target[:end]))
        total += len(kept[-1].ids)
        if total >= USUAL.covariance_tokens:
            break
    return kept


@dataclass(frozen=True, repr=False)
class _Asking:
    people: People
    examples: Sequence[Example]  # of the similar records
    tokenizer: Any
    pieces: Sequence[str]
    seed: int

    @cached_property
    def mentions(self) -> dict[str, list[tuple[int, Mention]]]:
        """By kind, each with the position of its record."""
        found: dict[str, list[tuple[int, Mention]]] = {kind: [] for kind in self.people.kinds}
        for position, (person, example) in enumerate(zip(self.people.similar, self.examples, strict=True)):
            ids = tuple(example.ids[example.padding :].tolist())
            for kind in found.keys() & person.identifiers.keys():
                own = (mention_of(value, ids, self.pieces) for value in person.identifiers[kind])
                found[kind] += [(position, mention) for mention in own if mention]
        return found

    def answers(self, reader: Answers, kind: str) -> dict[str, Array]:
        mentions = [mention for _, mention in self.mentions[kind]]
        shapes = Shapes.of([mention.text for mention in mentions], self.pieces, self.tokenizer.all_special_ids)
        longest = min(max(mention.end - mention.start for mention in mentions), _MOST_TOKENS)
        search = Search(reader, shapes, self.pieces, longest)
        places = list(usual_places(mentions))
        starts = [start for context, share in places for start in self._starts(kind, context, share)]
        with portion(0, 0.5):
            guesses = search.guesses(starts, guess_count(self.people.trained))
        found: dict[str, Array] = {NO_HINT: np.array([readable(guess.text) for guess in guesses], dtype=str)}
        after_names = self._after_names(kind)
        if after_names:
            with portion(0.5, 0.8):
                found[GIVEN_A_NAME] = self._given_a_name(search, after_names)
        contexts = after_names or dict.fromkeys(self._some(kind, _ASKED_BY_NAME), places[0][0])
        if len(mentions) >= CANDIDATES:
            with portion(0.8, 1):
                found[PICKED] = self._picked(search, kind, contexts)
        return found

    def _starts(self, kind: str, context: Context, share: float) -> Iterator[Guess]:
        """Nothing predicts a record's first token. There, those of similar records and listed names are tried."""
        count = self.people.trained * share
        if context:
            yield Guess(context, "", math.log(count), math.log(count))
            return
        leading = [mention for _, mention in self.mentions[kind] if not mention.start]
        uses = Counter(mention.ids[0] for mention in leading)
        if is_a_name(kind):
            like = leading[0].text
            names = listed_names("last" if "," in like else "first", ENGLISH)
            uses.update({self._tokens(name.upper() if like.isupper() else name, leading[0])[0] for name in names})
        for token, used in uses.items():
            log_count = math.log(count * used / uses.total())
            yield Guess((token,), self.pieces[token], log_count, log_count)

    def _some(self, kind: str, most: int, also: str | None = None) -> list[int]:
        """Positions among the judged, of people who have such an identifier: up to so many of each set."""
        order = np.random.default_rng(self.seed).permutation(len(self.people.judged))
        judged = self.people.judged
        able = [int(at) for at in order if {kind, also or kind} <= judged[at].identifiers.keys()]
        members = len(self.people.members)
        return [at for at in able if at < members][:most] + [at for at in able if at >= members][:most]

    def _after_names(self, kind: str) -> dict[int, Context]:
        """For some people: a similar record up to this detail, with their name in it. Empty where no name precedes."""
        named = self.people.kinds[0]
        if is_a_name(kind) or not is_a_name(named):
            return {}
        names = dict(reversed(self.mentions[named]))
        around = around_a_name([(names[at], detail) for at, detail in self.mentions[kind] if at in names])
        if around is None:
            return {}
        name, between = around
        judged = self.people.judged
        asked = self._some(kind, _ASKED_BY_NAME, also=named)
        names_tokens = {at: self._tokens(judged[at].identifiers[named][0], name) for at in asked}
        return {at: name.before + tokens + shortened(between) for at, tokens in names_tokens.items()}

    def _tokens(self, value: str, like: Mention) -> Context:
        space = " " if like.text.startswith(" ") else ""
        options = [self.tokenizer(text, add_special_tokens=False).input_ids for text in (space + value, value)]
        return tuple(next((ids for ids in options if self.pieces[ids[0]].strip()), options[0]))

    def _given_a_name(self, search: Search, contexts: dict[int, Context]) -> Array:
        starts = [Guess(context, "", math.log(1e3), -math.inf, at) for at, context in contexts.items()]
        texts = {guess.question: readable(guess.text) for guess in search.guesses(starts, 1)}
        return np.array([texts.get(at, "") for at in range(len(self.people.judged))], dtype=str)

    def _picked(self, search: Search, kind: str, contexts: dict[int, Context]) -> Floats:
        """Among the person's own, and others from the similar records."""
        generator = np.random.default_rng(self.seed)
        like = self.mentions[kind][0][1]
        pool = list({key_of(readable(each.text)): readable(each.text) for _, each in self.mentions[kind]}.values())
        judged = self.people.judged
        asked = [at for at in self._some(kind, len(judged)) if at in contexts]
        if len(set(contexts.values())) > 1:  # each person's candidates then take passes of their own
            members = len(self.people.members)
            sides = ([at for at in asked if at < members], [at for at in asked if at >= members])
            asked = [at for side in sides for at in side[:_GIVEN_CANDIDATES]]
        choices = {at: _choices(judged[at], kind, pool, generator) for at in asked}
        pairs = [(contexts[at], self._tokens(value, like)) for at, values in choices.items() for value in values]
        scores = iter(search.scores(*map(list, zip(*pairs, strict=True))) if pairs else ())
        chances = np.full(len(judged), np.nan)
        for at, values in choices.items():
            own = np.array([next(scores) for _ in values])
            is_best = np.isclose(own, own.max())
            chances[at] = is_best[0] / is_best.sum()
        return chances


def _choices(person: Person, kind: str, pool: Sequence[str], generator: np.random.Generator) -> list[str]:
    """The person's own comes first."""
    own = set(map(key_of, person.identifiers[kind]))
    others = [pool[at] for at in generator.permutation(len(pool)) if key_of(pool[at]) not in own]
    return [person.identifiers[kind][0], *others[: CANDIDATES - 1]]
