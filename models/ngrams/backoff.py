"""Back-off models, as in ARPA files: P(w | h) is listed, or else it is backoff(h) · P(w | h without its first word)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqloom.models import paging
from seqloom.models.kernels import Flags, Floats, Ints, even_ranges, in_parallel, kernel
from seqloom.models.ngrams import trie
from seqloom.models.ngrams.trie import ABSENT, Level

NEVER = -99.0  # ARPA's log-probability of the start mark
_BLOCK = 1 << 20
_SCORING_BLOCK, _SHORT = 1 << 15, 1 << 10
_TINY = 1e-12


@dataclass
class Backoff:
    """Logarithms are to base 10, and float32. Level 1 has a node for every id and the start mark."""

    levels: list[Level]
    log_probs: list[Floats]  # per order
    backoffs: list[Floats]  # per order but the last
    window: int | None = None  # of memory-mapped arrays, the most nodes that scoring keeps in memory

    @property
    def order(self) -> int:
        return len(self.log_probs)

    @property
    def sizes(self) -> list[int]:
        return [len(own) for own in self.log_probs]

    def score(self, stream: Ints) -> Floats:
        """log₁₀ P at each position, given those before it."""
        if len(stream) < _SHORT and not self.window:
            return self._score(stream)
        scores = np.empty(len(stream), np.float32)
        block, score = (_BLOCK, self._score_in_windows) if self.window else (_SCORING_BLOCK, self._score)

        def solve(first: int, last: int) -> None:
            for start in range(first, last, block):
                history, stop = min(start, self.order - 1), min(start + block, last)
                scores[start:stop] = score(stream[start - history : stop])[history:]

        in_parallel(solve, [0, len(stream)] if self.window else even_ranges(len(stream), 20 * self.order))
        return scores

    def _score(self, stream: Ints) -> Floats:
        scores, contexts = self.log_probs[0].take(stream), stream
        for (pointers, words), log_probs, backoffs in zip(self.levels, self.log_probs[1:], self.backoffs, strict=True):
            contexts = _next_order(scores, stream, contexts, pointers, words, log_probs, backoffs)
        return scores

    def _score_in_windows(self, stream: Ints) -> Floats:
        """Visits each level from end to end, and lets go of each stretch before the next."""
        scores, contexts = self.log_probs[0][stream], stream
        for level, log_probs, backoffs, bounds in zip(
            self.levels, self.log_probs[1:], self.backoffs, self._windows, strict=True
        ):
            nodes, order = np.full(len(stream), ABSENT, level.pointers.dtype), np.argsort(contexts[:-1])
            for rows in filter(len, np.split(order, np.searchsorted(contexts[order], bounds))[1:]):
                own, found = scores[rows + 1], level.find(contexts[rows], stream[rows + 1])
                _lengthen(own, contexts[rows], found, log_probs, backoffs)
                scores[rows + 1], nodes[rows + 1] = own, found
                paging.release(log_probs)
            contexts = nodes
        return scores

    @cached_property
    def _windows(self) -> list[Ints]:
        """Per level, the contexts at which a stretch starts. Each has about `window` contexts or children."""
        found: list[Ints] = []
        for pointers, words in self.levels:
            children = np.searchsorted(pointers, np.arange(0, len(words), self.window, dtype=pointers.dtype))
            found.append(np.union1d(np.arange(0, len(pointers), self.window), children))
            paging.release(pointers)
        return found

    def score_grams(self, grams: Ints) -> Floats:
        """log₁₀ P of the last id of each row (count, n), given the others."""
        words = np.ascontiguousarray(grams[:, -1])
        scores = self.log_probs[0][words]
        for depth, level in enumerate(self.levels[: grams.shape[1] - 1]):
            contexts = np.ascontiguousarray(trie.find_grams(self.levels, grams[:, -depth - 2 : -1]))
            _lengthen(scores, contexts, level.find(contexts, words), self.log_probs[depth + 1], self.backoffs[depth])
        return scores

    def following(self, context: Ints) -> Floats:
        """log₁₀ P of every id."""
        scores = self.log_probs[0].copy()
        for depth, level in enumerate(self.levels[: len(context)]):
            if (node := trie.find_grams(self.levels, context[None, -depth - 1 :])[0]) != ABSENT:
                children = slice(*level.pointers[node : node + 2])
                scores += self.backoffs[depth][node]
                scores[level.words[children]] = self.log_probs[depth + 1][children]
        return scores[:-1]

    def grams(self, order: int) -> Iterator[tuple[slice, Ints]]:
        """The nodes of a level in blocks, with their ids."""
        for first in range(0, size := self.sizes[order - 1], _BLOCK):
            yield slice(first, last := min(first + _BLOCK, size)), trie.grams_of(self.levels, order, first, last)

    def shorter(self, order: int) -> Floats:
        """log₁₀ P that each n-gram's word has after its context without the first word."""
        return np.concatenate(
            [np.empty(0, np.float32), *(self.score_grams(own[:, 1:]) for _, own in self.grams(order))]
        )

    def leftovers(self, order: int, shorter: Floats) -> tuple[Floats, Floats]:
        """For each context, the mass of the words that it does not list: under it, and under its shorter form."""
        parents, size = self.levels[order - 2].parents(), self.sizes[order - 2]
        listed = (
            np.bincount(parents, 10.0 ** own.astype(np.float64), size) for own in (self.log_probs[order - 1], shorter)
        )
        own, lower = (np.maximum(1 - mass, _TINY) for mass in listed)
        return own, lower

    def normalize(self) -> None:
        """Sets the back-off weights so that every distribution sums to 1."""
        for order in range(2, self.order + 1):
            own, lower = self.leftovers(order, self.shorter(order))
            self.backoffs[order - 2] = np.where(lower > _TINY, np.log10(own / lower), 0).astype(np.float32)

    def select(self, kept: list[Flags]) -> "Backoff":
        """Only the flagged n-grams of orders 2 and up, with their weights as they were."""
        log_probs, backoffs = (
            [*own[:1], *(values[flags] for values, flags in zip(own[1:], kept, strict=False))]
            for own in (self.log_probs, self.backoffs)
        )
        return Backoff(trie.select(self.levels, kept), log_probs, backoffs)

    @classmethod
    def from_tables(cls, tables: list[Ints], log_probs: list[Floats], backoffs: list[Floats]) -> "Backoff":
        """`tables` start with order 2. A context that is not listed gets the probability that it backs off to."""
        levels, nodes = trie.from_grams(tables, len(log_probs[0]))
        model = cls([], log_probs[:1], [])
        for depth, (level, own) in enumerate(zip(levels, nodes, strict=True), 1):
            weights = np.zeros(model.sizes[-1], np.float32)
            weights[nodes[depth - 2] if depth > 1 else slice(None)] = backoffs[depth - 1]
            listed = np.full(len(level.words), np.nan, np.float32)
            listed[own] = log_probs[depth]
            model = cls(levels[:depth], [*model.log_probs, listed], [*model.backoffs, weights])
            if (missing := np.isnan(listed)).any():
                listed[missing] = (weights[level.parents()] + model.shorter(depth + 1))[missing]
        return model


