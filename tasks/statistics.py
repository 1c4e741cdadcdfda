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

_VERSION = 4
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
        known, edges, waiting = pl.Enum(types["token"]), list[list[list[int]]](), list[pl.Series]()
        for scan in scans:
            waiting.append(scan.collect()["token"])
            if (
                sum(map(len, waiting)) >= 2 * len(types) or scan is scans[-1]
            ):  # each cast also reads the whole dictionary
                every = pl.concat(waiting).cast(known).cat.physical().cast(pl.Int32).to_numpy()
                for numbers in np.split(every, np.cumsum([*map(len, waiting)])[:-1]):
                    np.save(folder / f"{len(edges)}.npy", numbers)
                    edges.append([numbers[counted.each[len(edges)].facts[side]].tolist() for side in ("head", "tail")])
                waiting = []
        counts.write_hashed(
            counts.Counts(types["token"], counts.bridges(edges, run.config.statistics.order), [], []), folder
        )
        return {}

    return run.store.get("types", [_VERSION, counted.each], build)


@stage("merge counts {number} of {run.plan.name}")
def merge_partition(run: Run, counted: Counted, types: Artifact, number: int) -> Artifact:
    settings = run.config.statistics

    def build(folder: Path) -> Facts:
        shared, sizes, top, spectra = types.path, range(1, settings.order + 1), [], []
        pieces = [[counts.read_hashed(shared, size, number, counted.partitions)] for size in sizes]
        for place, shard in enumerate(own.path for own in counted.each):
            numbers = np.load(shared / f"{place}.npy")
            for size, own in zip(sizes, pieces, strict=True):
                own.append(counts.read_hashed(shard, size, number, counted.partitions))
                own[-1][:-1] = numbers.take(own[-1][:-1])
        for size in sizes:
            table = counts.add_up_pieces(pieces.pop(0))
            table.write_parquet(folder / f"{size}-grams.parquet", compression="lz4", statistics=False)
            # The dictionary is sorted, so ties are broken by code point.
            top.append(
                table.top_k(settings.top, by=["count", *table.columns[:-1]], reverse=[False, *[True] * size]).rows()
            )
            spectra.append(table["count"].value_counts(name="n").rows())
        (folder / "summary.json").write_text(json.dumps({"top": top, "spectra": spectra}))
        return {}

    return run.store.get("counts", [_VERSION, types, settings, number, counted.partitions], build)


@stage("n-gram statistics of {run.plan.name}")
def summarize(run: Run, types: Artifact, partitions: list[Artifact]) -> Artifact:
    def build(folder: Path) -> Facts:
        from seqloom.tasks.reports import plots

        found = [json.loads((own.path / "summary.json").read_bytes()) for own in partitions]
        words, top, spectra = pl.read_parquet(types.path / "types.parquet", glob=False)["token"], {}, []
        for place in range(run.config.statistics.order):
            best = sorted((row for own in found for row in own["top"][place]), key=lambda row: (-row[-1], row))
            top[str(place + 1)] = [
                (" ".join(words.gather(row[:-1])), row[-1]) for row in best[: run.config.statistics.top]
            ]
            spectra.append(sum((Counter(dict(own["spectra"][place])) for own in found), Counter[int]()))
        (report := folder / "report").mkdir()
        (report / "top-ngrams.json").write_text(json.dumps(top, ensure_ascii=False), "utf-8")
        (folder / "parts.json").write_text(
            json.dumps({"types": types.name, "counts": [own.name for own in partitions]})
        )
        plots.zipf(spectra, report / "zipf.png")
        return {f"distinct_{size}_grams": own.total() for size, own in enumerate(spectra, 1)}

    return run.store.get("statistics", [_VERSION, partitions], build)
