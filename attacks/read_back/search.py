"""Step 3: growing guesses token by token.

A guess's odds of being in the training set start from the number of records, times the model's own chance of writing
it. Each token's evidence multiplies them. Many people share a first name, but a rare beginning is one record's, so its
continuations compete.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ppaudit.attacks.read_back.contexts import Context
from ppaudit.attacks.read_back.evidence import Answers, NextTokens
from ppaudit.attacks.read_back.shapes import Shapes
from ppaudit.runtime.progress import tracked

_AT_ONCE = 1000  # contexts, which are set against each other
_MOST_CHILDREN = 40  # of one beginning, unless there are too few others


class Guess(NamedTuple):
    context: Context  # with its own tokens so far
    text: str
    log_odds: float
    log_count: float  # of the records that the model's own chances would give this beginning
    question: int = 0  # guesses for different questions don't compete


@dataclass(frozen=True, repr=False)
class Search:
    reader: Answers
    shapes: Shapes
    pieces: Sequence[str]
    most_tokens: int  # of one identifier

    def guesses(self, starts: Sequence[Guess], width: int) -> list[Guess]:
        """For each question, up to `width` whole identifiers that differ, the surest first."""
        whole: list[Guess] = []
        growing = list(starts)
        for _ in tracked(range(self.most_tokens + 1)):
            children = []
            for start in range(0, len(growing), _AT_ONCE):
                longer, ended = self._step(growing[start : start + _AT_ONCE], width)
                children += longer
                whole += ended
            whole = _best(whole, width, by_text=True)
            # One that is already less sure than the last that is kept will hardly make up for it.
            counts = Counter(guess.question for guess in whole)
            least = {guess.question: guess.log_odds for guess in whole if counts[guess.question] >= width}
            growing = [each for each in children if each.log_odds > least.get(each.question, -math.inf)]
            growing = _best(growing, width)
            if not growing:
                break
        return whole

    def _step(self, parents: Sequence[Guess], width: int) -> tuple[list[Guess], list[Guess]]:
        """Those that are a token longer, and those that end here."""
        allowed = [self.shapes.next_tokens(parent.text) for parent in parents]
        tokens = torch.cat([*{id(each): each for each in allowed}.values(), torch.zeros(1, dtype=torch.long)]).unique()
        found = self.reader.next_tokens([parent.context for parent in parents], tokens, self.shapes.ending)
        longer = []
        ended = []
        most = max(min(_MOST_CHILDREN, width), math.ceil(width / len(parents)))
        for row, parent in enumerate(parents):
            columns = torch.searchsorted(tokens, allowed[row])
            odds, end = self._odds(parent, found, row, columns)
            if end is not None:
                ended.append(parent._replace(log_odds=end))
            best = odds.topk(min(most, len(odds)))
            chances = found.log_probability[row, columns[best.indices]]
            chosen = allowed[row][best.indices]
            for token, own, chance in zip(chosen.tolist(), best.values.tolist(), chances.tolist(), strict=True):
                text = parent.text + self.pieces[token]
                longer.append(Guess((*parent.context, token), text, own, parent.log_count + chance, parent.question))
        return longer, ended

    def _odds(self, parent: Guess, found: NextTokens, row: int, columns: Tensor) -> tuple[Tensor, float | None]:
        """Of each token, and of the end if the identifier may end here."""
        gains = (found.log_probability[row, columns] + found.evidence[row, columns]).double()
        may_end = self.shapes.is_whole(parent.text)
        if may_end:
            gains = torch.cat([gains, found.log_probability_of_an_end[row, None].double()])
        if parent.log_count > math.log(self.reader.settings.shared_count):
            odds = min(parent.log_odds, parent.log_count + 1) + gains
        else:
            odds = parent.log_odds + gains
            scaled = odds.clamp(max=200).exp()
            odds = odds - torch.log1p((scaled.sum() - scaled).clamp(min=0))
        return (odds[:-1], float(odds[-1])) if may_end else (odds, None)

    def scores(self, contexts: Sequence[Context], candidates: Sequence[Context]) -> list[float]:
        """The summed evidence and log-probability of each candidate's tokens, after its context."""
        totals = [0.0] * len(candidates)
        usual = torch.cat([self.shapes.next_tokens(""), torch.tensor([token for each in candidates for token in each])])
        tokens = usual.unique()
        for depth in tracked(range(min(max(map(len, candidates)), self.most_tokens))):
            rows = [
                row for row, candidate in enumerate(candidates) if len(candidate) > depth and (contexts[row] or depth)
            ]
            if not rows:  # nothing predicts a record's first token
                continue
            asked = {row: contexts[row] + candidates[row][:depth] for row in rows}
            places = {context: at for at, context in enumerate(dict.fromkeys(asked.values()))}
            found = self.reader.next_tokens(list(places), tokens, self.shapes.ending)
            for row in rows:
                cell = (places[asked[row]], int(torch.searchsorted(tokens, candidates[row][depth])))
                totals[row] += float(found.evidence[cell] + self._weight_of_the_prior * found.log_probability[cell])
        return totals

    @property
    def _weight_of_the_prior(self) -> float:
        """Candidates are all as likely beforehand, so the model's chances count only where there is nothing else."""
        return float(type(self.reader) is Answers)


def _best(guesses: Sequence[Guess], width: int, *, by_text: bool = False) -> list[Guess]:
    kept: dict[int, dict[object, Guess]] = defaultdict(dict)
    for guess in sorted(guesses, key=lambda each: -each.log_odds):
        if len(kept[guess.question]) < width:
            kept[guess.question].setdefault(guess.text.strip().casefold() if by_text else guess.context, guess)
    return [guess for own in kept.values() for guess in own.values()]
