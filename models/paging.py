"""Arrays that live in files, and are read without staying in memory."""

import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Item = TypeVar("Item")


def release(*arrays: NDArray[Any]) -> None:
    """The pages of memory-mapped arrays stop counting as this process's. They are read again when they are needed."""
    for array in arrays:
        base: Any = array
        while isinstance(base, np.ndarray):
            base = base.base
        if isinstance(base, mmap.mmap) and hasattr(base, "madvise"):
            base.madvise(mmap.MADV_DONTNEED)


def pieces(array: NDArray[Any], size: int = 1 << 22) -> Iterator[NDArray[Any]]:
    for first in range(0, len(array), size):
        yield array[first : first + size]
        release(array)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Makes each item in another thread, while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class Spool:
    """Rows that are appended to a file, and read back by position."""

    def __init__(self, path: Path, kind: DTypeLike, width: int | None = None) -> None:
        self.path, self.rows = path, 0
        self.kind = np.dtype(kind) if width is None else np.dtype((kind, (width,)))

    def __len__(self) -> int:
        return self.rows

    def append(self, rows: NDArray[Any]) -> None:
        if rows.size:
            with self.path.open("ab") as stream:
                stream.write(np.ascontiguousarray(rows, self.kind.base).data)
        self.rows += len(rows)

    def read(self, first: int, count: int) -> NDArray[Any]:
        rows = np.empty(max(min(count, self.rows - first), 0), self.kind)
        if rows.size:
            with self.path.open("rb") as stream:
                stream.seek(first * self.kind.itemsize)
                stream.readinto(rows.data)
        return rows

    def mapped(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, self.kind, "c")) if self.rows else np.empty(0, self.kind)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
