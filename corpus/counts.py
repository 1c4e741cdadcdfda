"""N-gram statistics of the words themselves, without marks: counted per shard, then merged."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
        whole = sentences[:count] == sentences[size - 1 :]
        tables.append(_tally([ids[at : at + count][whole] for at in range(size)], len(types).bit_length()))
    reach = min(order - 1 if context == "stream" else 0, len(ids))
    return Counts(types, tables, ids[:reach].tolist(), ids[len(ids) - reach :].tolist())


def _tally(columns: list[Ints], bits: int) -> pl.DataFrame:
    """Where an n-gram fits one number, sorting those is several times as fast as grouping."""
    names = _word_columns(len(columns))
    if bits * len(columns) > 63:
        return pl.DataFrame(dict(zip(names, columns, strict=True))).group_by(names).agg(count=pl.len().cast(pl.Int64))
    keys = np.zeros(len(columns[0]), np.int64)
    for words in columns:
        keys <<= bits
        keys |= words
    keys, counts = np.unique(keys, return_counts=True)
    unpacked = (keys >> bits * place & (1 << bits) - 1 for place in reversed(range(len(columns))))
    return pl.DataFrame([*(own.astype(np.int32) for own in unpacked), counts], _schema(len(columns)), orient="col")


def bridges(edges: Iterable[Sequence[list[int]]], order: int) -> list[pl.DataFrame]:
    """The n-grams that cross from one shard of a stream into the next, given each one's head and tail."""
    found: Counter[tuple[int, ...]] = Counter()
    tail: list[int] = []
    for head, own_tail in edges:
        seam = tail + head
        for first in range(len(tail)):
            found.update(tuple(seam[first:last]) for last in range(len(tail) + 1, min(first + order, len(seam)) + 1))
        tail = (tail + own_tail)[1 - order :]
    return [
        pl.DataFrame(
            [(*gram, count) for gram, count in found.items() if len(gram) == size], _schema(size), orient="row"
        )
        for size in range(1, order + 1)
    ]


def _schema(size: int) -> dict[str, Any]:
    return {**dict.fromkeys(_word_columns(size), pl.Int32), "count": pl.Int64}


def renumbered(table: pl.DataFrame, numbers: Ints) -> pl.DataFrame:
    return table.with_columns(**{name: np.asarray(numbers).take(table[name].to_numpy()) for name in table.columns[:-1]})


def add_up(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    filled = [table for table in tables if len(table)]
    return filled[0] if len(filled) == 1 else pl.concat(tables).group_by(tables[0].columns[:-1]).sum()


def merge(shards: Iterable[Counts]) -> Counts:
    """In memory, for shards in file order."""
    if len(parts := list(shards)) == 1:
        return parts[0]
    types, numbers = merge_types([part.types for part in parts])
    pairs = list(zip(parts, numbers, strict=True))
    crossing = bridges(
        ([own[part.head].tolist(), own[part.tail].tolist()] for part, own in pairs), len(parts[0].tables)
    )
    tables = [
        add_up([*(renumbered(part.tables[place], own) for part, own in pairs), extra])
        for place, extra in enumerate(crossing)
    ]
    return Counts(types, tables, [], [])


def write_hashed(found: Counts, folder: Path) -> None:
    """Each table in the order of a hash of its n-grams' spelling, so that all shards cut into the same partitions."""
    spellings = found.types.cast(pl.Binary).to_list() if any(map(len, found.tables)) else []
    by_type = np.fromiter(map(zlib.crc32, spellings), np.uint32, len(spellings))
    for size, table in enumerate(found.tables, 1):
        columns, mixed = [table[name].to_numpy() for name in table.columns], np.zeros(len(table), np.uint32)
        for words in columns[:-1]:
            mixed = (mixed ^ by_type[words]) * np.uint32(0x9E3779B1)
        hashes = (mixed >> 16).astype(np.uint16)
        order = np.argsort(hashes, kind="stable")
        rows = np.empty((size + 2, len(table)), np.int32)  # a shard has far fewer than 2³¹ tokens
        for row, own in zip(rows, [hashes, *columns], strict=True):
            row[:] = own[order]
        np.save(folder / f"{size}-grams.npy", rows)


def read_hashed(folder: Path, size: int, partition: int, partitions: int) -> Ints:
    """(size + 1, n-grams): their words, then their counts."""
    rows = np.asarray(np.load(folder / f"{size}-grams.npy", "r"))
    first, last = np.searchsorted(
        rows[0], np.array([(own << 16) // partitions for own in (partition, partition + 1)], np.int32)
    )
    return rows[1:, first:last].copy()


def add_up_pieces(pieces: list[Ints]) -> pl.DataFrame:
    rows = np.concatenate(pieces, axis=1)
    table = pl.DataFrame(dict(zip(_schema(len(rows) - 1), rows, strict=True))).cast({"count": pl.Int64})
    return table.group_by(table.columns[:-1]).sum()
