"""Sentences as flat integer arrays: the form in which text reaches a model."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, pairwise, repeat
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Column:
    """A string per token, stored as the distinct `values` and an index into them. Work is done once per value."""

    values: list[str]
    ids: Ints

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        index: dict[str, int] = defaultdict(count().__next__)
        ids = np.frombuffer(array("i", list(map(index.__getitem__, strings))), np.int32)
        return cls(list(index), ids)

    @classmethod
    def from_series(cls, strings: pl.Series) -> Self:
        values, ids = encode(strings)
        return cls(values.to_list(), ids.to_numpy().astype(np.int32))

    @classmethod
    def of_characters(cls, text: str) -> Self:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        if len(codes) < 2000:
            return cls.of(text)
        present = np.bincount(codes) > 0
        return cls(list(map(chr, np.flatnonzero(present).tolist())), (np.cumsum(present, dtype=np.int32) - 1)[codes])

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> Self:
        every = cls.of([value for part in parts for value in part.values])
        tables = np.split(every.ids, np.cumsum([len(part.values) for part in parts]))
        return cls(
            every.values, np.concatenate([table.take(part.ids) for table, part in zip(tables, parts, strict=False)])
        )

    def renamed(self, values: Sequence[str]) -> "Column":
        """Each value replaced by its counterpart; those that become equal are merged."""
        merged = Column.of(values)
        return Column(merged.values, merged.ids[self.ids])

    def mapped(self, function: Callable[[str], str]) -> "Column":
        return self.renamed(list(map(function, self.values)))

    def take(self, positions: Ints | slice) -> "Column":
        ids = self.ids[positions]
        used = np.bincount(ids, minlength=len(self.values)) > 0
        values = [self.values[value] for value in np.flatnonzero(used).tolist()]
        return Column(values, (np.cumsum(used, dtype=np.int32) - 1)[ids])

    def counts(self) -> Ints:
        counts = np.zeros(len(self.values), np.int64)
        np.add.at(counts, self.ids, 1)  # unlike bincount, makes no wider copy of the ids
        return counts

    def lookup(self, index: dict[str, int], missing: int = -1) -> Ints:
        """Each token's number in `index`."""
        return np.fromiter(map(index.get, self.values, repeat(missing)), np.int32, len(self.values)).take(self.ids)

    def test(self, holds: Callable[[str], bool]) -> NDArray[np.bool_]:
        return np.fromiter(map(holds, self.values), np.bool_, len(self.values))[self.ids]

    @cached_property
    def _objects(self) -> NDArray[np.object_]:
        return np.array(self.values, object)

    def strings(self, part: slice = slice(None)) -> list[str]:
        return self._objects[self.ids[part]].tolist()  # type: ignore[no-any-return]


def encode(strings: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct strings in order of appearance, and each string's place among them."""
    values = strings.unique(maintain_order=True)
    return values, strings.cast(pl.Enum(values)).cat.physical().cast(pl.UInt32)


@dataclass(frozen=True)
class Sentences:
    words: Column
    offsets: Ints  # sentence i is tokens offsets[i]:offsets[i + 1]
    labels: Column | None = None
    features: tuple[Column, ...] = ()
    texts: Sequence[str | None] | None = None  # the untokenized sentences, where the corpus has them

    @classmethod
    def of(cls, words: Sequence[Sequence[str]], labels: Sequence[Sequence[str]] | None = None) -> Self:
        offsets = np.cumsum([0, *map(len, words)], dtype=np.int64)
        return cls(_flat(words), offsets, None if labels is None else _flat(labels))

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, words: Column | None = None) -> Self:
        """From lists of `tokens` (or `words`, and each row's `length`), of `labels` and of features."""
        lengths = (frame["length"] if words else frame["tokens"].list.len()).to_numpy()
        lists = {
            name: Column.from_series(frame[name].explode())
            for name, kind in frame.schema.items()
            if kind == pl.List(pl.String)
        }
        return cls(
            words or lists["tokens"],
            np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]),
            lists.get("labels"),
            tuple(column for name, column in lists.items() if name.startswith("feature")),
            frame["text"].to_list() if "text" in frame and frame["text"].count() else None,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def tokens(self) -> int:
        return len(self.words.ids)

    def take(self, rows: Ints) -> "Sentences":
        lengths = np.diff(self.offsets)[rows]
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        positions = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], lengths)
        return Sentences(
            self.words.take(positions),
            offsets,
            self.labels and self.labels.take(positions),
            tuple(column.take(positions) for column in self.features),
            self.texts and [self.texts[row] for row in rows.tolist()],
        )

    def nested(self, flat: list[Any]) -> list[list[Any]]:
        """A list of values per token, cut into a list per sentence."""
        return [flat[first:last] for first, last in pairwise(self.offsets.tolist())]


def _flat(lists: Sequence[Sequence[str]]) -> Column:
    return Column.of(list(chain.from_iterable(lists)))
