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
from seqloom.models.simd import leading_zeros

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
    """Binary searches in lockstep, longest first. Nothing waits for a comparison, so reads from memory overlap."""
    starts = np.empty(_LANES, np.uint64)
    lengths = np.empty(_LANES, np.uint64)
    rounds = np.empty(_LANES, np.uint8)
    lane = np.empty(_LANES, np.uint16)
    low = starts.copy()
    size = starts.copy()
    goal = np.empty(_LANES, np.int32)
    ends = np.empty(34, np.uint64)  # after sorting: how many searches need at least so many rounds
    for first in range(0, len(wanted), _LANES):
        count, ends[:] = min(_LANES, len(wanted) - first), 0
        own_parents, own_wanted, own_nodes = parents[first:], wanted[first:], nodes[first:]
        for i in range(count):
            start = pointers[np.uint64(max(own_parents[i], 0))]
            stop = pointers[np.uint64(own_parents[i] + 1)]
            # Word w is at most the w-th child, and common words have small ids.
            length = min(stop - start, own_wanted[i] + 1)
            starts[i], lengths[i], own_nodes[i] = start, length, ABSENT
        for i in range(count):
            rounds[i] = 64 - leading_zeros(np.uint64(max(2 * np.int64(lengths[i]) - 1, 0)))
            ends[rounds[i]] += np.uint64(1)
        active = np.uint64(0)
        for depth in range(33, -1, -1):
            ends[depth], active = active, active + ends[depth]
        for i in range(count):
            k = ends[rounds[i]]
            lane[k] = i
            low[k] = starts[i]
            size[k] = lengths[i]
            goal[k] = own_wanted[i]
            ends[rounds[i]] = k + np.uint64(1)
        for depth in range(33, 1, -1):
            for k in range(np.int64(ends[depth])):
                half = size[k] >> np.uint64(1)
                low[k] += half * np.uint64(words[low[k] + half] <= goal[k])
                size[k] -= half
        for k in range(np.int64(ends[1])):
            own_nodes[lane[k]] = np.int64(low[k] + np.uint64(1)) * (words[low[k]] == goal[k]) - 1
