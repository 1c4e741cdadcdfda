"""The data stage of a forecasting run: one series, split by time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from seqloom.corpus.series import Series, read_series
from seqloom.corpus.splits import SPLITS
from seqloom.tasks.orchestration import stage
from seqloom.tasks.run import Run
from seqloom.tasks.state.store import Artifact, Facts, digest_of

_VERSION = 1
FEWEST_DEV_POINTS = 20


@dataclass(frozen=True)
class Timeline:
    artifact: Artifact
    sizes: dict[str, int]  # points in each split
    selects: bool

    def digest(self, *wanted: str) -> str:
        return digest_of([wanted, self.artifact])

    def read(self, *wanted: str) -> Series:
        """With all earlier points as history."""
        values = pl.read_parquet(self.artifact.path / "series.parquet", glob=False)["value"].to_numpy()
        ends = np.cumsum([0, *(self.sizes.get(split, 0) for split in SPLITS)])
        return Series(values[: ends[SPLITS.index(wanted[-1]) + 1]], "", ends[SPLITS.index(wanted[0])])


@stage("ingest series of {run.plan.name}")
def ingest_series(run: Run) -> Timeline:
    """Files follow each other in time. The last points of the source are held out, dev before test."""

    def build(folder: Path) -> Facts:
        parts = [
            (shard.split, read_series(own.path, own.layout).values) for shard in plan.shards for own in shard.sources
        ]
        sizes = {split: sum(len(values) for own, values in parts if own == split) for split in SPLITS}
        held = int(sizes["train"] * run.config.split.share)
        for split in plan.held_out:  # test must come last, so beside dev files it is their second half
            origin, count = (
                ("dev", sizes["dev"] // 2)
                if split == "test" and "dev" not in plan.held_out and sizes["dev"]
                else ("train", held)
            )
            sizes[origin], sizes[split] = sizes[origin] - count, count
        pl.DataFrame({"value": np.concatenate([values for _, values in parts])}).write_parquet(
            folder / "series.parquet"
        )
        return {split: size for split, size in sizes.items() if size}

    plan = run.plan
    sources = [(shard.split, *source[1:]) for shard in plan.shards for source in shard.sources]
    artifact = run.store.get("ingest", [_VERSION, sources, plan.held_out, run.config.split.share], build)
    run.say("; ".join(f"{split}: {size:,} points" for split, size in artifact.facts.items()) + ".")
    return Timeline(artifact, artifact.facts, artifact.facts.get("dev", 0) >= FEWEST_DEV_POINTS)
