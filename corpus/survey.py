"""What a corpus holds, split by split, and what looks wrong in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from seqloom.corpus.schemes import UNLABELLED, ill_formed, scheme_of, stray_labels
from seqloom.corpus.sentences import Column
from seqloom.corpus.splits import SPLITS

SPAN_FAULTS = ("cut_spans", "nested_spans")
_PLACES, _PROFILE_WORDS = 5, 300
_SPLIT = pl.Enum(SPLITS)


class Survey(NamedTuple):
    """Tables of one block of sentences. Those of many blocks are simply joined end to end."""

    sentences: pl.LazyFrame  # split, key, source, line, length, digests of the words and labels, and its faults
    words: pl.LazyFrame  # split, token, count
    labels: pl.LazyFrame  # split, label, count, and the block's scheme

    @classmethod
    def of(cls, rows: pl.DataFrame, words: Column) -> Self:
        """`rows` has `split`, `key`, `source`, `line`, the `plain` text, its `length` in `words`, and any `labels`."""
        lengths, faulty = rows["length"].to_numpy(), np.zeros(len(rows), np.bool_)
        splits = np.repeat(rows["split"].cast(_SPLIT).cat.physical().to_numpy(), lengths)
        labels, scheme = Column([], np.zeros(0, np.int32)), None
        if "labels" in rows and len(rows):
            labels, offsets = (
                Column.from_series(rows["labels"].explode()),
                np.append(0, np.cumsum(lengths, dtype=np.int64)),
            )
            scheme = scheme_of(labels, offsets)
            if scheme:
                faulty[ill_formed(labels, offsets)] = True
                faulty &= ~rows["labels"].list.contains(UNLABELLED).to_numpy()
            elif strays := stray_labels(dict(zip(labels.values, labels.counts().tolist(), strict=True))):
                faulty[np.searchsorted(offsets, np.flatnonzero(labels.test(strays.__contains__)), side="right") - 1] = (
                    True
                )
        sentences = rows.select(
            pl.col("split").cast(_SPLIT),
            "key",
            pl.col("source", "line", "length").cast(pl.UInt32),
            words=pl.col("plain").hash(),
            labels=(pl.col("labels").list.join("\n") if "labels" in rows else pl.lit("")).hash(),
            ill_formed=faulty,
            **{name: pl.col(name) if name in rows else pl.lit(0, pl.UInt32) for name in SPAN_FAULTS},
        )
        counted = _counts(labels, splits[: len(labels.ids)], "label").with_columns(scheme=pl.lit(scheme, pl.String))
        return cls(sentences.lazy(), _counts(words, splits, "token").lazy(), counted.lazy())

    @classmethod
    def joined(cls, parts: Sequence["Survey"]) -> Self:
        return cls(*(pl.concat(tables) for tables in zip(*parts, strict=True)))

    def write(self, folder: Path) -> None:
        for name, table in self._asdict().items():
            table.sink_parquet(folder / f"{name}.parquet", compression="lz4")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(*(pl.scan_parquet(folder / f"{name}.parquet", glob=False) for name in cls._fields))

    def from_source(self, first: int) -> Self:
        """With its files numbered from `first`."""
        return self._replace(sentences=self.sentences.with_columns(pl.col("source") + first))


def _counts(column: Column, splits: np.ndarray[Any, Any], name: str) -> pl.DataFrame:
    values = pl.Series(column.values, dtype=pl.String)
    tables = (
        pl.DataFrame({name: values, "count": Column(column.values, column.ids[splits == number]).counts()})
        .filter(pl.col("count") > 0)
        .with_columns(split=pl.lit(split, _SPLIT))
        for number, split in enumerate(SPLITS)
    )
    return pl.concat(tables)


def summarize(survey: Survey, files: Sequence[str], held_out: Sequence[str]) -> dict[str, Any]:
    """Per split its sizes, labels and faults. A fault has a `count`, and its first `places`."""
    words = survey.words.group_by("split", "token").agg(pl.col("count").sum()).collect()
    labels = survey.labels.collect()
    known = words.filter(pl.col("split") == "train")

    def fault(rows: pl.LazyFrame, size: pl.Expr | None = None) -> dict[str, Any]:
        count, first = pl.collect_all(
            [
                rows.select(pl.len() if size is None else size),
                rows.select("source", "line").bottom_k(_PLACES, by=["source", "line"]),
            ]
        )
        return {
            "count": count.item(),
            "places": [f"{files[source]}, line {line}" for source, line in sorted(first.rows())],
        }

    def rows_of(*wanted: str) -> pl.LazyFrame:
        return survey.sentences.filter(pl.col("split").is_in(wanted))

    found = {}
    for number, split in enumerate(SPLITS):
        rows, own = rows_of(split), words.filter(pl.col("split") == split)
        length = pl.col("length").cast(pl.Int64)
        sizes = (
            rows.select(
                sentences=pl.len(),
                tokens=length.sum(),
                mean_length=length.mean(),
                longest=length.max(),
                duplicates=pl.len() - pl.col("words").n_unique(),
            )
            .collect()
            .row(0, named=True)
        )
        if not sizes["tokens"]:
            continue
        unknown = own.join(known, "token", how="anti")["count"].sum()
        by_label = labels.filter(pl.col("split") == split).group_by("label").agg(pl.col("count").sum())
        by_label = by_label.sort("count", "label", descending=[True, False])
        disputed = rows.group_by("words").agg(pl.col("labels").n_unique()).filter(pl.col("labels") > 1)
        # What seqloom holds out itself never repeats an earlier split.
        earlier = rows_of(
            *(name for name in SPLITS[:number] if split not in held_out or name not in ("train", *held_out))
        )
        found[split] = sizes | {
            "types": len(own),
            "oov_rate": unknown / sizes["tokens"] if number else None,
            "labels": dict(by_label.iter_rows()),
            "conflicts": fault(rows.join(disputed, "words", how="semi") if len(labels) else rows.clear()),
            "overlap": fault(rows.join(earlier, "key", how="semi")),
            "ill_formed": fault(rows.filter("ill_formed")),
            **{name: fault(rows.filter(pl.col(name) > 0), pl.col(name).sum()) for name in SPAN_FAULTS},
        }
    schemes = labels.group_by("scheme").agg(pl.col("count").sum()).sort("count", "scheme")["scheme"]
    commonest = known.sort("count", "token", descending=[True, False]).head(_PROFILE_WORDS)
    return {
        "splits": found,
        "scheme": schemes.last(),
        "commonest": dict(commonest.select("token", "count").iter_rows()),
    }
