"""Token shards: a folder with `sentences.parquet`, whose `ids` point into the shard's own `types.parquet`."""

from pathlib import Path

import numpy as np
import polars as pl

from seqloom.corpus import splits, tokenizers
from seqloom.corpus.sentences import Column, Sentences, encode
from seqloom.settings.data import Recipe


def cut(sentences: pl.DataFrame, recipe: Recipe, segment: tokenizers.Segment | None = None) -> pl.DataFrame:
    """Gives read sentences their `tokens`. Those of a tagger stay as they are written: it normalizes them itself."""
    if recipe.task == "lm":
        sentences = tokenizers.segmented(sentences, segment)
        tokens = tokenizers.model_tokens(sentences, recipe)
    elif "tokens" in sentences:
        return sentences if recipe.task == "tag" else sentences.select("line", "tokens")
    else:
        tokens = tokenizers.tokenize(pl.col("text"), "whitespace")
    cut_up = sentences.lazy().select("line", tokens=tokens)
    return (cut_up if recipe.layout.keep_blank_lines else cut_up.filter(pl.col("tokens").list.len() > 0)).collect()


def plain_text(sentences: pl.DataFrame) -> pl.Series:
    return sentences["tokens"].list.join(" ") if "tokens" in sentences else sentences["text"]


def write_shard(
    folder: Path, sentences: pl.DataFrame, split: str, holdout: splits.Holdout
) -> dict[str, dict[str, int]]:
    """Stores tokenized sentences of one split, less what `holdout` takes from it. Returns each split's size."""
    if holdout.dev or holdout.test:
        sentences = sentences.hstack(splits.assign(plain_text(sentences), holdout))
    else:
        sentences = sentences.with_columns(split=pl.lit(split, pl.Enum(splits.SPLITS)), key=pl.lit(None, pl.UInt64))
    types, ids = encode(sentences["tokens"].explode())
    lengths = sentences["tokens"].list.len()
    is_train = np.repeat((sentences["split"] == "train").to_numpy(), lengths.to_numpy())
    counts = np.bincount(ids.to_numpy()[is_train], minlength=len(types))
    pl.DataFrame({"token": types, "count": counts}).write_parquet(folder / "types.parquet")
    sentences.drop("tokens").with_columns(ids=as_lists(ids, lengths)).write_parquet(folder / "sentences.parquet")
    sizes = sentences.group_by("split").agg(sentences=pl.len(), tokens=pl.col("tokens").list.len().sum())
    return {size.pop("split"): size for size in sizes.to_dicts()}


def as_lists(flat: pl.Series, lengths: pl.Series) -> pl.Series:
    import pyarrow

    offsets = np.concatenate([[0], np.cumsum(lengths.to_numpy(), dtype=np.int64)])
    return pl.Series(pyarrow.LargeListArray.from_arrays(offsets, flat.to_numpy()))


def read_types(folder: Path) -> pl.DataFrame:
    """`token`, and its `count` in the training split."""
    return pl.read_parquet(folder / "types.parquet", glob=False)


def scan(folder: Path, *wanted: str) -> pl.LazyFrame:
    return pl.scan_parquet(folder / "sentences.parquet", glob=False).filter(pl.col("split").is_in(wanted))


def read_split(folders: list[Path], *wanted: str) -> Sentences:
    """The sentences of the wanted splits in file order, with a dictionary of their own words only.

    Blocks of running text may repeat a sentence of an earlier split; dev and test leave such sentences out.
    """
    types = [read_types(folder)["token"] for folder in folders]
    values, renumbered = encode(pl.concat(types))
    earlier = splits.SPLITS[: splits.SPLITS.index(wanted[0])]
    seen = pl.concat([scan(folder, *earlier).select("key") for folder in folders]).drop_nulls().collect()
    frames = [
        scan(folder, *wanted).collect().join(seen, "key", how="anti", maintain_order="left") for folder in folders
    ]
    tables = np.split(renumbered.to_numpy().astype(np.int32), np.cumsum([len(own) for own in types])[:-1])
    ids = np.concatenate(
        [table[frame["ids"].explode().to_numpy()] for table, frame in zip(tables, frames, strict=True)]
    )
    words = Column(values.to_list(), ids).take(slice(None))
    return Sentences.from_frame(pl.concat(frames, how="diagonal"), words)
