"""A row of weights per attribute: those of attribute a are `pointers[a]:pointers[a + 1]`, for the tags in `tags`.

A row that has every tag is dense, and is handled as vectors. Rare attributes keep only the tags they were seen with.
"""

import numpy as np

from seqloom.models import simd
from seqloom.models.kernels import Flags, Floats, Ints, kernel
from seqloom.models.simd import LANES_32 as LANES
from seqloom.models.simd import load, load_first, prefetch, splat, store, store_first

_NEGLIGIBLE_ERROR = 1e-3
_SHORT_ROW = 8


@kernel
def mark_seen(attributes: Ints, tokens: Ints, tags: Ints, seen: Ints) -> None:
    """Sets bit `tags[i]` in the row of `seen` (attributes, bytes) of each attribute of `tokens[i]`."""
    for i in range(len(tokens)):
        for attribute in attributes[tokens[i]]:
            if attribute >= 0:
                seen[attribute, tags[i] >> 3] |= 1 << (tags[i] & 7)


@kernel
def list_tags(seen: Ints, dense: Flags, size: int, pointers: Ints) -> Ints:
    tags = np.empty(pointers[-1], np.uint16)
    for attribute in range(len(seen)):
        at = pointers[attribute]
        for tag in range(size):
            if dense[attribute] or seen[attribute, tag >> 3] >> (tag & 7) & 1:
                tags[at] = tag
                at += 1
    return tags


@kernel
def locate(pointers: Ints, tags: Ints, attributes: Ints, wanted: Ints) -> Ints:
    """Where the weight of each (attribute, wanted tag) is. Each must exist."""
    places = np.empty(len(attributes), np.int64)
    for i in range(len(attributes)):
        first, last = pointers[attributes[i]], pointers[attributes[i] + 1]
        places[i] = first + np.searchsorted(tags[first:last], wanted[i])
    return places


@kernel
def gather(attributes: Ints, pointers: Ints, tags: Ints, weights: Floats, out: Floats) -> None:
    """out[t] = the sum of the rows of token t's attributes."""
    size, tokens, templates = out.shape[1], len(attributes), attributes.shape[1]
    sparse_sum, dense_rows = np.zeros(size + LANES, np.float32), np.empty(templates + 1, np.int64)
    sparse_places = np.empty(templates * size + _SHORT_ROW, np.uint64)
    for t in range(tokens):
        # Rows are first sorted into two lists, with hardly a branch for the processor to guess wrong.
        found, listed, ahead = 0, 0, min(t + 1, tokens - 1)
        for template in range(templates):
            prefetch(pointers, attributes[ahead, template])
            attribute = attributes[t, template]
            first = pointers[np.uint64(max(attribute, 0))]
            length = pointers[np.uint64(attribute + 1)] - first
            prefetch(weights, first)
            prefetch(tags, first)
            dense_rows[np.uint64(found)] = first
            found, length = found + (length == size), length * (length != size)
            for step in range(_SHORT_ROW):
                sparse_places[np.uint64(listed + step)] = first + step
            for step in range(_SHORT_ROW, length):
                sparse_places[np.uint64(listed + step)] = first + step
            listed += length
        for entry in range(listed):
            sparse_sum[tags[sparse_places[entry]]] += weights[sparse_places[entry]]
        for j in range(0, size, LANES):
            total = splat(np.float32(0))
            for row in range(found):
                total = total + load_first(weights, dense_rows[row] + j, size - j)
            store_first(out, t * size + j, size - j, total + load(sparse_sum, j))
            store(sparse_sum, j, splat(np.float32(0)))


@kernel
def scatter(
    attributes: Ints, pointers: Ints, tags: Ints, errors: Floats, gradient: Floats, start: int, stop: int
) -> None:
    """The transpose of `gather`, for templates start:stop. Templates share no attribute, so threads never meet."""
    size, tokens = errors.shape[1], len(attributes)
    for t in range(tokens):
        near, far = min(t + 2, tokens - 1), min(t + 4, tokens - 1)
        for template in range(start, stop):
            prefetch(pointers, attributes[far, template])
            soon = pointers[max(attributes[near, template], 0)]
            prefetch(gradient, soon)
            prefetch(tags, soon)
            attribute = attributes[t, template]
            if attribute >= 0:
                first, last = pointers[attribute], pointers[attribute + 1]
                if last - first == size:
                    for j in range(0, size, LANES):
                        total = load_first(gradient, first + j, size - j) + load_first(errors, t * size + j, size - j)
                        store_first(gradient, first + j, size - j, total)
                else:
                    for at in range(first, last):
                        gradient[at] += errors[t, tags[at]]


@kernel
def descend(
    attributes: Ints, pointers: Ints, tags: Ints, errors: Floats, weights: Floats, squares: Floats, rate: np.float32
) -> None:
    """An AdaGrad step for each token that is not already right: G += g², w -= rate · g / √G."""
    size = errors.shape[1]
    for t in range(len(attributes)):
        wrong = np.float32(0)
        for j in range(size):
            wrong += abs(errors[t, j])
        if wrong < _NEGLIGIBLE_ERROR:
            continue
        for attribute in attributes[t]:
            prefetch(squares, pointers[max(attribute, 0)])
        for attribute in attributes[t]:
            if attribute < 0:
                continue
            first, last = pointers[attribute], pointers[attribute + 1]
            if last - first == size:
                for j in range(0, size, LANES):
                    error = load_first(errors, t * size + j, size - j)
                    square = load_first(squares, first + j, size - j) + error * error
                    weight = load_first(weights, first + j, size - j) - splat(rate) * error / simd.sqrt(square)
                    store_first(squares, first + j, size - j, square)
                    store_first(weights, first + j, size - j, weight)
            else:
                for at in range(first, last):
                    squares[at] += errors[t, tags[at]] ** 2
                    weights[at] -= rate * errors[t, tags[at]] / np.sqrt(squares[at])