@kernel
def _next_order(
    scores: Floats, stream: Ints, contexts: Ints, pointers: Ints, words: Ints, log_probs: Floats, backoffs: Floats
) -> Ints:
    """Updates the scores, and returns the node of the n-gram that ends at each position."""
    nodes = np.full(len(stream), ABSENT, pointers.dtype)
    trie.search(pointers, words, contexts[:-1], stream[1:], nodes[1:])
    _lengthen(scores[1:], contexts[:-1], nodes[1:], log_probs, backoffs)
    return nodes


@kernel
def _lengthen(scores: Floats, contexts: Ints, nodes: Ints, log_probs: Floats, backoffs: Floats) -> None:
    """From the scores under contexts one word shorter to those under `contexts`."""
    if not len(log_probs):  # pruning can empty a level
        log_probs = np.zeros(1, np.float32)
    for i in range(len(scores) if len(backoffs) else 0):
        # Both are read, one from place 0, which costs less than a branch that cannot be guessed.
        is_listed = nodes[i] != ABSENT
        listed = log_probs[np.uint64(max(nodes[i], 0))]
        backoff = backoffs[np.uint64(max(contexts[i], 0) * (1 - is_listed))] * np.float32(contexts[i] != ABSENT)
        scores[i] = listed if is_listed else scores[i] + backoff
