"""Ragged data: a flat array, and `offsets` such that row i is `flat[offsets[i]:offsets[i + 1]]`."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from seqloom.models.kernels import Flags, Floats, Ints, kernel


def offsets_of(lengths: Ints | Flags) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The concatenation of `range(start, start + length)` for each pair, and its offsets."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets


def take_rows(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Flat positions of the given rows, and their new offsets."""
    return ranges(offsets[rows], offsets[rows + 1] - offsets[rows])


@kernel
def row_sums(values: Floats | Ints | Flags, offsets: Ints) -> Floats:
    sums = np.zeros(len(offsets) - 1)
    for row in range(len(sums)):
        for at in range(offsets[row], offsets[row + 1]):
            sums[row] += values[at]
    return sums


@kernel
def closed(ids: Ints, offsets: Ints, mark: int) -> Ints:
    """With `mark` after every row."""
    out = np.empty(len(ids) + len(offsets) - 1, np.int32)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            out[at + row] = ids[at]
        out[offsets[row + 1] + row] = mark
    return out


def firsts(offsets: Ints) -> Ints:
    """Position of the first item of every row that has one."""
    return offsets[:-1][offsets[1:] > offsets[:-1]]


def lasts(offsets: Ints) -> Ints:
    return offsets[1:][offsets[1:] > offsets[:-1]] - 1


def blocks(offsets: Ints, size: int) -> list[int]:
    """Bounds of runs of whole rows, each with about `size` items."""
    inner = np.unique(np.searchsorted(offsets, np.arange(size, offsets[-1], size))).tolist()
    rows = len(offsets) - 1
    return [0, *(bound for bound in inner if bound < rows), rows]


def in_blocks(offsets: Ints, size: int) -> Iterator[tuple[slice, Ints]]:
    """Each of those runs: its items, and its own offsets. `offsets` need not start at 0."""
    for first, last in pairwise(blocks(offsets - offsets[0], size)):
        yield slice(offsets[first], offsets[last]), offsets[first : last + 1] - offsets[first]
