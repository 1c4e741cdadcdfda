"""Token shards: a folder of three tables.

`sentences` has a row per sentence, with its `split` and `length`. `ids` has a row per token, which points into the
shard's own `types`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from seqloom.corpus import splits
from seqloom.corpus.sentences import Column, Ints, Sentences, encode


def plain_text(sentences: pl.DataFrame) -> pl.Series:
    return sentences["tokens"].list.join(" ") if "tokens" in sentences else sentences["text"]


def write_shard(
    folder: Path, rows: pl.DataFrame, words: Column, split: str, holdout: splits.Holdout
) -> dict[str, dict[str, int]]:
    """Stores sentences of one split, less what `holdout` takes from it. Returns each split's size.

    `rows` has each one's `length` in `words`, its `plain` text, and whatever else is to be kept.
    """
    if holdout.dev or holdout.test:
        rows = rows.hstack(splits.assign(rows["plain"], holdout))
        counts = Column(words.values, words.ids[_tokens_of(rows, rows["split"] == "train")]).counts()
    else:
        rows = rows.with_columns(split=pl.lit(split, pl.Enum(splits.SPLITS)), key=pl.lit(None, pl.UInt64))
        counts = words.counts() * (split == "train")
    tables = {"sentences": rows.drop("plain"), "ids": pl.DataFrame({"id": words.ids})}
    tables["types"] = pl.DataFrame({"token": pl.Series(words.values, dtype=pl.String), "count": counts})
    pl.collect_all(
        [
            table.lazy().sink_parquet(folder / f"{name}.parquet", compression="lz4", statistics=False, lazy=True)
            for name, table in tables.items()
        ]
    )
    sizes = rows.group_by("split").agg(sentences=pl.len(), tokens=pl.col("length").cast(pl.Int64).sum())
    return {size.pop("split"): size for size in sizes.to_dicts()}


def _tokens_of(rows: pl.DataFrame, wanted: pl.Series) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]] | slice:
    return slice(None) if wanted.all() else np.repeat(wanted.to_numpy(), rows["length"].to_numpy())


def _read(folder: Path, table: str) -> pl.DataFrame:
    return pl.read_parquet(folder / f"{table}.parquet", glob=False)


def read_rows(folder: Path) -> pl.DataFrame:
    return _read(folder, "sentences")


def read_shard(folder: Path) -> tuple[pl.DataFrame, Column]:
    """The sentences and words of all splits."""
    return read_rows(folder), Column(read_types(folder)["token"].to_list(), _read(folder, "ids")["id"].to_numpy())


def scan_types(folder: Path) -> pl.LazyFrame:
    return pl.scan_parquet(folder / "types.parquet", glob=False)


def read_types(folder: Path) -> pl.DataFrame:
    """`token`, and its `count` in the training split."""
    return _read(folder, "types")


def read_ids(folders: list[Path], *wanted: str) -> Iterator[tuple[pl.DataFrame, Ints]]:
    """The rows and ids of the wanted splits in each shard.

    Blocks of running text may repeat a sentence of an earlier split; dev and test leave such sentences out.
    """
    earlier = pl.col("split").is_in(splits.SPLITS[: splits.SPLITS.index(wanted[0])])
    repeated = pl.Series(dtype=pl.UInt64)
    if wanted[0] != "train":
        keys = pl.concat(
            pl.scan_parquet(own / "sentences.parquet", glob=False).select("split", "key").drop_nulls()
            for own in folders
        )
        own = keys.filter(pl.col("split").is_in(wanted)).collect()["key"].implode()
        repeated = keys.filter(earlier & pl.col("key").is_in(own)).collect()["key"]
    for folder in folders:
        rows = read_rows(folder)
        kept = rows["split"].is_in(wanted) & ~rows["key"].is_in(repeated.implode()).fill_null(False)
        yield (
            rows.filter(kept),
            _read(folder, "ids")["id"].to_numpy()[_tokens_of(rows, kept)] if kept.any() else np.empty(0, np.int32),
        )


@dataclass(frozen=True)
class Split:
    """Stored sentences that are read a shard at a time, without their labels."""

    folders: list[Path]
    wanted: tuple[str, ...]
    tokens: int

    def __iter__(self) -> Iterator[Sentences]:
        for folder, (rows, ids) in zip(self.folders, read_ids(self.folders, *self.wanted), strict=True):
            yield Sentences.from_frame(rows.select("length"), Column(read_types(folder)["token"].to_list(), ids))


def merge_types(types: list[pl.Series]) -> tuple[pl.Series, list[Ints]]:
    """One dictionary for several, and the new number of each one's entries."""
    values, renumbered = encode(pl.concat(types))
    return values, np.split(renumbered.to_numpy().astype(np.int32), np.cumsum([len(own) for own in types])[:-1])


def read_split(folders: list[Path], *wanted: str) -> Sentences:
    """The sentences of the wanted splits in file order, with a dictionary of their own words only."""
    frames, words = [], []
    for folder, (rows, ids) in zip(folders, read_ids(folders, *wanted), strict=True):
        types = read_types(folder)["token"]
        used = np.bincount(ids, minlength=len(types)) > 0
        frames.append(rows)
        words.append(Column(types.filter(used).to_list(), (np.cumsum(used, dtype=np.int32) - 1)[ids]))
    return Sentences.from_frame(pl.concat(frames, how="diagonal"), Column.joined(words))
