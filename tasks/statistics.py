"""The stages that count n-grams: per shard, and then merged in partitions that each fit in memory."""

import json
from collections import Counter
from math import ceil
from pathlib import Path

import numpy as np
import polars as pl

from seqloom.corpus import counts, shards
from seqloom.tasks.data import Part
from seqloom.tasks.orchestration import stage
from seqloom.tasks.run import Run
from seqloom.tasks.state.store import Artifact, Facts

_VERSION = 3
PARTITION_ROWS = 8_000_000  # of all orders together


class Counted:
    """Not a list, or Prefect would search all shards for each partition's task."""

    def __init__(self, each: list[Artifact]) -> None:
        self.each = each
        self.partitions = max(ceil(sum(own.facts["rows"] for own in each) / PARTITION_ROWS), 1)


@stage("count n-grams of {part.label}")
def count_ngrams(run: Run, part: Part, shard: Artifact) -> Artifact:
    def build(folder: Path) -> Facts:
        ((rows, ids),), types = shards.read_ids([shard.path], "train"), shards.read_types(shard.path)["token"]
        found = counts.count_ngrams(ids, rows["length"].to_numpy(), types, order, run.recipe.context)
        types.to_frame("token").write_parquet(folder / "types.parquet", compression="lz4")
        counts.write_hashed(found, folder)
        return {"head": found.head, "tail": found.tail, "rows": sum(map(len, found.tables))}

    order = run.config.statistics.order
    return run.store.get("count", [_VERSION, shard, order, run.recipe.context], build)


@stage("number the words of {run.plan.name}")
def join_types(run: Run, counted: Counted) -> Artifact:
    """One dictionary for all shards, each one's numbers in it, and the n-grams that cross from one to the next."""

    def build(folder: Path) -> Facts:
        scans = [pl.scan_parquet(own.path / "types.parquet", glob=False) for own in counted.each]
        types = pl.concat(scans).unique().sort("token").collect()
        types.write_parquet(folder / "types.parquet", compression="lz4")
        known, edges = pl.Enum(types["token"]), []
        for number, (scan, own) in enumerate(zip(scans, counted.each, strict=True)):
            numbers = scan.collect()["token"].cast(known).cat.physical().cast(pl.Int32).to_numpy()
            np.save(folder / f"{number}.npy", numbers)
            edges.append([numbers[own.facts[side]].tolist() for side in ("head", "tail")])
        counts.write_hashed(
            counts.Counts(types["token"], counts.bridges(edges, run.config.statistics.order), [], []), folder
        )
        return {}

    return run.store.get("types", [_VERSION, counted.each], build)


@stage("merge counts {number} of {run.plan.name}")
def merge_partition(run: Run, counted: Counted, types: Artifact, number: int) -> Artifact:
    settings = run.config.statistics

    def build(folder: Path) -> Facts:
        shared, folders, tables = types.path, [own.path for own in counted.each], []
        for size in range(1, settings.order + 1):
            pieces = [counts.read_hashed(shared, size, number, counted.partitions)]
            for place, own in enumerate(folders):
                piece = counts.read_hashed(own, size, number, counted.partitions)
                pieces.append(counts.renumbered(piece, np.load(shared / f"{place}.npy", "r")))
            tables.append(counts.add_up(pieces))
            tables[-1].write_parquet(folder / f"{size}-grams.parquet", compression="lz4", statistics=False)
        merged = counts.Counts(pl.read_parquet(shared / "types.parquet", glob=False)["token"], tables, [], [])
        spectra = [table["count"].value_counts(name="n").rows() for table in tables]
        (folder / "summary.json").write_text(
            json.dumps({"top": [*merged.top(settings.top).values()], "spectra": spectra})
        )
        return {}

    return run.store.get("counts", [_VERSION, types, settings, number, counted.partitions], build)


@stage("n-gram statistics of {run.plan.name}")
def summarize(run: Run, types: Artifact, partitions: list[Artifact]) -> Artifact:
    def build(folder: Path) -> Facts:
        from seqloom.tasks.reports import plots

        found = [json.loads((own.path / "summary.json").read_bytes()) for own in partitions]
        top, spectra = {}, []
        for place in range(run.config.statistics.order):
            best = sorted((row for own in found for row in own["top"][place]), key=lambda row: (-row[1], row[0]))
            top[str(place + 1)] = best[: run.config.statistics.top]
            spectra.append(sum((Counter(dict(own["spectra"][place])) for own in found), Counter[int]()))
        (report := folder / "report").mkdir()
        (report / "top-ngrams.json").write_text(json.dumps(top, ensure_ascii=False), "utf-8")
        (folder / "parts.json").write_text(
            json.dumps({"types": types.name, "counts": [own.name for own in partitions]})
        )
        plots.zipf(spectra, report / "zipf.png")
        return {f"distinct_{size}_grams": own.total() for size, own in enumerate(spectra, 1)}

    return run.store.get("statistics", [_VERSION, partitions], build)
