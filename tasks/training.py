"""The stages that train one model."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import polars as pl
from numba.core.event import install_timer
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from seqloom.corpus.splits import SPLITS
from seqloom.corpus.vocabulary import Vocabulary
from seqloom.models.progress import Checkpoint, Progress, Report, silent
from seqloom.predictors import preparing, registry
from seqloom.predictors.base import Job, Predictor
from seqloom.settings.base import Settings
from seqloom.settings.data import GPU_DEVICES
from seqloom.tasks.data import Corpus
from seqloom.tasks.orchestration import stage
from seqloom.tasks.reports import display
from seqloom.tasks.run import Run
from seqloom.tasks.series import Timeline
from seqloom.tasks.state.digests import content_digest
from seqloom.tasks.state.store import Artifact, Facts, resume_folder
from seqloom.tasks.surveying import DataReport
from seqloom.tasks.torchrun import learn_together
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
    tracked: TrackedRun | None = None,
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
        return _fit(run, model, replace(job, report=watch), settings, folder, tracked)

    entry, paths = registry.MODELS[model], run.plan.digests
    data = [corpus.digest("train"), corpus.selects and corpus.digest("dev"), materials.vocabulary, materials.cutter]
    data += [paths.get("tokenizer"), *(own.facts["digest"] for own in components)]
    own = settings.model_dump(mode="json") | paths[model]
    on_gpu = wants_gpu(run, model) and config.device in GPU_DEVICES and config.device
    inputs = [
        entry.version,
        data,
        run.recipe,
        own,
        config.seed,
        on_gpu,
        *[config.processes] * (entry.is_neural and config.processes > 1),
    ]
    return run.store.get(f"train:{model}", inputs, build)


def start_training(
    run: Run, model: str, materials: Materials, components: list[Artifact]
) -> Callable[[TrackedRun], Artifact]:
    """On a cluster it starts now. The result is told and recorded when it is asked for."""
    arguments = run, model, materials, components
    is_here = not is_portable(run, model)
    pending = (
        partial(train_model, *arguments)
        if is_here
        else run.workers.start(train_model, *arguments, wants_gpu=wants_gpu(run, model))
    )

    def result(tracked: TrackedRun) -> Artifact:
        trained = pending(tracked=tracked)
        if trained.cached or (run.config.ray and not is_here):
            tracked.log_curves(trained.facts["curves"])
        cost = "{train_seconds:.1f} s on {device}".format_map(trained.facts)
        cost += ", resumed from a checkpoint" * trained.facts.get("resumed", False)
        run.say(f"{model}: unchanged." if trained.cached else f"{model}: trained in {cost}.")
        for note in trained.facts["notes"]:
            run.say(f"{model}: {note}")
        return trained

    return result


def is_portable(run: Run, model: str) -> bool:
    """Without a shared disk, a model that reads files of its own, such as gazetteers, is trained where they are."""
    return not (run.config.store and any(run.plan.digests[model].values()))


def wants_gpu(run: Run, model: str) -> bool:
    """Networks do, and on the device `triton` the other taggers too."""
    if run.config.device == "triton" and run.recipe.task != "lm":
        return True
    return registry.MODELS[model].is_neural and run.config.device != "cpu"


@stage("refit {model} on {run.plan.name}")
def refit_model(run: Run, model: str, materials: Materials, components: list[Artifact], trained: Artifact) -> Artifact:
    """Trains on every split, with the settings that dev chose."""

    def build(folder: Path) -> Facts:
        job = _job(run, materials, components, *SPLITS)
        if materials.vocabulary:
            closed = preparing.closed_words(run.config.vocabulary, run.recipe, run.segmenter)
            job = replace(job, vocabulary=Vocabulary.of(job.train, run.config.vocabulary, run.recipe, closed))
        return _fit(run, model, job, run.config.settings_of(model).but(**trained.facts["tuned"]), folder, None)

    return run.store.get(f"refit:{model}", [trained, trained.facts["digest"], materials.corpus.digest(*SPLITS)], build)


def _job(run: Run, materials: Materials, components: list[Artifact], *splits: str) -> Job[Any]:
    cutter = registry.load(materials.cutter.path / "model") if materials.cutter else run.segmenter
    corpus, config = materials.corpus, run.config
    train: Any = (
        corpus.stream(*splits) if isinstance(corpus, Corpus) and run.recipe.task == "lm" else corpus.read(*splits)
    )
    job = Job(run.recipe, train, cutter=cutter, device=config.device, seed=config.seed, memory=config.working_bytes())
    return replace(job, components=[run.load(own.path / "model") for own in components])


def _fit(run: Run, name: str, job: Job[Any], settings: Settings, folder: Path, tracked: TrackedRun | None) -> Facts:
    kind = registry.model_class(name, job.recipe.task)
    device = "cpu"
    curves = list[dict[str, float]]()
    if wants_gpu(run, name):
        from seqloom.models.devices import pick_device

        device = pick_device(job.device).type if job.device == "auto" else job.device
    checkpoint, scratch = Checkpoint(resume_folder(folder)), folder / "scratch"
    scratch.mkdir()
    compiling = [0.0]  # happens once, and is no cost of the model
    with _reporting(name, curves, tracked, job.report) as report, install_timer("numba:compile", compiling.append):
        started = time.perf_counter()
        job = replace(job, report=report, checkpoint=checkpoint, scratch=scratch)
        processes = run.config.processes if registry.MODELS[name].is_neural else 1
        model = learn_together(kind, job, settings, processes) if processes > 1 else kind.learn(job, settings)
        seconds = time.perf_counter() - started + checkpoint.earlier_seconds
    seconds -= sum(compiling)
    model.save(folder / "model")
    _show_learning(model, curves, folder / "report")
    shutil.rmtree(scratch)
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
