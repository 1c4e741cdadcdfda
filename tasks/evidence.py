"""Which sentences a model has trained on, and the dev sentences on which two models can fairly be compared."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from seqloom.corpus import shards
from seqloom.corpus.series import point_keys
from seqloom.corpus.survey import Survey
from seqloom.tasks.data import Corpus
from seqloom.tasks.run import Run
from seqloom.tasks.tracking.registry import JUDGING
from seqloom.tasks.training import Materials

SEEN = "seen.parquet"  # `key`, and `refit`: whether only the refit has trained on it


class Evidence(NamedTuple):
    gold: list[Any]
    fair: np.ndarray[Any, Any] | None  # of a series, the points that count
    tokens: int


def _keys(materials: Materials) -> pl.DataFrame:
    """`split` and `key` of each sentence or point."""
    if isinstance(corpus := materials.corpus, Corpus):
        return (
            Survey.joined([Survey.read(own.path) for own in materials.report.surveys])
            .sentences.select("split", "key")
            .collect()
        )
    splits = np.repeat([*corpus.sizes], [*corpus.sizes.values()])
    return pl.DataFrame({"split": splits, "key": point_keys(corpus.read("train", "test").values)})


def seen_by(run: Run, materials: Materials) -> pl.DataFrame:
    """A model has also seen what its warm start had, where the registry knows that."""
    own = _keys(materials).select("key", refit=pl.col("split") != "train").filter(run.config.refit | ~pl.col("refit"))
    parents = (getattr(run.config.settings_of(model), "warm_start", None) for model in run.plan.models)
    paths = [Path(parent).parent.parent / JUDGING / SEEN for parent in parents if parent]
    inherited = [pl.read_parquet(path, glob=False).with_columns(refit=False) for path in paths if path.exists()]
    return pl.concat([own, *inherited]).group_by("key").agg(pl.col("refit").all()).sort("key")


def unseen_dev(run: Run, materials: Materials, *seen: pl.DataFrame) -> Evidence:
    """Each sentence counts once. A language model gets it as it was written, and cuts it in its own way."""
    known, corpus = pl.concat(seen).filter(~pl.col("refit"))["key"].implode(), materials.corpus
    keys = _keys(materials).with_columns(is_dev=pl.col("split") == "dev")
    if not isinstance(corpus, Corpus):
        fair = ~keys.filter("is_dev")["key"].is_in(known).to_numpy()
        return Evidence([corpus.read("dev")], fair, int(fair.sum()))
    is_first = pl.when("is_dev").then("key").is_first_distinct()
    wanted = keys.select(pl.col("is_dev") & is_first & ~pl.col("key").is_in(known)).to_series()
    if run.recipe.task != "lm":
        gold = corpus.read("dev").take(np.flatnonzero(wanted.filter(keys["is_dev"])))
        return Evidence([gold], None, gold.tokens)
    frames, tokens, first = [], 0, 0
    for part, shard in zip(corpus.parts, corpus.shards, strict=True):
        own, first = wanted[first:], first + sum(size["sentences"] for size in shard.facts.values())
        if "dev" in shard.facts and len(rows := (rows := shards.read_rows(shard.path)).filter(own[: len(rows)])):
            frames.append(part.read()[rows["row"]])
            tokens += int(rows["length"].sum())
    return Evidence(frames, None, tokens)
