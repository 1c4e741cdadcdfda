"""N-grams as a trie of sorted arrays, built and searched one order at a time.

Level n lists the n-grams in lexical order. The children of node p of level n - 1 are the nodes
`pointers[p]:pointers[p + 1]` of level n. Level 1 has a node for every id, whose number is that id.

Text is a stream of ids in which the start mark, the largest id, opens a new context.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqloom.models.kernels import Ints, even_ranges, in_parallel, kernel

ABSENT = -1


class Level(NamedTuple):
    pointers: Ints  # (nodes of the level before + 1,)
    words: Ints  # (nodes,): the last id of each n-gram


def count(stream: Ints, start: int, order: int) -> Iterator[tuple[Level, Ints]]:
    """Each level from 2 to `order`, with the count of each of its n-grams."""
    counts: Ints = np.bincount(stream, minlength=start + 1)
    ends: Ints = np.argsort(stream, kind="stable")  # where each n-gram of the level ends, grouped by n-gram
    for _ in range(1, order):
        pointers, words, counts, ends = _extend(stream, start, counts, ends)
        yield Level(pointers, words), counts


@kernel
def _extend(stream: Ints, start: int, counts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Sorts the occurrences of each n-gram by the word that follows, which groups them into (n + 1)-grams."""
    pointers, words = np.zeros(len(counts) + 1, np.int64), np.empty(len(ends), np.int32)
    new_counts, new_ends = np.zeros(len(ends), np.int64), np.empty_like(ends)
    nodes, read, written = 0, 0, 0
    for parent in range(len(counts)):
        following = ends[read : read + counts[parent]] + 1
        following = following[following < len(stream)]
        read += counts[parent]
        for position in following[np.argsort(stream[following], kind="mergesort")]:
            if stream[position] != start:
                if nodes == pointers[parent] or words[nodes - 1] != stream[position]:
                    words[nodes] = stream[position]
                    nodes += 1
                new_counts[nodes - 1] += 1
                new_ends[written] = position
                written += 1
        pointers[parent + 1] = nodes
    return pointers, words[:nodes].copy(), new_counts[:nodes].copy(), new_ends[:written]


def walk(levels: list[Level], stream: Ints) -> Iterator[Ints]:
    """For each order from 1 up, the node of the n-gram that ends at each position, or ABSENT."""
    nodes = stream
    yield nodes
    for level in levels:
        nodes = _children(level, nodes, stream)
        yield nodes


def _children(level: Level, shorter: Ints, stream: Ints) -> Ints:
    nodes = np.empty(len(stream), np.int64)
    in_parallel(lambda *part: _search(*level, shorter, stream, nodes, *part), even_ranges(len(stream), 50))
    return nodes


@kernel
def _search(pointers: Ints, words: Ints, shorter: Ints, stream: Ints, nodes: Ints, first: int, last: int) -> None:
    for t in range(first, last):
        nodes[t] = ABSENT
        if t > 0 and shorter[t - 1] != ABSENT:
            low, high = pointers[shorter[t - 1]], pointers[shorter[t - 1] + 1]
            at = low + np.searchsorted(words[low:high], stream[t])
            if at < high and words[at] == stream[t]:
                nodes[t] = at
