"""What n-gram models share: their state is the last few ids."""

from abc import abstractmethod

import numpy as np

from seqloom.corpus.vocabulary import END_ID
from seqloom.models.kernels import Flags, Floats, Ints, kernel
from seqloom.models.ngrams.trie import Level
from seqloom.predictors.base import OwnSettings
from seqloom.predictors.language.base import LanguageModel
from seqloom.predictors.saved import Bundle


class NgramModel(LanguageModel[OwnSettings]):
    @property
    @abstractmethod
    def order(self) -> int: ...

    @abstractmethod
    def _log_probs(self, marked: Ints) -> Floats:
        """log P at each position of a stream with start marks; what stands at those marks is ignored."""

    @abstractmethod
    def _following(self, context: Ints) -> Floats:
        """log P of every id, after at most `order - 1` ids."""

    @staticmethod
    def _pack_levels(levels: list[Level]) -> Bundle:
        return Bundle(
            arrays={
                f"{name}.{n}": array for n, level in enumerate(levels, 2) for name, array in level._asdict().items()
            }
        )

    @staticmethod
    def _unpack_levels(bundle: Bundle, order: int) -> list[Level]:
        return [Level(bundle.arrays[f"pointers.{n}"], bundle.arrays[f"words.{n}"]) for n in range(2, order + 1)]

    def _opening(self) -> Ints:
        return np.array([self.vocabulary.start_id if self.recipe.context == "sentence" else END_ID], np.int32)

    def with_context(self, stream: Ints, state: Ints | None = None) -> tuple[Ints, Flags]:
        """The stream after its history and with its start marks, and which positions of that are the stream's own."""
        history = self._opening() if state is None else state
        return _marked(
            history, np.asarray(stream, np.int32), self.vocabulary.start_id, self.recipe.context == "sentence"
        )

    def read(self, stream: Ints, state: Ints | None) -> tuple[Floats, Ints]:
        marked, own = self.with_context(stream, state)
        return self._log_probs(marked)[own], _last_context(marked, self.order - 1, self.vocabulary.start_id)

    def next_log_probs(self, state: Ints | None) -> Floats:
        return self._following(self._opening()[: self.order - 1] if state is None else state)


@kernel
def _marked(history: Ints, stream: Ints, start: int, by_sentence: bool) -> tuple[Ints, Flags]:
    size = len(history) + len(stream)
    for token in stream:
        size += by_sentence and token == END_ID
    marked, own, at = np.full(size, start, np.int32), np.zeros(size, np.bool_), len(history)
    for place in range(at):
        marked[place] = history[place]
    for token in stream:
        marked[at], own[at] = token, True
        at += 1 + (by_sentence and token == END_ID)
    return marked, own


@kernel
def _last_context(marked: Ints, most: int, start: int) -> Ints:
    """The last ids, as far back as a start mark."""
    first = max(0, len(marked) - most)
    for at in range(first, len(marked)):
        first = at if marked[at] == start else first
    return marked[first:].copy()
