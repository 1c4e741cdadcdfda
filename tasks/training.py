"""The stages that train one model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx
import polars as pl
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from seqloom.corpus.splits import SPLITS
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.models.progress import Checkpoint, Progress, Report, silent
from seqloom.predictors import preparing, registry
from seqloom.predictors.base import Job, Predictor
from seqloom.settings.base import Settings
from seqloom.tasks.data import Corpus
from seqloom.tasks.orchestration import stage
from seqloom.tasks.reports import display
from seqloom.tasks.run import Run
from seqloom.tasks.series import Timeline
from seqloom.tasks.state.digests import content_digest
from seqloom.tasks.state.store import Artifact, Facts, resume_folder
from seqloom.tasks.surveying import DataReport
from seqloom.tasks.tracking.runs import TrackedRun, write_table

_UI_SECONDS = 5  # between updates of Prefect's progress bar


@dataclass(frozen=True)
class Materials:
    """What all models of a run are made from."""

    corpus: Corpus | Timeline
    report: DataReport
    statistics: Artifact | None = None
    vocabulary: Artifact | None = None  # of language models
    cutter: Artifact | None = None


@stage("learn tokenizer of {run.plan.name}")
def learn_tokenizer(run: Run, corpus: Corpus) -> Artifact:
    def build(folder: Path) -> Facts:
        from seqloom.predictors.tagging.cutter import Cutter

        with display.progress_bar("tokenizer") as show:
            Cutter.learn(
                Job(
                    run.recipe,
                    corpus.read("train"),
                    seed=run.config.seed,
                    report=lambda step: show(Progress(step.done)),
                )
            ).save(folder / "model")
        return {}

    return run.store.get(
        "tokenizer", [registry.MODELS["cutter"].version, corpus.digest("train"), run.config.seed], build
    )


@stage("train {model} on {run.plan.name}")
def train_model(
    run: Run,
    model: str,
    materials: Materials,
    components: list[Artifact],
    tracked: TrackedRun | None,
    watch: Report = silent,
) -> Artifact:
    """`watch` also hears of each step."""
    corpus, settings, config = materials.corpus, run.config.settings_of(model), run.config

    def build(folder: Path) -> Facts:
        job = replace(_job(run, materials, components, "train"), dev=corpus.read("dev") if corpus.selects else None)
        if materials.vocabulary:
            job = replace(
                job,
                vocabulary=Vocabulary(pl.read_parquet(materials.vocabulary.path / "vocabulary.parquet", glob=False)),
            )
        return _fit(model, replace(job, report=watch), settings, folder, tracked)

    entry, paths = registry.MODELS[model], run.plan.digests
    data = [corpus.digest("train"), corpus.selects and corpus.digest("dev"), materials.vocabulary, materials.cutter]
    data += [paths.get("tokenizer"), *(own.facts["digest"] for own in components)]
    own = settings.model_dump(mode="json") | paths[model]
    on_gpu = entry.is_neural and config.device == "cuda"
    inputs = [entry.version, data, run.recipe, own, config.seed, on_gpu]
    trained = run.store.get(f"train:{model}", inputs, build)
    if trained.cached and tracked:
        tracked.log_curves(trained.facts["curves"])
    cost = "{train_seconds:.1f} s on {device}".format_map(trained.facts)
    cost += ", resumed from a checkpoint" * trained.facts.get("resumed", False)
    run.say(f"{model}: unchanged." if trained.cached else f"{model}: trained in {cost}.")
    for note in trained.facts["notes"]:
        run.say(f"{model}: {note}")
    return trained


@stage("refit {model} on {run.plan.name}")
def refit_model(run: Run, model: str, materials: Materials, components: list[Artifact], trained: Artifact) -> Artifact:
    """Trains on every split, with the settings that dev chose."""

    def build(folder: Path) -> Facts:
        job = _job(run, materials, components, *SPLITS)
        if materials.vocabulary:
            closed = preparing.closed_words(run.config.vocabulary, run.recipe, run.segmenter)
            job = replace(job, vocabulary=Vocabulary.of(job.train, run.config.vocabulary, run.recipe, closed))
        return _fit(model, job, run.config.settings_of(model).but(**trained.facts["tuned"]), folder, None)

    return run.store.get(f"refit:{model}", [trained, trained.facts["digest"], materials.corpus.digest(*SPLITS)], build)


def _job(run: Run, materials: Materials, components: list[Artifact], *splits: str) -> Job[Any]:
    cutter = registry.load(materials.cutter.path / "model") if materials.cutter else run.segmenter
    job = Job(run.recipe, materials.corpus.read(*splits), cutter=cutter, device=run.config.device, seed=run.config.seed)
    return replace(job, components=[registry.load(own.path / "model") for own in components])


def _fit(name: str, job: Job[Any], settings: Settings, folder: Path, tracked: TrackedRun | None) -> Facts:
    kind = registry.model_class(name, job.recipe.task)
    device = "cpu"
    curves = list[dict[str, float]]()
    if registry.MODELS[name].is_neural:
        from seqloom.models.neural.training import pick_device

        device = pick_device(job.device).type
    checkpoint = Checkpoint(resume_folder(folder))
    with _reporting(name, curves, tracked, job.report) as report:
        started = time.perf_counter()
        model = kind.learn(replace(job, report=report, checkpoint=checkpoint), settings)
        seconds = time.perf_counter() - started + checkpoint.earlier_seconds
    model.save(folder / "model")
    _show_learning(model, curves, folder / "report")
    size = sum(path.stat().st_size for path in (folder / "model").rglob("*") if path.is_file())
    return {
        "train_seconds": seconds,
        "resumed": checkpoint.earlier_seconds > 0,
        "device": device,
        "bytes": size,
        "digest": content_digest(folder / "model"),
        "tuned": model.tuned,
        "notes": model.notes,
        "curves": curves,
    }


@contextmanager
def _reporting(
    name: str, curves: list[dict[str, float]], tracked: TrackedRun | None, watch: Report
) -> Iterator[Report]:
    """Progress goes to the terminal and the Prefect UI, and each epoch's scores to MLflow."""
    bar: Any = create_progress_artifact(0, f"training-{name}")
    updated = time.monotonic()
    logged = 0

    def publish(done: float | None) -> None:
        nonlocal updated, logged
        if done is not None:
            with suppress(httpx.HTTPError):  # no reason to lose the training
                update_progress_artifact(
                    bar, 100 * done, f"{done:.0%}  {display.scores_of(curves[-1] if curves else {})}"
                )
        if tracked and curves[logged:]:
            tracked.log_curves(curves[logged:])
        updated, logged = time.monotonic(), len(curves)

    def report(step: Progress) -> None:
        show(step)
        if step.metrics:
            curves.append({"epoch": step.epoch, **step.metrics})
        if time.monotonic() - updated > _UI_SECONDS:
            publish(step.done)
        watch(step)

    with display.progress_bar(name) as show:
        try:
            yield report
        except Exception:
            publish(done=None)
            raise
    publish(1.0)


def _show_learning(model: Predictor[Any], curves: list[dict[str, float]], report: Path) -> None:
    from seqloom.tasks.reports import plots

    report.mkdir()
    if curves:
        plots.curves(curves, report / "curves.png")
    for name, table in (tables := model.explain()).items():
        write_table(table, report / f"{name}.json")
    if "transitions" in tables:
        plots.heat_map(tables["transitions"], "Transition scores", report / "transitions.svg", cmap="viridis")
    if len(tables.get("features", ())):
        plots.strongest_features(tables["features"], report / "features.svg")
