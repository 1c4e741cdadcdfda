"""Additive smoothing: P(x | context) = (count(context, x) + k) / (count(context) + k V)."""

from dataclasses import dataclass

import numpy as np

from seqloom.models import ragged
from seqloom.models.kernels import Floats, Ints
from seqloom.models.ngrams import counting, trie


@dataclass
class NgramCounts:
    """Per level: how often each n-gram occurs, and how often each of its contexts is followed by anything."""

    levels: list[trie.Level]
    counts: list[Ints]
    totals: list[Ints]

    @classmethod
    def of(cls, stream: Ints, start: int, order: int) -> "NgramCounts":
        unigrams = counting.count_unigrams(stream, start)
        found = cls([], [unigrams], [unigrams.sum(keepdims=True)])
        for level, counts, _ in counting.count(stream, start, order):
            found.levels.append(level)
            found.counts.append(counts)
            found.totals.append(np.diff(ragged.offsets_of(counts)[level.pointers]))
        return found

    @property
    def outcomes(self) -> int:
        """V: the words, the end mark and the unknown mark. It is also the id of the start mark."""
        return len(self.counts[0]) - 1

    def look_up(self, stream: Ints) -> tuple[Ints, Ints]:
        """count(context, x) and count(context) at each position. Near a start mark the context is shorter."""
        positions = np.arange(len(stream))
        known_history = positions - np.maximum.accumulate(np.where(stream == self.outcomes, positions, 0))
        context_length = np.minimum(known_history, len(self.levels))
        hits = np.zeros_like(positions)
        totals = np.zeros_like(positions)
        contexts = np.zeros_like(positions)
        for length, nodes in enumerate(trie.walk(self.levels, stream)):
            for out, table, index in ((hits, self.counts, nodes), (totals, self.totals, contexts)):
                here = (context_length == length) & (index != trie.ABSENT)
                out[here] = table[length][index[here]]
            contexts = np.roll(nodes, 1)
        return hits, totals

    def following(self, context: Ints) -> Ints:
        """count(context, x) for every x."""
        if not len(context):
            return self.counts[0][:-1]
        *_, nodes = trie.walk(self.levels[: len(context) - 1], context)
        counts, level = np.zeros(self.outcomes, np.int64), self.levels[len(context) - 1]
        if nodes[-1] != trie.ABSENT:
            children = slice(*level.pointers[nodes[-1] : nodes[-1] + 2])
            counts[level.words[children]] = self.counts[len(context)][children]
        return counts


def log_probs(hits: Ints, totals: Ints, k: float, outcomes: int) -> Floats:
    return np.log((hits + k) / (totals + k * outcomes))


def best_k(hits: Ints, totals: Ints, outcomes: int) -> float:
    """The k under which the looked-up text is likeliest."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(lambda log_k: -log_probs(hits, totals, np.exp(log_k), outcomes).mean(), bounds=(-16, 5))
    return float(f"{np.exp(found.x):.3g}")
