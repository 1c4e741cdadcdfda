"""The stages that train and evaluate one model."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from seqloom.corpus.splits import SPLITS
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.models.progress import Progress, Report
from seqloom.predictors import registry
from seqloom.predictors.base import Job, Predictor
from seqloom.settings.base import Settings
from seqloom.tasks import display
from seqloom.tasks.data import Corpus
from seqloom.tasks.orchestration import stage
from seqloom.tasks.run import Run
from seqloom.tasks.store import Artifact, Facts, content_digest
from seqloom.tasks.tracking import TrackedRun, key_part

_EVALUATE_VERSION = 1
_UI_SECONDS = 5  # between updates of Prefect's progress bar


@dataclass(frozen=True)
class Materials:
    """What all models of a run are made from."""

    corpus: Corpus
    vocabulary: Artifact
    cutter: Artifact | None


@stage("learn tokenizer")
def learn_tokenizer(run: Run, corpus: Corpus) -> Artifact:
    def build(folder: Path) -> Facts:
        from seqloom.predictors.tagging.cutter import Cutter

        with display.progress_bar("tokenizer") as show:
            Cutter.learn(Job(run.recipe, corpus.read("train"), seed=run.config.seed, report=show)).save(
                folder / "model"
            )
        return {}

    return run.store.get(
        "tokenizer", [registry.MODELS["cutter"].version, corpus.digest("train"), run.config.seed], build
    )


@stage("train {model}")
def train_model(run: Run, model: str, materials: Materials, tracked: TrackedRun) -> Artifact:
    corpus, settings, config = materials.corpus, run.config.settings_of(model), run.config

    def build(folder: Path) -> Facts:
        table = pl.read_parquet(materials.vocabulary.path / "vocabulary.parquet", glob=False)
        job = _job(run, materials, "train")
        job = replace(job, dev=corpus.read("dev") if corpus.selects else None, vocabulary=Vocabulary(table))
        return _fit(model, job, settings, folder, tracked)

    entry, paths = registry.MODELS[model], run.plan.digests
    data = [
        corpus.digest("train"),
        corpus.selects and corpus.digest("dev"),
        run.recipe.task == "lm" and materials.vocabulary,
    ]
    own = settings.model_dump(mode="json") | paths[model]
    inputs = [
        entry.version,
        data,
        materials.cutter,
        paths.get("tokenizer"),
        run.recipe,
        own,
        config.seed,
        entry.is_neural and config.device == "cuda",
    ]
    trained = run.store.get(f"train:{model}", inputs, build)
    if trained.cached:
        tracked.log_curves(trained.facts["curves"])
    cost = "{train_seconds:.1f} s on {device}".format_map(trained.facts)
    run.say(f"{model}: unchanged." if trained.cached else f"{model}: trained in {cost}.")
    return trained


@stage("refit {model}")
def refit_model(run: Run, model: str, materials: Materials, trained: Artifact) -> Artifact:
    """Trains on every split, with the settings that dev chose."""

    def build(folder: Path) -> Facts:
        job = _job(run, materials, *SPLITS)
        words = pl.DataFrame({"token": job.train.words.values, "count": job.train.words.counts()})
        job = replace(job, vocabulary=Vocabulary.build(words, len(job.train), run.config.vocabulary))
        return _fit(model, job, run.config.settings_of(model).but(**trained.facts["tuned"]), folder, None)

    return run.store.get(f"refit:{model}", [trained, materials.corpus.digest(*SPLITS)], build)


def _job(run: Run, materials: Materials, *splits: str) -> Job:
    cutter = registry.load(materials.cutter.path / "model") if materials.cutter else run.segmenter
    return Job(
        run.recipe, materials.corpus.read(*splits), cutter=cutter, device=run.config.device, seed=run.config.seed
    )


def _fit(name: str, job: Job, settings: Settings, folder: Path, tracked: TrackedRun | None) -> Facts:
    kind, device, curves = registry.model_class(name), "cpu", list[dict[str, float]]()
    if registry.MODELS[name].is_neural:
        from seqloom.models.neural.training import pick_device

        device = pick_device(job.device).type
    with _reporting(name, curves, tracked) as report:
        started = time.perf_counter()
        model = kind.learn(replace(job, report=report), settings)
        seconds = time.perf_counter() - started
    model.save(folder / "model")
    _show_learning(model, curves, folder / "report")
    size = sum(path.stat().st_size for path in (folder / "model").rglob("*") if path.is_file())
    return {
        "train_seconds": seconds,
        "device": device,
        "bytes": size,
        "digest": content_digest(folder / "model"),
        "tuned": model.tuned,
        "curves": curves,
    }


@contextmanager
def _reporting(name: str, curves: list[dict[str, float]], tracked: TrackedRun | None) -> Iterator[Report]:
    """Progress goes to the terminal and the Prefect UI, and each epoch's scores to MLflow."""
    bar, updated, logged = create_progress_artifact(0, description=f"Training {name}"), time.monotonic(), 0

    def publish(done: float) -> None:
        nonlocal updated, logged
        update_progress_artifact(bar, 100 * done)  # type: ignore[arg-type]
        if tracked and curves[logged:]:
            tracked.log_curves(curves[logged:])
        updated, logged = time.monotonic(), len(curves)

    def report(step: Progress) -> None:
        show(step)
        if step.metrics:
            curves.append({"epoch": step.epoch, **step.metrics})
        if time.monotonic() - updated > _UI_SECONDS:
            publish(step.done)

    with display.progress_bar(name) as show:
        yield report
    publish(1.0)


