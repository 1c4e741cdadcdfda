"""N-gram statistics of the words themselves, without marks: counted per shard, then merged."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Ints
from seqloom.corpus.shards import merge_types
from seqloom.settings.data import Context


@dataclass
class Counts:
    """`tables[n - 1]` has the columns `w1` to `wn`, which point into `types`, and `count`.

    `head` and `tail` are the first and last ids of a stream, from which the n-grams across shards are made.
    """

    types: pl.Series
    tables: list[pl.DataFrame]
    head: list[int]
    tail: list[int]

    def spelt(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(**{name: self.types.gather(table[name]) for name in table.columns[:-1]})

    def top(self, length: int) -> dict[str, list[tuple[str, int]]]:
        """The commonest of each order. Ties are broken by code point."""
        lists = {}
        for size, table in enumerate(self.tables, 1):
            columns, least = _word_columns(size), table["count"].top_k(length).min()
            best = self.spelt(table.filter(pl.col("count") >= (least or 0))).sort(
                "count", *columns, descending=[True, *[False] * size]
            )
            lists[str(size)] = best.head(length).select(pl.concat_str(columns, separator=" "), "count").rows()
        return lists


def _word_columns(order: int) -> list[str]:
    return [f"w{place + 1}" for place in range(order)]


def count_ngrams(ids: Ints, lengths: Ints, types: pl.Series, order: int, context: Context) -> Counts:
    """In a stream, n-grams run on across sentences."""
    ids, tables = ids.astype(np.int32, copy=False), []
    sentences = np.repeat(np.arange(len(lengths), dtype=np.int32) * (context == "sentence"), lengths)
    for size in range(1, order + 1):
        count = max(len(ids) - size + 1, 0)
        grams = pl.DataFrame({name: ids[at : at + count] for at, name in enumerate(_word_columns(size))})
        whole = pl.Series(sentences[:count] == sentences[size - 1 :])
        tables.append(grams.filter(whole).group_by(grams.columns).agg(count=pl.len().cast(pl.Int64)))
    reach = min(order - 1 if context == "stream" else 0, len(ids))
    return Counts(types, tables, ids[:reach].tolist(), ids[len(ids) - reach :].tolist())


def merge(shards: Iterable[Counts]) -> Counts:
    """For shards in file order."""
    if len(parts := list(shards)) == 1:
        return parts[0]
    (types, numbers), order = merge_types([part.types for part in parts]), len(parts[0].tables)
    bridges: Counter[tuple[int, ...]] = Counter()
    tail: list[int] = []
    for part, own in zip(parts, numbers, strict=True):
        seam = tail + own[part.head].tolist()
        for first in range(len(tail)):
            bridges.update(tuple(seam[first:last]) for last in range(len(tail) + 1, min(first + order, len(seam)) + 1))
        tail = (tail + own[part.tail].tolist())[1 - order :]
    merged = []
    for size in range(1, order + 1):
        columns, tables = _word_columns(size), [part.tables[size - 1] for part in parts]
        tables = [
            table.with_columns(**{name: own.take(table[name].to_numpy()) for name in columns})
            for table, own in zip(tables, numbers, strict=True)
        ]
        rows = [(*gram, count) for gram, count in bridges.items() if len(gram) == size]
        merged.append(pl.concat([*tables, pl.DataFrame(rows, tables[0].schema, orient="row")]).group_by(columns).sum())
    return Counts(types, merged, [], [])
