"""The stages that evaluate one model, and record it."""

import timeit
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from seqloom.corpus.sentences import Sentences
from seqloom.corpus.series import Series
from seqloom.corpus.splits import SPLITS
from seqloom.predictors import registry
from seqloom.tasks.data import Corpus
from seqloom.tasks.orchestration import stage
from seqloom.tasks.run import Run
from seqloom.tasks.series import Timeline
from seqloom.tasks.state.store import Artifact, Facts
from seqloom.tasks.tracking.runs import TrackedRun, write_table
from seqloom.tasks.tracking.writer import key_part
from seqloom.tasks.training import Materials

_VERSION = 2
_TIMED_TOKENS = 10_000


@stage("evaluate {name} on {run.plan.name}")
def evaluate_model(run: Run, name: str, corpus: Corpus | Timeline, trained: Artifact) -> Artifact:
    def build(folder: Path) -> Facts:
        model = run.load(trained.path / "model")
        facts = dict[str, Any](dev=None, test=None, by_label={}, speed=None)
        (folder / "report").mkdir()
        for split in (split for split in SPLITS[1:] if split in corpus.sizes):
            gold = corpus.read(split)
            if isinstance(gold, Sentences) and (not gold.tokens or (gold.labels and not any(gold.labels.values))):
                continue
            found = model.evaluate(gold)
            facts |= {split: found.scores, "headline": found.headline, "speed": facts["speed"] or _speed(model, gold)}
            _show(found.tables, split, folder / "report")
            if "labels" in found.tables:
                facts["by_label"][split] = dict(found.tables["labels"].select("label", "f1").iter_rows())
        return facts

    inputs = [_VERSION, trained, trained.facts["digest"], corpus.digest("dev"), corpus.digest("test")]
    return run.store.get(f"evaluate:{name}", inputs, build)


def _speed(model: Any, gold: Sentences | Series) -> float:
    """Tokens tagged or scored per second, or points forecast from. The first call only warms up."""
    if isinstance(gold, Sentences):
        gold = gold.take(np.flatnonzero(gold.offsets[:-1] < _TIMED_TOKENS))
        work, size = (model.score if model.recipe.task == "lm" else model.tag), gold.tokens
    else:
        work, size = model.evaluate, len(gold.values) - gold.first
    return size / min(timeit.repeat(lambda: work(gold), number=1, repeat=2))


def _show(tables: dict[str, pl.DataFrame], split: str, report: Path) -> None:
    from seqloom.tasks.reports import plots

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


@stage("record {name} of {run.plan.name}")
def record_model(
    run: Run,
    name: str,
    corpus: Corpus | Timeline,
    tracked: TrackedRun,
    trained: Artifact,
    scores: Artifact,
    shipped: Artifact,
) -> None:
    seconds = trained.facts["train_seconds"]
    metrics = {"train_seconds": seconds, "train_tokens_per_second": corpus.sizes["train"] / seconds}
    metrics |= {"predict_tokens_per_second": scores.facts["speed"], "model_bytes": shipped.facts["bytes"]}
    for split in SPLITS[1:]:
        metrics |= {f"{split}_{key}": value for key, value in (scores.facts[split] or {}).items()}
        metrics |= {
            f"{split}_f1/{key_part(label)}": f1
            for label, f1 in scores.facts["by_label"].get(split, {}).items()
            if label
        }
    params = params_of(run, name, trained.facts["tuned"]) | {"device": trained.facts["device"]}
    tracked.log(params, metrics, {"seqloom.cached": str(trained.cached).lower()})
    tracked.log_files(trained.path / "report")
    tracked.log_files(scores.path / "report")
    tracked.log_model(name, shipped)


def params_of(run: Run, name: str, tuned: dict[str, Any]) -> dict[str, Any]:
    """The same names for every model of the task, with `-` for another model's. Unset ones get what training chose."""
    peers = (model for model, entry in registry.MODELS.items() if run.recipe.task in entry.tasks)
    blank = {key: "-" for model in peers for key in type(run.config.settings_of(model)).model_fields}
    own = run.config.settings_of(name).model_dump(mode="json")
    own = {key: tuned.get(key) if value is None else value for key, value in own.items()}
    return run.shared_params() | blank | own | {"model": name}


def record_run(run: Run, materials: Materials) -> None:
    run.tracked.log(
        run.shared_params() | {"models": ",".join(run.plan.models), "source": ", ".join(run.config.shown().source)}
    )
    record_datasets(run, materials.corpus, run.tracked)
    if materials.statistics:
        run.tracked.log(metrics=materials.statistics.facts)
        run.tracked.log_files(materials.statistics.path / "report")


def record_datasets(run: Run, corpus: Corpus | Timeline, tracked: TrackedRun) -> None:
    for split in corpus.sizes:
        origin = "train" if split in run.plan.held_out else split
        paths = [source.path for shard in run.plan.shards if shard.split == origin for source in shard.sources]
        tracked.log_dataset(run.plan.name, split, corpus.digest(split), paths)
