"""The stages that evaluate one model, and record it."""

from pathlib import Path
from typing import Any

import polars as pl

from seqloom.corpus.sentences import Sentences
from seqloom.corpus.splits import SPLITS
from seqloom.predictors import registry
from seqloom.tasks.data import Corpus
from seqloom.tasks.orchestration import stage
from seqloom.tasks.run import Run
from seqloom.tasks.series import Timeline
from seqloom.tasks.store import Artifact, Facts
from seqloom.tasks.tracking import TrackedRun, key_part, write_table

_VERSION = 1


@stage("evaluate {name}")
def evaluate_model(run: Run, name: str, corpus: Corpus | Timeline, trained: Artifact) -> Artifact:
    def build(folder: Path) -> Facts:
        model = registry.load(trained.path / "model")
        facts = dict[str, Any](dev=None, test=None, by_label={})
        (folder / "report").mkdir()
        for split in (split for split in SPLITS[1:] if split in corpus.sizes):
            gold = corpus.read(split)
            if isinstance(gold, Sentences) and (not gold.tokens or (gold.labels and not any(gold.labels.values))):
                continue
            found = model.evaluate(gold)
            facts |= {split: found.scores, "headline": found.headline}
            _show(found.tables, split, folder / "report")
            if "labels" in found.tables:
                facts["by_label"][split] = dict(found.tables["labels"].select("label", "f1").iter_rows())
        return facts

    inputs = [_VERSION, trained, trained.facts["digest"], corpus.digest("dev"), corpus.digest("test")]
    return run.store.get(f"evaluate:{name}", inputs, build)


def _show(tables: dict[str, pl.DataFrame], split: str, report: Path) -> None:
    from seqloom.tasks import plots

    for title, table in tables.items():
        write_table(table, report / f"{split}-{title}.json")
    if "confusion" in tables:
        plots.heat_map(
            tables["confusion"], f"Confusions on {split}", report / f"{split}-confusion.svg", cmap="Blues", norm="log"
        )
    if "forecasts" in tables:
        plots.forecasts(tables["forecasts"], report / f"{split}-forecasts.png")


def last_epoch(trained: Artifact) -> dict[str, float]:
    """What the last pass measured on the training data."""
    points = trained.facts["curves"][-1:]
    return {
        key.removeprefix("train_"): value
        for point in points
        for key, value in point.items()
        if key.startswith("train_")
    }


@stage("record {name}")
def record_model(
    run: Run, name: str, tracked: TrackedRun, trained: Artifact, scores: Artifact, shipped: Artifact
) -> None:
    settings = run.config.settings_of(name).model_dump(mode="json")
    chosen = trained.facts["tuned"]
    metrics = {"train_seconds": trained.facts["train_seconds"], "model_bytes": shipped.facts["bytes"]}
    metrics |= {f"train_{key}": value for key, value in last_epoch(trained).items()}
    for split in SPLITS[1:]:
        metrics |= {f"{split}_{key}": value for key, value in (scores.facts[split] or {}).items()}
        metrics |= {
            f"{split}_f1/{key_part(label)}": f1
            for label, f1 in scores.facts["by_label"].get(split, {}).items()
            if label
        }
    params = run.shared_params() | settings | {"model": name, "device": trained.facts["device"], "chosen": chosen}
    tracked.log(params, metrics, {"seqloom.cached": str(trained.cached).lower()})
    tracked.log_files(trained.path / "report")
    tracked.log_files(scores.path / "report")
    tracked.log_model(name, shipped)


def record_datasets(run: Run, corpus: Corpus | Timeline, tracked: TrackedRun) -> None:
    for split in corpus.sizes:
        origin = "train" if split in run.plan.held_out else split
        paths = [source.path for shard in run.plan.shards if shard.split == origin for source in shard.sources]
        tracked.log_dataset(run.plan.name, split, corpus.digest(split), paths)
