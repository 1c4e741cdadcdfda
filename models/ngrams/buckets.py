"""A stable sort of more records than memory holds, by the word in their first column."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from seqloom.models import ragged
from seqloom.models.kernels import Ints, kernel
from seqloom.models.paging import Spool
from seqloom.models.simd import prefetch


class Buckets:
    """A file per range of words. A range fits in memory, or is one word, whose records are already in order."""

    def __init__(self, folder: Path, most_by_word: Ints, capacity: int, kind: DTypeLike, width: int) -> None:
        self.capacity, self.bounds = capacity, _ranges(most_by_word, capacity)
        self.bucket_of = np.repeat(np.arange(len(self.bounds) - 1, dtype=np.int32), np.diff(self.bounds))
        folder.mkdir()
        self.files = [Spool(folder / str(number), kind, width) for number in range(len(self.bounds) - 1)]

    def add(self, records: Ints) -> None:
        records, offsets = _sorted_by(records, self.bucket_of[records[:, 0]], len(self.files))
        for number in np.flatnonzero(np.diff(offsets)).tolist():
            self.files[number].append(records[offsets[number] : offsets[number + 1]])

    def drain(self) -> Iterator[Ints]:
        for file, low, high in zip(self.files, self.bounds, self.bounds[1:], strict=False):
            for first in range(0, len(file), self.capacity):
                records = file.read(first, self.capacity)
                records = (
                    _sorted_by(records, (records[:, 0] - low).astype(np.int32), high - low)[0]
                    if high - low > 1
                    else records
                )
                yield records
            file.remove()


def _ranges(counts: Ints, capacity: int) -> list[int]:
    offsets, bounds = ragged.offsets_of(counts), [0]
    while bounds[-1] < len(counts):
        fitting = int(np.searchsorted(offsets, offsets[bounds[-1]] + capacity, side="right")) - 1
        bounds.append(max(fitting, bounds[-1] + 1))
    return bounds


@kernel
def _sorted_by(records: Ints, keys: Ints, size: int) -> tuple[Ints, Ints]:
    """By counting. Also returns where each key's records start."""
    offsets = np.zeros(size + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    cursors, out, width = np.cumsum(offsets), np.empty_like(records), records.shape[1]
    for row in range(len(keys)):
        prefetch(out, width * cursors[keys[min(row + 16, len(keys) - 1)] + 1])
        at = cursors[keys[row] + 1]
        cursors[keys[row] + 1] = at + 1
        for column in range(width):
            out[at, column] = records[row, column]
    return out, cursors[:-1]
