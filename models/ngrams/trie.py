"""N-grams as a trie of sorted arrays, searched one order at a time.

Level n lists the n-grams in lexical order. The children of node p of level n - 1 are the nodes
`pointers[p]:pointers[p + 1]` of level n. Level 1 has a node for every id, whose number is that id, so a list of
levels starts with level 2.

Text is a stream of ids in which the start mark, the largest id, opens a new context.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from seqloom.models import ragged
from seqloom.models.kernels import Flags, Ints, even_ranges, in_parallel, kernel
from seqloom.models.simd import prefetch

ABSENT = -1
_LANES = 512  # searches that advance together, so that their waits for memory overlap


class Level(NamedTuple):
    pointers: Ints  # (nodes of the level before + 1,)
    words: Ints  # (nodes,): the last id of each n-gram

    def parents(self, first: int = 0, last: int | None = None) -> Ints:
        """Of the nodes first:last."""
        low, high = np.searchsorted(
            self.pointers,
            np.array([first, len(self.words) if last is None else last], self.pointers.dtype),
            side="right",
        )
        bounds = self.pointers[low - 1 : high + 1].clip(first, last)
        return np.repeat(np.arange(low - 1, low + len(bounds) - 2, dtype=self.pointers.dtype), np.diff(bounds))

    def find(self, parents: Ints, words: Ints) -> Ints:
        """The child of each parent by that word, or ABSENT."""
        nodes = np.empty(len(words), self.pointers.dtype)
        parents = np.ascontiguousarray(parents, nodes.dtype)
        words = np.ascontiguousarray(words, np.int32)
        in_parallel(
            lambda a, b: search(self.pointers, self.words, parents[a:b], words[a:b], nodes[a:b]),
            even_ranges(len(words), 20),
        )
        return nodes


def index_type(size: int) -> np.dtype[np.integer[Any]]:
    return np.dtype(np.int32) if size < 2**31 - 1 else np.dtype(np.int64)


def walk(levels: list[Level], stream: Ints) -> Iterator[Ints]:
    """For each order from 1 up, the node of the n-gram that ends at each position, or ABSENT."""
    nodes = stream
    yield nodes
    for level in levels:
        nodes = np.concatenate([np.full(len(stream[:1]), ABSENT, nodes.dtype), level.find(nodes[:-1], stream[1:])])
        yield nodes


def find_grams(levels: list[Level], grams: Ints) -> Ints:
    """The node of each row of `grams` (count, n), or ABSENT."""
    nodes = grams[:, 0]
    for level, words in zip(levels, grams.T[1:], strict=False):
        nodes = level.find(nodes, words)
    return nodes


def grams_of(levels: list[Level], order: int, first: int, last: int) -> Ints:
    """The ids (nodes, order) of the nodes first:last of a level."""
    grams, nodes = np.empty((last - first, order), np.int32, order="F"), np.arange(first, last)
    for depth in range(order - 1, 0, -1) if len(nodes) else ():
        grams[:, depth] = levels[depth - 1].words[nodes]
        nodes = levels[depth - 1].parents(nodes[0], nodes[-1] + 1)[nodes - nodes[0]]
    grams[:, 0] = nodes
    return grams


def select(levels: list[Level], kept: list[Flags]) -> list[Level]:
    """Only the nodes flagged at each level. Every kept node's parent must be kept."""
    selected = []
    for depth, (level, own) in enumerate(zip(levels, kept, strict=True)):
        pointers = ragged.offsets_of(own)[level.pointers].astype(level.pointers.dtype)
        selected.append(Level(pointers[np.append(kept[depth - 1], True)] if depth else pointers, level.words[own]))
    return selected


def from_grams(tables: list[Ints], size: int) -> tuple[list[Level], list[Ints]]:
    """The trie of tables (count, n) for n from 2 up, with any prefixes that they lack, and the node of every row."""
    levels: list[Level] = []
    nodes: list[Ints] = []
    extended = list(tables)
    while (depth := len(levels)) < len(tables):
        parents = find_grams(levels, extended[depth][:, :-1]).astype(np.int64)
        if (orphans := parents == ABSENT).any():
            extended[depth - 1] = np.concatenate([extended[depth - 1], extended[depth][orphans, :-1]])
            del levels[-1], nodes[-1]
            continue
        keys = parents * size + extended[depth][:, -1]
        keys, inverse = (
            (keys, np.arange(len(keys))) if (keys[1:] > keys[:-1]).all() else np.unique(keys, return_inverse=True)
        )
        pointers = ragged.offsets_of(np.bincount(keys // size, minlength=len(levels[-1].words) if levels else size))
        levels.append(Level(pointers.astype(index_type(len(keys))), (keys % size).astype(np.int32)))
        nodes.append(inverse[: len(tables[depth])])
    return levels, nodes


@kernel
def search(pointers: Ints, words: Ints, parents: Ints, wanted: Ints, nodes: Ints) -> None:
    """Binary searches in lockstep. No branch depends on a comparison, so their waits for memory overlap."""
    work = np.empty((3, min(_LANES, len(wanted)) + 1), np.int64)
    lane, low, size = work[0], work[1], work[2]
    for first in range(0, len(wanted), _LANES):
        active = 0
        for i in range(first, min(first + _LANES, len(wanted))):
            nodes[i], lane[active] = ABSENT, i
            prefetch(pointers, parents[i])
            active += parents[i] != ABSENT
        count, active = active, 0
        for k in range(count):
            i = lane[k]
            start = pointers[parents[i]]
            # Word w is at most the w-th child, and common words have small ids.
            length = min(pointers[parents[i] + 1] - start, wanted[i] + 1)
            prefetch(words, start + (length >> 1))
            lane[active], low[active], size[active] = i, start, length
            active += length > 0
        while active:
            count, active = active, 0
            for k in range(count):
                i, half = lane[k], size[k] >> 1
                word, goal = words[np.uint64(low[k] + half)], wanted[np.uint64(i)]
                is_above, is_hit = np.int64(word < goal), np.int64(word == goal)
                nodes[np.uint64(i)] = (low[k] + half + 1) * is_hit - 1
                start, length = low[k] + is_above * (half + 1), half + is_above * (size[k] - 2 * half - 1)
                prefetch(words, start + (length >> 1))
                lane[np.uint64(active)], low[np.uint64(active)], size[np.uint64(active)] = i, start, length
                active += (length > 0) & (1 - is_hit)
