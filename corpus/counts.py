"""N-gram statistics of the words themselves, without marks: counted per shard, then merged."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from seqloom.settings.data import Context


@dataclass
class Counts:
    """`tables[n - 1]` has the columns `w1` to `wn` and `count`. Words are strings, so tables of any shards add up.

    `head` and `tail` are the first and last words of a stream, from which the n-grams across shards are made.
    """

    tables: list[pl.DataFrame]
    head: list[str]
    tail: list[str]


def word_columns(order: int) -> list[str]:
    return [f"w{place + 1}" for place in range(order)]


def count_ngrams(ids: pl.Series, types: pl.Series, order: int, context: Context) -> Counts:
    """`ids` holds a list per sentence, of places in `types`. In a stream, n-grams run on across sentences."""
    tokens = ids.to_frame("id").with_row_index("sentence").explode("id")
    tables = []
    for size in range(1, order + 1):
        columns = word_columns(size)
        whole = (pl.col("sentence") == pl.col("sentence").shift(1 - size)) | (context == "stream")
        grams = tokens.lazy().select(whole=whole, **{name: pl.col("id").shift(-at) for at, name in enumerate(columns)})
        table = grams.filter("whole").drop_nulls().group_by(columns).agg(count=pl.len().cast(pl.Int64)).collect()
        tables.append(table.with_columns(**{name: types.gather(table[name]) for name in columns}))
    reach = order - 1 if context == "stream" else 0
    return Counts(
        tables, *(types.gather(end).to_list() for end in (tokens["id"].head(reach), tokens["id"].tail(reach)))
    )


def merge(parts: Iterable[Counts]) -> list[pl.DataFrame]:
    """One table per order, commonest first, for shards in file order."""
    tables: list[list[pl.DataFrame]] = []
    bridges: Counter[tuple[str, ...]] = Counter()
    tail: list[str] = []
    for part in parts:
        tables.append(part.tables)
        order, seam = len(part.tables), tail + part.head
        for first in range(len(tail)):
            bridges.update(tuple(seam[first:last]) for last in range(len(tail) + 1, min(first + order, len(seam)) + 1))
        tail = (tail + part.tail)[1 - order :]
    merged = []
    for size, own in enumerate(zip(*tables, strict=True), 1):
        columns = word_columns(size)
        rows = [(*gram, count) for gram, count in bridges.items() if len(gram) == size]
        total = pl.concat([*own, pl.DataFrame(rows, own[0].schema, orient="row")])
        if len(own) > 1:
            total = total.group_by(columns).agg(pl.col("count").sum())
        merged.append(total.sort("count", *columns, descending=[True, *[False] * size]))
    return merged


def top_lists(tables: list[pl.DataFrame], length: int) -> dict[str, list[tuple[str, int]]]:
    return {
        str(size): table.head(length).select(pl.concat_str(word_columns(size), separator=" "), "count").rows()
        for size, table in enumerate(tables, 1)
    }