def _show_learning(model: Predictor[Any], curves: list[dict[str, float]], report: Path) -> None:
    from seqloom.tasks import plots

    report.mkdir()
    if curves:
        plots.curves(curves, report / "curves.png")
    for name, table in (tables := model.explain()).items():
        write_table(table, report / f"{name}.json")
    if "transitions" in tables:
        plots.heat_map(tables["transitions"], "Transition scores", report / "transitions.svg", cmap="viridis")
    if len(tables.get("features", ())):
        plots.strongest_features(tables["features"], report / "features.svg")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """In the form that MLflow shows as a table."""
    path.write_text(json.dumps({"columns": table.columns, "data": table.rows()}, ensure_ascii=False), "utf-8")


@stage("evaluate {name}")
def evaluate_model(run: Run, name: str, corpus: Corpus, trained: Artifact) -> Artifact:
    def build(folder: Path) -> Facts:
        from seqloom.tasks import plots

        model, facts = registry.load(trained.path / "model"), dict[str, Any](dev=None, test=None, by_label={})
        (report := folder / "report").mkdir()
        for split in (split for split in SPLITS[1:] if split in corpus.sizes):
            gold = corpus.read(split)
            if not gold.tokens or (gold.labels and not any(gold.labels.values)):
                continue
            found = model.evaluate(gold)
            facts |= {split: found.scores, "headline": found.headline}
            for title, table in found.tables.items():
                write_table(table, report / f"{split}-{title}.json")
            if found.tables:
                plots.heat_map(
                    found.tables["confusion"],
                    f"Confusions on {split}",
                    report / f"{split}-confusion.svg",
                    cmap="Blues",
                    norm="log",
                )
                facts["by_label"][split] = dict(found.tables["labels"].select("label", "f1").iter_rows())
        return facts

    inputs = [_EVALUATE_VERSION, trained, trained.facts["digest"], corpus.digest("dev"), corpus.digest("test")]
    return run.store.get(f"evaluate:{name}", inputs, build)


@stage("record {name}")
def record_model(
    run: Run, name: str, tracked: TrackedRun, trained: Artifact, scores: Artifact, shipped: Artifact
) -> None:
    settings = run.config.settings_of(name).model_dump(mode="json")
    chosen = trained.facts["tuned"]
    metrics = {"train_seconds": trained.facts["train_seconds"], "model_bytes": shipped.facts["bytes"]}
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


def record_datasets(run: Run, corpus: Corpus, tracked: TrackedRun) -> None:
    for split in corpus.sizes:
        origin = "train" if split in run.plan.held_out else split
        paths = [source.path for shard in run.plan.shards if shard.split == origin for source in shard.sources]
        tracked.log_dataset(run.plan.name, split, corpus.digest(split), paths)
