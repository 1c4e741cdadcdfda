"""Counts n-grams with no comparison sort.

If occurrences are in the order of their n-grams, one stable pass that deals them out by the word before puts them in
the order of their (n + 1)-grams. That pass also tells each (n + 1)-gram its suffix, which smoothing needs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqloom.models import ragged
from seqloom.models.kernels import Ints, kernel
from seqloom.models.ngrams.trie import Level, index_type
from seqloom.models.simd import prefetch

_AHEAD = 16


class Counted(NamedTuple):
    level: Level
    counts: Ints
    suffixes: Ints  # each n-gram without its first word, as a node of the level before


def count_unigrams(stream: Ints, start: int) -> Ints:
    """The stream's first id is only context, and a start mark is never predicted."""
    counts = _histogram(stream[1:], start + 1)
    counts[start] = 0
    return counts


def count(stream: Ints, start: int, order: int) -> Iterator[Counted]:
    """Each level from 2 to `order`."""
    kind = index_type(len(stream))
    counts: Ints = _histogram(stream, start + 1).astype(kind)
    bounds, firsts = ragged.offsets_of(counts), np.arange(start + 2)
    places = np.empty(len(stream), kind)
    records = np.empty((len(stream) if order > 1 else 0, 4), kind)
    _sort_by_word(stream, bounds[:-1].copy(), places)
    last = Counted(
        Level(np.array([0, start + 1], kind), np.arange(start + 1, dtype=np.int32)), counts, np.zeros(start + 1, kind)
    )
    for _ in range(1, order):
        ends = bounds[:-1].copy()
        _deal(stream, start, places, *last.level, last.counts, ends, records)
        pointers, words, counts, suffixes = _group(records, bounds, ends, last.suffixes, firsts, places)
        yield (last := Counted(Level(pointers, words), counts, suffixes))


@kernel
def _histogram(ids: Ints, size: int) -> Ints:
    counts = np.zeros(size, np.int64)
    for own in ids:
        counts[own] += 1
    return counts


@kernel
def _sort_by_word(stream: Ints, cursors: Ints, places: Ints) -> None:
    for place in range(len(stream)):
        prefetch(places, cursors[stream[min(place + _AHEAD, len(stream) - 1)]])
        places[cursors[stream[place]]] = place
        cursors[stream[place]] += 1


@kernel
def _deal(
    stream: Ints, start: int, places: Ints, pointers: Ints, words: Ints, counts: Ints, cursors: Ints, records: Ints
) -> None:
    """A record is where the longer n-gram starts, then its suffix's node, parent and last word."""
    read, parent, top = 0, 0, len(places) - 1
    for node in range(len(words)):
        while pointers[parent + 1] <= node:
            parent += 1
        for _ in range(counts[node]):
            prefetch(stream, places[min(read + 3 * _AHEAD, top)] - 1)
            prefetch(cursors, stream[places[min(read + 2 * _AHEAD, top)] - 1])
            prefetch(records, 4 * cursors[stream[places[min(read + _AHEAD, top)] - 1]])
            place, read = places[read], read + 1
            if place > 0 and stream[place] != start:
                at = cursors[stream[place - 1]]
                cursors[stream[place - 1]] = at + 1
                records[at, 0] = place - 1
                records[at, 1] = node
                records[at, 2] = parent
                records[at, 3] = words[node]


@kernel
def _group(
    records: Ints, bounds: Ints, ends: Ints, shorter: Ints, firsts: Ints, places: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    """Equal records make one node, whose parent has the same first word and ends in the record's suffix's parent.

    `shorter` holds the suffixes of the level before. `firsts`, each first word's first node, moves on to the new level.
    """
    nodes = 0
    for word in range(len(ends)):
        nodes += ends[word] > bounds[word]
        for at in range(bounds[word] + 1, ends[word]):
            nodes += records[at, 1] != records[at - 1, 1]
    pointers, words = np.empty(len(shorter) + 1, places.dtype), np.empty(nodes, np.int32)
    counts, suffixes = np.zeros(nodes, places.dtype), np.empty(nodes, places.dtype)
    node, written = -1, 0
    for word in range(len(ends)):
        at, suffix, first_parent, firsts[word] = bounds[word], -1, firsts[word], node + 1
        for parent in range(first_parent, firsts[word + 1]):
            pointers[parent] = node + 1
            while at < ends[word] and records[at, 2] == shorter[parent]:
                node, suffix = node + (records[at, 1] != suffix), records[at, 1]
                words[node] = records[at, 3]
                suffixes[node] = suffix
                places[written] = records[at, 0]
                counts[node] += 1
                at, written = at + 1, written + 1
    pointers[-1] = firsts[-1] = nodes
    return pointers, words, counts, suffixes
